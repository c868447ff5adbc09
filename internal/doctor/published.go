package doctor

import "slices"

var (
	srvStale = &findingCode{id: "srv-stale-target", hides: []*findingCode{endpointDown},
		meaning: "An SRV record points at something that is not a member. Clients wait for it, and a join through discovery fails."}
	srvLacksMember = &findingCode{id: "srv-missing-member", meaning: "A member has no SRV record."}
	srvLearner     = &findingCode{id: "srv-lists-learner", meaning: "Clients are sent to a learner, which refuses most calls."}
)

var publishedChecks = []check{
	{"SRV records and members match", []*findingCode{srvStale, srvLacksMember, srvLearner}, checkPublishedRecords},
}

// isURLOfMember reports whether u points to m, under any host name.
func (topo *topology) isURLOfMember(u URL, m *listedMember) bool {
	return hasOverlap(topo.listSubjects(u), topo.listSubjects(m.URLs()...)) || m.node != nil && hasOverlap(topo.findPorts(u), m.node.ports)
}

func checkPublishedRecords(topo *topology, result *checkResult) {
	sets := filterSlice(topo.listSRVSets(), hasRecords)
	if len(sets) == 0 {
		result.skip("no records")
		return
	} else if len(topo.members) == 0 {
		result.skip(noList)
		return
	}
	for _, set := range sets {
		for _, record := range set.Cached.Records {
			topo.reportInvalidTarget(result, set, record)
		}
	}
	for _, roleSets := range groupBy(sets, func(set *SRVSet) Role { return set.Role }) {
		var urls []URL
		for _, set := range roleSets {
			urls = append(urls, mapSlice(set.Cached.Records, set.URL)...)
		}
		if slices.ContainsFunc(urls, func(u URL) bool { return !topo.canResolve(u.Host) }) {
			result.skip("a target does not resolve, and may be any member's")
			continue
		}
		for _, m := range topo.members {
			if !slices.ContainsFunc(urls, func(u URL) bool { return topo.isURLOfMember(u, m) }) {
				topo.reportMissingRecord(result, roleSets[0], m)
			}
		}
	}
}

func (topo *topology) reportInvalidTarget(result *checkResult, set *SRVSet, record SRV) {
	u := set.URL(record)
	var f *Finding
	switch m := findFirst(topo.members, func(m *listedMember) bool { return topo.isURLOfMember(u, m) }); {
	// A member that has never started has no client URL to compare with.
	case m == nil && (set.Role == RolePeer || topo.findMemberByHost(u.Host) == nil || topo.findMemberByHost(u.Host).hasStarted()):
		f = result.addFinding(srvStale, Error, "%v lists %v, which is not a member", set.Name, u.hostPort()).
			addEvidence("the members are at %v", collectPeerURLs(topo.groups[0].selectMemberList()))
		for _, port := range topo.findPorts(u) {
			f.addEvidence("%v", port.describeOutcome())
		}
	case m != nil && m.IsLearner && set.Role == RoleClient:
		f = result.addFinding(srvLearner, Warning, "%v sends clients to the learner %v", set.Name, m.formatLabel()).addEvidence("a learner refuses writes and linearizable reads")
	default:
		return
	}
	f.addSubjects(topo.listSubjects(u)).addFixNote("Delete this record:").addFixStep("%v", formatSRVRecord(set.Name, record))
}

func (topo *topology) reportMissingRecord(result *checkResult, set *SRVSet, m *listedMember) {
	memberURLs := ParseURLs(m.PeerURLs)
	if set.Role == RoleClient {
		memberURLs = ParseURLs(m.ClientURLs)
	}
	// A client record may point to a load balancer, which covers all members.
	isShared := set.Role == RoleClient && slices.ContainsFunc(set.Cached.Records, func(r SRV) bool {
		return slices.ContainsFunc(topo.findPorts(set.URL(r)), hasAnswered) &&
			!slices.ContainsFunc(topo.members, func(m *listedMember) bool {
				return hasOverlap(topo.listSubjects(set.URL(r)), topo.listSubjects(m.URLs()...))
			})
	})
	if len(memberURLs) == 0 || isShared || set.Role == RoleClient && m.IsLearner {
		return
	}
	f := result.addFinding(srvLacksMember, Warning, "%v has no record for %v", set.Name, m.formatLabel()).addSubjects(topo.listSubjects(memberURLs...)).
		addEvidence("it lists %v", mapSlice(mapSlice(set.Cached.Records, set.URL), URL.hostPort)).addFixNote("Publish:")
	record := set.Cached.Records[0]
	record.Port, record.Target = memberURLs[0].Port, memberURLs[0].Host
	if memberURLs[0].Addr().IsValid() {
		record.Target = "HOST." + topo.Domains[0].Name
		f.addFixStep("%v", formatAddressRecord(record.Target, memberURLs[0].Addr()))
	}
	f.addFixStep("%v", formatSRVRecord(set.Name, record))
}
