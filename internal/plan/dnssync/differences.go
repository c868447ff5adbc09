package dnssync

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
)

// listDifferences returns the sets that this cluster owns and that differ from the desired records.
func (p *Publisher) listDifferences() []cluster.RecordSet {
	v, naming := p.v, p.v.Config.Naming
	desired := cluster.DesiredRecords(naming, v.State.ClusterState, v.Config.TTL)
	// The agents' SRV set is the proof that this cluster owns a slot's name, so a name leaves it only as it is deleted.
	agents := cluster.RecordKey{Name: naming.AgentSRV(), Type: cluster.TypeSRV}
	for _, value := range v.Zone.Sets[agents].Values {
		_, host, _ := strings.CutLast(value, " ")
		if naming.SlotOfHost(host) == cluster.NoSlot || desired.HasAddrs(host) {
			continue
		}
		// Where a write can stop half way, the name must be deleted first.
		isAtomicOrGone := v.Config.HasCompareAndSwap() || !v.Zone.Sets.HasAddrs(host)
		if isDeleted := v.Self.IsLeader() && p.mayChange(cluster.RecordKey{Name: host}) && isAtomicOrGone; !isDeleted {
			desired.Add(agents, value)
		}
	}
	var sets []cluster.RecordSet
	for _, key := range naming.Keys() {
		set := desired[key]
		set.RecordKey, set.TTL = key, v.Config.TTL
		isDisabled := key.Type == cluster.TypeSRV && v.Config.NoSRV
		if !set.HasSameValues(v.Zone.Sets[key]) && !isDisabled && p.mayChange(key) {
			sets = append(sets, set)
		}
	}
	return sets
}

func (p *Publisher) mayChange(key cluster.RecordKey) bool {
	v, naming := p.v, p.v.Config.Naming
	slot := naming.SlotOfHost(key.Name)
	if slot == cluster.NoSlot {
		// Unmanaged members and their clients may be finding each other by these sets.
		return !v.Desired().Adoption.IsOpen() || !slices.Contains([]string{naming.PeerSRV(), naming.ClientSRV(), naming.PoolHost()}, key.Name)
	}
	if m, isTaken := v.Membership().InSlot(slot); isTaken {
		return v.IsLocated(m.ID)
	}
	if slices.Contains(v.VacantSlots(), slot) {
		// A name that vanished for the moment between two members would be cached as missing.
		isLeaving := v.SameCluster.Any(func(r *cluster.Report) bool { return r.IsAssigned() && r.State.Assignment.Slot == slot })
		return v.Desired().Paused || (len(p.pool.ListForSlot(slot)) == 0 && !isLeaving)
	}
	if _, isMarked := v.Zone.Sets.Targets(naming.AgentSRV())[key.Name]; isMarked && !v.Config.NoSRV {
		return true
	}
	// Without the SRV set, or after two leaders' writes have crossed, an address of a former member marks the name.
	return slices.ContainsFunc(v.Zone.Sets.Addrs(key.Name), func(addr netip.Addr) bool {
		return addr == p.merger.LastAddr(slot).Addr() || (v.Config.NoSRV && slices.Contains(v.Zone.Sets.Addrs(naming.PoolHost()), addr))
	})
}

// isSafeWithoutLeader allows only addresses that this agent can see for itself, and the set that marks their names.
func (p *Publisher) isSafeWithoutLeader(set cluster.RecordSet) bool {
	v, naming := p.v, p.v.Config.Naming
	switch set.Name {
	case naming.RecordName():
		// A missing record can guard a change only if the change creates it.
		return IsRecordPending(v) || (v.Config.HasCompareAndSwap() && len(v.Zone.RecordSet(naming).Values) == 0)
	case naming.AgentSRV():
		return true
	case naming.PoolHost():
		return v.Zone.Sets.HasAddrs(set.Name)
	}
	m, isTaken := v.Membership().InSlot(naming.SlotOfHost(set.Name))
	return isTaken && m.Slot != cluster.NoSlot && v.MemberReport(m.ID) != nil
}
