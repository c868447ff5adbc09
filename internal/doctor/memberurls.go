package doctor

import (
	"net/netip"
	"slices"
	"strings"
)

var (
	peerURLLocal   = &findingCode{id: "peer-url-local", hides: wrongAddressSymptoms, meaning: "A peer URL is `localhost` or `0.0.0.0`, and the members are on several machines."}
	peerURLStale   = &findingCode{id: "peer-url-stale", hides: wrongAddressSymptoms, meaning: "A member runs at a new address, and its peer URL still leads to the old one."}
	peerURLShared  = &findingCode{id: "peer-url-shared", hides: wrongAddressSymptoms, meaning: "A member's peer URL leads to another member."}
	peerPortClosed = &findingCode{id: "peer-port-closed", hides: []*findingCode{peersDisconnected}, meaning: "A member runs, and refuses connections at its peer URL while another member takes them."}
	clientURLLocal = &findingCode{id: "client-url-local", hides: []*findingCode{endpointDown}, meaning: "A member advertises `localhost` or `0.0.0.0` to clients on other machines."}
)

var wrongAddressSymptoms = []*findingCode{memberStopped, memberUnreachable, memberUnstarted, memberOutOfReach, memberIsolated, peersDisconnected, learnerStuck}

var memberURLChecks = []check{
	{"each member's URLs lead to it", []*findingCode{peerURLLocal, peerURLStale, peerURLShared, peerPortClosed, clientURLLocal}, checkMemberURLs},
}

func checkMemberURLs(topo *topology, result *checkResult) {
	if len(topo.members) == 0 {
		result.skip(noList)
	}
	isMultiHost := slices.ContainsFunc(topo.members, func(m *listedMember) bool {
		return slices.ContainsFunc(ParseURLs(m.PeerURLs), func(u URL) bool { return !u.IsLocal() })
	})
	for _, m := range topo.members {
		peers, clients := ParseURLs(m.PeerURLs), ParseURLs(m.ClientURLs)
		if isMultiHost && len(topo.members) > 1 && len(peers) > 0 && len(filterSlice(peers, URL.IsLocal)) == len(peers) {
			correctedURL := peers[0]
			correctedURL.Host = topo.findRoutableHost(m)
			f := result.addFinding(peerURLLocal, Error, "the other members cannot call %v at its peer URL", m.formatLabel()).addSubjects(topo.listSubjects(m.URLs()...)).
				addEvidence("%v means each caller's own machine", m.PeerURLs)
			topo.adviseUpdatePeerURL(f, m.Member, correctedURL)
		} else {
			topo.reportMisleadingPeerURL(result, m)
		}
		if isMultiHost && len(topo.members) > 1 && len(clients) > 0 && len(filterSlice(clients, URL.IsLocal)) == len(clients) {
			topo.reportLocalClientURL(result, m, clients[0])
		}
	}
	if reached := len(filterSlice(topo.members, topo.isAcceptingPeers)); reached < len(topo.members) {
		result.detail = safeSprintf("%v of %v peer URLs answer this machine", reached, len(topo.members))
	}
}

func (topo *topology) isAcceptingPeers(m *listedMember) bool {
	return slices.ContainsFunc(topo.findPorts(ParseURLs(m.PeerURLs)...), isListening)
}

func (topo *topology) reportLocalClientURL(result *checkResult, m *listedMember, advertised URL) {
	correctedURL := URL{advertised.TLS, topo.findRoutableHost(m), advertised.Port}
	ports := topo.findPorts(correctedURL)
	severity := Warning
	if slices.ContainsFunc(ports, isRefused) {
		severity = Error
	}
	f := result.addFinding(clientURLLocal, severity, "clients that follow the member list cannot find %v", m.formatLabel()).addSubjects(topo.listSubjects(correctedURL)).
		addEvidence("it advertises %v", m.ClientURLs)
	topo.adviseUpdateClientURL(f, correctedURL)
	if topo.Managed || slices.ContainsFunc(ports, isListening) {
		return
	}
	if !correctedURL.Addr().IsValid() {
		correctedURL.Host = "ADDRESS"
	}
	f.addFixNote("Unless it listens there already, which opens it to all who can reach that address, also:").
		addFixStep("--listen-client-urls=%v,%v", correctedURL, URL{correctedURL.TLS, "127.0.0.1", correctedURL.Port})
}

// reportClosedPeerPort reports nothing unless another member's peer port answers, since a firewall may reject this
// machine at every peer port.
func (topo *topology) reportClosedPeerPort(result *checkResult, m *listedMember, ports []*Port) {
	if topo.Managed || m.node == nil || len(ports) == 0 || len(filterSlice(ports, isRefused)) < len(ports) || !slices.ContainsFunc(topo.members, topo.isAcceptingPeers) {
		return
	}
	result.addFinding(peerPortClosed, topo.computeLatentSeverity(), "%v is running, and takes no connections at its peer URL", m.formatLabel()).addSubjects(topo.listSubjects(m.URLs()...)).
		addEvidence("%v", ports[0].describeOutcome()).addEvidence("the peer port of another member answers").
		addFixNote("Unless its firewall refuses just this machine, restart it with:").
		addFixStep("--listen-peer-urls=%v", URL{ParseURLs(m.PeerURLs)[0].TLS, ports[0].IP.String(), ports[0].Port})
}

// findRoutableHost returns a name or address of m that other machines can use, or a placeholder.
func (topo *topology) findRoutableHost(m *listedMember) string {
	if u := findFirst(m.URLs(), func(u URL) bool { return !u.IsLocal() }); u.Host != "" {
		return u.Host
	}
	if m.node != nil && !m.node.ports[0].IP.IsLoopback() {
		return m.node.ports[0].IP.String()
	}
	return "ADDRESS"
}

func (topo *topology) reportMisleadingPeerURL(result *checkResult, m *listedMember) {
	urls := ParseURLs(m.PeerURLs)
	ports := topo.findPorts(urls...)
	var actual *Port
	if m.node != nil {
		actual = findFirst(m.node.ports, func(p *Port) bool { return p.Role == RolePeer })
	}
	var f *Finding
	if other := findFirst(ports, func(p *Port) bool { n := topo.findNodeByPort(p); return n != nil && n.id != m.ID && p.Role == RolePeer }); other != nil && len(topo.groups) == 1 {
		f = result.addFinding(peerURLShared, Error, "the peer URL of %v leads to another member", m.formatLabel()).
			addEvidence("%v is %v", other.formatLocation(), topo.formatNodeLabel(topo.findNodeByPort(other)))
	} else if actual != nil && len(ports) > 0 && !slices.ContainsFunc(ports, isListening) && actual.IP != ports[0].IP {
		f = result.addFinding(peerURLStale, Error, "%v has moved to %v, and its peer URL still leads to %v", m.formatLabel(), actual.IP, ports[0].IP).
			addEvidence("%v", ports[0].describeOutcome()).addEvidence("%v", actual.describeOutcome())
	} else {
		topo.reportClosedPeerPort(result, m, ports)
		return
	}
	f.addSubjects(topo.listSubjects(m.URLs()...))
	addr, correctedURL := netip.Addr{}, URL{urls[0].TLS, "ADDRESS", urls[0].Port}
	if actual != nil {
		addr, correctedURL.Host = actual.IP, actual.IP.String()
	}
	if !urls[0].Addr().IsValid() && strings.Contains(urls[0].Host, ".") {
		f.addFixNote("Point its name at its own machine:").addFixStep("%v", formatAddressRecord(urls[0].Host, addr))
		return
	}
	topo.adviseUpdatePeerURL(f, m.Member, correctedURL)
}
