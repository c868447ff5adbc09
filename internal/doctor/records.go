package doctor

import (
	"cmp"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
)

var (
	srvMisnamed = &findingCode{id: "srv-misnamed", hides: []*findingCode{endpointDown},
		meaning: "SRV records exist under a name that etcd does not ask for, such as `_etcd_client` or Kubernetes' `_client` and `_peer`."}
	srvMissing   = &findingCode{id: "srv-missing", meaning: "The domain has no SRV records for etcd."}
	srvBothKinds = &findingCode{id: "srv-both-schemes", meaning: "There are records both with and without `-ssl`, and etcd merges the two."}
	srvBadRecord = &findingCode{id: "srv-bad-record", hides: []*findingCode{dnsNoAddress, srvStale, srvLacksMember, endpointDown},
		meaning: "A record was mistyped: no final dot, an address, URL or template as its target, or its fields out of order."}
	srvAlias     = &findingCode{id: "srv-alias", meaning: "A target is a CNAME, which RFC 2782 forbids and some resolvers drop."}
	srvDuplicate = &findingCode{id: "srv-same-address", hides: []*findingCode{peerURLShared, memberUnstarted, memberIsolated},
		meaning: "Two peer targets lead to one address and port, so that machine takes both for itself."}
)

var recordChecks = []check{
	{"SRV records are where etcd looks for them", []*findingCode{srvMisnamed, srvMissing, srvBothKinds}, checkRecordSets},
	{"SRV records are well formed", []*findingCode{srvBadRecord, srvAlias, srvDuplicate}, checkRecordSyntax},
}

const noDomain safeText = "no srv:// or --discovery-srv"

var defaultPort = map[Role]uint16{RoleClient: cluster.DefaultPorts.Client, RolePeer: cluster.DefaultPorts.Peer}

func hasRecords(set *SRVSet) bool { return set.Cached.Reply == Found }

func (topo *topology) listSRVSets() (sets []*SRVSet) {
	for _, d := range topo.Domains {
		for _, set := range d.Sets {
			if !slices.ContainsFunc(sets, func(seen *SRVSet) bool { return seen.Name == set.Name }) {
				sets = append(sets, set)
			}
		}
	}
	return sets
}

func checkRecordSets(topo *topology, result *checkResult) {
	found := filterSlice(topo.listSRVSets(), hasRecords)
	switch {
	case len(topo.Domains) == 0:
		result.skip(noDomain)
	case len(found) == 0:
		result.skip("the resolver gave none")
	default:
		result.detail = safeSprintf("%v", mapSlice(found, func(set *SRVSet) string { return strings.Split(set.Name, ".")[0] }))
	}
	for _, d := range topo.Domains {
		topo.reportMissingSets(result, d)
	}
	for _, pair := range groupBy(found, func(set *SRVSet) string { return strings.Replace(set.Name, "-ssl", "", 1) }) {
		if len(pair) > 1 {
			result.addFinding(srvBothKinds, Warning, "%v records exist both with and without TLS, and etcd uses both at once", pair[0].Role).
				addEvidence("%v and %v both have records", pair[0].Name, pair[1].Name).
				addFixNote("Delete the set for the scheme that the members do not speak.")
		}
	}
}

func (topo *topology) reportMissingSets(result *checkResult, d *Domain) {
	// If the zone has the records and a cache returns none, the stale cache is reported instead.
	isMissing := func(role Role) bool {
		return d.HasNoRecords(role) && !slices.ContainsFunc(d.Sets, func(set *SRVSet) bool { return set.Role == role && set.isStale() })
	}
	misnamed := filterSlice(d.MisspelledSets, func(set *SRVSet) bool {
		return hasRecords(set) && isMissing(set.Role) && (set.Role == d.RequiredRole || strings.Contains(set.Name, "."+d.Name))
	})
	explained := slices.ContainsFunc(misnamed, func(set *SRVSet) bool { return set.Role == d.RequiredRole })
	if len(misnamed) > 0 {
		topo.reportMisnamedSets(result, d, misnamed, explained)
	}
	if explained || !isMissing(d.RequiredRole) {
		return
	}
	f := result.addFinding(srvMissing, Error, "%v has no SRV records for etcd's %vs", d.Name, d.RequiredRole)
	requiredSets := filterSlice(d.Sets, func(set *SRVSet) bool { return set.Role == d.RequiredRole })
	for _, set := range requiredSets {
		f.addEvidence("%v says that %v does not exist", set.Cached.Server, set.Name)
	}
	port := defaultPort[d.RequiredRole]
	if other := findFirst(d.Sets, hasRecords); other != nil {
		f.addEvidence("%v exists", other.Name).addFixNote("Publish:")
		for _, record := range other.Cached.Records {
			record.Port = port
			f.addFixStep("%v", formatSRVRecord(d.formatSetName(d.RequiredRole, other.TLS), record))
		}
	} else if topo.Managed {
		f.addFixNote("Check the domain. Agents publish these once they have bootstrapped a cluster, unless they have --dns-srv=false: then give their --pool-name:").
			addFixStep("--endpoints=%v", cluster.DefaultPool+"."+d.Name)
	} else {
		f.addFixNote("Check the domain, or publish one such record for each member, without -ssl for plain text:").
			addFixStep("%v", formatSRVRecord(d.formatSetName(d.RequiredRole, true), SRV{Port: port, Target: "etcd-0." + d.Name})).
			addFixNote("On Kubernetes, set publishNotReadyAddresses: true, or no records appear until Pods are ready.")
	}
	adviseNegativeTTL(f, requiredSets[0].Lookup)
}

func (topo *topology) reportMisnamedSets(result *checkResult, d *Domain, misnamed []*SRVSet, isRequired bool) {
	severity := Warning
	if isRequired {
		severity = Error
	}
	// A wildcard record matches every misspelling, so only the first is reported.
	misnamed = mapSlice(groupBy(misnamed, func(set *SRVSet) Role { return set.Role }), func(sets []*SRVSet) *SRVSet { return sets[0] })
	slices.SortFunc(misnamed, func(a, b *SRVSet) int { return cmp.Compare(a.Role, b.Role) })
	f := result.addFinding(srvMisnamed, severity, "the SRV records are under %v, where etcd does not look", mapSlice(misnamed, func(set *SRVSet) string { return set.Name }))
	if parentSet := findFirst(misnamed, func(set *SRVSet) bool { return !strings.Contains(set.Name, "."+d.Name) }); parentSet != nil {
		_, parent, _ := strings.Cut(d.Name, ".")
		f.addFixNote("If these records are this cluster's, give their domain:")
		if d.RequiredRole == RolePeer {
			f.addFixStep("--discovery-srv=%v", parent)
		} else {
			f.addFixStep("--endpoints=srv://%v", path.Join(parent, d.Service))
		}
		f.addFixNote("Or publish them under the name that was asked for:")
	} else {
		f.addFixNote("Publish them under the right name:")
	}
	var portNames []safeText
	for _, set := range misnamed {
		corrected := d.formatSetName(set.Role, topo.isTLSSet(set))
		f.addEvidence("%v has %v, and etcd asks for %v", set.Name, formatCount(len(set.Cached.Records), "record"), corrected)
		for _, record := range set.Cached.Records {
			f.addFixStep("%v", formatSRVRecord(corrected, record))
			f.addSubjects(topo.listSubjects(set.URL(record)))
		}
		if service, _, _ := strings.Cut(set.Name, "."); service == "_client" || service == "_peer" || service == "_server" {
			portNames = append(portNames, safeSprintf("%v to %v", service[1:], strings.Split(corrected, ".")[0][1:]))
		}
	}
	if len(portNames) > 0 {
		f.addFixNote("On Kubernetes these names come from the Service's ports: rename %v.", portNames)
	}
	adviseNegativeTTL(f, d.Sets[0].Lookup)
}

// isTLSSet reports whether the targets of set use TLS. If none answers, it infers that from the members' settings or
// the set's name.
func (topo *topology) isTLSSet(set *SRVSet) bool {
	if port := findFirst(topo.findPorts(mapSlice(set.Cached.Records, set.URL)...), isListening); port != nil {
		return port.TLS
	}
	return set.TLS || set.Role == RolePeer && slices.ContainsFunc(topo.Configs, func(c Config) bool {
		return slices.ContainsFunc(c.URLs(advertisePeerURLs), func(u URL) bool { return u.TLS })
	})
}

func checkRecordSyntax(topo *topology, result *checkResult) {
	if !slices.ContainsFunc(topo.listSRVSets(), hasRecords) {
		result.skip("no records")
	}
	var aliases []string
	for _, d := range topo.Domains {
		for _, set := range filterSlice(d.Sets, func(set *SRVSet) bool { return slices.Contains(topo.listSRVSets(), set) }) {
			for _, record := range set.Cached.Records {
				topo.reportMistypedRecord(result, d, set, record)
				if name := topo.Names[record.Target]; name != nil && name.Cached.Alias != "" && !slices.Contains(aliases, record.Target) {
					aliases = append(aliases, record.Target)
					result.addFinding(srvAlias, Warning, "the SRV target %v is an alias", record.Target).
						addEvidence("%v is a CNAME for %v", record.Target, name.Cached.Alias).
						addFixNote("Replace the CNAME by an address record:").
						addFixStep("%v", formatAddressRecord(record.Target, findFirst(name.Addrs(), netip.Addr.IsValid)))
				}
			}
			topo.reportSharedAddress(result, set)
		}
	}
}

func (topo *topology) reportMistypedRecord(result *checkResult, d *Domain, set *SRVSet, record SRV) {
	problem, corrected := topo.findRecordError(d, set.Role, record)
	if problem == "" {
		return
	}
	result.addFinding(srvBadRecord, Error, "a record of %v %v", set.Name, problem).
		addSubjects(topo.listSubjects(set.URL(record), set.URL(corrected))).
		addEvidence("it reads %v %v %v %v", record.Priority, record.Weight, record.Port, record.Target+".").
		addFixNote("Replace it by this, where the target has an address record and ends in a dot:").
		addFixStep("%v", formatSRVRecord(set.Name, corrected))
}

func (topo *topology) isMistyped(target string) bool {
	return slices.ContainsFunc(topo.Domains, func(d *Domain) bool {
		return slices.ContainsFunc(d.Sets, func(set *SRVSet) bool {
			return slices.ContainsFunc(set.Cached.Records, func(record SRV) bool {
				problem, _ := topo.findRecordError(d, set.Role, record)
				return record.Target == target && problem != ""
			})
		})
	})
}

var (
	leadingAddress = regexp.MustCompile(`^\d+\.\d+\.\d+\.\d+(\.|$)`)
	urlTarget      = regexp.MustCompile(`^(?:https?://)?([a-z0-9.-]+)(?::\d+)?`)
)

// findRecordError returns a description of the error in record, or "" if there is none, and the corrected record.
func (topo *topology) findRecordError(d *Domain, role Role, record SRV) (problem safeText, corrected SRV) {
	corrected = record
	target, unknown := record.Target, "HOST."+d.Name
	isEtcdPort := func(n uint16) bool { return n == cluster.DefaultPorts.Client || n == cluster.DefaultPorts.Peer }
	switch {
	case !isEtcdPort(record.Port) && (isEtcdPort(record.Weight) || isEtcdPort(record.Priority)):
		corrected = SRV{Port: max(record.Weight, record.Priority), Target: target}
		return "has its fields out of order: they are priority, weight, port and target", corrected
	case target == "":
		corrected.Target = unknown
		return "has a lone dot as its target, which means that there is no service", corrected
	case record.Port == 0:
		corrected.Port = defaultPort[role]
		return "has port 0", corrected
	case len(topo.ResolveURL(URL{Host: target})) > 0 && !leadingAddress.MatchString(target):
		return "", corrected
	case leadingAddress.MatchString(target) && (URL{Host: target}.Addr().IsValid() || len(topo.ResolveURL(URL{Host: target})) == 0):
		corrected.Target = unknown
		return "has an address as its target, where a name must stand", corrected
	case strings.ContainsAny(target, `$%{}<>*`) || strings.Contains(target, `\03`) || strings.Contains(target, `\12`):
		corrected.Target = unknown
		return "has a template that was not filled in", corrected
	case strings.Contains(target, ":") && urlTarget.MatchString(target):
		corrected.Target = urlTarget.FindStringSubmatch(target)[1]
		return "has a URL or a port in its target, where only a name may stand", corrected
	case !strings.Contains(target, "."):
		corrected.Target = target + "." + d.Name
		return "has a bare host name as its target, and SRV targets are never completed", corrected
	}
	for zone := d.Name; strings.Contains(zone, "."); _, zone, _ = strings.Cut(zone, ".") {
		if strings.HasSuffix(target, "."+zone+"."+zone) {
			corrected.Target = strings.TrimSuffix(target, "."+zone)
			return "lacks the final dot of its target, so the zone's name was added twice", corrected
		}
	}
	return "", corrected
}

func (topo *topology) reportSharedAddress(result *checkResult, set *SRVSet) {
	if set.Role != RolePeer {
		return
	}
	urls := mapSlice(set.Cached.Records, set.URL)
	for i, a := range urls {
		for _, b := range urls[:i] {
			if a.Port == b.Port && a.Host != b.Host && hasOverlap(topo.ResolveURL(a), topo.ResolveURL(b)) {
				result.addFinding(srvDuplicate, Error, "the peer targets %v and %v lead to the same machine and port", b.Host, a.Host).
					addSubjects(topo.listSubjects(a, b)).
					addEvidence("%v is %v", b.Host, topo.ResolveURL(b)).addEvidence("%v is %v", a.Host, topo.ResolveURL(a)).
					addFixNote("Give each name the address of its own machine:").addFixStep("%v", formatAddressRecord(a.Host, netip.Addr{}))
			}
		}
	}
}
