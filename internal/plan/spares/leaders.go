package spares

import (
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// FindRemovalRequest returns why an operator or the platform has requested the removal of m, or the zero Reason.
func FindRemovalRequest(v *view.View, m cluster.Member) reason.Reason {
	switch r := v.MemberReport(m.ID); {
	case v.Desired().IsReplacementRequested(m.ID):
		return reason.ReplacementRequested.New()
	case r != nil && r.Terminating && r.Placement.Volume == "":
		return reason.MachineTerminating.New()
	case int(m.Slot) >= v.Size() && v.IsManaged(m):
		return reason.SizeReduced.With(reason.Args{Count: v.Size()})
	}
	return reason.None
}

// SelectLeader returns the eligible voter that should lead next: a healthy one, and if possible one that will stay.
func SelectLeader(v *view.View, isEligible func(cluster.Member) bool) (cluster.Member, bool) {
	healthy := view.Filter(v.Membership().Voters(), func(m cluster.Member) bool {
		r := v.MemberReport(m.ID)
		return isEligible(m) && r != nil && r.HasLeader() && !r.Stopping
	})
	for _, m := range healthy {
		if !FindRemovalRequest(v, m).IsSet() && !v.MemberReport(m.ID).Terminating {
			return m, true
		}
	}
	if len(healthy) == 0 {
		return cluster.Member{}, false
	}
	return healthy[0], true
}

// SelectNextLeader returns the voter to which this member should transfer leadership.
func SelectNextLeader(v *view.View) (cluster.Member, bool) {
	return SelectLeader(v, func(m cluster.Member) bool { return m.ID != v.State.Member() })
}
