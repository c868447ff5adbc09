package doctor

import (
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
)

var (
	duplicateName = &findingCode{id: "duplicate-name", meaning: "Several members were started with one `--name`."}
	splitByID     = &findingCode{id: "cluster-id-mismatch", hides: singleClusterFindings,
		meaning: "The members bootstrapped separate clusters, from different lists or tokens, and refuse each other."}
	splitByLeader = &findingCode{id: "split-brain", hides: singleClusterFindings,
		meaning: "Members with one cluster ID serve under different leaders, as after `--force-new-cluster` or a restore of one member."}
	dataDiverged = &findingCode{id: "data-diverged", meaning: "Members of one cluster hold different revisions, or different keys at one revision."}
)

// singleClusterFindings are the findings that are meaningless while the members form several clusters.
var singleClusterFindings = []*findingCode{
	memberStopped, memberUnreachable, memberUnstarted, memberOutOfReach, memberIsolated, peersDisconnected,
	srvStale, srvLacksMember, evenSize, noMargin, endpointDown,
}

var identityChecks = []check{
	{"each member has a name of its own", []*findingCode{duplicateName}, checkDuplicateNames},
	{"there is one cluster", []*findingCode{splitByID, splitByLeader}, checkSplitBrain},
	{"members hold the same data", []*findingCode{dataDiverged}, checkDataConsistency},
}

const noList safeText = "no member list could be read"

// findOwnName returns the --name that the etcd at the peer port was started with. With SRV discovery that is the only
// name in its member list, even if it has assumed the identity of another machine.
func findOwnName(port *Port, n *node) string {
	named := filterSlice(port.Members, func(m Member) bool { return !m.isPlaceholder() })
	if len(named) == 1 {
		return named[0].Name
	}
	return n.findOwnEntry().Name
}

func checkDuplicateNames(topo *topology, result *checkResult) {
	if len(topo.members) == 0 {
		result.skip(noList)
	}
	type namedMember struct {
		name     string
		id       cluster.ID
		location safeText
	}
	var namedMembers []namedMember
	for _, n := range slices.Concat(topo.groups...) {
		if port := findFirst(n.ports, func(p *Port) bool { return p.Role == RolePeer }); port != nil {
			namedMembers = append(namedMembers, namedMember{findOwnName(port, n), n.id, port.formatLocation()})
		}
	}
	for _, group := range topo.groups {
		for _, m := range filterSlice(group.selectMemberList(), Member.hasStarted) {
			if !slices.ContainsFunc(namedMembers, func(other namedMember) bool { return other.id == m.ID }) {
				namedMembers = append(namedMembers, namedMember{m.Name, m.ID, safeSprintf("%v", m.PeerURLs)})
			}
		}
	}
	for _, same := range groupBy(namedMembers, func(m namedMember) string { return m.name }) {
		if len(same) < 2 || same[0].name == "" {
			continue
		}
		f := result.addFinding(duplicateName, topo.computeLatentSeverity(), "%v members were started with the same --name, %v", len(same), same[0].name)
		for _, m := range same {
			f.addEvidence("%v calls itself %v", m.location, m.name)
		}
		f.addEvidence("etcd goes by names in every --initial-cluster, so such members can be neither listed nor joined")
		if topo.adviseIfManaged(f) {
			continue
		}
		f.addFixNote(keepDataDirNote).
			addFixNote("Restart them one at a time, each with a --name and an --initial-advertise-peer-urls of its own. In a systemd unit, for one:").addFixStep("--name=%%H")
		if slices.ContainsFunc(topo.groups, func(group nodeGroup) bool { return !group.canHaveData() }) {
			f.addFixNote("Members that have never served keep what they took from the old settings: quarantine (rename) their data directories first.")
		}
	}
}

func collectPeerURLs(list []Member) (urls []string) {
	for _, m := range list {
		urls = append(urls, m.PeerURLs...)
	}
	slices.Sort(urls)
	return urls
}

func checkSplitBrain(topo *topology, result *checkResult) {
	switch {
	case len(topo.groups) == 0 || topo.nodes[0].clusterID == 0:
		result.skip("no member gave its cluster ID")
	case len(topo.groups) > 1:
		topo.reportSplitByID(result)
	default:
		result.detail = safeSprintf("%v", topo.nodes[0].clusterID)
		topo.reportSplitByLeader(result)
	}
}

func (topo *topology) describeNodes(nodes []*node) []safeText {
	return mapSlice(nodes, func(n *node) safeText { return safeSprintf("%v at %v", topo.formatNodeLabel(n), n.ports[0].IP) })
}

func (topo *topology) reportSplitByID(result *checkResult) {
	f := result.addFinding(splitByID, Error, "these machines form %v separate clusters, and log \"cluster ID mismatch\" when they meet", len(topo.groups))
	mainURLs := collectPeerURLs(topo.groups[0].selectMemberList())
	for _, group := range topo.groups {
		f.addEvidence("cluster %v runs on %v, and lists %v", group[0].clusterID, topo.describeNodes(group), collectPeerURLs(group.selectMemberList()))
		if group.findMaxRevision() > 0 {
			f.addEvidence("cluster %v is at revision %v", group[0].clusterID, group.findMaxRevision())
		}
	}
	for _, group := range topo.groups[1:] {
		switch groupURLs := collectPeerURLs(group.selectMemberList()); {
		case len(groupURLs) == 0 || len(mainURLs) == 0:
		case slices.Equal(groupURLs, mainURLs):
			f.addEvidence("the lists are the same, so the --initial-cluster-token differed")
		case len(subtractSlice(groupURLs, mainURLs)) > 0 && len(topo.Domains) > 0 && len(subtractSlice(mainURLs, groupURLs)) == 0:
			f.addEvidence("%v is in DNS but was never added: SRV discovery works only for the first start of a whole cluster", subtractSlice(groupURLs, mainURLs))
		case len(topo.Domains) == 0:
			f.addEvidence("the initial member lists differed in %v", slices.Concat(subtractSlice(groupURLs, mainURLs), subtractSlice(mainURLs, groupURLs)))
		default:
			f.addEvidence("the initial member lists differed in %v, as they do when members start before all records exist",
				slices.Concat(subtractSlice(groupURLs, mainURLs), subtractSlice(mainURLs, groupURLs)))
		}
	}
	topo.adviseMerge(f, topo.groups)
}

// canHaveData returns false only if the member list shows that the cluster has never served.
func (g nodeGroup) canHaveData() bool {
	return g.selectMemberList() == nil || slices.ContainsFunc(g.selectMemberList(), Member.hasStarted)
}

// findMaxRevision returns the highest revision that a node reported, or zero.
func (g nodeGroup) findMaxRevision() (highest int64) {
	for _, n := range filterSlice(g, func(n *node) bool { return n.status != nil }) {
		highest = max(highest, n.status.Revision)
	}
	return highest
}

// adviseMerge adds commands to the fix only if clusters[0] is clearly the cluster to keep.
func (topo *topology) adviseMerge(f *Finding, clusters []nodeGroup) {
	kept, others := clusters[0], clusters[1:]
	switch {
	case topo.adviseIfManaged(f):
	case !slices.ContainsFunc(clusters, nodeGroup.canHaveData):
		f.addFixNote("None of them has ever served. Stop all members, quarantine (rename) their data directories, publish every record, and start all with one list and token.")
	case len(kept.filterServing()) == 0 || slices.ContainsFunc(others, func(group nodeGroup) bool {
		return group.canHaveData() && (group.findMaxRevision() == 0 || group.findMaxRevision() > kept.findMaxRevision())
	}):
		f.addFixNote("Clusters cannot be merged, and any of these may hold the data that you need. Save a snapshot of each, and choose one.").
			addFixNote("Stop the members of the others, bring back a quorum of that one, and run the doctor again.")
	default:
		f.addFixNote("Clusters cannot be merged: keep the one whose data you need. To keep that of %v, save a snapshot of any other that serves, stop them, and then:", topo.describeNodes(kept))
		etcdctl := topo.formatEtcdctlForNode(kept.filterServing()[0])
		for _, n := range slices.Concat(others...) {
			self := n.findOwnEntry()
			listed := findFirst(kept.selectMemberList(), func(m Member) bool { return hasOverlap(m.PeerURLs, self.PeerURLs) })
			// A node that was configured with the URL of a running member is no reason to remove that member.
			if listed.ID != 0 && slices.ContainsFunc(kept, func(n *node) bool { return n.id == listed.ID }) {
				self.Name, self.PeerURLs = "", []string{"PEER_URL"}
			} else if listed.ID != 0 {
				f.addFixStep("%v member remove %v", etcdctl, listed.ID)
			}
			if self.ID != 0 {
				adviseAddMember(f, etcdctl, self)
			}
		}
	}
}

func (topo *topology) reportSplitByLeader(result *checkResult) {
	nodesWithLeader := filterSlice(topo.groups[0].filterServing(), func(n *node) bool { return n.status != nil && n.status.Leader != 0 })
	partitions := groupBy(nodesWithLeader, func(n *node) cluster.ID { return n.status.Leader })
	leaders := filterSlice(nodesWithLeader, func(n *node) bool { return n.status.Leader == n.id })
	// During an election, nodes may briefly report two different leader IDs, but two nodes do not both report being the
	// leader.
	if len(partitions) < 2 || len(leaders) < 2 && slices.Equal(collectPeerURLs(partitions[0][0].memberList), collectPeerURLs(partitions[1][0].memberList)) {
		return
	}
	slices.SortStableFunc(partitions, func(a, b []*node) int { return len(b) - len(a) })
	f := result.addFinding(splitByLeader, Error, "%v clusters share the ID %v, and each takes writes", len(partitions), topo.nodes[0].clusterID)
	for _, partition := range partitions {
		f.addEvidence("%v: led by %v, at revision %v, with %v", topo.describeNodes(partition), partition[0].status.Leader, partition[0].status.Revision, formatCount(len(partition[0].memberList), "member"))
	}
	if !topo.Managed {
		f.addFixNote("Take --force-new-cluster, and any restore that runs at start, out of the members' settings.")
	}
	topo.adviseMerge(f, mapSlice(partitions, func(partition []*node) nodeGroup { return partition }))
}

func checkDataConsistency(topo *topology, result *checkResult) {
	if len(topo.ConsistencyChecks) == 0 {
		result.skip("fewer than two members gave their status after a read")
	}
	for _, consistency := range topo.ConsistencyChecks {
		hashes := findLongest(groupBy(consistency.Hashes, func(h Hash) int64 { return h.From }))
		switch {
		case topo.reportRevisions(result, consistency.Samples):
		case len(hashes) > 1:
			result.detail = safeSprintf("%v hashes at revision %v", len(hashes), hashes[0].To)
			topo.reportHashes(result, hashes)
		case len(consistency.Samples) < 3:
			result.skip("members stopped answering, or the --timeout came first")
		case consistency.NoHashesReason != "":
			result.skip("revisions agree; %v", consistency.NoHashesReason)
		default:
			result.skip("revisions agree; a compaction came between the hashes")
		}
	}
}

func (topo *topology) reportRevisions(result *checkResult, samples []Sample) bool {
	if slices.IsSortedFunc(samples, func(a, b Sample) int { return int(a.Revision - b.Revision) }) {
		return false
	}
	f := result.addFinding(dataDiverged, Error, "members that have applied the same log are at different revisions")
	for _, sample := range samples {
		f.addEvidence("%v is at revision %v", topo.formatMemberLabel(sample.MemberID), sample.Revision)
	}
	byRevision := groupBy(appendUnique(nil, samples...), func(sample Sample) int64 { return sample.Revision })
	topo.adviseReplaceDiverged(f, mapSlice(byRevision, func(same []Sample) []cluster.ID {
		return mapSlice(same, func(sample Sample) cluster.ID { return sample.MemberID })
	}))
	return true
}

func (topo *topology) reportHashes(result *checkResult, hashes []Hash) {
	byHash := groupBy(hashes, func(h Hash) uint32 { return h.Sum })
	if len(byHash) < 2 {
		return
	}
	f := result.addFinding(dataDiverged, Error, "members hold different keys or values at revision %v", hashes[0].To)
	for _, h := range hashes {
		f.addEvidence("%v has the hash %v", topo.formatMemberLabel(h.MemberID), h.Sum)
	}
	topo.adviseReplaceDiverged(f, mapSlice(byHash, func(same []Hash) []cluster.ID { return mapSlice(same, func(h Hash) cluster.ID { return h.MemberID }) }))
}

// adviseReplaceDiverged advises replacing a member only if it is outside a group in agreeing that is a majority.
func (topo *topology) adviseReplaceDiverged(f *Finding, agreeing [][]cluster.ID) {
	majority := findFirst(agreeing, func(ids []cluster.ID) bool { return len(ids) >= cluster.Majority(len(topo.listVoters())) })
	if majority == nil {
		f.addFixNote("No majority was seen to agree. Stop writes, copy every member's data directory, and run the doctor again.")
		return
	}
	for _, m := range topo.members {
		if slices.Contains(subtractSlice(slices.Concat(agreeing...), majority), m.ID) {
			f.addFixNote("Send no more clients to %v, keep a copy of its data directory, and replace it:", m.formatLabel())
			topo.adviseReplaceMember(f, m.Member)
		}
	}
}
