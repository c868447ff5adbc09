package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// RecordSets is DNS record sets by name and type. A missing key is equivalent to an empty set.
type RecordSets map[RecordKey]RecordSet

// Keys lists every set that a cluster of any size may publish.
func (n Naming) Keys() []RecordKey {
	keys := make([]RecordKey, 0, 6+2*MaxSize)
	keys = append(keys, n.RecordKey(), RecordKey{n.PeerSRV(), TypeSRV}, RecordKey{n.ClientSRV(), TypeSRV}, RecordKey{n.AgentSRV(), TypeSRV})
	keys = append(keys, addressKeys(n.PoolHost())...)
	for s := range Slot(MaxSize) {
		keys = append(keys, addressKeys(n.SlotHost(s))...)
	}
	return keys
}

// RecordKey returns the key of the cluster record.
func (n Naming) RecordKey() RecordKey { return RecordKey{n.RecordName(), TypeTXT} }

func addressKeys(host string) []RecordKey { return []RecordKey{{host, TypeA}, {host, TypeAAAA}} }

// DesiredRecords returns every record that the cluster state m requires. A member whose location is unknown gets no
// records, because they would not resolve.
func DesiredRecords(n Naming, m *State, ttl uint32) RecordSets {
	zone := make(RecordSets, 5+len(m.Membership.Members))
	var peers, agents, clients []string
	var pool []netip.Addr
	for _, member := range m.Membership.Members {
		location, known := m.Locations[member.ID]
		if !known || member.Slot == NoSlot {
			continue
		}
		host := n.SlotHost(member.Slot)
		service := func(port uint16) string { return "0 1 " + strconv.Itoa(int(port)) + " " + host }
		zone.AddAddrs(host, location.Machine.Addrs())
		peers, agents = append(peers, service(n.PeerPort)), append(agents, service(location.Machine.Agent.Port()))
		if !member.Learner {
			clients, pool = append(clients, service(n.ClientPort)), append(pool, location.Machine.Addrs()...)
		}
	}
	zone.Add(n.RecordKey(), m.Record.String())
	zone.Add(RecordKey{n.PeerSRV(), TypeSRV}, peers...)
	zone.Add(RecordKey{n.AgentSRV(), TypeSRV}, agents...)
	zone.Add(RecordKey{n.ClientSRV(), TypeSRV}, clients...)
	zone.AddAddrs(n.PoolHost(), pool)
	for key, set := range zone {
		set.TTL = ttl
		zone[key] = set
	}
	return zone
}

// Add adds values to the set with key, and keeps the set sorted.
func (z RecordSets) Add(key RecordKey, values ...string) {
	if len(values) == 0 {
		return
	}
	all := slices.Concat(z[key].Values, values)
	slices.Sort(all)
	z[key] = RecordSet{RecordKey: key, Values: slices.Compact(all)}
}

// AddAddrs puts each address in the name's A or AAAA set.
func (z RecordSets) AddAddrs(host string, addrs []netip.Addr) {
	for _, addr := range addrs {
		key := RecordKey{host, TypeAAAA}
		if addr.Is4() {
			key.Type = TypeA
		}
		z.Add(key, addr.String())
	}
}

// Addrs are a name's IPv4 and IPv6 addresses.
func (z RecordSets) Addrs(host string) []netip.Addr {
	var addrs []netip.Addr
	for _, key := range addressKeys(host) {
		for _, value := range z[key].Values {
			if addr, err := netip.ParseAddr(value); err == nil {
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}

// HasAddrs reports whether a name has any address.
func (z RecordSets) HasAddrs(host string) bool {
	return len(z[RecordKey{host, TypeA}].Values)+len(z[RecordKey{host, TypeAAAA}].Values) > 0
}

// Targets maps each host that an SRV set lists to its port.
func (z RecordSets) Targets(name string) map[string]uint16 {
	targets := map[string]uint16{}
	for _, value := range z[RecordKey{name, TypeSRV}].Values {
		if fields := strings.Fields(value); len(fields) == 4 {
			if port, err := strconv.ParseUint(fields[2], 10, 16); err == nil {
				targets[fields[3]] = uint16(port)
			}
		}
	}
	return targets
}

// Record is the cluster record, or nil if there is none.
func (z RecordSets) Record(n Naming) (*Record, error) {
	values := z[n.RecordKey()].Values
	switch len(values) {
	case 0:
		return nil, nil //nolint:nilnil // absence is an answer
	case 1:
		record, err := ParseRecord(values[0])
		if err != nil {
			return nil, fmt.Errorf("%s holds something that this release cannot read (%w): upgrade Quorate, or delete it if it is not Quorate's", n.RecordName(), err)
		}
		return &record, nil
	}
	return nil, fmt.Errorf("%s holds %d TXT values: delete those that are not the cluster record", n.RecordName(), len(values))
}
