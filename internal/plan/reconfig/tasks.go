package reconfig

import (
	"slices"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/quorum"
	"github.com/quorate-io/quorate/internal/plan/spares"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// findTask finishes a join before anything else. It removes a failed voter before it adds a learner, because etcd
// rejects a learner while a voter is down. It removes running members last.
func (p *Planner) findTask() (task, bool) {
	if learner, found := p.v.Membership().Learner(); found {
		if t, found := p.findLearnerTask(learner); found || p.v.IsManaged(learner) {
			return t, found
		}
	}
	for _, find := range []func() (task, bool){p.findFailedVoter, p.findJoin, p.findRequestedRemoval, p.findPeerURLUpdate} {
		if t, found := find(); found {
			return t, true
		}
	}
	return task{}, false
}

func (p *Planner) findLearnerTask(m cluster.Member) (task, bool) {
	v := p.v
	args, r := reason.Args{Member: v.Name(m)}, v.MemberReport(m.ID)
	remove := func(kind step.ReconfigureKind, why reason.Reason) (task, bool) {
		return task{Kind: kind, Member: m.ID, why: reason.RemovingLearner.With(args, why)}, true
	}
	request, loss, timeout := spares.FindRemovalRequest(v, m), observe.FindDataLoss(v, m), max(v.Config.ReplaceAfter, minLearnerTimeout)
	switch {
	case request.IsSet():
		return remove(step.Remove, request)
	case !v.IsManaged(m):
		return task{}, false
	case loss.IsSet():
		return remove(step.Evict, p.describeLoss(m, loss))
	case v.Since(p.learner.progressAt) >= timeout:
		return remove(step.Evict, reason.NoProgress.With(reason.Args{Duration: timeout}))
	case r == nil || !r.State.Assignment.Written || !r.HasLeader() || r.Stopping || p.pool.WouldStopAtTwo():
		return task{}, false
	}
	args.Machine = r.Machine.String()
	return task{Kind: step.Promote, Member: m.ID, required: quorum.RequireAll([]cluster.Member{m}), why: reason.Promoting.With(args)}, true
}

func (p *Planner) describeLoss(m cluster.Member, loss reason.Reason) reason.Reason {
	return reason.MachineDataLoss.With(reason.Args{Machine: p.v.Location(m.ID).Machine.String()}, loss)
}

// findFailedVoter requires evidence and a successor (safety rule 4). Without a successor, a removal would turn a
// member that may return into a smaller cluster.
func (p *Planner) findFailedVoter() (task, bool) {
	v := p.v
	for _, m := range v.ManagedVoters() {
		if m.ID == v.State.Member() {
			continue
		}
		if loss := observe.FindDataLoss(v, m); loss.IsSet() {
			// The member cannot take part in a read, so the leader's own read confirms the voters that Quorate cannot ask.
			t, _ := p.planRemoval(m, p.describeLoss(m, loss))
			t.required.Needed -= len(v.Membership().Voters()) - len(v.ManagedVoters())
			return t, len(t.required.Ask) >= t.required.Needed
		}
		if p.detector.IsConfirmedFailed(m) && p.pool.HasSuccessor(m) {
			return p.planRemoval(m, reason.SpareIsWaiting.New(p.describeFailure(m)))
		}
	}
	return task{}, false
}

func (p *Planner) describeFailure(m cluster.Member) reason.Reason {
	switch location := p.v.Location(m.ID); {
	case location.Placement.Volume != "":
		return reason.VolumeDeleted.With(reason.Args{Name: string(location.Placement.Volume)})
	case location.Terminated:
		return reason.InstanceTerminated.With(reason.Args{Name: string(location.Placement.Instance)})
	}
	return reason.UnresponsiveFor.With(reason.Args{Duration: p.detector.FailureTimeout(m.ID)})
}

// planRemoval requires a majority of the current voters from among the others, so that the change commits and the
// cluster continues whatever m does.
func (p *Planner) planRemoval(m cluster.Member, why reason.Reason) (task, bool) {
	v := p.v
	required := quorum.RequireAll(view.Filter(v.ManagedVoters(), func(other cluster.Member) bool { return other.ID != m.ID && !p.detector.HasFailedProbe(other) }))
	required.Without, required.Needed = m.ID, cluster.Majority(len(v.Membership().Voters()))
	t := task{Kind: step.Remove, Member: m.ID, required: required, why: reason.Removing.With(reason.Args{Member: v.Name(m)}, why)}
	return t, len(required.Ask) >= required.Needed
}

func (p *Planner) findJoin() (task, bool) {
	if _, isJoining := p.v.Membership().Learner(); isJoining || p.pool.WouldStopAtTwo() || !p.pool.CanAddLearner() {
		return task{}, false
	}
	slot, spare := p.pool.SelectJoin()
	if spare == nil {
		return task{}, false
	}
	why := reason.AddingLearner.With(reason.Args{Member: p.v.Config.Naming.SlotName(slot), Machine: spare.Machine.String()})
	return task{Kind: step.AddLearner, Slot: slot, Spare: spare.AsLocation(), why: why}, true
}

// findRequestedRemoval takes failed members first, then those whose machines are terminating, so that they do not
// remain as a majority. Among equals it takes the highest slot first, and the leader last.
func (p *Planner) findRequestedRemoval() (task, bool) {
	v := p.v
	managedCount := len(v.ManagedVoters())
	requested := view.Filter(v.Membership().Voters(), func(m cluster.Member) bool {
		switch {
		case !spares.FindRemovalRequest(v, m).IsSet():
			return false
		case !v.IsManaged(m):
			return true
		case int(m.Slot) >= v.Size():
			return managedCount > v.Size()
		}
		return p.pool.CanRetire(m)
	})
	if len(requested) == 0 {
		return task{}, false
	}
	priority := func(m cluster.Member) []int {
		r := v.MemberReport(m.ID)
		return []int{cluster.BoolToInt(p.detector.HasFailedProbe(m)), cluster.BoolToInt(r != nil && r.Terminating), cluster.BoolToInt(m.ID != v.State.Member()), int(m.Slot)}
	}
	m := slices.MaxFunc(requested, func(a, b cluster.Member) int { return slices.Compare(priority(a), priority(b)) })
	t, _ := p.planRemoval(m, spares.FindRemovalRequest(v, m))
	if mayBeRunning := v.MemberReport(m.ID) != nil || p.detector.FailingFor(m.ID) == 0; v.IsManaged(m) && mayBeRunning {
		// Stopping a healthy member while another is down would use up the last failure that the cluster tolerates.
		t.isLive, t.required.Needed = true, max(t.required.Needed, managedCount-1)
	}
	return t, len(t.required.Ask) >= t.required.Needed
}

// findPeerURLUpdate gives one member the peer URLs that the adoption requires. etcd does not check that change, so
// every member must be healthy, and its agent must have stored the adoption state that explains the new URLs.
func (p *Planner) findPeerURLUpdate() (task, bool) {
	v := p.v
	stale := v.State.ClusterState.MembersWithStaleURLs(v.Config.Naming)
	if len(stale) == 0 {
		return task{}, false
	}
	for _, voter := range v.ManagedVoters() {
		if r := v.MemberReport(voter.ID); r == nil || r.Stopping || r.DiskError != "" || r.State.ClusterState.Desired.AdoptionVersion != v.Desired().AdoptionVersion {
			return task{}, false
		}
	}
	m := stale[0]
	urls := v.Desired().Adoption.PeerURLs(v.Config.Naming, m)
	why := reason.UpdatingPeerURLs.With(reason.Args{Member: v.Name(m), Name: strings.Join(urls, ",")})
	return task{Kind: step.UpdatePeerURLs, Member: m.ID, PeerURLs: urls, required: quorum.RequireAll(v.ManagedVoters()), why: why}, true
}
