package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/internal/sanitize"
)

const keepClientCAFlag = "keep-client-ca"

func newRotateCACommand() *cli.Command {
	return &cli.Command{
		Name: "rotate-ca", Usage: "rotate the CAs in three steps, with no downtime", ArgsUsage: "[trust|switch|drop|cancel]",
		Description: "Each step changes the local --pki directory and says what to copy where. A step is refused until every machine is ready for it.\n" +
			"To roll back, run the same steps in reverse, ending with cancel. With no step, it shows the machines' progress.",
		Flags: slices.Concat(
			[]cli.Flag{&cli.BoolFlag{Name: keepClientCAFlag, Usage: "with trust: rotate only the CA of members and agents, which does not affect clients"}},
			newConfirmFlags(), newAgentClientFlags()),
		Action: runRotateCA,
	}
}

func runRotateCA(ctx context.Context, cmd *cli.Command) error {
	phase := pki.Phase(strings.ToLower(cmd.Args().First()))
	switch {
	case cmd.NArg() > 1 || phase != "" && !slices.Contains(pki.Phases, phase):
		return usageErrorf("name one step: trust, switch, drop or cancel")
	case cmd.String("pki") == "":
		return usageErrorf("give --pki, the directory whose CAs are to be rotated")
	}
	current, err := pki.ReadRotation(cmd.String("pki"))
	if err != nil {
		return err
	}
	if phase == "" {
		return showRotation(ctx, cmd, current)
	}
	next, err := current.PlanTransition(phase, cmd.Bool(keepClientCAFlag), time.Now())
	if err != nil {
		return err
	}
	plan := fmt.Sprintf("In %s, %s.", cmd.String("pki"), describePhase(next))
	// An interrupted step has already passed its checks, and may have left no admin certificate to repeat them with.
	if next.Phase != current.Phase {
		reports, err := checkRotation(ctx, cmd, next)
		if err != nil {
			return err
		}
		plan = reports.DescribeTarget() + "\n" + plan + formatRotationWarnings(current, next, reports.UnreachableMachines())
	}
	if confirmed, err := confirmPlan(ctx, cmd, plan); !confirmed {
		return err
	}
	if err := next.Write(time.Now()); err != nil {
		return err
	}
	fmt.Fprintf(cmd.Writer, "\nDone. Now:\n%s", formatNextSteps(current.Phase, next))
	return nil
}

func collectRotationReports(ctx context.Context, cmd *cli.Command, r pki.Rotation) (admin.ReportSet, admin.CANeeds, error) {
	required, err := r.ComputeRequiredCAUse()
	if err != nil {
		return admin.ReportSet{}, nil, err
	}
	_, reports, err := collectAgentReports(ctx, cmd)
	return reports, required, err
}

func checkRotation(ctx context.Context, cmd *cli.Command, next pki.Rotation) (admin.ReportSet, error) {
	reports, required, err := collectRotationReports(ctx, cmd, next)
	if err != nil {
		return reports, err
	}
	if err := reports.CheckReadyFor(required); err != nil {
		return reports, err
	}
	invalidated, err := next.ListInvalidatedClients()
	if len(invalidated) > 0 {
		return reports, fmt.Errorf("this step would invalidate %s, so nothing was changed: move each certificate away with its key, "+
			"run `quorate cert NAME`, and give the new files to its application", strings.Join(invalidated, ", "))
	}
	return reports, err
}

func showRotation(ctx context.Context, cmd *cli.Command, r pki.Rotation) error {
	if !r.HasStarted() {
		fmt.Fprintln(cmd.Writer, "No CA rotation has started. The first step is `quorate rotate-ca trust`.")
		return nil
	}
	reports, required, err := collectRotationReports(ctx, cmd, r)
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.Writer, "The last step was %s: %s.\n", r.Phase, describePhase(r))
	for _, machine := range reports.UnreachableMachines() {
		fmt.Fprintf(cmd.Writer, "%s does not answer, and may not have this version of the directory.\n", sanitize.Line(machine))
	}
	if behind := reports.OutdatedMachines(required); len(behind) > 0 {
		return fmt.Errorf("not every machine has completed that step: %s", strings.Join(behind, "; "))
	}
	fmt.Fprintln(cmd.Writer, "Every machine that answers has completed that step.")
	return nil
}

func describePhase(r pki.Rotation) string {
	caDescription := "the CA of members and agents"
	if r.ChangesClientCA() {
		caDescription = "both CAs"
	}
	return fmt.Sprintf(map[pki.Phase]string{
		pki.PhaseCancel: "trust only the old certificate again, for %s",
		pki.PhaseTrust:  "trust a new certificate in addition to the old one, for %s, and sign with the old",
		pki.PhaseSwitch: "trust the old and the new certificate, for %s, and sign with the new",
		pki.PhaseDrop:   "trust only the new certificate, for %s",
	}[r.Phase], caDescription)
}

// stepEffect is the effect of a rotation step, whether it goes forward or rolls back.
type stepEffect int

const (
	addsTrust stepEffect = iota
	changesSigner
	removesTrust
)

// classifyStep returns the effect of the step from one phase to another, and whether it is a rollback. A repeated step
// counts as a forward step.
func classifyStep(from, to pki.Phase) (effect stepEffect, isRollback bool) {
	isRollback = from == pki.PhaseDrop && to == pki.PhaseSwitch || from == pki.PhaseSwitch && to == pki.PhaseTrust
	switch {
	case to == pki.PhaseDrop, to == pki.PhaseCancel:
		return removesTrust, isRollback
	case (to == pki.PhaseSwitch) != isRollback:
		return changesSigner, isRollback
	}
	return addsTrust, isRollback
}

// formatRotationWarnings describes the conditions that the agents cannot check, and the changes that cannot be undone.
func formatRotationWarnings(current, next pki.Rotation, unreachable []string) string {
	var text string
	if len(unreachable) > 0 {
		text = fmt.Sprintf("\nThese machines run no member and do not answer: %s. They cannot join without the new directory.", strings.Join(unreachable, ", "))
	}
	if current.Phase == pki.PhaseDrop && next.Phase == pki.PhaseTrust {
		text += "\nThis starts another rotation. The previous rotation can then no longer be undone."
	}
	switch effect, _ := classifyStep(current.Phase, next.Phase); {
	case !next.ChangesClientCA():
	case effect == changesSigner:
		text += "\nEvery client and gateway must have loaded the ca.crt that holds both CAs. Quorate cannot check that."
	case effect == removesTrust:
		text += "\nEvery client and gateway must have a certificate from the CA that remains. Quorate cannot check that."
	}
	return text
}

func formatNextSteps(from pki.Phase, r pki.Rotation) string {
	effect, isRollback := classifyStep(from, r.Phase)
	steps := []string{"Copy the directory to every machine, spares included, and to the location that new machines get it from."}
	if effect != changesSigner {
		steps = append(steps, "Run `quorate restart`, since etcd reads its CAs only at startup.")
	}
	if r.ChangesClientCA() {
		steps = append(steps, map[stepEffect]string{
			addsTrust:     "Give ca.crt to every client and gateway. Restart the clients that read it only at startup, such as kube-apiserver.",
			changesSigner: "Give admins the new client.crt and client.key, and every client and gateway a new certificate: move NAME.crt and NAME.key away, and run `quorate cert NAME`.",
			removesTrust:  "Give ca.crt to every client and gateway, so that they no longer trust the other CA.",
		}[effect])
	}
	switch phaseIndex := slices.Index(pki.Phases, r.Phase); {
	case effect == removesTrust:
		steps = append(steps, "Run `quorate rotate-ca`, which succeeds once every machine has completed this step.")
	case isRollback:
		steps = append(steps, fmt.Sprintf("To roll back further, run `quorate rotate-ca %s`.", pki.Phases[phaseIndex-1]))
	default:
		steps = append(steps, fmt.Sprintf("Run `quorate rotate-ca %s`.", pki.Phases[phaseIndex+1]))
	}
	var text strings.Builder
	for i, step := range steps {
		fmt.Fprintf(&text, "%d. %s\n", i+1, step)
	}
	return text.String()
}
