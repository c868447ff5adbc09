package cli

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/adopt"
	"github.com/quorate-io/quorate/internal/host"
	"github.com/quorate-io/quorate/internal/sanitize"
)

func newAdoptCommand() *cli.Command {
	newOperationCommand := func(name, usage string, prepare func(admin.ReportSet) (admin.Operation, error)) *cli.Command {
		return &cli.Command{
			Name: name, Usage: usage, Flags: newOperationFlags(),
			Action: func(ctx context.Context, cmd *cli.Command) error { return runOperation(ctx, cmd, prepare) },
		}
	}
	return &cli.Command{
		Name: "adopt", Usage: "move a running unmanaged etcd cluster under agents, one machine at a time",
		Commands: []*cli.Command{
			newHandoverCommand("member", "take over this machine's unmanaged member; run it once before you stop that etcd, and again afterwards", adopt.Member),
			newOperationCommand("finish", "after agents run every member, rename the members to their slot names and enable automatic repair", admin.ReportSet.FinishAdoption),
			newOperationCommand("reopen", "undo `adopt finish`, so that members can be handed back", admin.ReportSet.ReopenAdoption),
			newHandoverCommand("undo", "hand this machine's member back to unmanaged etcd; stop the agent first", adopt.HandBack),
		},
	}
}

// newHandoverCommand returns a command that accepts all of the agent's flags, so that it validates the configuration
// that the agent will run with.
func newHandoverCommand(name, usage string, prepare func(context.Context, host.Config, string, adopt.ConfirmFunc) (string, error)) *cli.Command {
	unmanagedDir := &cli.StringFlag{Name: "stock-data-dir", Value: "/var/lib/etcd", TakesFile: true, Usage: "data `DIR` of the unmanaged etcd"}
	settings := newAgentCommand().Flags
	for _, flag := range settings {
		// Hide the flag, since the agent's help lists it. Every flag type has a Hidden field, but no interface sets it.
		reflect.ValueOf(flag).Elem().FieldByName("Hidden").SetBool(true)
	}
	return &cli.Command{
		Name: name, Usage: usage + "; also pass the agent's flags or --config", ArgsUsage: etcdFlagsUsage,
		Flags: slices.Concat([]cli.Flag{unmanagedDir}, newConfirmFlags(), settings),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			config, err := readAgentConfig(cmd)
			if err != nil {
				return asUsageError(err)
			}
			nextSteps, err := prepare(ctx, config, cmd.String(unmanagedDir.Name), func(plan string) (bool, error) { return confirmPlan(ctx, cmd, plan) })
			if err == nil && nextSteps != "" {
				fmt.Fprintln(cmd.Writer, sanitize.Lines(nextSteps))
			}
			return err
		},
	}
}
