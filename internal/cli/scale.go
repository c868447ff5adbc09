package cli

import (
	"context"
	"strconv"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
)

func newScaleCommand() *cli.Command {
	return &cli.Command{
		Name:      "scale",
		Usage:     "change the number of voters to 3, 5 or 7",
		ArgsUsage: "SIZE",
		Flags:     newOperationFlags(),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			size, err := strconv.Atoi(cmd.Args().First())
			if err != nil || cmd.NArg() != 1 {
				return usageErrorf("give the new size, as in `quorate scale 5`")
			}
			if err := cluster.CheckSize(size); err != nil {
				return asUsageError(err)
			}
			return runOperation(ctx, cmd, func(s admin.ReportSet) (admin.Operation, error) { return s.Scale(size) })
		},
	}
}
