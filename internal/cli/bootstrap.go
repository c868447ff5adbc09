package cli

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/admin"
)

func newBootstrapCommand() *cli.Command {
	return &cli.Command{
		Name:  "found",
		Usage: "let waiting agents bootstrap a new cluster; needed once if the agents have no --dns",
		Flags: newOperationFlags(),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			return runOperation(ctx, cmd, admin.ReportSet.Bootstrap)
		},
	}
}
