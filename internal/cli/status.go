package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/urfave/cli/v3"
	"golang.org/x/term"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/sanitize"
)

const watchInterval = 500 * time.Millisecond

func newStatusCommand() *cli.Command {
	return &cli.Command{
		Name:        "status",
		Usage:       "show each member, and what the cluster is doing or waiting for; works without quorum",
		Description: "quorate status --endpoints srv://etcd.example.org --pki /etc/quorate/pki\n\nThe exit status is 1 unless the cluster is healthy.",
		Flags: append([]cli.Flag{
			&cli.BoolFlag{Name: "watch", Aliases: []string{"w"}, Usage: "show the status again whenever it changes, until interrupted"},
			newOutputFlag(),
		}, newAgentClientFlags()...),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if cmd.Bool("watch") {
				return watchStatus(ctx, cmd)
			}
			_, reports, err := collectAgentReports(ctx, cmd)
			if err != nil {
				return err
			}
			status := reports.Status()
			if err := printStatus(cmd, status); err != nil || status.Healthy {
				return err
			}
			return errUnhealthy
		},
	}
}

func printStatus(cmd *cli.Command, status admin.Status) error {
	if isJSONOutput(cmd) {
		return printJSON(cmd, status)
	}
	_, err := fmt.Fprint(cmd.Writer, status.Text())
	return err
}

// watchStatus prints the status whenever it changes. It redraws the screen if standard output is a terminal, and
// appends otherwise.
func watchStatus(ctx context.Context, cmd *cli.Command) error {
	client, err := connectToAgents(ctx, cmd)
	if err != nil {
		return err
	}
	separator := "\n"
	if term.IsTerminal(int(os.Stdout.Fd())) {
		separator = "\x1b[H\x1b[2J"
	}
	for lastText := ""; ; {
		reports, err := client.CollectClusterReports(ctx, readClusterID(cmd))
		if ctx.Err() != nil {
			return nil //nolint:nilerr // an interrupt is the normal way to end --watch
		}
		var status admin.Status
		if err != nil {
			status.Summary = sanitize.Line(err.Error())
		} else {
			status = reports.Status()
		}
		if text := status.Text(); text != lastText {
			lastText = text
			if !isJSONOutput(cmd) {
				fmt.Fprint(cmd.Writer, separator, time.Now().Format(time.TimeOnly), "  ")
			}
			if err := printStatus(cmd, status); err != nil {
				return err
			}
		}
		select {
		case <-time.After(watchInterval):
		case <-ctx.Done():
		}
	}
}
