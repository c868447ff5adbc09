package admin

import (
	"context"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
)

func TestChangeCommitsAndWaitsForVoters(t *testing.T) {
	agent := startFakeAgent(t)
	client, reports, op := agent.planOperation(t, planForcedReset)
	if want := "Target: cluster c1 of a.test, generation 1, on " + agent.addr.String(); !strings.HasPrefix(op.Plan, want) {
		t.Errorf("got plan %q, want prefix %q", op.Plan, want)
	}
	if err := client.Run(t.Context(), reports, op, discardProgress); err != nil || !agent.hasReceived(cluster.RequestCommit) {
		t.Fatalf("got %v, want a commit", err)
	}
}

func TestChangeInterruptedBeforeCommitIsCanceled(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	agent := startFakeAgent(t)
	agent.onStage = interrupt
	client, reports, op := agent.planOperation(t, planForcedReset)
	requireError(t, client.Run(ctx, reports, op, discardProgress), "no data was changed")
	if !agent.hasReceived(cluster.RequestCancel) || agent.hasReceived(cluster.RequestCommit) {
		t.Error("want a cancel request and no commit")
	}
}

func TestChangeInterruptedAtStepReportsOutcome(t *testing.T) {
	for kind, want := range map[cluster.RequestKind]string{cluster.RequestReserve: "no data was changed", cluster.RequestCommit: "the cluster has been replaced"} {
		t.Run(string(kind), func(t *testing.T) {
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			agent := startFakeAgent(t)
			agent.onRequest = func(request cluster.AdminRequest) {
				if request.Kind == kind {
					interrupt()
				}
			}
			client, reports, op := agent.planOperation(t, planForcedReset)
			requireError(t, client.Run(ctx, reports, op, discardProgress), want)
			if got := agent.hasReceived(cluster.RequestCommit); got != (kind == cluster.RequestCommit) {
				t.Errorf("commit received: %t", got)
			}
		})
	}
}

func TestPlanBasisIgnoresTokenAndDetectsReplacedCluster(t *testing.T) {
	agent := startFakeAgent(t)
	client, reports, first := agent.planOperation(t, planForcedReset)
	if _, _, second := agent.planOperation(t, planForcedReset); !first.HasSameBasis(second) {
		t.Error("two plans of an unchanged cluster differ")
	}
	if err := client.Run(t.Context(), reports, first, discardProgress); err != nil {
		t.Fatal(err)
	}
	if _, _, third := agent.planOperation(t, planForcedReset); first.HasSameBasis(third) {
		t.Error("the plans of two generations are equal")
	}
}
