package observe

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// ListPeers returns the agents to poll: those in --peers, at the members' locations and in the DNS records,
// and any that has called this agent or that another reaches.
func ListPeers(v *view.View) []netip.AddrPort {
	self := v.Config.Machine.Agent
	addrs := make([]netip.AddrPort, 0, len(v.Peers))
	add := func(more ...netip.AddrPort) {
		for _, addr := range more {
			if addr != self && len(addrs) < view.MaxPeers && !slices.Contains(addrs, addr) {
				addrs = append(addrs, addr)
			}
		}
	}
	if state := v.State.ClusterState; state != nil {
		for _, location := range state.Locations {
			add(location.Machine.Agent)
		}
	}
	add(v.Config.Listed...)
	// A follower does not refresh its read of the zone. The names of an isolated cluster lead to another cluster.
	if v.Etcd.Leader == 0 && !v.State.IsIsolated() {
		add(listPublishedAgents(v)...)
	}
	for _, p := range v.Peers {
		if v.IsFresh(p) && p.Report.Settings.Naming == v.Config.Naming {
			add(p.Report.Machine.Agent)
			add(p.Report.ReachablePeers...)
		}
	}
	add(v.Callers...)
	slices.SortFunc(addrs, netip.AddrPort.Compare)
	return addrs
}

// listPublishedAgents returns the agents at the addresses of the slots' names.
func listPublishedAgents(v *view.View) []netip.AddrPort {
	if len(v.Zone.Sets) == 0 {
		return nil
	}
	var agents []netip.AddrPort
	ports := v.Zone.Sets.Targets(v.Config.Naming.AgentSRV())
	for slot := range cluster.Slot(cluster.MaxSize) {
		host := v.Config.Naming.SlotHost(slot)
		for _, addr := range v.Zone.Sets.Addrs(host) {
			agents = append(agents, netip.AddrPortFrom(addr, cmp.Or(ports[host], v.Config.Machine.Agent.Port())))
		}
	}
	return agents
}

// ProbeTarget is a peer port to probe. The probe succeeds if the etcd there is in Cluster.
type ProbeTarget struct {
	Cluster, Member cluster.ID
	Agent           netip.AddrPort
}

// ListProbeTargets returns the peer ports that a member's agent probes: those of all members, including its own,
// and those of machines that report a later generation.
func ListProbeTargets(v *view.View) []ProbeTarget {
	if v.State.Assignment == nil {
		return nil
	}
	targets := make([]ProbeTarget, 0, len(v.Membership().Members))
	for _, m := range v.Membership().Members {
		if v.IsLocated(m.ID) {
			targets = append(targets, ProbeTarget{v.Record().ClusterID, m.ID, v.Location(m.ID).Machine.Agent})
		}
	}
	for _, r := range v.Reports {
		if identity := r.State.Identity(); r.IsAssigned() && identity.RelationTo(v.State.Identity()) == cluster.Newer {
			targets = append(targets, ProbeTarget{identity.ClusterID, r.State.Member(), r.Machine.Agent})
		}
	}
	return targets
}
