// Package rollout decides how many Kubernetes Pods a cluster has, and which outdated Pod may be replaced now.
//
// A voter that is in service is evicted only under a disruption permit (safety rule 3). Without one, the operator could
// evict one of three voters while the leader's agent stops another to defragment it. A Pod that is already out of
// service needs no permit, and could not get one.
package rollout

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

// DecisionLifetime is how long after the reports were requested a Decision may be executed. It is less than the 30 s
// for which a permit outlasts its request, so an operator that was suspended cannot evict under an expired permit.
const DecisionLifetime = 20 * time.Second

// Pod is the observed state of one Pod.
type Pod struct {
	Name string
	// Report is nil if the Pod's agent did not respond.
	Report *cluster.Report
	// IsOutdated means that the Pod was created from an earlier spec. IsRunning is about the agent's container.
	IsOutdated, IsReady, IsRunning, IsTerminating bool
}

// State is the input of the decisions.
type State struct {
	// Pods is sorted by slot.
	Pods []Pod
	// Authoritative is the most current of the agents' reports, or nil if none responded.
	Authoritative *cluster.Report
	// Size is spec.size, and Replicas is the StatefulSet's current replica count.
	Size, Replicas int
	// IsConverged means that the leader's agent has nothing left to do or to wait for.
	IsConverged bool
	// HasRecord means that a cluster is known to have existed.
	HasRecord             bool
	IsPaused, IsEphemeral bool
}

// Action is what the operator does with one Pod.
type Action int

const (
	// Wait changes nothing.
	Wait Action = iota
	// RequestPermit sends cluster.RequestEviction to the Pod's agent. The request expires unless it is repeated.
	RequestPermit
	// Evict uses the eviction API, which shares the disruption budget with node drains.
	Evict
	// Delete bypasses the disruption budget, which would never allow the eviction.
	Delete
)

// Decision is the next step of a rollout. It is zero if no Pod is outdated.
type Decision struct {
	Action Action
	// PodIndex is an index into State.Pods. It is not set with Wait.
	PodIndex int
	Reason   reason.Reason
}

// Decide returns the next step toward replacing the outdated Pods, one at a time.
func (s State) Decide() Decision {
	switch {
	case !s.hasPod(func(p Pod) bool { return p.IsOutdated }):
		return Decision{}
	case s.IsPaused:
		return Decision{Reason: reason.RolloutPaused.New()}
	}
	// The new spec may fix a failing Pod, so such a Pod is replaced without waiting for a healthy cluster.
	if i := s.findOutdated(s.isSafeToDelete); i >= 0 && !s.isRevisionSuspect() {
		return s.newDecision(Delete, i, reason.ReplacingFailedPod)
	}
	if s.IsEphemeral && s.Size == 1 {
		return Decision{Reason: reason.RolloutWouldLoseData.New()}
	}
	i := s.selectVoter()
	if i < 0 {
		return Decision{Reason: reason.RolloutAwaitsHealth.New()}
	}
	action := Evict
	if s.Size == 1 {
		action = Delete
	}
	switch r := s.Pods[i].Report; {
	case r.Maintenance.ActivePermit != nil && isRequestingEviction(r):
		// With an expired request, the permit could end between this report and the eviction.
		return s.newDecision(action, i, reason.ReplacingPermittedPod)
	case r.Protocol >= cluster.Protocol && s.Authoritative.Protocol >= cluster.Protocol:
		return s.newDecision(RequestPermit, i, reason.AwaitingEvictionPermit)
	case !s.IsConverged || r.Maintenance.ActivePermit != nil:
		return Decision{Reason: reason.RolloutAwaitsHealth.New()}
	}
	// An agent with protocol 0 neither requests nor grants this permit. An idle leader has granted no other.
	return s.newDecision(action, i, reason.ReplacingWithoutPermit)
}

func (s State) newDecision(action Action, podIndex int, code reason.Code) Decision {
	return Decision{action, podIndex, code.With(reason.Args{Member: s.Pods[podIndex].Name})}
}

func (s State) hasPod(matches func(Pod) bool) bool { return slices.ContainsFunc(s.Pods, matches) }

// findOutdated returns the index of the outdated Pod with the highest slot that matches, or -1.
func (s State) findOutdated(matches func(Pod) bool) int {
	for i, p := range slices.Backward(s.Pods) {
		if p.IsOutdated && matches(p) {
			return i
		}
	}
	return -1
}

// selectVoter returns the index of the outdated voter to replace next, or -1 if the cluster cannot spare one. It is
// checked again once the permit is held, because another voter may have failed since the grant.
func (s State) selectVoter() int {
	if !s.AreAllVotersServing() {
		return -1
	}
	i := s.findOutdated(func(p Pod) bool { return holdsEvictionPermit(p.Report) })
	if i < 0 {
		// The leader's agent is not converged while it handles the request.
		i = s.findOutdated(func(p Pod) bool { return isRequestingEviction(p.Report) })
	}
	if i < 0 && s.IsConverged {
		if i = s.findOutdated(func(p Pod) bool { return !p.Report.IsLeader() }); i < 0 {
			i = s.findOutdated(func(Pod) bool { return true })
		}
	}
	for j, p := range s.Pods {
		if p.Report.Maintenance.ActivePermit != nil && (j != i || !holdsEvictionPermit(p.Report)) {
			return -1
		}
	}
	return i
}

func isRequestingEviction(r *cluster.Report) bool {
	return r.Maintenance.RequestedPermit == cluster.PurposeEvictPod
}

func holdsEvictionPermit(r *cluster.Report) bool {
	active := r.Maintenance.ActivePermit
	return active != nil && *active == cluster.DisruptionPermit{Run: r.Run(), Purpose: cluster.PurposeEvictPod}
}

func (s State) listVoters() []cluster.Member {
	if s.Authoritative == nil || s.Authoritative.State.ClusterState == nil {
		return nil
	}
	return s.Authoritative.State.ClusterState.Membership.Voters()
}

// countServingVoters returns how many voters are in a ready Pod that matches, and have a leader.
func (s State) countServingVoters(matches func(Pod) bool) (count int) {
	for _, m := range s.listVoters() {
		if s.hasPod(func(p Pod) bool {
			return p.IsReady && p.Report != nil && p.Report.HoldsMember(m.ID) && p.Report.HasLeader() && matches(p)
		}) {
			count++
		}
	}
	return count
}

// AreAllVotersServing reports whether the cluster has Size voters and Pods, and each Pod is ready and serves as a voter.
func (s State) AreAllVotersServing() bool {
	servingCount := s.countServingVoters(func(Pod) bool { return true })
	return len(s.listVoters()) == s.Size && len(s.Pods) == s.Size && servingCount == s.Size && s.Size > 0 && s.Authoritative.IsLeader()
}

// isRevisionSuspect reports whether the rollout of the latest spec has started and the spec works on no Pod. A Pod that
// is briefly down must then keep its old spec, or a bad change would spread to it.
func (s State) isRevisionSuspect() bool {
	isWorking := s.hasPod(func(p Pod) bool {
		return !p.IsOutdated && (p.IsReady || p.Report != nil && p.Report.Etcd.Failure == "" && !p.Report.Maintenance.Blocker().IsSet())
	})
	return !isWorking && (len(s.Pods) < s.Replicas || s.hasPod(func(p Pod) bool { return !p.IsOutdated || p.IsTerminating }))
}

// isSafeToDelete reports whether p is not participating in the cluster, and deleting it loses no data that the other
// Pods lack.
func (s State) isSafeToDelete(p Pod) bool {
	// A voter under a permit is about to stop, and p may be a voter that is unreachable only from the operator.
	remainingCount := s.countServingVoters(func(p Pod) bool { return p.Report.Maintenance.ActivePermit == nil })
	switch r := p.Report; {
	case p.IsReady, p.IsTerminating:
		return false
	case r != nil && IsDiskEmpty(r):
		return true
	case r != nil && (r.Etcd.Working || r.HasLeader()):
		// etcd is loading its data, or is serving and the Pod is about to become ready.
		return false
	case remainingCount >= cluster.Majority(len(s.listVoters())):
		return true
	case r != nil && !isEtcdUnableToRun(r):
		// etcd is waiting for a quorum.
		return false
	case r == nil && p.IsRunning:
		return false
	}
	return !s.IsEphemeral || !s.HasRecord
}

func isEtcdUnableToRun(r *cluster.Report) bool {
	return r.Etcd.CrashLooping || r.Etcd.State == cluster.EtcdStopped && (r.Etcd.Failure != "" || r.Maintenance.Blocker().IsSet())
}

// IsDiskEmpty returns false if the disk in r has data, may have data, or is about to receive data.
func IsDiskEmpty(r *cluster.Report) bool {
	return r.Data.IsEmpty() && r.State.Successor == nil && (!r.IsAssigned() && r.State.Promise == nil || r.HasDataLoss())
}

// AreAllPodsEmpty reports whether replicas Pods exist, and each has reported an empty disk. Only then may the operator
// restore a backup by itself: a Pod that has not responded may have the cluster's data.
func (s State) AreAllPodsEmpty(replicas int) bool {
	return len(s.Pods) >= replicas && !s.hasPod(func(p Pod) bool { return p.Report == nil || !IsDiskEmpty(p.Report) })
}

// ComputeReplicas returns the desired Pod count. publishedSlots are the slots in the DNS records, and hasRecords is
// true if any record exists. A Pod is removed only when the leader has seen Size and lists no member in the Pod's slot:
// otherwise lowering spec.size from 7 to 3 would delete a majority.
func (s State) ComputeReplicas(publishedSlots []cluster.Slot, hasRecords bool) int {
	replicas := s.Size
	if leader := s.Authoritative; leader != nil && leader.IsLeader() && leader.State.ClusterState.Desired.Size == s.Size {
		for _, m := range leader.State.ClusterState.Membership.Members {
			replicas = max(replicas, int(m.Slot)+1)
		}
		return replicas
	}
	for _, slot := range publishedSlots {
		replicas = max(replicas, int(slot)+1)
	}
	if hasRecords || s.HasRecord {
		replicas = max(replicas, s.Replicas)
	}
	return replicas
}
