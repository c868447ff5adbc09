package operator

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/rollout"
)

// computeOperation returns the planned change that is in progress, or "". An operation lasts until the cluster is
// healthy, loses quorum, or begins another, so that its last steps are not reported as a failure.
func (o *observation) computeOperation() v1alpha1.Operation {
	_, voters := o.countVoters()
	switch {
	case o.isIncomplete, o.isQuorumUnknown():
	case !o.agentStatus.Quorum:
		return o.computeOperationWithoutQuorum()
	case o.isScaling(), o.Spec.Paused && voters != o.size():
		return v1alpha1.OperationScaling
	case o.buildRolloutState().Decide().Action != rollout.Wait:
		return v1alpha1.OperationRolling
	case o.hasUpdateRevision() && o.isFullyHealthy():
		return ""
	}
	return o.Status.Operation
}

func (o *observation) computeOperationWithoutQuorum() v1alpha1.Operation {
	hasServed := meta.IsStatusConditionTrue(o.Status.Conditions, v1alpha1.ConditionQuorum) || slices.ContainsFunc(o.reports(), func(r *cluster.Report) bool {
		return r.State.ClusterState != nil && len(r.State.ClusterState.Versions) > 0
	})
	switch previous := o.Status.Operation; {
	case o.restoring, o.isRestorePending():
		return v1alpha1.OperationRestoring
	case o.isDataLost():
	case previous == v1alpha1.OperationRolling && o.size() == 1:
		return previous
	case hasServed:
	case previous == v1alpha1.OperationStarting, previous == v1alpha1.OperationRestoring:
		// The cluster is between its bootstrap and its first election.
		return previous
	case o.Status.Record == "":
		return v1alpha1.OperationStarting
	}
	return ""
}

// isQuorumUnknown reports whether Pods are ready although no agent responds.
func (o *observation) isQuorumUnknown() bool { return o.reportSet == nil && o.countReadyPods() > 0 }

func (o *observation) isScaling() bool {
	_, voters := o.countVoters()
	return o.agentStatus.Size != o.size() || len(o.pods) > o.size() || voters > o.size()
}
