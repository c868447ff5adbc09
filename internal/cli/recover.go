package cli

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/admin"
)

func newRecoverCommand() *cli.Command {
	return &cli.Command{
		Name:  "recover",
		Usage: "rebuild a cluster that has lost quorum from the member with the newest data; old data is quarantined",
		Flags: newOperationFlags(
			&cli.StringFlag{Name: "from", Usage: "use the data of this `MEMBER`, machine or quarantine directory, even if another has newer data"},
			&cli.BoolFlag{Name: forceFlag, Usage: "recover even if the cluster is serving, quorum could return, a backup is newer, or the takeover check is not possible"},
		),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			return runOperation(ctx, cmd, func(s admin.ReportSet) (admin.Operation, error) {
				return s.Recover(ctx, cmd.String("from"), cmd.Bool(forceFlag))
			})
		},
	}
}
