package cluster

import (
	"cmp"
	"crypto/sha1" //nolint:gosec // etcd derives its IDs with SHA-1
	"encoding/binary"
	"net/netip"
	"slices"
)

// Machine is where an agent and its etcd can be reached.
type Machine struct {
	// Agent is the agent's address, and the machine's identity.
	Agent netip.AddrPort `json:"agent"`
	// Second is the address in the other IP family, on a machine that has both.
	Second netip.Addr `json:"second,omitzero"`
}

// Addrs are the machine's addresses, the main one first.
func (m Machine) Addrs() []netip.Addr {
	if m.Second.IsValid() {
		return []netip.Addr{m.Agent.Addr(), m.Second}
	}
	return []netip.Addr{m.Agent.Addr()}
}

func (m Machine) String() string { return m.Agent.Addr().String() }

// Member is one entry of etcd's member list.
type Member struct {
	ID   ID   `json:"id"`
	Slot Slot `json:"slot"`
	// Name is empty until the member has started once.
	Name     string   `json:"name,omitempty"`
	Learner  bool     `json:"learner,omitempty"`
	PeerURLs []string `json:"peerURLs"`
}

// Membership is etcd's member list, in slot order.
type Membership struct {
	// Index is a raft index that had been applied when the list was read:
	// the list shows every change up to it, and perhaps later ones.
	Index   uint64   `json:"index"`
	Members []Member `json:"members"`
}

// NewMembership sets each member's Slot from its peer URLs, and sorts members in place.
func NewMembership(n Naming, index uint64, members []Member) Membership {
	for i, m := range members {
		members[i].Slot = NoSlot
		for s := range Slot(MaxSize) {
			if slices.Contains(m.PeerURLs, n.PeerURL(s)) {
				members[i].Slot = s
			}
		}
	}
	slices.SortFunc(members, compareBySlot)
	return Membership{Index: index, Members: members}
}

func compareBySlot(a, b Member) int {
	return cmp.Or(cmp.Compare(a.Slot, b.Slot), cmp.Compare(a.ID, b.ID))
}

// Find returns the member with this ID.
func (l Membership) Find(id ID) (Member, bool) {
	return l.findFirst(func(m Member) bool { return m.ID == id })
}

// InSlot returns the member that has this slot.
func (l Membership) InSlot(s Slot) (Member, bool) {
	return l.findFirst(func(m Member) bool { return m.Slot == s })
}

// Learner returns the first learner.
func (l Membership) Learner() (Member, bool) {
	return l.findFirst(func(m Member) bool { return m.Learner })
}

func (l Membership) findFirst(matches func(Member) bool) (Member, bool) {
	if i := slices.IndexFunc(l.Members, matches); i >= 0 {
		return l.Members[i], true
	}
	return Member{}, false
}

// Voters are the members that count towards quorum.
func (l Membership) Voters() []Member {
	return slices.DeleteFunc(slices.Clone(l.Members), func(m Member) bool { return m.Learner })
}

// HasSameMembers reports whether l and other are equal apart from Index.
func (l Membership) HasSameMembers(other Membership) bool {
	return slices.EqualFunc(l.Members, other.Members, func(a, b Member) bool {
		return a.ID == b.ID && a.Name == b.Name && a.Learner == b.Learner && slices.Equal(a.PeerURLs, b.PeerURLs)
	})
}

// MemberName returns the name of m in messages: its slot's name, else its etcd name, else its ID.
func (n Naming) MemberName(m Member) string {
	if m.Slot != NoSlot {
		return n.SlotName(m.Slot)
	}
	return cmp.Or(m.Name, m.ID.String())
}

// InitialMembers returns the member list, in the order of InitialDisks, and the cluster ID that etcd derives from
// Token. Computing them before any etcd starts lets the record and every disk store the IDs.
func (r Record) InitialMembers(n Naming) (Membership, ID) {
	var firstSlot Slot
	if r.FirstSlot != nil {
		firstSlot = *r.FirstSlot
	}
	members := make([]Member, len(r.InitialDisks))
	ids := make([]ID, len(r.InitialDisks))
	for i := range members {
		url := n.PeerURL(firstSlot + Slot(i))
		ids[i] = hashID([]byte(url + r.Token))
		members[i] = Member{ID: ids[i], Slot: firstSlot + Slot(i), PeerURLs: []string{url}}
	}
	slices.Sort(ids)
	var packed []byte
	for _, id := range ids {
		packed = binary.BigEndian.AppendUint64(packed, uint64(id))
	}
	return Membership{Members: members}, hashID(packed)
}

func hashID(text []byte) ID {
	sum := sha1.Sum(text) //nolint:gosec // see the import
	return ID(binary.BigEndian.Uint64(sum[:]))
}
