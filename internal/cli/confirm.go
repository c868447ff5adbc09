package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v3"
	"golang.org/x/term"

	"github.com/quorate-io/quorate/internal/sanitize"
)

const (
	yesFlag    = "yes"
	dryRunFlag = "dry-run"
)

var errDeclined = errors.New("not confirmed, so nothing was changed")

func newConfirmFlags() []cli.Flag {
	return []cli.Flag{
		&cli.BoolFlag{Name: yesFlag, Aliases: []string{"y"}, Usage: "do not ask for confirmation"},
		&cli.BoolFlag{Name: dryRunFlag, Usage: "show what would be done, and change nothing"},
	}
}

// confirmPlan prints plan and reports whether the user confirmed it. With --dry-run it returns false and no error.
func confirmPlan(ctx context.Context, cmd *cli.Command, plan string) (bool, error) {
	fmt.Fprintln(cmd.Writer, sanitize.Lines(plan))
	switch {
	case cmd.Bool(dryRunFlag):
		fmt.Fprintln(cmd.Writer, "Dry run: nothing was changed.")
		return false, nil
	case cmd.Bool(yesFlag):
		return true, nil
	case !term.IsTerminal(int(os.Stdin.Fd())):
		return false, usageErrorf("there is no terminal to ask on, so nothing was changed: add --yes to confirm")
	}
	fmt.Fprint(cmd.ErrWriter, "Continue? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // A read error does not count as confirmation.
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case response := <-answer:
		if response == "y" || response == "yes" {
			return true, nil
		}
	case <-ctx.Done():
		fmt.Fprintln(cmd.ErrWriter)
	}
	return false, errDeclined
}
