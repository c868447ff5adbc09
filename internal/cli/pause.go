package cli

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/admin"
)

func newPauseCommand() *cli.Command {
	return newSetPausedCommand("pause", "stop all membership changes, for example during maintenance", true)
}

func newResumeCommand() *cli.Command {
	return newSetPausedCommand("resume", "allow membership changes again", false)
}

func newSetPausedCommand(name, usage string, paused bool) *cli.Command {
	return &cli.Command{
		Name: name, Usage: usage, Flags: newOperationFlags(),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			return runOperation(ctx, cmd, func(s admin.ReportSet) (admin.Operation, error) { return s.Pause(paused) })
		},
	}
}
