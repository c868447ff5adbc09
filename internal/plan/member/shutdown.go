package member

import (
	"maps"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/permit"
	"github.com/quorate-io/quorate/internal/plan/spares"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	// announceTimeout is how long a stopping agent waits for the others to learn of the stop.
	announceTimeout = time.Second
	// terminationNoticeDelay lets two machines that get notice together learn of each other before either stops.
	terminationNoticeDelay = 1500 * time.Millisecond
	// shutdownTime is enough to transfer leadership, stop etcd and release a volume.
	shutdownTime = 10 * time.Second
)

type shutdown struct {
	stoppingSince, terminatingSince time.Time
	hasTransferred                  bool
}

// ShutDown is for an agent that must stop. It never changes membership: a stop is not a departure.
func (p *Planner) ShutDown() step.Decision {
	v := p.v
	if !v.IsRunning() {
		isUnannounced := v.Self.IsAssigned() && !v.Self.Terminating && v.SameCluster.Any(func(r *cluster.Report) bool {
			return r.IsAssigned() && !r.State.ClusterState.Locations[v.State.Member()].Stopped
		})
		if isUnannounced && v.Since(p.shutdown.stoppingSince) < announceTimeout {
			return step.Wait(reason.AnnouncingStop.New())
		}
		return step.Do(step.Exit{State: p.presumeOthersStopped()}, reason.Stopped.New())
	}
	if v.Self.IsLeader() && !p.shutdown.hasTransferred {
		if next, found := p.selectNextLeader(); found {
			return step.Do(step.MoveLeader{From: v.State.Member(), To: next.ID}, reason.TransferringBeforeStop.With(reason.Args{Member: v.Name(next)}))
		}
	}
	if v.Self.Terminating {
		return step.Do(step.StopEtcd{}, reason.StoppingForTermination.New())
	}
	return step.Do(step.StopEtcd{}, reason.StoppingOnSignal.New())
}

// selectNextLeader lets the last agent of an open adoption transfer leadership to an unmanaged member. etcd would do so
// itself only once its clients have disconnected, and may be killed before that.
func (p *Planner) selectNextLeader() (cluster.Member, bool) {
	v := p.v
	if next, found := spares.SelectNextLeader(v); found || !v.Desired().Adoption.IsOpen() {
		return next, found
	}
	for _, m := range v.Membership().Voters() {
		if v.MemberReport(m.ID) == nil && (p.Detector.HasAnswered(m) || v.State.ClusterState.IsUnmanaged(m.ID)) {
			return m, true
		}
	}
	return cluster.Member{}, false
}

// presumeOthersStopped returns the state to store at exit, in which the members that still run count as stopped until
// they answer again. When a whole cluster is stopped in sequence, the last member has nobody to announce its stop to.
func (p *Planner) presumeOthersStopped() cluster.PersistentState {
	stored := p.v.State
	if stored.ClusterState == nil {
		return stored
	}
	state := *stored.ClusterState
	state.Locations = maps.Clone(state.Locations)
	for id, location := range state.Locations {
		location.Presumed = location.Presumed || p.v.MemberReport(id) != nil
		state.Locations[id] = location
	}
	stored.ClusterState = &state
	return stored
}

// ShouldStopForTermination reports whether a machine that has notice of its termination should stop now.
// The deadline overrides every wait.
func (p *Planner) ShouldStopForTermination(pool *spares.Pool) bool {
	v := p.v
	switch phase := v.State.Phase(); {
	case v.TerminateBy.IsZero():
		return false
	case v.TerminateBy.Sub(v.Now) <= shutdownTime:
		return true
	case phase < cluster.Spare:
		return v.HasAskedAll()
	case phase == cluster.Spare:
		// The platform may terminate the next machine as soon as this one has gone, so the successor must have joined.
		_, isJoining := v.Membership().Learner()
		_, successor := pool.SelectJoin()
		return v.HasAskedAll() && (!v.HasLeader() || v.Desired().Paused || (!isJoining && successor == nil))
	case v.Config.Placement.Volume == "":
		// The leader's agent gives the slot to a spare.
		return false
	}
	return p.mayMoveVolume()
}

// mayMoveVolume needs a permit, unless nobody can grant one.
func (p *Planner) mayMoveVolume() bool {
	v := p.v
	if active := p.Permits.Active(); active != nil && active.Purpose == cluster.PurposeMoveVolume {
		return true
	}
	self, _ := v.Membership().Find(v.State.Member())
	switch leader := v.MemberReport(v.Etcd.Leader); {
	case v.Since(p.shutdown.terminatingSince) < terminationNoticeDelay:
		return false
	case !p.Detector.HasQuorum(), self.Learner:
		// The member adds nothing to a quorum. An election does not count as lost quorum, because a stop cannot be undone.
		return true
	case leader == nil || leader.Protocol >= cluster.Protocol:
		return false
	}
	// A leader's agent with protocol 0 grants no permit for this purpose, so the lowest slot goes first.
	return !permit.FindBlocker(v, cluster.PurposeMoveVolume).IsSet() &&
		!v.SameCluster.Any(func(r *cluster.Report) bool {
			return r.Terminating && r.IsAssigned() && r.State.Assignment.Slot < self.Slot
		})
}
