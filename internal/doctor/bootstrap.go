package doctor

import (
	"maps"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
)

var (
	configSameName    = &findingCode{id: "config-duplicate-name", hides: []*findingCode{configNotListed}, meaning: "Several members have one `--name`."}
	configSameURL     = &findingCode{id: "config-duplicate-url", hides: []*findingCode{configNotListed, configListen}, meaning: "Several members advertise one peer URL."}
	configListsDiffer = &findingCode{id: "config-lists-differ", hides: []*findingCode{configNotListed, configEvenSize},
		meaning: "Initial members have different lists, domains or tokens, so they compute different cluster IDs."}
	configNoList    = &findingCode{id: "config-no-list", meaning: "A member has no member list or discovery setting, and bootstraps a cluster of its own."}
	configNotListed = &findingCode{id: "config-not-listed", meaning: "A member is not in its own initial member list or SRV records, under its name and URL."}
	configEvenSize  = &findingCode{id: "config-even-size", meaning: "The cluster would be bootstrapped with an even number of members."}
	configTimers    = &findingCode{id: "config-timers-differ", meaning: "Members have different heartbeat intervals or election timeouts."}
)

var bootstrapChecks = []check{
	{"each member has a name and URL of its own", []*findingCode{configSameName, configSameURL}, checkDistinctConfigs},
	{"all members bootstrap the same cluster", []*findingCode{configListsDiffer, configNoList, configTimers}, checkSameBootstrap},
	{"each member finds itself in a valid list", []*findingCode{configNotListed, configEvenSize}, checkListedInCluster},
}

// bootstrapFlags are the settings through which a member discovers the other initial members.
var bootstrapFlags = []string{initialCluster, "discovery-srv", "discovery", "discovery-endpoints"}

const needsAllConfigs safeText = "give the settings of all members"

// groupBySetting groups configs by key, omitting those whose value of the setting name is unknown.
func groupBySetting(configs []Config, name string, key func(Config) string) [][]Config {
	return groupBy(filterSlice(configs, func(c Config) bool { _, known := c.Get(name); return known }), key)
}

func newSettingGetter(name string) func(Config) string {
	return func(c Config) string {
		setting, _ := c.Get(name)
		return setting.Value
	}
}

func addSettingEvidence(f *Finding, configs []Config, name string) *Finding {
	for _, c := range configs {
		f.addSubjects(c.subject()).addEvidence("%v", c.describeSetting(name))
	}
	return f
}

func checkDistinctConfigs(topo *topology, result *checkResult) {
	if len(topo.Configs) < 2 {
		result.skip(needsAllConfigs)
	}
	for _, duplicates := range groupBySetting(topo.Configs, "name", newSettingGetter("name")) {
		if len(duplicates) < 2 {
			continue
		}
		f := addSettingEvidence(result.addFinding(configSameName, Error, "%v members have the same --name, %v", len(duplicates), newSettingGetter("name")(duplicates[0])), duplicates, "name")
		if slices.ContainsFunc(duplicates, func(c Config) bool { return !c.Has("data-dir") }) {
			f.addFixNote(keepDataDirNote)
		}
		var taken []string
		for i, c := range duplicates {
			name := c.suggestName(i)
			if slices.Contains(taken, name) { // Its peer URL is a duplicate too, so the member cannot be identified.
				name = "ITS_OWN_NAME"
			}
			taken = append(taken, name)
			f.addFixNote("In %v:", c.File).addFixSetting("name", name, c)
		}
	}
	for _, duplicates := range groupBySetting(topo.Configs, advertisePeerURLs, newSettingGetter(advertisePeerURLs)) {
		if len(duplicates) > 1 {
			addSettingEvidence(result.addFinding(configSameURL, Error, "%v members advertise the same peer URL, so each takes itself for that one member", len(duplicates)), duplicates, advertisePeerURLs).
				addFixNote("Give each the name or address of its own machine in --initial-advertise-peer-urls.")
		}
	}
	for _, c := range topo.Configs {
		if urls := c.parseInitialCluster().URLs(); len(slices.Compact(slices.Clone(urls))) < len(urls) {
			addSettingEvidence(result.addFinding(configSameURL, Error, "the initial member list of %v has one URL twice", c.File), []Config{c}, initialCluster).
				addFixNote("Give each member in --initial-cluster its own URL.")
		}
	}
}

// suggestName returns the name that --initial-cluster has for the member's peer URL. If there is none, it derives one
// from that URL or from index.
func (c Config) suggestName(index int) string {
	advertisedURLs := c.URLs(advertisePeerURLs)
	initialMembers := c.parseInitialCluster()
	for _, name := range slices.Sorted(maps.Keys(initialMembers)) {
		if isSameSet(ParseURLs(initialMembers[name].StringSlice()), advertisedURLs) {
			return strings.TrimSpace(name)
		}
	}
	if len(advertisedURLs) > 0 && !advertisedURLs[0].Addr().IsValid() && !advertisedURLs[0].IsLocal() {
		return strings.Split(advertisedURLs[0].Host, ".")[0]
	}
	return cluster.DefaultNaming("").SlotName(cluster.Slot(index))
}

// filterBootstrapConfigs returns the configs of the initial members. Members that join later legitimately have longer
// member lists.
func (topo *topology) filterBootstrapConfigs() []Config {
	return filterSlice(topo.Configs, func(c Config) bool { return c.Settings["initial-cluster-state"].Value != "existing" })
}

func checkSameBootstrap(topo *topology, result *checkResult) {
	if len(topo.Configs) < 2 {
		result.skip(needsAllConfigs)
		return
	}
	initialConfigs := topo.filterBootstrapConfigs()
	hasBootstrapFlag := func(c Config) bool { return slices.ContainsFunc(bootstrapFlags, c.Has) }
	configured := filterSlice(initialConfigs, hasBootstrapFlag)
	for _, c := range initialConfigs {
		if !hasBootstrapFlag(c) && c.UnreadSource == "" && len(initialConfigs) > 1 {
			result.addFinding(configNoList, topo.computeLatentSeverity(), "%v bootstraps a cluster of its own", c.File).addSubjects(c.subject()).
				addEvidence("it has neither --initial-cluster nor --discovery-srv").addFixNote("Give all initial members the same list:").addFixSetting(initialCluster, topo.buildInitialCluster(), initialConfigs...)
		}
	}
	// etcd derives IDs from the exact spelling of the URLs, in any order, and not from the names.
	lists := groupBySetting(configured, initialCluster, func(c Config) string { return strings.Join(c.parseInitialCluster().URLs(), ",") })
	if len(lists) > 1 {
		f := result.addFinding(configListsDiffer, topo.computeLatentSeverity(), "the members have different initial member lists, and will log \"cluster ID mismatch\"")
		addSettingEvidence(f, slices.Concat(lists...), initialCluster).addFixNote("Give all the same list, spelt in the same way:").addFixSetting(initialCluster, topo.buildInitialCluster(), configured...)
	}
	for _, name := range []string{"initial-cluster-token", "discovery-srv", "discovery-srv-name"} {
		key := newSettingGetter(name)
		if name == "discovery-srv" {
			key = func(c Config) string { return cluster.CanonicalName(newSettingGetter(name)(c)) }
		}
		if values := groupBySetting(configured, name, key); len(values) > 1 && len(lists) < 2 {
			f := result.addFinding(configListsDiffer, topo.computeLatentSeverity(), "the members have different values of --%v, and will log \"cluster ID mismatch\"", name)
			addSettingEvidence(f, slices.Concat(values...), name).addFixNote("Give all the same:").addFixSetting(name, key(findLongest(values)[0]), configured...)
		}
	}
	for _, name := range []string{"heartbeat-interval", "election-timeout"} {
		if values := groupBySetting(topo.Configs, name, newSettingGetter(name)); len(values) > 1 {
			f := result.addFinding(configTimers, Warning, "the members have different values of --%v, which unsettles elections", name)
			addSettingEvidence(f, slices.Concat(values...), name).addFixNote("Give all the same:").addFixSetting(name, newSettingGetter(name)(findLongest(values)[0]), topo.Configs...)
		}
	}
}

// buildInitialCluster returns an --initial-cluster value built from the members' own names and URLs, or the longest
// configured value if that has more entries.
func (topo *topology) buildInitialCluster() string {
	var entries []string
	for _, c := range topo.filterBootstrapConfigs() {
		name, known := c.Get("name")
		for _, u := range c.URLs(advertisePeerURLs) {
			if known {
				entries = append(entries, name.Value+"="+u.String())
			}
		}
	}
	given := slices.MaxFunc(topo.Configs, func(a, b Config) int { return len(a.parseInitialCluster()) - len(b.parseInitialCluster()) }).parseInitialCluster()
	if len(given) > len(entries) {
		return given.String()
	}
	return strings.Join(entries, ",")
}

func checkListedInCluster(topo *topology, result *checkResult) {
	size, checked := 0, false
	for _, c := range topo.Configs {
		listed := len(c.parseInitialCluster())
		if listed > 0 {
			topo.reportNotInList(result, c)
		} else if urls := topo.listDiscoveredPeers(c); len(urls) > 0 {
			listed = len(urls)
			topo.reportNotInRecords(result, c, urls)
		}
		if checked = checked || listed > 0; len(topo.filterBootstrapConfigs()) == len(topo.Configs) {
			size = max(size, listed)
		}
	}
	if !checked {
		result.skip("no list or SRV records")
	}
	if size > 0 && size%2 == 0 {
		f := result.addFinding(configEvenSize, Warning, "a cluster of %v survives no more failures than a cluster of %v", size, size-1).
			addEvidence("it needs %v of its %v members to be up", cluster.Majority(size), size).addFixNote("Bootstrap it with %v members.", size+1)
		for _, c := range topo.Configs {
			f.addSubjects(c.subject())
		}
	}
}

// canBeSameURL reports whether a and b may be the same endpoint. A name that does not resolve here may resolve to the
// other URL's address on the member.
func (topo *topology) canBeSameURL(a, b URL) bool {
	unresolved := !topo.canResolve(a.Host) && b.Addr().IsValid() || !topo.canResolve(b.Host) && a.Addr().IsValid()
	return a.TLS == b.TLS && a.Port == b.Port && (a.Host == b.Host || unresolved || hasOverlap(topo.ResolveURL(a), topo.ResolveURL(b)))
}

func (topo *topology) reportNotInList(result *checkResult, c Config) {
	name, known := c.Get("name")
	if !known {
		return
	}
	initialMembers, advertisedURLs := c.parseInitialCluster(), c.URLs(advertisePeerURLs)
	listed := ParseURLs(initialMembers[name.Value].StringSlice())
	hasUnmatched := func(urls, candidates []URL) bool {
		return slices.ContainsFunc(urls, func(a URL) bool {
			return !slices.ContainsFunc(candidates, func(b URL) bool { return topo.canBeSameURL(a, b) })
		})
	}
	var f *Finding
	switch {
	case initialMembers[name.Value] == nil && slices.ContainsFunc(slices.Collect(maps.Keys(initialMembers)), func(n string) bool { return n != name.Value && strings.TrimSpace(n) == name.Value }):
		f = result.addFinding(configNotListed, Error, "%v will not start: in its list a space has become part of the name %v", c.File, name.Value).
			addFixNote("Write the list without spaces. A continued or folded line adds one.").
			addFixSetting(initialCluster, strings.Join(strings.Fields(c.Settings[initialCluster].Value), ""), c)
	case initialMembers[name.Value] == nil:
		f = result.addFinding(configNotListed, Error, "%v will not start: its name, %v, is not in its initial member list", c.File, name.Value).
			addEvidence("%v", c.describeSetting("name")).addFixNote("Use the name that the list has for this machine:").addFixSetting("name", c.suggestName(0), c)
	case len(advertisedURLs) > 0 && (hasUnmatched(advertisedURLs, listed) || hasUnmatched(listed, advertisedURLs)):
		f = result.addFinding(configNotListed, Error, "%v will not start: its list has %v at %v, and it advertises %v", c.File, name.Value, listed, advertisedURLs).
			addEvidence("%v", c.describeSetting(advertisePeerURLs)).addFixNote("Make the two agree, with each member in the list under a name of its own.")
	default:
		return
	}
	addSettingEvidence(f, []Config{c}, initialCluster)
}

// listDiscoveredPeers returns the peer URLs that member c would discover through --discovery-srv.
func (topo *topology) listDiscoveredPeers(c Config) (urls []URL) {
	for _, d := range topo.Domains {
		if d.Name == cluster.CanonicalName(c.Settings["discovery-srv"].Value) && d.Service == c.Settings["discovery-srv-name"].Value && d.RequiredRole == RolePeer {
			for _, set := range filterSlice(d.Sets, func(set *SRVSet) bool { return set.Role == RolePeer }) {
				urls = append(urls, mapSlice(set.Cached.Records, set.URL)...)
			}
		}
	}
	return urls
}

func (topo *topology) reportNotInRecords(result *checkResult, c Config, records []URL) {
	advertisedURLs := c.URLs(advertisePeerURLs)
	if len(advertisedURLs) == 0 || slices.ContainsFunc(advertisedURLs, func(a URL) bool {
		return slices.ContainsFunc(records, func(b URL) bool { return topo.canBeSameURL(a, b) })
	}) {
		return
	}
	domain := Domain{Name: cluster.CanonicalName(c.Settings["discovery-srv"].Value), Service: c.Settings["discovery-srv-name"].Value}
	f := result.addFinding(configNotListed, Error, "%v will not start: no SRV record leads to its peer URL", c.File).
		addEvidence("the records give %v", records).addFixNote("Advertise one of those or, before the cluster is bootstrapped, publish:")
	record := SRV{Port: advertisedURLs[0].Port, Target: advertisedURLs[0].Host}
	if advertisedURLs[0].Addr().IsValid() || advertisedURLs[0].IsLocal() {
		record.Target = "HOST." + domain.Name
	}
	addSettingEvidence(f, []Config{c}, advertisePeerURLs).addFixStep("%v", formatSRVRecord(domain.formatSetName(RolePeer, advertisedURLs[0].TLS), record))
}
