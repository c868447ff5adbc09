package cli

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/admin"
)

func newResetCommand() *cli.Command {
	return &cli.Command{
		Name:  "reset",
		Usage: "abandon a lost cluster and bootstrap an empty one; old data is quarantined",
		Flags: newOperationFlags(&cli.BoolFlag{Name: forceFlag, Usage: "reset even if the cluster is serving, quorum could return, or the takeover check is not possible"}),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			return runOperation(ctx, cmd, func(s admin.ReportSet) (admin.Operation, error) { return s.Reset(cmd.Bool(forceFlag)) })
		},
	}
}
