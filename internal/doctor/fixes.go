package doctor

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// advisedTTL is the TTL, in seconds, of the records that fixes propose.
const advisedTTL = 60

func appendFlags(command safeText, flags []string) safeText {
	for _, flag := range flags {
		command = safeSprintf("%v %v", command, flag)
	}
	return command
}

// formatEtcdctlForNode returns an etcdctl command prefix for n. It prefers the node's own URL, since a gateway may
// route to any member.
func (topo *topology) formatEtcdctlForNode(n *node) safeText {
	endpoint := "ENDPOINT"
	ports := filterSlice(n.ports, func(p *Port) bool { return p.Role == RoleClient })
	if ownPorts := topo.findPorts(n.findOwnEntry().URLs()...); len(ports) > 0 {
		endpoint = cmp.Or(findFirst(ports, func(p *Port) bool { return slices.Contains(ownPorts, p) }), ports[0]).String()
	}
	return appendFlags(safeSprintf("etcdctl --endpoints=%v", endpoint), topo.EtcdctlFlags)
}

// formatEtcdctl returns an etcdctl command prefix for a serving member that is not in excluded, the members about to be
// removed.
func (topo *topology) formatEtcdctl(excluded ...cluster.ID) safeText {
	candidates := filterSlice(topo.nodes, func(n *node) bool { return !slices.Contains(excluded, n.id) })
	return topo.formatEtcdctlForNode(slices.Concat(nodeGroup(candidates).filterServing(), candidates, []*node{{}})[0])
}

// formatQuorateCommand returns a quorate command for this cluster's agents. Without QuorateFlags it would go to the
// agents of the machine that it runs on.
func (topo *topology) formatQuorateCommand(command safeText, args ...any) safeText {
	flags := topo.QuorateFlags
	if slices.ContainsFunc(topo.Ports, isListening) && !slices.ContainsFunc(topo.Ports, func(p *Port) bool { return len(p.Chain) > 0 }) {
		flags = slices.Concat(flags, []string{"--insecure"})
	}
	return appendFlags(safeSprintf("quorate "+command, args...), flags)
}

// adviseIfManaged reports whether the cluster is managed. If so, it adds the fix that applies to every membership
// problem.
func (topo *topology) adviseIfManaged(f *Finding) bool {
	if topo.Managed {
		f.addFixNote("Agents manage this cluster, so change no member or data directory by hand. They say what they are doing or waiting for:").
			addFixStep("%v", topo.formatQuorateCommand("status"))
	}
	return topo.Managed
}

// formatNameArg returns the member's name, or fallback if the name is empty or would be parsed as a flag.
func (m Member) formatNameArg(fallback string) string {
	if m.Name == "" || strings.HasPrefix(m.Name, "-") {
		return fallback
	}
	return m.Name
}

// adviseReplaceMember adds the steps that give m a new ID and an empty disk, which is the only safe recovery for a
// member that lost data. m must be down, or outvoted by a majority that is up, so that quorum does not depend on it.
func (topo *topology) adviseReplaceMember(f *Finding, m Member) {
	switch hasQuorum, _ := topo.detectQuorum(); {
	case len(topo.listVoters()) == 1 && !m.IsLearner:
		f.addFixNote("As it is the only voter, that means restoring a snapshot.")
	case !hasQuorum:
		f.addFixNote("Replacing a member takes a quorum, so that must come back first.")
	case topo.Managed:
		f.addFixStep("%v", topo.formatQuorateCommand("replace %v", m.formatNameArg(m.ID.String())))
	default:
		f.addFixStep("%v member remove %v", topo.formatEtcdctl(m.ID), m.ID)
		adviseAddMember(f, topo.formatEtcdctl(m.ID), m)
	}
}

func adviseAddMember(f *Finding, etcdctl safeText, m Member) {
	f.addFixStep("%v member add %v --learner --peer-urls=%v", etcdctl, m.formatNameArg("NAME"), strings.Join(m.PeerURLs, ","))
	f.addFixNote("If it has a data directory, quarantine (rename) it. Start it with the settings that this prints, without --discovery-srv. Then:")
	f.addFixStep("%v member promote NEW_ID", etcdctl)
}

func (topo *topology) adviseUpdatePeerURL(f *Finding, m Member, peerURL URL) {
	if !topo.adviseIfManaged(f) {
		f.addFixNote("It keeps its ID and its data:").addFixStep("%v member update %v --peer-urls=%v", topo.formatEtcdctl(), m.ID, peerURL)
	}
}

func (topo *topology) adviseUpdateClientURL(f *Finding, clientURL URL) {
	if !topo.adviseIfManaged(f) {
		f.addFixNote("Restart that member with:").addFixStep("--advertise-client-urls=%v", clientURL)
	}
}

// keepDataDirNote accompanies all advice to change a --name.
const keepDataDirNote safeText = "Without a --data-dir etcd keeps its data in NAME.etcd, so first set that to the directory in use."

func formatSRVRecord(owner string, record SRV) safeText {
	return safeSprintf("%v. %v IN SRV %v %v %v %v", owner, advisedTTL, record.Priority, record.Weight, record.Port, record.Target+".")
}

// formatAddressRecord returns an A or AAAA record for host. If addr is invalid, it has a placeholder for the user to
// fill in.
func formatAddressRecord(host string, addr netip.Addr) safeText {
	switch {
	case addr.Is6():
		return safeSprintf("%v. %v IN AAAA %v", host, advisedTTL, addr)
	case addr.Is4():
		return safeSprintf("%v. %v IN A %v", host, advisedTTL, addr)
	}
	return safeSprintf("%v. %v IN A ADDRESS", host, advisedTTL)
}

// adviseNegativeTTL adds a note on how long negative caching may hide a new record.
func adviseNegativeTTL[Record comparable](f *Finding, lookup Lookup[Record]) {
	if ttl := cmp.Or(lookup.Authority.NegativeTTL, lookup.Cached.NegativeTTL); ttl > 10*time.Second {
		f.addFixNote("Resolvers may go on denying a new record for up to %v.", ttl)
	}
}
