// Package adoption decides whether a member of an unmanaged cluster may be adopted or handed back.
package adoption

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

// Unmanaged is what `quorate adopt member` has observed of a running cluster, from the machine of one member.
type Unmanaged struct {
	Cluster, Member cluster.ID
	Members         cluster.Membership
	Versions        map[cluster.ID]string
	// Quota is the member's limit on its database size.
	Quota int64
	// Problems has an error text for each member that is unhealthy, or that would not accept this machine's certificates.
	Problems []string
	// Known are the states of the agents that answer, and Record is the provider's cluster record.
	Known  []cluster.PersistentState
	Record *cluster.Record
}

// Adopter is the agent that is to run the member.
type Adopter struct {
	Naming  cluster.Naming
	Version string
	Quota   int64
	// State is the content of its data directory: a new disk ID, or what an earlier attempt left.
	State cluster.PersistentState
}

// Adopt returns the state with which a takes over the member of u, or why it must not.
func Adopt(u Unmanaged, a Adopter) (cluster.PersistentState, reason.Reason) {
	if blocker := u.check(a); blocker.IsSet() {
		return cluster.PersistentState{}, blocker
	}
	state, blocker := u.buildState(a)
	if blocker.IsSet() {
		return cluster.PersistentState{}, blocker
	}
	// The counter continues from an earlier adoption, or the disk would appear to be rolled back.
	counter := state.Locations[u.Member].Counter
	if a.State.Assignment != nil {
		counter = max(counter, a.State.Assignment.Counter)
	}
	self, _ := state.Membership.Find(u.Member)
	assignment := cluster.Assignment{Slot: self.Slot, Member: self.ID, Since: u.Members.Index, Counter: counter + 1, Written: true}
	return cluster.PersistentState{ID: a.State.ID, Generation: 1, Assignment: &assignment, ClusterState: state}, reason.None
}

func (u Unmanaged) check(a Adopter) reason.Reason {
	learner, hasLearner := u.Members.Learner()
	switch running := cluster.ParseVersion(u.Versions[u.Member]); {
	case hasLearner:
		return reason.AdoptHasLearner.With(reason.Args{ID: learner.ID.String()})
	case len(u.Members.Members) > cluster.MaxSize:
		return reason.AdoptTooLarge.With(reason.Args{Count: len(u.Members.Members), Total: cluster.MaxSize})
	case len(u.Problems) > 0:
		return reason.AdoptUnhealthy.With(reason.Args{Detail: strings.Join(u.Problems, "; ")})
	case running.Minor != cluster.ParseVersion(a.Version).Minor:
		return reason.AdoptVersionDiffers.With(reason.Args{Required: running.String(), Version: a.Version, Count: running.Minor})
	case u.Quota > a.Quota:
		return reason.AdoptQuotaTooSmall.With(reason.Args{Needed: int(u.Quota), Count: int(a.Quota)})
	}
	return reason.None
}

// buildState continues from what agents already know. The record is derived from the cluster ID, so machines that are
// adopted without reaching each other still agree.
func (u Unmanaged) buildState(a Adopter) (*cluster.State, reason.Reason) {
	size := len(u.Members.Members) | 1
	record := cluster.Record{
		Generation: 1, Lineage: fmt.Sprintf("%08x", uint64(u.Cluster)>>32), State: cluster.RecordCommitted, Token: "adopted" + u.Cluster.String(),
		Size: size, InitialDisks: []cluster.DiskID{cluster.UnmanagedDiskID}, ClusterID: u.Cluster,
	}
	if u.Record != nil && !u.Record.Identity().Is(record.Identity()) {
		return nil, reason.AdoptRecordNamesOther.With(reason.Args{Name: a.Naming.RecordName(), ID: u.Record.ClusterID.String()})
	}
	state := cluster.State{Record: record, Desired: cluster.DesiredState{Size: size}, Locations: map[cluster.ID]cluster.MemberLocation{}, Versions: u.Versions}
	for _, known := range append(slices.Clip(u.Known), a.State) {
		if known.ClusterState == nil && known.Generation <= 1 {
			continue
		}
		if !known.Identity().Is(record.Identity()) {
			return nil, reason.AdoptKnowsOther.With(reason.Args{Name: a.Naming.Domain})
		}
		state.Record, state.Desired = known.ClusterState.Record, state.Desired.Merge(known.ClusterState.Desired)
		for id, location := range known.ClusterState.Locations {
			if location.Counter > state.Locations[id].Counter {
				state.Locations[id] = location
			}
		}
	}
	desired := &state.Desired
	if desired.Adoption != nil && desired.Adoption.Finished {
		return nil, reason.AdoptionFinished.New()
	}
	desired.Adoption, desired.AdoptionVersion = u.reserveSlots(a.Naming, desired.Adoption), desired.AdoptionVersion.Next(a.State.ID)
	state.Membership = desired.Adoption.AssignSlots(u.Members)
	return &state, reason.None
}

// reserveSlots gives each member the slot that its peer URL names, else the one reserved for it earlier,
// else the one that has its name, else the lowest that is free.
func (u Unmanaged) reserveSlots(n cluster.Naming, earlier *cluster.Adoption) *cluster.Adoption {
	members := slices.SortedFunc(slices.Values(u.Members.Members), func(a, b cluster.Member) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	result := &cluster.Adoption{}
	for _, fits := range []func(cluster.Member, cluster.Slot) bool{
		func(m cluster.Member, slot cluster.Slot) bool { return m.Slot == slot },
		func(m cluster.Member, slot cluster.Slot) bool {
			reserved, found := earlier.Find(m.ID)
			return found && reserved.Slot == slot
		},
		func(m cluster.Member, slot cluster.Slot) bool {
			return m.Name == n.SlotName(slot) && int(slot) < len(members)
		},
		func(cluster.Member, cluster.Slot) bool { return true },
	} {
		for _, m := range members {
			for slot := range cluster.Slot(cluster.MaxSize) {
				if fits(m, slot) && !slices.ContainsFunc(result.Members, func(other cluster.UnmanagedMember) bool { return other.ID == m.ID || other.Slot == slot }) {
					result.Members = append(result.Members, cluster.UnmanagedMember{ID: m.ID, Slot: slot, PeerURLs: m.PeerURLs})
				}
			}
		}
	}
	return result
}

// CheckLog rejects the data in dir if its log ends before the member was prepared. Such an old copy has the member's
// IDs too, and would return without writes that the member had acknowledged.
func CheckLog(dir string, end cluster.LogPosition, prepared cluster.Assignment) reason.Reason {
	if end.Index < prepared.Since {
		return reason.AdoptOldCopy.With(reason.Args{Name: dir, ID: prepared.Member.String(), Count: int(end.Index), Needed: int(prepared.Since)})
	}
	return reason.None
}

// CheckHandBack returns why an unmanaged etcd must not be given the member of stored, or the zero Reason.
//
// The stored state is sufficient: no peer URL changes until every member's agent has stored the request for it.
func CheckHandBack(n cluster.Naming, stored cluster.PersistentState) reason.Reason {
	switch assignment, state := stored.Assignment, stored.ClusterState; {
	case assignment == nil:
		return reason.HandBackNoMember.New()
	case state.Desired.Adoption == nil:
		return reason.HandBackNotAdopted.With(reason.Args{ID: state.Record.ClusterID.String()})
	case assignment.RolledBack || state.Locations[assignment.Member].Counter > assignment.Counter:
		return reason.HandBackRolledBack.With(reason.Args{ID: assignment.Member.String()})
	case state.Desired.Adoption.Finished || len(state.MembersWithStaleURLs(n)) > 0:
		return reason.HandBackFinished.New()
	}
	return reason.None
}
