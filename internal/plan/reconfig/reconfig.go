// Package reconfig decides the membership changes. Only the agent of the etcd leader calls Decide.
package reconfig

import (
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/permit"
	"github.com/quorate-io/quorate/internal/plan/quorum"
	"github.com/quorate-io/quorate/internal/plan/spares"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	// minLearnerTimeout covers etcd's own retries at a first start.
	minLearnerTimeout = 10 * time.Second
	// removalBackoff keeps a planned removal that fails from stopping its member again and again.
	removalBackoff = 10 * time.Second
)

// task is a membership change that is due, with the check that must pass before it.
type task struct {
	step.Reconfigure
	required quorum.Requirement
	// isLive is set for the removal of a member that runs, and so must stop first.
	isLive bool
	why    reason.Reason
}

// liveRemoval is the state of the removal of a running member.
type liveRemoval struct {
	// stopping is the member to which the last decision granted a permit with PurposeRemove, or zero.
	stopping cluster.ID
	retryAt  time.Time
}

// learnerProgress is the history of the current learner.
type learnerProgress struct {
	id                  cluster.ID
	applied             uint64
	addedAt, progressAt time.Time
}

// Planner plans one membership change at a time.
type Planner struct {
	v        *view.View
	detector *observe.Detector
	pool     *spares.Pool
	verifier *quorum.Verifier
	grantor  *permit.Grantor
	removal  liveRemoval
	learner  learnerProgress
	// offer is the assignment for the learner that this agent added, until a spare has accepted it.
	offer *cluster.LearnerAssignment
}

// NewPlanner returns a Planner that reads v.
func NewPlanner(v *view.View, detector *observe.Detector, pool *spares.Pool, verifier *quorum.Verifier, grantor *permit.Grantor) *Planner {
	return &Planner{v: v, detector: detector, pool: pool, verifier: verifier, grantor: grantor}
}

// Offer returns the assignment that this agent offers to a spare, or nil.
func (p *Planner) Offer() *cluster.LearnerAssignment { return p.offer }

// IsStoppingMember reports whether a member is being kept stopped for its removal.
func (p *Planner) IsStoppingMember() bool { return p.removal.stopping != 0 }

// ResetTimers discards the learner's history.
func (p *Planner) ResetTimers() { p.learner = learnerProgress{} }

// UpdateTimers follows the learner's progress. It requires State.ClusterState.
func (p *Planner) UpdateTimers() {
	v := p.v
	if p.offer != nil {
		offered := p.offer.Assignment
		_, isListed := v.Membership().Find(offered.Member)
		isRemoved := !isListed && v.Membership().Index >= offered.Since
		if isRemoved || v.Location(offered.Member).Counter > 0 {
			p.offer = nil
		}
	}
	m, _ := v.Membership().Learner()
	if m.ID != p.learner.id || !v.Self.IsLeader() || p.learner.addedAt.IsZero() {
		p.learner = learnerProgress{id: m.ID, addedAt: v.Now, progressAt: v.Now}
	}
	r := v.MemberReport(m.ID)
	if m.ID == 0 || r == nil {
		return
	}
	hasLog := r.State.Assignment.Written
	if hasLog && r.HasLeader() && r.Etcd.Applied >= v.Etcd.Committed {
		p.learner.addedAt, p.learner.progressAt = v.Now, v.Now
	}
	// A learner that is busy but never catches up must not block every other repair forever.
	isAdvancing := r.Etcd.Working || (hasLog && r.Etcd.Applied > p.learner.applied)
	if isAdvancing && v.Since(p.learner.addedAt) < observe.LoadTimeout(v) {
		p.learner.progressAt = v.Now
	}
	p.learner.applied = max(p.learner.applied, r.Etcd.Applied)
}

// RecordDecision records the member that d keeps stopped, if any.
func (p *Planner) RecordDecision(d step.Decision) {
	p.removal.stopping = 0
	if d.Permit != nil && d.Permit.Purpose == cluster.PurposeRemove {
		p.removal.stopping = d.Permit.Member
	}
}

// RecordFailedCheck lets a stopped member run again, because the others did not pass the check without it.
func (p *Planner) RecordFailedCheck() {
	if p.IsStoppingMember() {
		p.removal = liveRemoval{retryAt: p.v.Now.Add(removalBackoff)}
	}
}

// RecordChange records a membership change that succeeded.
func (p *Planner) RecordChange(change step.Reconfigure, outcome step.Outcome) {
	switch change.Kind {
	case step.AddLearner:
		assignment := cluster.Assignment{Slot: change.Slot, Member: outcome.Added, Since: outcome.Membership.Index}
		p.offer = &cluster.LearnerAssignment{Assignment: assignment, Disk: change.Spare.Disk, Machine: change.Spare.Machine}
	case step.Evict:
		p.pool.RecordEviction(p.v.Location(change.Member).Disk)
	default:
	}
}

// Decide returns the next decision toward a membership change. It returns false if none is due.
func (p *Planner) Decide() (step.Decision, bool) {
	v := p.v
	t, found := p.findTask()
	switch {
	case !found:
		return step.Decision{}, false
	case v.Desired().Paused:
		return step.Wait(reason.PausedBefore.New(DescribeResume(v), t.why)), true
	case !quorum.ReachesMajority(v, t.required.Without != 0):
		return step.Wait(reason.AgentMajorityUnreachable.New(t.why)), true
	case t.isLive:
		return p.removeLive(t), true
	}
	return p.submit(t), true
}

// DecidePeerURLs is Decide during an adoption, in which the only change is an update of peer URLs.
func (p *Planner) DecidePeerURLs() (step.Decision, bool) {
	t, found := p.findPeerURLUpdate()
	if !found {
		return step.Decision{}, false
	}
	return p.submit(t), true
}

// removeLive removes a running member: the others prove that they are healthy, it stops, they prove it again without
// it, and only then is it removed. If the second check fails, it runs again.
func (p *Planner) removeLive(t task) step.Decision {
	v := p.v
	m, _ := v.Membership().Find(t.Member)
	r := v.MemberReport(m.ID)
	removal := cluster.DisruptionPermit{Member: m.ID, Purpose: cluster.PurposeRemove}
	switch {
	case r == nil:
		return step.Wait(reason.RemovalNeedsAgent.With(reason.Args{Member: v.Name(m)}))
	case v.Now.Before(p.removal.retryAt):
		return step.Wait(reason.RemovalPostponed.New(t.why, p.verifier.LastFailure()))
	case p.removal.stopping != m.ID:
		t.required.Without = 0
		return p.grantor.Grant(removal, t.required, t.why)
	case r.Etcd.State != cluster.EtcdStopped:
		return step.Decision{Reason: t.why, Permit: &removal}
	}
	d := p.submit(t)
	d.Permit = &removal
	return d
}

func (p *Planner) submit(t task) step.Decision {
	if d, isProven := p.verifier.Verify(t.required, t.why); !isProven {
		return d
	}
	t.Deadline = p.verifier.Deadline()
	return step.Do(t.Reconfigure, p.verifier.AddLastFailure(t.why))
}

// DescribeResume returns what ends a pause.
func DescribeResume(v *view.View) reason.Reason {
	if v.Platform.Listing.Paused != nil {
		return reason.ResumeBySpec.New()
	}
	return reason.ResumeByCommand.New()
}
