package cluster

import (
	"slices"
)

// Adoption is the state of the takeover of a cluster that Quorate did not bootstrap.
type Adoption struct {
	// Members gives the slot of each member whose peer URL does not name one.
	Members []UnmanagedMember `json:"members"`
	// Finished means that members use their slots' peer URLs, and that the agents replace failed members. Until then
	// each member has a URL that any etcd can reach, and the agents add and remove no member.
	Finished bool `json:"finished,omitempty"`
}

// UnmanagedDiskID is the only entry of Record.InitialDisks in an adopted cluster.
const UnmanagedDiskID DiskID = "stock"

// MayOverlookUnmanaged reports whether unmanaged members could exist that this state does not list: it has no
// ClusterState, or has that of an adopted cluster only from the cluster record.
func (d PersistentState) MayOverlookUnmanaged() bool {
	if d.ClusterState == nil {
		return d.Generation == 1
	}
	return d.ClusterState.Desired.Adoption == nil && slices.Contains(d.ClusterState.Record.InitialDisks, UnmanagedDiskID)
}

// UnmanagedMember is a member's ID and peer URLs from before the adoption, and the slot that is reserved for it.
type UnmanagedMember struct {
	ID       ID       `json:"id"`
	Slot     Slot     `json:"slot"`
	PeerURLs []string `json:"peerURLs"`
}

// IsOpen reports whether the cluster may contain unmanaged members. It returns false if a is nil.
func (a *Adoption) IsOpen() bool { return a != nil && !a.Finished }

// Find returns the entry of member id. A nil Adoption has no entries.
func (a *Adoption) Find(id ID) (UnmanagedMember, bool) {
	if a != nil {
		if i := slices.IndexFunc(a.Members, func(m UnmanagedMember) bool { return m.ID == id }); i >= 0 {
			return a.Members[i], true
		}
	}
	return UnmanagedMember{}, false
}

// AssignSlots returns a copy of list in which each adopted member has its reserved slot.
func (a *Adoption) AssignSlots(list Membership) Membership {
	if a == nil {
		return list
	}
	list.Members = slices.Clone(list.Members)
	for i, m := range list.Members {
		unmanaged, kept := a.Find(m.ID)
		if _, taken := list.InSlot(unmanaged.Slot); kept && !taken && m.Slot == NoSlot {
			list.Members[i].Slot = unmanaged.Slot
		}
	}
	slices.SortFunc(list.Members, compareBySlot)
	return list
}

// PeerURLs returns the desired peer URLs of m. They differ from m.PeerURLs only for an adopted member.
func (a *Adoption) PeerURLs(n Naming, m Member) []string {
	switch unmanaged, adopted := a.Find(m.ID); {
	case !adopted || m.Slot == NoSlot:
		return m.PeerURLs
	case a.Finished:
		return []string{n.PeerURL(m.Slot)}
	default:
		return unmanaged.PeerURLs
	}
}

// MembersWithStaleURLs returns the members whose peer URLs differ from Adoption.PeerURLs.
func (m *State) MembersWithStaleURLs(n Naming) []Member {
	return slices.DeleteFunc(slices.Clone(m.Membership.Members), func(member Member) bool {
		return slices.Equal(member.PeerURLs, m.Desired.Adoption.PeerURLs(n, member))
	})
}

// IsUnmanaged reports whether the cluster is being adopted and member id has never run under an agent.
func (m *State) IsUnmanaged(id ID) bool {
	_, located := m.Locations[id]
	return m.Desired.Adoption.IsOpen() && !located
}
