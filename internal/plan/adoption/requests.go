package adoption

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/diagnose"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// CheckRequest rejects, during an open adoption, a request that would stay pending until the adoption finishes, or
// that would create a cluster beside unmanaged members, which no generation stops.
func CheckRequest(v *view.View, kind cluster.RequestKind) reason.Reason {
	allowed := []cluster.RequestKind{
		cluster.RequestFinishAdoption, cluster.RequestReopenAdoption, cluster.RequestPause, cluster.RequestResume, cluster.RequestCancelReplace, cluster.RequestCancel,
	}
	if v.State.ClusterState != nil && v.Desired().Adoption.IsOpen() && !slices.Contains(allowed, kind) {
		return reason.RejectedDuringAdoption.New()
	}
	return reason.None
}

// SetFinished returns the desired state in which the adoption is finished or open again, or why that is rejected.
func SetFinished(v *view.View, isFinished bool) (cluster.DesiredState, reason.Reason) {
	desired := v.Desired()
	switch {
	case desired.Adoption == nil:
		return desired, reason.NotAdopted.With(reason.Args{ID: v.Record().ClusterID.String()})
	case desired.Adoption.Finished == isFinished:
		return desired, reason.None
	}
	next := &cluster.Adoption{Finished: isFinished}
	for _, m := range v.Membership().Members {
		r := v.MemberReport(m.ID)
		switch {
		case v.State.ClusterState.IsUnmanaged(m.ID):
			return desired, reason.MemberNotAdopted.New(diagnose.DescribeUnmanaged(m))
		case r == nil || !r.HasLeader() || m.Learner:
			return desired, reason.MemberNotHealthyVoter.With(reason.Args{Member: v.Name(m)})
		case r.State.Assignment.Slot != m.Slot:
			return desired, reason.AdoptedUnderOtherSlot.With(reason.Args{Machine: r.Machine.String(), Other: v.Config.Naming.SlotName(r.State.Assignment.Slot), Member: v.Name(m)})
		}
		next.Members = append(next.Members, cluster.UnmanagedMember{ID: m.ID, Slot: m.Slot, PeerURLs: selectUnmanagedURLs(v, m, r.Machine)})
	}
	desired.Adoption, desired.AdoptionVersion = next, desired.AdoptionVersion.Next(v.State.ID)
	return desired, reason.None
}

// selectUnmanagedURLs returns the URLs that m was adopted with, unless it joined later or its disk has moved from that address.
func selectUnmanagedURLs(v *view.View, m cluster.Member, machine cluster.Machine) []string {
	prefix := v.Config.Naming.Scheme() + "://"
	original, isAdopted := v.Desired().Adoption.Find(m.ID)
	hasMoved := slices.ContainsFunc(original.PeerURLs, func(url string) bool {
		addr, err := netip.ParseAddrPort(strings.TrimPrefix(url, prefix))
		return err == nil && !slices.Contains(machine.Addrs(), addr.Addr())
	})
	if isAdopted && !hasMoved {
		return original.PeerURLs
	}
	return []string{prefix + netip.AddrPortFrom(machine.Agent.Addr(), v.Config.Naming.PeerPort).String()}
}
