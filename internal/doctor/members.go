package doctor

import (
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
)

// memberDownSymptoms are the symptoms of a member that is down.
var memberDownSymptoms = []*findingCode{endpointDown, deadAddress, noMargin, srvLacksMember}

var (
	memberWiped = &findingCode{id: "member-wiped", hides: slices.Concat(memberDownSymptoms, []*findingCode{memberStopped, memberUnreachable}),
		meaning: "With `--etcd-config` on its machine: a member has lost its data, and exits with \"has already been bootstrapped\"."}
	memberStopped = &findingCode{id: "member-stopped", hides: memberDownSymptoms,
		meaning: "A member's machine is up and its etcd is not: it was stopped, or has lost its data and cannot start."}
	memberUnreachable = &findingCode{id: "member-unreachable", hides: memberDownSymptoms, meaning: "A member's machine is down, cut off or frozen, or its etcd runs and has not joined the others."}
	memberUnstarted   = &findingCode{id: "member-unstarted", hides: memberDownSymptoms, meaning: "A voter is listed and has never started. It counts against the majority all the same."}
	memberOutOfReach  = &findingCode{id: "member-out-of-reach", meaning: "The other members are in touch with a member that does not answer this machine."}
	learnerStuck      = &findingCode{id: "learner-stuck", hides: memberDownSymptoms, meaning: "A learner is down, behind, or waiting to be promoted. By default it blocks any further learner."}
	evenSize          = &findingCode{id: "even-size", meaning: "An even number of voters survives no more failures than one voter fewer."}
	noMargin          = &findingCode{id: "no-margin", meaning: "One more failure would stop the cluster."}
)

var memberChecks = []check{
	{"every member is running", []*findingCode{memberWiped, memberStopped, memberUnreachable, memberUnstarted, memberOutOfReach}, checkMembersRunning},
	{"no learner is left waiting", []*findingCode{learnerStuck}, checkLearners},
	{"more voters are up than a quorum takes", []*findingCode{evenSize, noMargin}, checkClusterSize},
}

// maxLag is the number of unapplied entries above which etcd itself considers a member too far behind.
const maxLag = 5000

func checkMembersRunning(topo *topology, result *checkResult) {
	if len(topo.members) == 0 {
		result.skip(noList)
		return
	}
	result.detail = safeSprintf("%v of %v", len(filterSlice(topo.members, func(m *listedMember) bool { return m.node != nil || m.connected })), len(topo.members))
	for _, m := range topo.listVoters() {
		ports := topo.findPorts(m.URLs()...)
		hasPeerMetrics := slices.ContainsFunc(topo.nodes, func(n *node) bool { return n.metrics != nil })
		switch {
		case m.node != nil || m.connected:
			topo.reportUnreachableLocally(result, m)
		case !hasPeerMetrics && (len(ports) == 0 || topo.isMajorityUnreachable() && !slices.ContainsFunc(ports, isRefused)):
			result.skip("%v cannot be reached from here", m.formatLabel())
		default:
			topo.reportMemberDown(result, m, ports)
		}
	}
}

// isMajorityUnreachable reports whether the cluster serves although fewer than a majority of its voters are known to be
// up. In that case a timeout does not indicate a failure.
func (topo *topology) isMajorityUnreachable() bool {
	return len(nodeGroup(topo.nodes).filterServing()) > 0 && len(filterSlice(topo.listVoters(), topo.isUp)) < cluster.Majority(len(topo.listVoters()))
}

func isRefused(p *Port) bool { return p.Outcome == Refused }

func (topo *topology) reportUnreachableLocally(result *checkResult, m *listedMember) {
	ports := topo.findPorts(ParseURLs(m.ClientURLs)...)
	if len(ports) == 0 || slices.ContainsFunc(ports, isListening) || !topo.isUp(m) {
		return
	}
	// If a member was reached only by another route, such as a tunnel, the advertised addresses are private.
	severity := Warning
	if slices.ContainsFunc(topo.members, func(other *listedMember) bool {
		otherPorts := topo.findPorts(other.URLs()...)
		return other.node != nil && other.node.read == ReadDone && len(otherPorts) > 0 && !slices.ContainsFunc(otherPorts, isListening)
	}) {
		severity = Info
	}
	f := result.addFinding(memberOutOfReach, severity, "%v is in touch with the other members, but does not serve this machine", m.formatLabel()).
		addSubjects(topo.listSubjects(m.URLs()...)).
		addFixNote("Check its --listen-client-urls and the firewall. If it has only just failed, the others may not have noticed yet.")
	for _, port := range ports {
		f.addEvidence("%v", port.describeOutcome())
	}
	topo.adviseCheckAddress(f, ports[0])
}

// adviseCheckAddress advises checking the DNS record of port's host if the member is up but nothing listens at the
// address that the name resolves to here.
func (topo *topology) adviseCheckAddress(f *Finding, port *Port) {
	isUp := slices.ContainsFunc(topo.members, func(m *listedMember) bool { return m.connected && topo.isURLOfMember(port.URL, m) })
	if isUp && !port.Addr().IsValid() && !slices.ContainsFunc(topo.Ports, func(p *Port) bool { return p.IP == port.IP && isListening(p) }) {
		f.addFixNote("The other members reach it, so check that %v is really its address. If not, correct the record of %v.", port.IP, port.Host)
	}
}

func (topo *topology) reportMemberDown(result *checkResult, m *listedMember, ports []*Port) {
	refused := len(ports) > 0 && !slices.ContainsFunc(ports, func(p *Port) bool { return p.Outcome != Refused && p.Outcome != Unreachable }) &&
		slices.ContainsFunc(ports, isRefused)
	wiped := findFirst(topo.Configs, func(c Config) bool { return c.EmptyDataDir != "" && hasOverlap(c.URLs(advertisePeerURLs), m.URLs()) })
	var f *Finding
	switch {
	case !m.hasStarted():
		f = result.addFinding(memberUnstarted, Error, "%v counts as a voter, but has never started", m.formatLabel())
		for _, u := range ParseURLs(m.PeerURLs) {
			u.Port-- // It has not advertised a client URL yet, and the client port is usually the peer port minus one.
			f.addSubjects(topo.listSubjects(u))
		}
		if topo.adviseIfManaged(f) {
			break
		}
		f.addFixNote("Start etcd there, so that it listens at %v.", m.PeerURLs)
		if topo.isAddedButUnstarted(m) {
			f.addFixNote("Give it all members in --initial-cluster, and:").addFixStep("--initial-cluster-state=existing")
		}
		if hasQuorum, _ := topo.detectQuorum(); hasQuorum {
			f.addFixNote("Or take it out, and add members with --learner from now on:").addFixStep("%v member remove %v", topo.formatEtcdctl(), m.ID)
		}
	case slices.ContainsFunc(ports, isListening):
		f = result.addFinding(memberUnreachable, Error, "%v is running, and is not seen to have joined the other members", m.formatLabel())
		if !topo.adviseIfManaged(f) {
			f.addFixNote("Look in its log and theirs for rejected connections. Check --peer-cert-allowed-cn and --peer-cert-allowed-hostname").
				addFixNote("against the peer certificates, and the firewall between the members.")
		}
	case wiped.EmptyDataDir != "":
		f = result.addFinding(memberWiped, Error, "%v has lost its data, and cannot start: it \"has already been bootstrapped\"", m.formatLabel()).
			addEvidence("%v is missing or holds no log, and the cluster knows this member as started", wiped.EmptyDataDir).
			addFixNote("If its disk is only not mounted, mount it. Otherwise it needs a new ID; --initial-cluster-state=existing alone is not safe:")
		topo.adviseReplaceMember(f, m.Member)
	case refused && topo.Managed:
		f = result.addFinding(memberStopped, Error, "%v is not running, though its machine is up", m.formatLabel()).
			addFixNote("Start its agent, which also recovers from a lost disk. If the agent runs, this shows why etcd is not started:").addFixStep("%v", topo.formatQuorateCommand("status"))
	case refused:
		f = result.addFinding(memberStopped, Error, "%v is not running: it was stopped, or it lost its data and \"has already been bootstrapped\"", m.formatLabel()).
			addEvidence("the cluster knows this member as started, and its machine is up").
			addFixNote("Start it. If its log says \"already been bootstrapped\" or \"tocommit is out of range\", its data is gone, and it needs a new ID:")
		topo.adviseReplaceMember(f, m.Member)
	default:
		f = result.addFinding(memberUnreachable, Error, "%v does not answer: its machine is down, cut off or frozen", m.formatLabel()).
			addFixNote("Bring the machine back. If it is gone for good:")
		topo.adviseReplaceMember(f, m.Member)
	}
	f.addSubjects(topo.listSubjects(m.URLs()...))
	for _, port := range ports {
		f.addEvidence("%v", port.describeOutcome())
	}
	if len(ports) == 0 {
		f.addEvidence("no member that answers has a connection to it")
	}
}

// computeLag returns the number of entries that n has not applied. known is false unless both n and a serving member
// reported their status.
func (topo *topology) computeLag(n *node) (entries uint64, known bool) {
	current := findFirst(nodeGroup(topo.nodes).filterServing(), func(n *node) bool { return n.status != nil })
	if n == nil || n.status == nil || current == nil {
		return 0, false
	}
	return current.status.Committed - min(current.status.Committed, n.status.Applied), true
}

func checkLearners(topo *topology, result *checkResult) {
	if len(topo.members) == 0 {
		result.skip(noList)
	}
	for _, m := range subtractSlice(topo.members, topo.listVoters()) {
		var f *Finding
		switch lag, known := topo.computeLag(m.node); {
		case !topo.isUp(m) || lag > maxLag:
			f = result.addFinding(learnerStuck, Warning, "%v is a learner that is not catching up, and blocks the next one", m.formatLabel())
			if !topo.adviseIfManaged(f) {
				f.addFixNote("Start it and check that the leader can reach %v, or take it out:", m.PeerURLs).addFixStep("%v member remove %v", topo.formatEtcdctl(), m.ID)
			}
			if known {
				f.addEvidence("it is %v entries behind", lag)
			}
		case topo.Managed:
			f = result.addFinding(learnerStuck, Info, "%v is joining", m.formatLabel()).addFixNote("The agents will promote it. To follow that:").addFixStep("%v", topo.formatQuorateCommand("status --watch"))
		default:
			f = result.addFinding(learnerStuck, Warning, "%v runs as a learner, and has no vote until someone promotes it", m.formatLabel()).
				addFixStep("%v member promote %v", topo.formatEtcdctl(), m.ID)
		}
		f.addSubjects(topo.listSubjects(m.URLs()...)).addEvidence("the member list has it as a learner at %v", m.PeerURLs)
		for _, port := range topo.findPorts(m.URLs()...) {
			f.addEvidence("%v", port.describeOutcome())
		}
	}
}

// isAddedButUnstarted reports whether m was added to a running cluster and has not started.
func (topo *topology) isAddedButUnstarted(m *listedMember) bool {
	return m.Name == "" && !m.hasStarted() && slices.ContainsFunc(topo.members, func(other *listedMember) bool { return other.hasStarted() })
}

func checkClusterSize(topo *topology, result *checkResult) {
	voters := topo.listVoters()
	if len(voters) == 0 {
		result.skip(noList)
		return
	}
	size, down := len(voters), filterSlice(voters, func(m *listedMember) bool { return !topo.isUp(m) })
	margin := size - len(down) - cluster.Majority(size)
	result.detail = safeSprintf("%v of %v, and it takes %v", size-len(down), size, cluster.Majority(size))
	hasQuorum, known := topo.detectQuorum()
	switch {
	case size%2 == 0:
		severity := Warning
		// If an added voter has never started, that is the cause, and adding another would not help.
		if known && !hasQuorum && len(filterSlice(voters, func(m *listedMember) bool { return m.node != nil })) == size/2 && !slices.ContainsFunc(voters, topo.isAddedButUnstarted) {
			severity = Error
		}
		f := result.addFinding(evenSize, severity, "a cluster of %v needs %v members up, so it survives no more failures than a cluster of %v", size, cluster.Majority(size), size-1).
			addEvidence("its voters are %v", mapSlice(voters, func(m *listedMember) safeText { return m.formatLabel() }))
		if size == 2 {
			f.addEvidence("it stops if either of them fails")
		}
		switch {
		case len(topo.members) > size:
			f.addFixNote("That ends when the learner has caught up and is promoted.")
		case topo.Managed:
			f.addFixNote("Start one more agent, and if it does not join:").addFixStep("%v", topo.formatQuorateCommand("scale %v", size+1))
		default:
			f.addFixNote("Add one more member, once all the others are up:")
			adviseAddMember(f, topo.formatEtcdctl(), Member{PeerURLs: []string{"PEER_URL"}})
		}
	case size == 1:
		result.skip("it has one member")
		result.addFinding(noMargin, Info, "the cluster stops if its only member fails").addEvidence("its voter is %v", voters[0].formatLabel()).
			addFixNote("Run three members wherever that matters.")
	case !hasQuorum:
		result.skip("it is not serving now")
	case topo.isMajorityUnreachable():
		result.skip("most members cannot be reached from here")
	case margin > 0 && len(topo.findDisconnectedPairs()) > 0:
		result.skip("some of them have no connection to each other")
	case margin <= 0:
		f := result.addFinding(noMargin, Warning, "one more failure stops the cluster").addFixNote("Bring back the members that are down before any maintenance.")
		for _, m := range down {
			f.addSubjects(topo.listSubjects(m.URLs()...)).addEvidence("%v is not known to be up", m.formatLabel())
		}
	}
}
