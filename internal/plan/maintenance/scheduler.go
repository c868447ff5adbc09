package maintenance

import (
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/permit"
	"github.com/quorate-io/quorate/internal/plan/quorum"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/version"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// Scheduler chooses the next member to get a permit for a purpose other than its removal. Its methods require an assignment.
type Scheduler struct {
	v        *view.View
	detector *observe.Detector
	grantor  *permit.Grantor
	space    *Space
}

// NewScheduler returns a Scheduler that reads v.
func NewScheduler(v *view.View, detector *observe.Detector, grantor *permit.Grantor, space *Space) *Scheduler {
	return &Scheduler{v: v, detector: detector, grantor: grantor, space: space}
}

// Decide is for the leader's agent when membership needs no change. It returns false if there is nothing to do or to report.
func (s *Scheduler) Decide() (step.Decision, bool) {
	v := s.v
	if d, isOver := s.endRollingRestart(); isOver {
		return d, true
	}
	for _, m := range v.Membership().Voters() {
		if r := v.MemberReport(m.ID); r != nil && r.Maintenance.ActivePermit != nil {
			return step.Wait(reason.AwaitingReturn.New(permit.Describe(r.Maintenance.ActivePermit.Purpose, v.Name(m)))), true
		}
	}
	m, due, found := s.selectNext()
	if !found {
		return step.Decision{}, false
	}
	action, blocker := permit.Describe(due.Purpose, v.Name(m)), permit.FindBlocker(v, due.Purpose)
	isBackingUp := v.SameCluster.Any(func(r *cluster.Report) bool { return r.Backups.Taking })
	switch {
	case blocker.IsSet() && len(v.Desired().RollingRestart.Runs) == 0:
		return step.Decision{}, false
	case blocker.IsSet():
		return step.Wait(reason.PermitBlocked.New(action, blocker)), true
	case isBackingUp && !v.Etcd.HasNoSpaceAlarm() && due.Purpose != cluster.PurposeMoveVolume:
		return step.Wait(reason.PermitAwaitsBackup.New(action)), true
	}
	return s.grantor.Grant(due, quorum.RequireAll(v.ManagedVoters()), action), true
}

// selectNext takes a machine that is terminating first, and otherwise the lowest slot, with the leader last.
func (s *Scheduler) selectNext() (member cluster.Member, due cluster.DisruptionPermit, found bool) {
	v := s.v
	var bestRank []int
	for _, m := range v.Membership().Voters() {
		r := v.MemberReport(m.ID)
		if r == nil {
			continue
		}
		purpose := s.selectPurpose(m, r)
		rank := []int{cluster.BoolToInt(purpose == cluster.PurposeMoveVolume), cluster.BoolToInt(m.ID != v.State.Member())}
		if purpose != "" && slices.Compare(rank, bestRank) > 0 {
			member, due, found, bestRank = m, cluster.DisruptionPermit{Run: r.Run(), Purpose: purpose}, true, rank
		}
	}
	return member, due, found
}

func (s *Scheduler) selectPurpose(m cluster.Member, r *cluster.Report) cluster.Purpose {
	switch rolling := s.v.Desired().RollingRestart; {
	case r.Maintenance.RequestedPermit != "":
		return r.Maintenance.RequestedPermit
	case rolling.Includes(r.Run()) && !rolling.Defragment:
		return cluster.PurposeRestart
	case rolling.Includes(r.Run()), len(rolling.Runs) == 0 && s.shouldDefragment(m, r):
		return cluster.PurposeDefragment
	}
	return ""
}

// shouldDefragment takes a single voter out of service only when it refuses writes anyway.
func (s *Scheduler) shouldDefragment(m cluster.Member, r *cluster.Report) bool {
	v := s.v
	// The leader learns of its own need first, and is to go last.
	if r == v.Self && v.Since(s.space.needSince) < view.ReportLifetime {
		return false
	}
	return r.Maintenance.NeedsDefrag && !checkReady(v, m, r, true).IsSet() && (len(v.Membership().Voters()) > 1 || v.Etcd.HasNoSpaceAlarm())
}

// endRollingRestart ends a rolling restart that is complete, or that has met a member which cannot stop or has not returned.
func (s *Scheduler) endRollingRestart() (step.Decision, bool) {
	v := s.v
	rolling, isComplete := v.Desired().RollingRestart, true
	if len(rolling.Runs) == 0 || !v.CanSave() {
		return step.Decision{}, false
	}
	var haltCause reason.Reason
	for _, run := range rolling.Runs {
		m, _ := v.Membership().Find(run.Member)
		r := v.MemberReport(run.Member)
		isComplete = isComplete && r != nil && r.Run() != run && r.HasLeader() && s.detector.HasAnswered(m)
		haltCause = reason.First(haltCause, s.findHaltCause(run, rolling.Defragment))
	}
	why := reason.RollingRestartDone.New()
	if haltCause.IsSet() {
		why = reason.AbortingRollingRestart.New(haltCause)
	} else if !isComplete {
		return step.Decision{}, false
	}
	return step.Do(step.Save{State: v.State.WithDesired(s.withRollingRestart(cluster.RollingRestart{Defragment: rolling.Defragment}, haltCause))}, why), true
}

func (s *Scheduler) findHaltCause(run cluster.Run, defragment bool) reason.Reason {
	v := s.v
	m, isListed := v.Membership().Find(run.Member)
	switch r, args := v.MemberReport(run.Member), (reason.Args{Member: v.Name(m)}); {
	case !isListed:
		return reason.RemovedMeanwhile.With(reason.Args{ID: run.Member.String()})
	case r == nil && (observe.FindDataLoss(v, m).IsSet() || slices.Contains(v.Self.Unresponsive, m.ID)):
		return s.detector.FindProblem(m)
	case r == nil || r.Maintenance.ActivePermit != nil:
		return reason.None
	case r.Etcd.State != cluster.EtcdServing && !r.Etcd.Working && (r.Run() != run || r.Etcd.State == cluster.EtcdStopped):
		return reason.DidNotReturn.With(args, reason.First(r.Maintenance.Blocker(), reason.External(r.Etcd.Failure), reason.EtcdNotServing.New()))
	case r.Run() == run:
		return checkReady(v, m, r, defragment)
	case r.Etcd.Failure != "":
		// Its second start did not defragment, and may not last.
		return reason.ReturnedAfterExit.With(args, reason.External(r.Etcd.Failure))
	}
	return reason.None
}

// checkReady returns why a member that serves cannot be restarted, or the zero Reason.
func checkReady(v *view.View, m cluster.Member, r *cluster.Report, defragment bool) reason.Reason {
	switch args := (reason.Args{Member: v.Name(m), Machine: r.Machine.String(), Version: r.Maintenance.Next}); {
	case r.Maintenance.Blocker().IsSet():
		return reason.WouldNotRestart.With(args, r.Maintenance.Blocker())
	case defragment && r.Maintenance.LacksDefragSpace:
		return reason.LacksDefragSpace.With(args)
	case defragment && version.HasPendingUpgrade(r):
		return reason.UpgradePending.With(args)
	}
	return reason.None
}

func (s *Scheduler) withRollingRestart(rolling cluster.RollingRestart, haltCause reason.Reason) cluster.DesiredState {
	desired := s.v.Desired()
	rolling.Halted, rolling.HaltCause = string(haltCause.Code), haltCause
	desired.RollingRestart, desired.RollingRestartVersion = rolling, desired.RollingRestartVersion.Next(s.v.State.ID)
	return desired
}

// RequestRollingRestart returns the desired state with rolling, or why it is rejected. With no runs, it cancels the current one.
func (s *Scheduler) RequestRollingRestart(rolling cluster.RollingRestart) (cluster.DesiredState, reason.Reason) {
	v := s.v
	if len(rolling.Runs) == 0 {
		return s.withRollingRestart(rolling, reason.CanceledByOperator.New()), reason.None
	}
	if blocker := permit.FindBlocker(v, cluster.PurposeRestart); blocker.IsSet() {
		return v.Desired(), reason.NoMemberToSpare.New(blocker)
	}
	for _, m := range v.ManagedVoters() {
		if why := checkReady(v, m, v.MemberReport(m.ID), rolling.Defragment); why.IsSet() {
			return v.Desired(), why
		}
	}
	return s.withRollingRestart(rolling, reason.None), reason.None
}

// FindFutureBlocker returns what will block a later restart or defragmentation of some voter, or the zero Reason.
func FindFutureBlocker(v *view.View) reason.Reason {
	for _, m := range v.Membership().Voters() {
		if r := v.MemberReport(m.ID); r != nil && (r.Maintenance.Blocker().IsSet() || r.Maintenance.NeedsDefrag) {
			if why := checkReady(v, m, r, true); why.IsSet() {
				return why
			}
		}
	}
	return reason.None
}
