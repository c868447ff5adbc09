// Package observe merges the agents' reports into the local cluster state, and detects failed members.
package observe

import (
	"net/netip"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// Merger computes the newest cluster state from all reports.
type Merger struct {
	v *view.View
	// listed is a member list that a step has read since the last merge.
	listed *cluster.Membership
	// lastAddr is the agent that last held each slot.
	lastAddr map[cluster.Slot]netip.AddrPort
}

// NewMerger returns a Merger that reads v.
func NewMerger(v *view.View) *Merger {
	return &Merger{v: v, lastAddr: map[cluster.Slot]netip.AddrPort{}}
}

// RecordMembership adds a member list that a step has read to the next merge.
func (g *Merger) RecordMembership(list cluster.Membership) { g.listed = &list }

// LastAddr returns the address of the agent that last held slot.
func (g *Merger) LastAddr(slot cluster.Slot) netip.AddrPort { return g.lastAddr[slot] }

// Merge returns the newest value of each field among the reports of this cluster. It requires State.ClusterState.
func (g *Merger) Merge() *cluster.State {
	v := g.v
	state := *v.State.ClusterState
	for _, r := range v.SameCluster {
		state.Desired = state.Desired.Merge(r.State.ClusterState.Desired)
	}
	state.Membership = g.mergeMembership(state.Desired.Adoption)
	state.Versions = g.mergeVersions(state.Membership)
	state.Locations = map[cluster.ID]cluster.MemberLocation{}
	for _, m := range state.Membership.Members {
		if location, found := g.locate(m); found {
			state.Locations[m.ID], g.lastAddr[m.Slot] = location, location.Machine.Agent
		}
	}
	return &state
}

func (g *Merger) mergeMembership(adoption *cluster.Adoption) cluster.Membership {
	v := g.v
	list := v.Membership()
	// A voter that has a leader takes the list only from its own etcd. Otherwise one report with a wrong list at a
	// high index would make it conclude that it was removed, and stop.
	if hasOwnList := v.Members != nil && v.Self.HasLeader(); !hasOwnList {
		for _, r := range v.SameCluster {
			if theirs := r.State.ClusterState.Membership; theirs.Index > list.Index {
				list = theirs
			}
		}
	}
	list = adoption.AssignSlots(list)
	// A list may show a change beyond its index, so two can differ at one index. Only then is a later index alone worth saving.
	isTied := v.SameCluster.Any(func(r *cluster.Report) bool {
		theirs := r.State.ClusterState.Membership
		return theirs.Index == list.Index && !adoption.AssignSlots(theirs).HasSameMembers(list)
	})
	for _, own := range []*cluster.Membership{v.Members, g.listed} {
		if own == nil || own.Index < list.Index {
			continue
		}
		if assigned := adoption.AssignSlots(*own); isTied || !assigned.HasSameMembers(list) {
			list = assigned
		}
	}
	g.listed = nil
	return list
}

// mergeVersions returns the version with which each member last served. A member's own agent takes precedence.
func (g *Merger) mergeVersions(list cluster.Membership) map[cluster.ID]string {
	var versions map[cluster.ID]string
	for _, m := range list.Members {
		known := g.v.State.ClusterState.Versions[m.ID]
		for _, r := range g.v.SameCluster {
			reported := r.State.ClusterState.Versions[m.ID]
			if r.HoldsMember(m.ID) && r.Etcd.State == cluster.EtcdServing {
				reported = r.Etcd.Version
			}
			if reported != "" && (known == "" || r.HoldsMember(m.ID)) {
				known = reported
			}
		}
		if known != "" {
			if versions == nil {
				versions = map[cluster.ID]string{}
			}
			versions[m.ID] = known
		}
	}
	return versions
}
