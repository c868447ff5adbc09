package cli

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/admin"
)

func newRestartCommand() *cli.Command {
	return newRollingRestartCommand("restart", "restart etcd on one member at a time, for example after replacing its binary", admin.ReportSet.Restart)
}

func newDefragCommand() *cli.Command {
	return newRollingRestartCommand("defrag", "defragment one member at a time, now", admin.ReportSet.Defragment)
}

func newRollingRestartCommand(name, usage string, prepare func(admin.ReportSet) (admin.Operation, error)) *cli.Command {
	return &cli.Command{
		Name: name, Usage: usage,
		Flags: newOperationFlags(&cli.BoolFlag{Name: "cancel", Usage: "cancel the rolling restart or defragmentation that is in progress"}),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if cmd.Bool("cancel") {
				return runOperation(ctx, cmd, admin.ReportSet.CancelRollingRestart)
			}
			return runOperation(ctx, cmd, prepare)
		},
	}
}
