package doctor

import (
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
)

var (
	noQuorum       = &findingCode{id: "no-quorum", hides: []*findingCode{endpointDown}, meaning: "No majority is in touch, so the cluster takes no writes and no linearizable reads."}
	memberDefrag   = &findingCode{id: "member-defragmenting", hides: []*findingCode{memberIsolated, memberOutOfReach, endpointDown, noMargin}, meaning: "A member is defragmenting, and answers nothing until it is done."}
	memberLagging  = &findingCode{id: "member-lagging", hides: []*findingCode{memberIsolated, noMargin}, meaning: "A member follows the leader, but is over 5,000 entries behind."}
	memberIsolated = &findingCode{id: "member-isolated", hides: []*findingCode{peersDisconnected, endpointDown, noMargin},
		meaning: "A member runs apart from the majority, and answers serializable reads with old data."}
	peersDisconnected = &findingCode{id: "peers-disconnected", meaning: "Two running members have no connection to each other."}
	endpointDown      = &findingCode{id: "endpoint-down", meaning: "An endpoint does not answer, and no other finding says why."}
)

var quorumChecks = []check{
	{"the cluster has a leader and a quorum", []*findingCode{noQuorum}, checkQuorum},
	{"every member keeps up", []*findingCode{memberDefrag, memberLagging, memberIsolated, peersDisconnected}, checkReplication},
	{"every endpoint answers", []*findingCode{endpointDown}, checkEndpoints},
}

const noMembers safeText = "no member answers"

func checkQuorum(topo *topology, result *checkResult) {
	hasQuorum, known := topo.detectQuorum()
	if !known {
		result.skip("no client or metrics port answers")
		return
	}
	if hasQuorum {
		if leader := findFirst(topo.nodes, func(n *node) bool {
			return n.status != nil && n.status.Leader == n.id || n.status == nil && n.metrics != nil && n.metrics.IsLeader
		}); leader != nil {
			result.detail = safeSprintf("led by %v", topo.formatNodeLabel(leader))
		}
		return
	}
	f := result.addFinding(noQuorum, Error, "the cluster has no quorum just now, so it takes no writes")
	for _, n := range filterSlice(topo.nodes, topo.isIsolated) {
		f.addEvidence("%v is running, and cannot reach a majority", topo.formatNodeLabel(n))
	}
	for _, port := range filterSlice(topo.Ports, func(p *Port) bool { return topo.isAwaitingQuorum(p) && topo.findNodeByPort(p) == nil }) {
		f.addEvidence("%v is listening and its client port does not respond, as is usual until a member has connected to a majority", port.formatLocation())
	}
	voters := topo.listVoters()
	running := filterSlice(voters, func(m *listedMember) bool { return m.node != nil })
	if len(voters) > 0 {
		f.addEvidence("%v of %v answer, and it takes %v", len(running), formatCount(len(voters), "voter"), cluster.Majority(len(voters)))
	}
	switch {
	case topo.adviseIfManaged(f):
	case len(voters) == 0:
		f.addFixNote("Check that most members run and reach each other. To see their member lists, give a peer certificate as --cert.")
	case len(running) >= cluster.Majority(len(voters)):
		f.addFixNote("Enough members run, so an election may be under way: run the doctor again in a few seconds.").
			addFixNote("If this lasts and no earlier finding says why, check the firewall between %v.", collectPeerURLs(topo.groups[0].selectMemberList()))
	case !slices.ContainsFunc(voters, func(m *listedMember) bool { return m.hasStarted() }):
		f.addFixNote("The cluster has never formed. Start the other initial members.")
	default:
		f.addFixNote("Bring back the missing members with their data, and do not wipe those that are left.").
			addFixNote("Only if they are lost for good: copy the data directory of the most up-to-date remaining member, make sure that the others stay down,").
			addFixNote("and start that one once with this flag, which you then take out again. It can drop acknowledged writes.").addFixStep("--force-new-cluster")
	}
}

func checkReplication(topo *topology, result *checkResult) {
	for _, n := range filterSlice(topo.nodes, func(n *node) bool { return n.metrics != nil && n.metrics.Defragmenting }) {
		result.addFinding(memberDefrag, Error, "%v is defragmenting, and holds up every request that is sent to it", topo.formatNodeLabel(n)).addSubjects(topo.listNodeSubjects(n)).
			addEvidence("its metric etcd_disk_defrag_inflight is 1").
			addFixNote("Let it finish. Next time take the member out of the clients' endpoints first, and do one member at a time.")
	}
	if hasQuorum, _ := topo.detectQuorum(); !hasQuorum {
		result.skip("no quorum seen")
		return
	}
	for _, m := range filterSlice(topo.listVoters(), func(m *listedMember) bool { return m.node != nil }) {
		if topo.isIsolated(m.node) {
			topo.reportIsolatedMember(result, m)
		}
	}
	for _, pair := range topo.findDisconnectedPairs() {
		a, b := pair[0], pair[1]
		result.addFinding(peersDisconnected, Warning, "%v and %v have no connection, so they could not keep a quorum together", a.formatLabel(), b.formatLabel()).
			addSubjects(topo.listSubjects(slices.Concat(a.URLs(), b.URLs())...)).addEvidence("neither counts the other in etcd_network_active_peers").
			addFixNote("Check the firewall between %v and %v, and the logs of both for rejected connections.", a.PeerURLs, b.PeerURLs)
	}
}

// findDisconnectedPairs returns the pairs of voters that are up and both report no connection to the other.
func (topo *topology) findDisconnectedPairs() (pairs [][2]*listedMember) {
	reporters := filterSlice(topo.listVoters(), func(m *listedMember) bool { return m.node != nil && m.node.metrics != nil && topo.isUp(m) })
	for i, a := range reporters {
		for _, b := range reporters[:i] {
			if !slices.Contains(a.node.metrics.Connected, b.ID) && !slices.Contains(b.node.metrics.Connected, a.ID) {
				pairs = append(pairs, [2]*listedMember{a, b})
			}
		}
	}
	return pairs
}

func (topo *topology) reportIsolatedMember(result *checkResult, m *listedMember) {
	lag, known := topo.computeLag(m.node)
	if known && lag > maxLag && m.node.status.Leader != 0 {
		result.addFinding(memberLagging, Error, "%v is too far behind to serve", m.formatLabel()).addSubjects(topo.listNodeSubjects(m.node)).
			addEvidence("it has %v entries to apply", lag).addFixNote("Send it no clients until it has caught up. If the gap grows, check its disk and its network.")
		return
	}
	f := result.addFinding(memberIsolated, Error, "%v is cut off from the majority, and answers serializable reads with old data", m.formatLabel()).
		addSubjects(topo.listNodeSubjects(m.node)).addEvidence("it is running, and cannot complete a linearizable read as the others can").
		addFixNote("Send it no clients, and check the network and firewall between it and the other members, at %v.", m.PeerURLs)
	if lag > 0 {
		f.addEvidence("it is %v entries behind", lag)
	}
}

func checkEndpoints(topo *topology, result *checkResult) {
	var dead []*Port
	tried := false
	for _, t := range filterSlice(topo.listExpectedTargets(), func(t Target) bool { return t.Origin <= FromSRV && (t.Role == RoleClient || len(topo.nodes) == 0) }) {
		ports := topo.findPorts(t.URL)
		if tried = tried || len(ports) > 0; !slices.ContainsFunc(ports, hasAnswered) {
			dead = append(dead, ports...)
		}
	}
	reportDown := func(summary safeText, ports []*Port) {
		f := result.addFinding(endpointDown, Error, "%v", summary).
			addFixNote("Check the address, that etcd or its gateway runs and listens there, and the firewall.")
		for _, port := range ports {
			f.addSubjects(topo.listSubjects(port.URL)).addEvidence("%v", port.describeOutcome())
		}
		topo.adviseCheckAddress(f, ports[0])
		if len(topo.members) > 0 && !slices.ContainsFunc(topo.members, func(m *listedMember) bool { return topo.isURLOfMember(ports[0].URL, m) }) {
			f.addEvidence("no member advertises it; the members are at %v", collectPeerURLs(topo.groups[0].selectMemberList()))
		}
		if slices.ContainsFunc(ports, func(p *Port) bool { return p.Outcome == Unresponsive }) {
			f.addFixNote("An etcd that starts without a quorum accepts clients and answers nothing: check that its peers are up.")
		}
	}
	switch {
	case len(topo.nodes) == 0 && len(dead) > 0:
		reportDown("no etcd answers at any endpoint", dead)
	case len(topo.nodes) == 0 && len(topo.Ports) > 0 && !tried:
		reportDown("no endpoint answered before the --timeout", topo.Ports)
	case !tried:
		result.skip("none has an address")
	default:
		for _, port := range dead {
			reportDown(safeSprintf("%v does not serve clients", port.URL), []*Port{port})
		}
	}
}
