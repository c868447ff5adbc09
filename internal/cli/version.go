package cli

import (
	"context"
	"fmt"
	"runtime"

	"github.com/urfave/cli/v3"
	etcdversion "go.etcd.io/etcd/api/v3/version"

	"github.com/quorate-io/quorate/internal/release"
)

type versionReport struct {
	Quorate string `json:"quorate"`
	Etcd    string `json:"etcd"`
	Go      string `json:"go"`
}

func newVersionCommand() *cli.Command {
	return &cli.Command{
		Name:  "version",
		Usage: "print the versions of Quorate and of the built-in etcd",
		Flags: []cli.Flag{newOutputFlag()},
		Action: func(_ context.Context, cmd *cli.Command) error {
			report := versionReport{Quorate: release.Version(), Etcd: etcdversion.Version, Go: runtime.Version()}
			if isJSONOutput(cmd) {
				return printJSON(cmd, report)
			}
			_, err := fmt.Fprintf(cmd.Writer, "quorate %s\netcd %s (built in)\n%s\n", report.Quorate, report.Etcd, report.Go)
			return err
		},
	}
}
