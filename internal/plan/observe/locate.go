package observe

import (
	"cmp"
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// locate finds the disk of m. The highest counter wins. At the same counter, a disk at a new address is accepted
// only once the old address has been asked and does not have it.
func (g *Merger) locate(m cluster.Member) (cluster.MemberLocation, bool) {
	v := g.v
	location, found := g.mergeLocation(m)
	if !found && v.IsInitialMember(m.ID) {
		index := slices.IndexFunc(v.InitialMembers().Members, func(initial cluster.Member) bool { return initial.ID == m.ID })
		disk := v.Record().InitialDisks[index]
		if r := v.Reports.Find(func(r *cluster.Report) bool { return r.State.ID == disk }); r != nil {
			location, found = r.AsLocation(), true
		}
	}
	for _, r := range v.SameCluster {
		if !r.HoldsMember(m.ID) || r.State.Assignment.Counter < location.Counter {
			continue
		}
		if r.State.Assignment.Counter > location.Counter || r.Machine.Agent == location.Machine.Agent || g.isSupersededBy(location, r) {
			location, found = r.AsLocation(), true
			// A machine that is being terminated does not return, as one that reboots does.
			location.Counter, location.Stopped = r.State.Assignment.Counter, r.Stopping && !r.Terminating
		}
	}
	if found && v.Platform.IsTerminated(location.Placement.Instance) {
		location.Terminated = true
	}
	return location, found
}

// mergeLocation returns the latest location of m that this agent or another has stored.
func (g *Merger) mergeLocation(m cluster.Member) (cluster.MemberLocation, bool) {
	v := g.v
	location, found := v.State.ClusterState.Locations[m.ID]
	if offer := v.Self.LearnerAssignment; !found && offer != nil && offer.Assignment.Member == m.ID {
		location, found = cluster.MemberLocation{Disk: offer.Disk, Machine: offer.Machine}, true
	}
	// While a member serves under a leader, only a disk that claims to be that member can raise its counter.
	// Otherwise one report with a wrong counter would make every agent treat the member as rolled back, and stop it.
	own := v.MemberReport(m.ID)
	isServing := own != nil && own.HasLeader()
	for _, r := range v.SameCluster {
		reported, isKnown := r.State.ClusterState.Locations[m.ID]
		if isKnown && (!found || (reported.Counter > location.Counter && !isServing)) {
			location, found = reported, true
		}
		if reported.Terminated && reported.Placement == location.Placement {
			location.Terminated = true
		}
		// An agent that was running, and received no announcement of a stop, knows that the member failed.
		if slices.Contains(r.Unresponsive, m.ID) {
			location.Presumed = false
		}
	}
	return location, found
}

// isSupersededBy reports whether claimant, which has the same state of the disk, replaces location: when neither the
// agent nor the etcd at location answers for the member, or when claimant has the better claim.
func (g *Merger) isSupersededBy(location cluster.MemberLocation, claimant *cluster.Report) bool {
	v, id := g.v, claimant.State.Member()
	if r := v.Reports.At(location.Machine.Agent); r != nil {
		return !r.HoldsMember(id) || HasBetterClaim(v, claimant, r)
	}
	probe := v.Probes[id]
	probeFailed := probe.Addr == location.Machine.Agent.Addr() && !probe.Answered
	return v.HasAsked(location.Machine.Agent) && (probeFailed || !v.Self.IsAssigned())
}

// HasBetterClaim orders two copies of one disk: the one whose etcd runs, else the one with more confirmations,
// else the one with the lower address. Every agent uses the same order, so a split vote ends.
func HasBetterClaim(v *view.View, a, b *cluster.Report) bool {
	if aRuns, bRuns := a.Etcd.State != cluster.EtcdStopped, b.Etcd.State != cluster.EtcdStopped; aRuns != bRuns {
		return aRuns
	}
	return cmp.Or(cmp.Compare(CountConfirmations(v, a), CountConfirmations(v, b)), b.Machine.Agent.Compare(a.Machine.Agent)) > 0
}

// CountConfirmations counts the members whose agents locate claimant's member on claimant's machine, including claimant.
func CountConfirmations(v *view.View, claimant *cluster.Report) int {
	id, count := claimant.State.Member(), 1
	for _, m := range v.Membership().Members {
		if r := v.MemberReport(m.ID); m.ID != id && r != nil && r.State.ClusterState.Locations[id].Machine == claimant.Machine {
			count++
		}
	}
	return count
}
