package diagnose

import (
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/maintenance"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/reconfig"
	"github.com/quorate-io/quorate/internal/plan/spares"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// Explainer explains the state of a cluster that has a leader.
type Explainer struct {
	View     *view.View
	Detector *observe.Detector
	Pool     *spares.Pool
	Alarms   *maintenance.Alarms
}

// ExplainCluster is the leader's decision when there is no step to take. It is Converged if the cluster is healthy.
func (e Explainer) ExplainCluster() step.Decision {
	if why := reason.First(e.explainMembership(), e.explainVoters(), e.Alarms.Explain()); why.IsSet() {
		return step.Wait(why)
	}
	v := e.View
	var remarks []reason.Reason
	if unmanaged := view.Filter(v.Membership().Members, func(m cluster.Member) bool { return !v.IsManaged(m) }); len(unmanaged) > 0 {
		remarks = append(remarks, reason.IgnoringUnmanaged.With(reason.Args{Member: v.Name(unmanaged[0])}))
	}
	if wrong := v.Self.DNS.Wrong; !v.Config.Publishes && !v.Config.Serves && len(wrong) > 0 {
		m, _ := v.Membership().InSlot(v.Config.Naming.SlotOfHost(wrong[0].Name))
		remarks = append(remarks, reason.UpdateName.With(reason.Args{Name: wrong[0].Name, Machine: v.Location(m.ID).Machine.String()}))
	}
	if r := v.Reports.Find(func(r *cluster.Report) bool { return observe.IsServingForeign(v, r) }); r != nil {
		remarks = append(remarks, reason.ForeignClusterServing.With(reason.Args{Machine: r.Machine.String(), ID: r.State.Identity().ClusterID.String()}))
	}
	remarks = append(remarks, e.findFutureBlocker())
	if v.Platform.Failure != "" {
		remarks = append(remarks, reason.ListingUnavailable.New(reason.External(v.Platform.Failure)))
	}
	if v.State.IsIsolated() {
		remarks = append(remarks, reason.Isolated.New())
	}
	if v.Desired().Paused {
		remarks = append(remarks, reason.PausedUntil.New(reconfig.DescribeResume(v)))
	}
	return step.Idle(reason.Join(reason.Healthy.With(reason.Args{Total: len(v.Membership().Voters()), Count: len(e.Pool.List())}), remarks...))
}

func (e Explainer) findFutureBlocker() reason.Reason {
	return reason.First(e.Pool.FindUnfit(cluster.NoSlot), maintenance.FindFutureBlocker(e.View))
}

func (e Explainer) explainMembership() reason.Reason {
	v := e.View
	learner, isJoining := v.Membership().Learner()
	hasVacancy := len(v.VacantSlots()) > 0
	// Two restores that had no machine in common can create two clusters in one generation.
	conflicting := v.Reports.Find(func(r *cluster.Report) bool {
		return r.HasLeader() && r.State.Identity().RelationTo(v.State.Identity()) == cluster.Conflicting
	})
	switch {
	case conflicting != nil:
		return reason.ConflictingCluster.With(reason.Args{Machine: conflicting.Machine.String(), Generation: uint64(v.State.Generation)})
	case isJoining && !v.IsManaged(learner) && hasVacancy:
		return reason.UnmanagedLearner.With(reason.Args{Member: v.Name(learner), ID: learner.ID.String()})
	case hasVacancy && e.Pool.WouldStopAtTwo():
		return reason.Join(reason.AwaitingTwoSpares.With(reason.Args{Total: v.Size()}), e.findFutureBlocker())
	case isJoining && v.IsManaged(learner):
		return reason.Join(reason.AwaitingLearner.With(reason.Args{Member: v.Name(learner), Machine: v.Location(learner.ID).Machine.String()}), e.Detector.FindProblem(learner))
	}
	return reason.None
}

func (e Explainer) explainVoters() reason.Reason {
	v := e.View
	voters, vacant := v.Membership().Voters(), v.VacantSlots()
	if index := slices.IndexFunc(voters, func(m cluster.Member) bool { return e.Detector.FindProblem(m).IsSet() }); index >= 0 {
		return reason.Join(reason.List.New(e.Detector.ListProblems(voters)...), e.describeNextAction(voters[index]))
	}
	if len(vacant) > 0 {
		args := reason.Args{Member: v.Config.Naming.SlotName(vacant[0]), Count: len(voters), Total: v.Size()}
		if v.Config.IsPod() {
			return reason.AwaitingPod.With(args)
		}
		return reason.AwaitingSpare.With(args, e.Pool.AdviseOnSpare(vacant[0]))
	}
	for _, m := range voters {
		if !spares.FindRemovalRequest(v, m).IsSet() {
			continue
		}
		if v.IsManaged(m) && !e.Pool.CanRetire(m) {
			return reason.AwaitingSuccessor.With(reason.Args{Member: v.Name(m)}, e.Pool.AdviseOnSpare(m.Slot))
		}
		return reason.AwaitingHealthBeforeRemoval.With(reason.Args{Member: v.Name(m)})
	}
	for _, m := range voters {
		if r := v.MemberReport(m.ID); r != nil && !r.HasLeader() {
			return reason.AwaitingFollower.With(reason.Args{Member: v.Name(m)})
		}
	}
	return reason.None
}

// describeNextAction returns what will happen to a voter that has a problem.
func (e Explainer) describeNextAction(m cluster.Member) reason.Reason {
	v := e.View
	r, location, hasSuccessor := v.MemberReport(m.ID), v.Location(m.ID), e.Pool.HasSuccessor(m)
	args := reason.Args{Member: v.Name(m), ID: m.ID.String(), Name: string(location.Placement.Volume), Other: location.Placement.Zone}
	switch {
	case v.Desired().Paused:
		return reason.PausedUntil.New(reconfig.DescribeResume(v))
	case !v.IsManaged(m):
		return reason.StartOrReplace.With(args)
	case r == nil && e.Detector.HasAnswered(m):
		return reason.RestartAgent.New()
	case r != nil && r.Etcd.Working:
		return reason.AwaitingMember.New()
	case observe.FindDataLoss(v, m).IsSet(), hasSuccessor && e.Detector.IsConfirmedFailed(m):
		return reason.AwaitingHealthBeforeReplacement.New()
	case r == nil && e.Detector.MayVolumeReturn(m):
		return reason.AwaitingVolumeAttach.With(args)
	case e.Detector.MayVolumeReturn(m):
		return reason.VolumeStillExists.With(args)
	case hasSuccessor && location.Terminated:
		return reason.SpareTakesOverSoon.New()
	case v.Config.IsPod():
		return reason.AwaitingPodReturn.New()
	case hasSuccessor:
		return reason.SpareTakesOverAfter.With(reason.Args{Duration: e.Detector.FailureTimeout(m.ID)})
	}
	return reason.NoSpareWaiting.New(e.Pool.AdviseOnSpare(m.Slot))
}

// ExplainAdoption is the leader's reason while unmanaged members may exist. Nothing is repaired then: they could not
// resolve a new member's name, and nothing is known of their disks.
func (e Explainer) ExplainAdoption() reason.Reason {
	v := e.View
	members := v.Membership().Members
	unmanaged := view.Filter(members, func(m cluster.Member) bool { return v.MemberReport(m.ID) == nil })
	// A member whose etcd answers without its agent has been handed back.
	problems := e.Detector.ListProblems(view.Filter(members, func(m cluster.Member) bool { return v.MemberReport(m.ID) != nil || !e.Detector.HasAnswered(m) }))
	next := reason.NextFinishAdoption.New()
	switch {
	case len(problems) > 0:
		next = reason.ProblemsDuringAdoption.New(problems...)
	case len(unmanaged) > 0:
		next = reason.NextAdoptMember.New(DescribeUnmanaged(unmanaged[0]))
	}
	return reason.BeingAdopted.With(reason.Args{Count: len(members) - len(unmanaged), Total: len(members)}, next)
}
