package doctor

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// resolutionSymptoms are the symptoms of a name that does not resolve, or resolves to the wrong address.
var resolutionSymptoms = []*findingCode{
	endpointDown, wrongPort, deadAddress, memberStopped, memberUnreachable, memberUnstarted, memberOutOfReach,
	memberIsolated, peerURLStale, peerURLShared, learnerStuck, peersDisconnected, srvStale,
}

var (
	dnsFailed    = &findingCode{id: "dns-failed", hides: resolutionSymptoms, meaning: "The resolver gives an error or no answer."}
	dnsNoAddress = &findingCode{id: "dns-no-address", hides: resolutionSymptoms,
		meaning: "A name has no A or AAAA record. SRV discovery drops such a peer without logging it, and bootstraps a cluster without it."}
	dnsPrivate   = &findingCode{id: "dns-private-names", meaning: "None of the names that the members go by resolves on this machine."}
	dnsLocalhost = &findingCode{id: "dns-localhost", meaning: "`localhost` resolves to another machine's address, mostly through a search domain."}
	dnsStale     = &findingCode{id: "dns-stale-cache", hides: slices.Concat(resolutionSymptoms, []*findingCode{srvLacksMember}),
		meaning: "The resolver's answer is not that of the zone's own server."}
	hostsStale         = &findingCode{id: "hosts-file-stale", hides: resolutionSymptoms, meaning: "The hosts file contradicts DNS or itself."}
	dnsLongTTL         = &findingCode{id: "dns-long-ttl", meaning: "Records are cached for over 5 minutes, and a replaced machine stays unreachable for as long."}
	dnsLongNegativeTTL = &findingCode{id: "dns-long-negative-ttl", meaning: "A missing record is remembered for longer than the 30 s for which etcd waits for a name."}
)

var nameChecks = []check{
	{"every name resolves", []*findingCode{dnsFailed, dnsNoAddress, dnsPrivate, dnsLocalhost}, checkResolution},
	{"the resolver, the hosts file and the zone agree", []*findingCode{dnsStale, hostsStale}, checkDNSConsistency},
	{"a changed record would be seen soon", []*findingCode{dnsLongTTL, dnsLongNegativeTTL}, checkTTLs},
}

const (
	longTTL = 5 * time.Minute
	// etcdResolveTimeout is how long etcd retries resolving a name at startup.
	etcdResolveTimeout = 30 * time.Second
	// longNegativeTTL is Route 53's default. Values up to it are too common for a warning.
	longNegativeTTL = 15 * time.Minute
)

func (topo *topology) listHosts() []string { return slices.Sorted(maps.Keys(topo.Names)) }

// findURLsByHost returns every URL in use that has the given host.
func (topo *topology) findURLsByHost(host string) []URL {
	targets := filterSlice(topo.Targets, func(t Target) bool { return t.Host == host })
	return append(mapSlice(targets, func(t Target) URL { return t.URL }), URL{Host: host})
}

func (topo *topology) canResolve(host string) bool { return len(topo.ResolveURL(URL{Host: host})) > 0 }

// classifyNames splits the host names into those that must resolve here and those that may resolve only on the members,
// because the doctor often runs outside their network.
func (topo *topology) classifyNames() (required, private []string) {
	for _, set := range topo.listSRVSets() {
		required = appendUnique(required, mapSlice(set.Cached.Records, func(r SRV) string { return r.Target })...)
	}
	hostsByRole := map[Role][]string{}
	for _, t := range topo.Targets {
		if t.Origin == Given {
			required = appendUnique(required, t.Host)
		}
		if t.Origin == FromMemberList {
			hostsByRole[t.Role] = appendUnique(hostsByRole[t.Role], t.Host)
		}
	}
	var inSettings []string
	for _, c := range topo.Configs {
		inSettings = appendUnique(inSettings, mapSlice(ListURLsInSettings(c.Member), func(u URL) string { return u.Host })...)
	}
	hasQuorum, _ := topo.detectQuorum()
	for i, group := range [][]string{inSettings, hostsByRole[RolePeer], hostsByRole[RoleClient]} {
		group = filterSlice(group, func(host string) bool { return topo.Names[host] != nil && host != "localhost" })
		if !slices.ContainsFunc(group, topo.canResolve) && (i == 0 || hasQuorum || topo.Managed) {
			private = appendUnique(private, group...)
		} else {
			required = appendUnique(required, group...)
		}
	}
	return filterSlice(topo.listHosts(), func(host string) bool { return slices.Contains(required, host) }), subtractSlice(private, required)
}

func checkResolution(topo *topology, result *checkResult) {
	required, private := topo.classifyNames()
	if len(required) == 0 {
		result.skip("no names to look up")
	}
	if len(private) > 0 {
		result.skip("the members' names do not resolve here")
	}
	// Names under .localhost cannot be published.
	if private = filterSlice(private, func(host string) bool { return !strings.HasSuffix(host, ".localhost") }); len(private) > 0 {
		result.addFinding(dnsPrivate, Info, "the names that the members go by do not resolve on this machine").
			addEvidence("no address for %v", private).
			addFixNote("If the members use the same DNS as this machine, publish these names. If not, run the doctor on a member for a full check.")
	}
	topo.reportLookupFailures(result, required)
	for _, host := range required {
		if name := topo.Names[host]; !topo.canResolve(host) && name.Cached.Reply == Absent && !name.isStale() {
			topo.reportNoAddress(result, host)
		}
	}
	if local := topo.Names["localhost"]; local != nil && slices.ContainsFunc(local.Addrs(), func(a netip.Addr) bool { return !a.IsLoopback() }) {
		result.addFinding(dnsLocalhost, Error, "localhost is not this machine, so etcd cannot listen on it or be reached at it").
			addEvidence("%v", local.describeSource("localhost")).
			addFixNote("Write 127.0.0.1 in etcd's URLs, and make this the only line for localhost in /etc/hosts:").addFixStep("127.0.0.1 localhost")
	}
}

// describeSource describes the source of the addresses of host.
func (n *Name) describeSource(host string) safeText {
	switch {
	case len(n.Hosts) > 0:
		return safeSprintf("/etc/hosts gives %v for %v", n.Addrs(), host)
	case n.Cached.Name != host:
		return safeSprintf("%v gives %v for %v, through the search domain %v", n.Cached.Server, n.Addrs(), host, strings.TrimPrefix(n.Cached.Name, host+"."))
	}
	return safeSprintf("%v gives %v for %v", n.Cached.Server, n.Addrs(), host)
}

func (topo *topology) reportLookupFailures(result *checkResult, required []string) {
	var (
		failures []safeText
		subjects []string
	)
	for _, set := range filterSlice(topo.listSRVSets(), func(set *SRVSet) bool { return set.Cached.Reply == Failed }) {
		failures = append(failures, safeSprintf("%v, asked for %v: %v", set.Cached.Server, set.Name, set.Cached.Problem))
		subjects = append(subjects, set.Name)
	}
	for _, host := range required {
		if answer := topo.Names[host].Cached; answer.Reply == Failed && !topo.canResolve(host) && !topo.isMistyped(host) {
			failures = append(failures, safeSprintf("%v, asked for %v: %v", answer.Server, answer.Name, answer.Problem))
			subjects = append(subjects, topo.listSubjects(topo.findURLsByHost(host)...)...)
		}
	}
	if len(failures) == 0 {
		return
	}
	f := result.addFinding(dnsFailed, Error, "DNS look-ups fail").addSubjects(subjects).
		addFixNote("Check the servers in /etc/resolv.conf and the zone's delegation, or name another server with --resolver.")
	for _, failure := range failures {
		f.addEvidence("%v", failure)
	}
}

func (topo *topology) reportNoAddress(result *checkResult, host string) {
	name := topo.Names[host]
	f := result.addFinding(dnsNoAddress, Error, "%v has no A or AAAA record", host).addSubjects(topo.listSubjects(topo.findURLsByHost(host)...)).
		addEvidence("%v has no address for it", name.Cached.Server).
		addFixNote("Publish its address:").addFixStep("%v", formatAddressRecord(host, topo.findMemberAddress(host)))
	adviseNegativeTTL(f, name.Lookup)
	if m := topo.findMemberByHost(host); m != nil {
		f.addEvidence("%v goes by that name", m.formatLabel())
		return
	}
	for _, set := range topo.listSRVSets() {
		record := findFirst(set.Cached.Records, func(r SRV) bool { return r.Target == host })
		if record.Target == "" {
			continue
		}
		f.addEvidence("%v lists it", set.Name)
		if set.Role == RolePeer && len(topo.members) > 0 && len(topo.members) < len(set.Cached.Records) && !topo.Managed {
			f.addEvidence("it is not among the cluster's %v: discovery drops a peer that does not resolve", formatCount(len(topo.members), "member")).
				addFixNote("If that machine is gone for good, delete its SRV records instead. If not, it must now be added by hand:")
			adviseAddMember(f, topo.formatEtcdctl(), Member{PeerURLs: []string{set.URL(record).String()}})
		}
	}
}

func (topo *topology) findMemberByHost(host string) *listedMember {
	return findFirst(topo.members, func(m *listedMember) bool {
		return slices.ContainsFunc(m.URLs(), func(u URL) bool { return u.Host == host })
	})
}

// findMemberAddress returns the address at which the member with the given host name was reached by another route, or
// an invalid address.
func (topo *topology) findMemberAddress(host string) netip.Addr {
	if m := topo.findMemberByHost(host); m != nil && m.node != nil && !m.node.ports[0].IP.IsLoopback() {
		return m.node.ports[0].IP
	}
	return netip.Addr{}
}

func checkDNSConsistency(topo *topology, result *checkResult) {
	compared := false
	for _, set := range topo.listSRVSets() {
		compared = compared || set.Authority.Reply >= Absent
		if set.isStale() {
			topo.reportStaleSet(result, set)
		}
	}
	for _, host := range subtractSlice(topo.listHosts(), []string{"localhost"}) {
		name := topo.Names[host]
		compared = compared || name.Authority.Reply >= Absent
		if len(name.Hosts) > 0 {
			topo.reportStaleHosts(result, host)
		} else if name.isStale() {
			f := result.addFinding(dnsStale, topo.computeNameSeverity(host), "the resolver's answer for %v is not the zone's", host).
				addSubjects(topo.listSubjects(topo.findURLsByHost(host)...)).
				addEvidence("%v", name.describeSource(host)).addEvidence("the zone's server %v gives %v", name.Authority.Server, name.Authority.Records)
			topo.addPortEvidence(f, host)
			adviseCacheFlush(f, name.Cached)
		}
	}
	if len(topo.Names)+len(topo.Domains) == 0 {
		result.skip("no names to look up")
	} else if !compared {
		result.skip("the zone's own servers cannot be asked from here")
	}
}

func (topo *topology) reportStaleSet(result *checkResult, set *SRVSet) {
	cached, current := mapSlice(set.Cached.Records, set.URL), mapSlice(set.Authority.Records, set.URL)
	if isSameSet(cached, current) {
		return
	}
	severity := Error
	if len(current) == 0 && topo.isFullyConnected() {
		severity = Info // The resolver has local records that override a public zone.
	}
	f := result.addFinding(dnsStale, severity, "the resolver's answer for %v is not the zone's", set.Name).
		addSubjects(topo.listSubjects(slices.Concat(subtractSlice(cached, current), subtractSlice(current, cached))...)).
		addEvidence("%v gives %v", set.Cached.Server, mapSlice(cached, URL.hostPort)).
		addEvidence("the zone's server %v gives %v", set.Authority.Server, mapSlice(current, URL.hostPort))
	adviseCacheFlush(f, set.Cached)
}

func adviseCacheFlush[Record comparable](f *Finding, answer Answer[Record]) {
	ttl := answer.TTL
	if answer.Reply == Absent {
		ttl = answer.NegativeTTL
	}
	f.addFixNote("Wait %v before starting or joining a member, or flush the cache of %v. With systemd-resolved:", ttl, answer.Server).
		addFixStep("resolvectl flush-caches")
}

// computeNameSeverity returns Info if all addresses in use for host work, as they do if the name is overridden on
// purpose.
func (topo *topology) computeNameSeverity(host string) Severity {
	ports := topo.findPorts(topo.findURLsByHost(host)...)
	switch {
	case !topo.Live && topo.canResolve(host):
		return Warning
	case len(ports) > 0 && !slices.ContainsFunc(topo.Names[host].Addrs(), func(addr netip.Addr) bool {
		return !slices.ContainsFunc(ports, func(p *Port) bool { return p.IP == addr && isListening(p) })
	}):
		return Info
	}
	return Error
}

func (topo *topology) addPortEvidence(f *Finding, host string) {
	for _, port := range topo.Ports {
		if port.Host == host && port.Outcome != Unfinished && port.Role != RoleMetrics && slices.ContainsFunc(topo.Targets, func(t Target) bool {
			return t.Host == host && t.Port == port.Port && t.Origin != Guessed
		}) {
			f.addEvidence("%v", port.describeOutcome())
		}
	}
}

func (topo *topology) reportStaleHosts(result *checkResult, host string) {
	name := topo.Names[host]
	correctAddrs := name.selectAnswer().Records
	if len(correctAddrs) == 0 {
		// Without a DNS answer, the correct hosts file lines are those at whose address the member answers.
		correctAddrs = mapSlice(filterSlice(topo.findPorts(topo.findURLsByHost(host)...), isListening), func(p *Port) netip.Addr { return p.IP })
	}
	stale := filterSlice(name.Hosts, func(line HostsLine) bool {
		return !slices.Contains(correctAddrs, line.Addr) && slices.ContainsFunc(correctAddrs, func(a netip.Addr) bool { return a.Is4() == line.Addr.Is4() })
	})
	if len(stale) == 0 {
		return
	}
	f := result.addFinding(hostsStale, topo.computeNameSeverity(host), "/etc/hosts sends %v to the wrong address", host).addSubjects(topo.listSubjects(topo.findURLsByHost(host)...))
	for _, line := range name.Hosts {
		f.addEvidence("/etc/hosts line %v gives %v", line.Number, line.Addr)
	}
	if answer := name.selectAnswer(); answer.Reply == Found {
		f.addEvidence("DNS (%v) gives %v", answer.Server, answer.Records)
	}
	topo.addPortEvidence(f, host)
	f.addFixNote("Take %v off line %v of /etc/hosts, here and on the members, and stop whatever writes it there.",
		host, mapSlice(stale, func(line HostsLine) int { return line.Number }))
}

func checkTTLs(topo *topology, result *checkResult) {
	var (
		longTTLEvidence []safeText
		maxTTL          time.Duration
		negative        Answer[SRV]
	)
	recordTTL := func(name string, ttl time.Duration) {
		if maxTTL = max(maxTTL, ttl); ttl > longTTL {
			longTTLEvidence = append(longTTLEvidence, safeSprintf("%v has a TTL of %v", name, ttl))
		}
	}
	for _, set := range topo.listSRVSets() {
		recordTTL(set.Name, set.selectAnswer().TTL)
		if ttl := cmp.Or(set.Authority.NegativeTTL, set.Cached.NegativeTTL); ttl > negative.NegativeTTL && slices.ContainsFunc(topo.listSRVSets(), hasRecords) {
			negative = Answer[SRV]{Zone: cmp.Or(set.Authority.Zone, set.Cached.Zone), NegativeTTL: ttl}
		}
	}
	for _, host := range topo.listHosts() {
		answer := topo.Names[host].selectAnswer()
		recordTTL(host, answer.TTL)
		if answer.Reply == Found && answer.NegativeTTL > negative.NegativeTTL {
			negative = Answer[SRV]{Zone: answer.Zone, NegativeTTL: answer.NegativeTTL}
		}
	}
	if maxTTL == 0 {
		result.skip("no records")
		return
	}
	result.detail = safeSprintf("longest TTL %v", maxTTL)
	if len(longTTLEvidence) > 0 {
		f := result.addFinding(dnsLongTTL, Warning, "after a machine is replaced, resolvers may give its old address for %v", maxTTL).
			addFixNote("Lower the TTL of these records to %v s or less.", advisedTTL)
		for _, line := range longTTLEvidence {
			f.addEvidence("%v", line)
		}
	}
	if ttl := negative.NegativeTTL; ttl > etcdResolveTimeout {
		severity := Info
		if ttl > longNegativeTTL {
			severity = Warning
		}
		result.addFinding(dnsLongNegativeTTL, severity, "a name that is asked for before it exists stays unknown for %v, and etcd waits only %v", ttl, etcdResolveTimeout).
			addEvidence("the SOA record of %v sets that time", negative.Zone).
			addFixNote("Lower the last field of the SOA record of %v to 15, or always publish a member's name before anything looks it up.", negative.Zone)
	}
}
