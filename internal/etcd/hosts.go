package etcd

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/cluster"
)

// HostTable holds the addresses of the built-in etcd's peers.
type HostTable struct {
	// Names maps each slot's host name to its addresses. A vacant slot has none.
	Names map[string][]netip.Addr `json:"names"`
	// Unresponsive holds the addresses of members that have failed probes for a long time.
	Unresponsive []netip.Addr `json:"silent"`
}

// NewHostTable builds the host table from an agent's report r.
func NewHostTable(r *cluster.Report) HostTable {
	n, state := r.Settings.Naming, r.State.ClusterState
	records, hosts := cluster.DesiredRecords(n, state, 0), HostTable{Names: map[string][]netip.Addr{}}
	for slot := range cluster.Slot(cluster.MaxSize) {
		// An unmanaged member may already use its slot's host name, which only DNS can resolve.
		if m, occupied := state.Membership.InSlot(slot); !occupied || !state.IsUnmanaged(m.ID) {
			hosts.Names[n.SlotHost(slot)] = records.Addrs(n.SlotHost(slot))
		}
	}
	for _, id := range r.Unresponsive {
		if location, known := state.Locations[id]; known && id != r.State.Member() {
			hosts.Unresponsive = append(hosts.Unresponsive, location.Machine.Addrs()...)
		}
	}
	return hosts
}

// staleAddrsSince returns the addresses that were in use in previous, and are absent or unresponsive in t.
func (t HostTable) staleAddrsSince(previous HostTable) []netip.Addr {
	current := slices.Concat(slices.Collect(maps.Values(t.Names))...)
	return slices.DeleteFunc(slices.Concat(slices.Collect(maps.Values(previous.Names))...), func(addr netip.Addr) bool {
		return slices.Contains(previous.Unresponsive, addr) || slices.Contains(current, addr) && !slices.Contains(t.Unresponsive, addr)
	})
}

// answerQuery returns nil unless query names a slot's host, with or without a search domain.
func (t HostTable) answerQuery(query *dns.Msg) *dns.Msg {
	question := query.Question[0]
	name := cluster.CanonicalName(question.Name)
	reply := new(dns.Msg).SetReply(query)
	reply.Authoritative = true
	addrs, listed := t.Names[name]
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET}
	for _, addr := range addrs {
		switch {
		case addr.Is4() && question.Qtype == dns.TypeA:
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
		case addr.Is6() && question.Qtype == dns.TypeAAAA:
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
		}
	}
	if listed {
		return reply
	}
	for host := range t.Names {
		// A slot's host name followed by a search domain.
		if strings.HasPrefix(name, host+".") {
			reply.Rcode = dns.RcodeNameError
			return reply
		}
	}
	return nil
}
