package cli

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/admin"
)

func newReplaceCommand() *cli.Command {
	return &cli.Command{
		Name:      "replace",
		Usage:     "give a member's slot to a spare, or remove a member that Quorate does not manage",
		ArgsUsage: "MEMBER",
		Flags:     newOperationFlags(&cli.BoolFlag{Name: "cancel", Usage: "cancel a replacement that is still pending"}),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if cmd.NArg() != 1 {
				return usageErrorf("name one member, as in `quorate replace etcd-1`")
			}
			return runOperation(ctx, cmd, func(s admin.ReportSet) (admin.Operation, error) {
				if cmd.Bool("cancel") {
					return s.CancelReplace(cmd.Args().First())
				}
				return s.Replace(cmd.Args().First())
			})
		},
	}
}
