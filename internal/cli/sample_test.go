package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/urfave/cli/v3"
)

// runSampleMain runs a test program that uses the real root command and hooks. Its commands print the values that they
// receive.
func runSampleMain(args []string) int {
	return runCLI([]*cli.Command{
		{
			Name: "show", ArgsUsage: "[ARG...]", Action: runSampleShow,
			Flags: []cli.Flag{
				&cli.StringFlag{Name: "data-dir", Required: true},
				&cli.IntFlag{Name: "size", Value: 3},
				&cli.DurationFlag{Name: "wait", Value: time.Second},
				&cli.BoolFlag{Name: "fast"},
				&cli.StringSliceFlag{Name: "peers"},
			},
		},
		{Name: "connect", Flags: newConnectionFlags(), Action: runSampleConnect},
		{Name: "change", Flags: newConfirmFlags(), Action: runSampleChange},
		{Name: "log", Flags: newLogFlags(), Action: runSampleLog},
		{Name: "fail", Action: func(context.Context, *cli.Command) error { return errors.New("it said \x1b[2J") }},
		{Name: "unhealthy", Action: func(context.Context, *cli.Command) error { return errUnhealthy }},
		{Name: "serve", Action: runSampleServe},
		{Name: "interrupt", Action: runSampleInterrupt},
	}, args)
}

func runSampleShow(_ context.Context, cmd *cli.Command) error {
	fmt.Fprintf(cmd.Writer, "data-dir=%s size=%d wait=%s fast=%t peers=%q args=%q\n", cmd.String("data-dir"),
		cmd.Int("size"), cmd.Duration("wait"), cmd.Bool("fast"), cmd.StringSlice("peers"), cmd.Args().Slice())
	return nil
}

func runSampleConnect(_ context.Context, cmd *cli.Command) error {
	conn, err := readConnection(cmd)
	if err == nil {
		fmt.Fprintf(cmd.Writer, "endpoints=%q tls=%t files=%v user=%s password=%s\n", conn.Endpoints, conn.TLS != nil, conn.Files, conn.User, conn.Password)
	}
	return err
}

func runSampleChange(ctx context.Context, cmd *cli.Command) error {
	proceed, err := confirmPlan(ctx, cmd, "This will change it.")
	if proceed {
		fmt.Fprintln(cmd.Writer, "Done.")
	}
	return err
}

func runSampleLog(_ context.Context, cmd *cli.Command) error {
	log := newLogger(cmd)
	log.Debug("detail")
	log.Info("news")
	return nil
}

func runSampleServe(ctx context.Context, cmd *cli.Command) error {
	fmt.Fprintln(cmd.Writer, "serving")
	<-ctx.Done()
	return nil
}

func TestSignalCancelsContext(t *testing.T) {
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		cmd := exec.CommandContext(t.Context(), "sample", "serve")
		stdout, err := cmd.StdoutPipe()
		if err != nil {
			t.Fatal(err)
		}
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		bufio.NewScanner(stdout).Scan()
		if err := errors.Join(cmd.Process.Signal(signal), cmd.Wait()); err != nil {
			t.Errorf("after %v: %v", signal, err)
		}
	}
}

func runSampleInterrupt(ctx context.Context, _ *cli.Command) error {
	if err := syscall.Kill(os.Getpid(), syscall.SIGINT); err != nil {
		return err
	}
	<-ctx.Done()
	return fmt.Errorf("%w; no data was changed", ctx.Err())
}
