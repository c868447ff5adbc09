// Package generation is an agent's part in replacing a cluster (safety rule 9). Package recovery has the protocol.
//
// Invariant: a disk with data changes generation only to a committed cluster that is Newer, or that an operator
// reserved on that disk. No data moves before that commit.
package generation

import (
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// FindSuccessor returns the state of the committed cluster that has replaced this disk's cluster, or nil.
// Plain DNS is no evidence, because anyone on the path could forge it.
func FindSuccessor(v *view.View) *cluster.State {
	var best *cluster.State
	consider := func(state *cluster.State) {
		if best == nil || state.Record.Generation > best.Record.Generation {
			best = state
		}
	}
	if v.State.Successor != nil {
		consider(cluster.NewState(v.Config.Naming, *v.State.Successor))
	}
	for _, r := range v.Reports {
		if replacesOwn(v, r.State.Identity()) && isConfirmed(v, r) {
			consider(r.State.ClusterState)
		}
	}
	if record := v.Zone.Record; v.Config.Publishes && record.IsCommitted() && replacesOwn(v, record.Identity()) {
		consider(cluster.NewState(v.Config.Naming, *record))
	}
	return best
}

// replacesOwn reports whether the cluster other, if it is committed, replaces this disk's cluster.
func replacesOwn(v *view.View, other cluster.Identity) bool {
	if v.State.ClusterState == nil {
		return false
	}
	relation := other.RelationTo(v.State.Identity())
	return relation == cluster.Newer || (relation == cluster.Foreign && other.Is(v.State.Expected))
}

// isConfirmed reports whether the cluster in r is known to be committed from a source other than r. Otherwise one
// damaged agent.json would stop every healthy member. A disk that is no member has nothing to stop.
func isConfirmed(v *view.View, r *cluster.Report) bool {
	identity := r.State.Identity()
	if !v.Self.IsAssigned() || identity.Is(v.State.Expected) {
		return true
	}
	if !r.IsAssigned() {
		return false
	}
	// Assignments are not copied between agents, so a second member's report is independent.
	hasSecondMember := v.Reports.InCluster(identity).Any(func(other *cluster.Report) bool {
		return other.IsAssigned() && other.State.Member() != r.State.Member()
	})
	probe := v.Probes[r.State.Member()]
	return hasSecondMember || (probe.Answered && probe.Addr == r.Machine.Agent.Addr())
}

// IsConfirmationPending reports whether a running member reports a later generation, and has not been probed yet.
// An old member does not start in that time, so that a returning old majority takes no write.
func IsConfirmationPending(v *view.View) bool {
	return v.Reports.Any(func(r *cluster.Report) bool {
		return r.IsAssigned() && r.Etcd.State != cluster.EtcdStopped && replacesOwn(v, r.State.Identity()) && v.Probes[r.State.Member()].AskedAt.IsZero()
	})
}

// Enter stops etcd, quarantines its data and stores successor, which FindSuccessor returned.
func Enter(v *view.View, successor *cluster.State) step.Decision {
	args := reason.Args{Generation: uint64(successor.Record.Generation), Count: int(v.State.Generation)}
	if v.IsRunning() {
		return step.Do(step.StopEtcd{Kill: v.Self.IsLeader()}, reason.StoppingForGeneration.With(args))
	}
	code := reason.EnteringGeneration
	if v.Data != cluster.DataNone {
		code = reason.QuarantiningForGeneration
	}
	return step.Do(step.QuarantineData{Old: v.State, State: v.State.Reinitialize(v.State.ID, successor)}, code.With(args))
}
