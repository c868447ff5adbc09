// Package diagnose chooses the reason that best explains a cluster in which there is nothing to do. It decides no step.
package diagnose

import (
	"strconv"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// ExplainNoQuorum returns why the cluster has no leader, and what an operator can do.
func ExplainNoQuorum(v *view.View, detector *observe.Detector) reason.Reason {
	voters := v.Membership().Voters()
	problems := detector.ListProblems(voters)
	count := func(matches func(cluster.Member) bool) int { return len(view.Filter(voters, matches)) }
	held := count(func(m cluster.Member) bool { return v.MemberReport(m.ID) != nil })
	lost := count(func(m cluster.Member) bool { return observe.FindDataLoss(v, m).IsSet() })
	unstarted := count(func(m cluster.Member) bool {
		return v.Reports.Any(func(r *cluster.Report) bool { return r.State.ID == v.Location(m.ID).Disk && r.CanJoin() })
	})
	var unmanaged []reason.Reason
	for _, m := range voters {
		if v.State.ClusterState.IsUnmanaged(m.ID) {
			unmanaged = append(unmanaged, DescribeUnmanaged(m))
		}
	}
	needed := cluster.Majority(len(voters))
	args := reason.Args{ID: v.Record().ClusterID.String(), Needed: needed, Total: len(voters), Count: held, Name: strconv.Itoa(int(v.Config.Naming.PeerPort))}
	switch mismatch := findMismatch(v); {
	case v.SameCluster.Any(func(r *cluster.Report) bool { return r.Etcd.Denied }):
		return reason.AuthDeniesAgents.New()
	case mismatch.IsSet() && held < needed:
		return reason.ClusterUnreachable.With(args, mismatch)
	case v.FindUnmanagedEtcd().IsSet():
		return reason.MayServeUnmanaged.With(args, v.FindUnmanagedEtcd())
	case held < needed && len(unmanaged) > 0:
		return reason.NoLeaderDuringAdoption.With(args, unmanaged...)
	case len(voters)-len(problems)+unstarted >= needed:
		return reason.NoLeaderYet.With(args)
	case held == 0 && lost == 0:
		return reason.NoQuorum.New(reason.NoDiskReachable.With(args, adviseRecovery(v)))
	case len(voters)-lost < needed:
		return reason.QuorumLost.New(reason.List.New(problems...), adviseRecovery(v))
	case held > 0 && held < needed:
		return reason.NoQuorum.New(reason.TooFewVotersToRecover.With(args, problems...))
	}
	return reason.NoQuorum.New(reason.TooFewVotersUp.With(args, problems...))
}

// DescribeUnmanaged names a member that no agent runs.
func DescribeUnmanaged(m cluster.Member) reason.Reason {
	return reason.UnmanagedMember.With(reason.Args{Member: m.Name, Name: strings.Join(m.PeerURLs, ",")})
}

// adviseRecovery names the command that loses the least.
func adviseRecovery(v *view.View) reason.Reason {
	switch {
	case v.SameCluster.Any(func(r *cluster.Report) bool { return r.Data == cluster.DataWritten && !r.HasDataLoss() }):
		return reason.AdviseRecover.New()
	case v.Record().FirstSlot != nil && v.Reports.Any(func(r *cluster.Report) bool { return len(r.Quarantined) > 0 }):
		return reason.AdviseRestoreOrQuarantine.New()
	}
	return reason.AdviseRestore.New()
}

// findMismatch names an agent that answers and that this one cannot work with. Its cluster may be healthy.
func findMismatch(v *view.View) reason.Reason {
	for _, p := range v.Peers {
		switch {
		case p.Mismatch:
			return reason.PeerMismatch.With(reason.Args{Machine: v.FormatAddr(p.Addr), Detail: p.Error})
		case v.IsFresh(p) && p.Report.Settings.Naming != v.Config.Naming:
			return reason.PeerNamingDiffers.With(reason.Args{Machine: p.Report.Machine.String(), Detail: v.Config.Naming.Difference(p.Report.Settings.Naming)})
		case v.IsFresh(p) && observe.IsServingForeign(v, p.Report):
			return reason.PeerServesForeign.With(reason.Args{Machine: p.Report.Machine.String()})
		}
	}
	return reason.None
}
