// Package member decides when the local etcd starts and stops (safety rules 2 and 5).
package member

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/diagnose"
	"github.com/quorate-io/quorate/internal/plan/generation"
	"github.com/quorate-io/quorate/internal/plan/maintenance"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/permit"
	"github.com/quorate-io/quorate/internal/plan/quorum"
	"github.com/quorate-io/quorate/internal/plan/spares"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	// counterInterval bounds both the rate of disk writes and the size of a rollback that is not detected.
	counterInterval = 5 * time.Second
	// hungTimeout is how long the local etcd may fail probes before it is restarted.
	hungTimeout = time.Minute
)

// Parts are the other parts of the planner that a Planner reads.
type Parts struct {
	Detector    *observe.Detector
	Verifier    *quorum.Verifier
	Permits     *permit.User
	Upgrade     *maintenance.Upgrade
	Participant *generation.Participant
}

// counter is when the assignment's counter last rose, and the applied index then.
type counter struct {
	raisedAt time.Time
	applied  uint64
}

// nameLookup is the state of the DNS lookup that an etcd with Config.SystemDNS needs before its first start.
type nameLookup struct {
	isResolved bool
	failure    string
	retryAt    time.Time
}

// Planner is the state of one assignment. The root package creates a new one whenever the assignment changes.
type Planner struct {
	Parts
	v          *view.View
	assignedAt time.Time
	process    process
	counter    counter
	lookup     nameLookup
	shutdown   shutdown
}

// NewPlanner returns a Planner that reads v.
func NewPlanner(v *view.View, parts Parts) *Planner {
	return &Planner{Parts: parts, v: v, assignedAt: v.Now}
}

func (p *Planner) name() string { return p.v.Config.Naming.SlotName(p.v.State.Assignment.Slot) }

func (p *Planner) args() reason.Args { return reason.Args{Member: p.name()} }

// Decide is for an assigned disk. It returns false if etcd is running and may continue to.
func (p *Planner) Decide() (step.Decision, bool) {
	v := p.v
	assignment := *v.State.Assignment
	self, isListed := v.Membership().Find(assignment.Member)
	isRemoved := !isListed && v.Membership().Index >= assignment.Since
	// A member that has a name has run, so a prepared directory is an earlier copy of its disk.
	isEarlierCopy := self.Name != "" && v.Data == cluster.DataPrepared && !v.IsRunning()
	isRolledBack := v.Location(assignment.Member).Counter > assignment.Counter || isEarlierCopy
	switch why := p.findStopReason(isRemoved, isRolledBack); {
	case why.IsSet() && v.IsRunning():
		return step.Do(step.StopEtcd{Kill: why.Has(reason.RecoveryInProgress) && v.Self.IsLeader()}, reason.StoppingMember.With(p.args(), why)), true
	case isRemoved:
		state := v.State
		state.Assignment = nil
		return step.Do(step.QuarantineData{Old: v.State, State: state}, reason.LeavingSlot.With(reason.Args{Member: p.name(), ID: assignment.Member.String()})), true
	case isRolledBack && !v.Self.HasDataLoss():
		assignment.RolledBack = true
		return step.Do(step.Save{State: v.State.WithAssignment(assignment)}, reason.MarkingRolledBack.With(p.args())), true
	case why.IsSet() && (!v.Self.Etcd.Corrupt || p.process.isBackingOff(v.Now)):
		// An etcd that reported corrupt data is started again after the backoff, in case the data was restored.
		return p.remainStopped(why), true
	case !v.IsRunning():
		return p.start(), true
	}
	return step.Decision{}, false
}

// findStopReason returns why this disk's etcd must not run, or the zero Reason.
func (p *Planner) findStopReason(isRemoved, isRolledBack bool) reason.Reason {
	v := p.v
	switch {
	case isRemoved:
		return reason.WasRemoved.New()
	case v.Self.HasDataLoss():
		return reason.OwnDataLoss.New(v.Self.DataLoss().New())
	case isRolledBack:
		return reason.OwnDataLoss.New(reason.DiskRolledBack.New())
	case p.Participant.MustStopEtcd():
		return reason.RecoveryInProgress.New()
	case p.Permits.MustStopForRemoval():
		return reason.AboutToBeRemoved.New()
	}
	if other := v.SameCluster.Find(func(r *cluster.Report) bool {
		return r.HoldsMember(v.State.Member()) && r.State.Assignment.Counter >= v.State.Assignment.Counter && observe.HasBetterClaim(v, r, v.Self)
	}); other != nil {
		return reason.DiskIsCopy.With(reason.Args{Machine: other.Machine.String()})
	}
	return reason.None
}

func (p *Planner) remainStopped(why reason.Reason) step.Decision {
	v := p.v
	switch location := v.Location(v.State.Member()); {
	case !v.HasLeader():
		return step.Wait(diagnose.ExplainNoQuorum(v, p.Detector))
	case v.Self.HasDataLoss() && location.Machine != v.Config.Machine:
		why = reason.DiskIsOutdated.With(reason.Args{Machine: location.Machine.String()})
	case v.Self.Etcd.Corrupt:
		why = reason.WithDetail.New(why, reason.External(v.Self.Etcd.Failure))
	}
	return step.Wait(reason.NotRunning.With(p.args(), why))
}

// NextCounter returns the step that raises the assignment's counter, if one is due. The counter rises when etcd first
// writes, and then only while it has a leader, so that a rolled-back disk cannot catch up by running alone.
func (p *Planner) NextCounter() step.Step {
	v := p.v
	assignment := *v.State.Assignment
	isFirstWrite := !assignment.Written && v.Data == cluster.DataWritten
	hasAdvanced := v.Etcd.Applied != p.counter.applied && v.Since(p.counter.raisedAt) >= counterInterval
	isDue := v.Self.HasLeader() && (p.counter.raisedAt.IsZero() || hasAdvanced)
	if !v.CanSave() || (!isFirstWrite && !isDue) {
		return nil
	}
	assignment.Written, assignment.Counter = assignment.Written || isFirstWrite, assignment.Counter+1
	return step.SaveCounter{State: v.State.WithAssignment(assignment)}
}

// Follow is for an agent whose etcd runs and does not lead.
func (p *Planner) Follow() step.Decision {
	v := p.v
	self, _ := v.Membership().Find(v.State.Member())
	leader, hasLeader := v.Membership().Find(v.Etcd.Leader)
	args, isLoading := reason.Args{Member: p.name(), Other: v.Name(leader)}, p.isLoading()
	switch {
	case min(p.Detector.FailingFor(self.ID), v.Since(p.process.runningSince)) >= hungTimeout && !isLoading && v.Etcd.State != cluster.EtcdServing:
		return step.Do(step.StopEtcd{}, reason.RestartingHungEtcd.With(reason.Args{Member: p.name(), Duration: hungTimeout}))
	case v.Etcd.Stalled && self.Learner && !p.process.wasRestarted:
		return step.Do(step.StopEtcd{}, reason.RestartingStalledLearner.With(args))
	case !hasLeader && isLoading:
		return step.Wait(reason.Loading.With(args))
	case !hasLeader && v.HasLeader():
		return step.Wait(reason.AwaitingLeader.With(args))
	case !hasLeader:
		return step.Wait(diagnose.ExplainNoQuorum(v, p.Detector))
	case self.Learner:
		return step.Wait(reason.CatchingUp.With(args))
	case p.shouldTakeLeadership(leader):
		return step.Do(step.MoveLeader{From: leader.ID, To: self.ID}, reason.TakingLeadership.With(args))
	}
	if granted := p.Permits.FindGranted(); granted != nil {
		return p.UsePermit(*granted)
	}
	return step.Idle(reason.Following.With(args))
}

// shouldTakeLeadership is true on one voter when the leader's etcd runs with no agent that could repair the cluster.
func (p *Planner) shouldTakeLeadership(leader cluster.Member) bool {
	v := p.v
	addr, r := v.Location(leader.ID).Machine.Agent, v.MemberReport(leader.ID)
	isReached := v.SameCluster.Any(func(r *cluster.Report) bool { return slices.Contains(r.ReachablePeers, addr) })
	hasPanicked := r != nil && r.Cause.Code == reason.InternalError
	if isOrphaned := !v.IsManaged(leader) || hasPanicked || (p.Detector.IsAgentHung(leader.ID) && !isReached); !isOrphaned {
		return false
	}
	next, _ := spares.SelectLeader(v, func(m cluster.Member) bool { return m.ID != leader.ID })
	return next.ID == v.State.Member() && quorum.ReachesMajority(v, false) && !v.Desired().Paused && p.Verifier.IsReady()
}

// UsePermit takes this member out of service. It stops only an etcd that can be started again.
func (p *Planner) UsePermit(granted cluster.DisruptionPermit) step.Decision {
	why := reason.UsingPermit.New(permit.Describe(granted.Purpose, p.name()))
	if granted.Purpose == cluster.PurposeMoveVolume || granted.Purpose == cluster.PurposeEvictPod {
		return step.Do(step.AcceptPermit{Permit: granted}, why)
	}
	if d, isHeld := p.Upgrade.HoldStart(p.name()); isHeld {
		return d
	}
	return step.Do(step.StopForMaintenance{Permit: granted}, why)
}

// RecordOutcome records an executed step.
func (p *Planner) RecordOutcome(s step.Step, outcome step.Outcome) {
	v := p.v
	switch s.(type) {
	case step.StartEtcd:
		p.counter.raisedAt, p.process.startedAt = time.Time{}, v.Now
		if outcome.HasFailed() {
			p.RecordExit(outcome.Failure, false)
		}
	case step.SaveCounter:
		if !outcome.HasFailed() && v.Etcd.Leader != 0 {
			p.counter = counter{v.Now, v.Etcd.Applied}
		}
	case step.StopEtcd:
		p.process.wasRestarted = true
	case step.Resolve:
		p.lookup = nameLookup{isResolved: !outcome.HasFailed(), failure: outcome.Failure, retryAt: v.Now.Add(lookupBackoff)}
	case step.MoveLeader:
		p.shutdown.hasTransferred = v.Stopping
	}
}
