package view

import "github.com/quorate-io/quorate/internal/cluster"

// The methods in this file, except HasLeader, require State.ClusterState.

// HasLeader reports whether the etcd of any agent of this cluster has a leader.
func (v *View) HasLeader() bool { return v.SameCluster.Any((*cluster.Report).HasLeader) }

// Record returns the record of this agent's cluster.
func (v *View) Record() cluster.Record { return v.State.ClusterState.Record }

// Membership returns the latest known member list.
func (v *View) Membership() cluster.Membership { return v.State.ClusterState.Membership }

// Desired returns the settings that operators have requested.
func (v *View) Desired() cluster.DesiredState { return v.State.ClusterState.Desired }

// Size returns the desired number of voters.
func (v *View) Size() int { return v.State.ClusterState.Size() }

// Location returns where the disk of member id was last seen, or the zero value.
func (v *View) Location(id cluster.ID) cluster.MemberLocation {
	return v.State.ClusterState.Locations[id]
}

// IsLocated reports whether the disk of member id has been seen on some machine.
func (v *View) IsLocated(id cluster.ID) bool {
	_, located := v.State.ClusterState.Locations[id]
	return located
}

// Name returns the name of m in messages.
func (v *View) Name(m cluster.Member) string { return v.Config.Naming.MemberName(m) }

// MemberReport returns the report of the agent that has the intact disk of member id at its known location, or nil.
func (v *View) MemberReport(id cluster.ID) *cluster.Report {
	addr := v.Location(id).Machine.Agent
	return v.SameCluster.Find(func(r *cluster.Report) bool { return r.Machine.Agent == addr && r.HoldsMember(id) })
}

// InitialMembers returns the members that the record's bootstrap plan created.
func (v *View) InitialMembers() cluster.Membership {
	members, _ := v.Record().InitialMembers(v.Config.Naming)
	return members
}

// IsInitialMember reports whether id is one of InitialMembers.
func (v *View) IsInitialMember(id cluster.ID) bool {
	_, found := v.InitialMembers().Find(id)
	return found
}

// IsManaged reports whether Quorate created or adopted m. Any other member is removed only at an operator's request.
func (v *View) IsManaged(m cluster.Member) bool {
	return m.Slot != cluster.NoSlot && (v.IsLocated(m.ID) || m.Learner || v.IsInitialMember(m.ID))
}

// ManagedVoters returns the voters for which IsManaged is true.
func (v *View) ManagedVoters() []cluster.Member { return Filter(v.Membership().Voters(), v.IsManaged) }

// VacantSlots returns the slots below Size that have no member.
func (v *View) VacantSlots() []cluster.Slot {
	var vacant []cluster.Slot
	for slot := range cluster.Slot(v.Size()) {
		if _, taken := v.Membership().InSlot(slot); !taken {
			vacant = append(vacant, slot)
		}
	}
	return vacant
}

// Filter returns the items that match, in a new slice.
func Filter[T any](items []T, matches func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if matches(item) {
			if kept == nil {
				kept = make([]T, 0, len(items))
			}
			kept = append(kept, item)
		}
	}
	return kept
}
