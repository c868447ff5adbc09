package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/sanitize"
)

const (
	timeoutFlag = "timeout"
	forceFlag   = "force"
)

// operationOptions are the values of newOperationFlags.
type operationOptions struct {
	clusterID   cluster.ID
	timeout     time.Duration
	skipsPrompt bool
}

func newOperationFlags(extraFlags ...cli.Flag) []cli.Flag {
	timeout := &cli.DurationFlag{Name: timeoutFlag, Value: 10 * time.Minute, Usage: "stop waiting for the result after this `TIME`; the agents continue an operation that they have accepted or committed"}
	return slices.Concat(extraFlags, newConfirmFlags(), []cli.Flag{timeout}, newAgentClientFlags())
}

func readOperationOptions(cmd *cli.Command) operationOptions {
	return operationOptions{clusterID: readClusterID(cmd), timeout: cmd.Duration(timeoutFlag), skipsPrompt: cmd.Bool(yesFlag)}
}

// runOperation prints the operation that prepare returns, asks for confirmation, submits it and waits for its result.
func runOperation(ctx context.Context, cmd *cli.Command, prepare func(admin.ReportSet) (admin.Operation, error)) error {
	options := readOperationOptions(cmd)
	client, err := connectToAgents(ctx, cmd)
	if err != nil {
		return err
	}
	reports, op, err := client.Plan(ctx, options.clusterID, prepare)
	if err == nil {
		err = client.Check(ctx, reports, op)
	}
	if err != nil {
		return err
	}
	if confirmed, err := confirmPlan(ctx, cmd, op.Plan); !confirmed {
		return err
	}
	// The prompt may have been open for a long time, and the confirmation applies only to the plan that was shown.
	if confirmedOp := op; !options.skipsPrompt {
		if reports, op, err = client.Plan(ctx, options.clusterID, prepare); err != nil {
			return err
		}
		if !op.HasSameBasis(confirmedOp) {
			return fmt.Errorf("the cluster changed while waiting for confirmation, so nothing was done: run `%s` again", cmd.FullName())
		}
	}
	ctx, cancel := context.WithTimeout(ctx, options.timeout)
	defer cancel()
	if err := client.Run(ctx, reports, op, func(line string) { fmt.Fprintf(cmd.Writer, "  %s.\n", sanitize.Line(line)) }); err != nil {
		return err
	}
	fmt.Fprintln(cmd.Writer, sanitize.Line(op.Result))
	return nil
}
