package doctor

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/types"

	"github.com/quorate-io/quorate/internal/doctor/etcdconf"
)

var (
	configUnreadable = &findingCode{id: "config-unreadable", meaning: "A file cannot be read as etcd's settings. The finding gives the line."}
	configIncomplete = &findingCode{id: "config-incomplete", meaning: "A file takes further settings from somewhere that is not at hand."}
	configUnknown    = &findingCode{id: "config-unknown-setting", hides: []*findingCode{configInvalid, configListen, configNoCertificate, configNotListed, configNoList},
		meaning: "A setting is misspelt or misplaced. etcd refuses such a flag, and ignores such a variable or key."}
	configMisread  = &findingCode{id: "config-shell-syntax", meaning: "A unit's `EnvironmentFile` has `export` or a comment after a value, which only a shell understands; or a script has CRLF."}
	configConflict = &findingCode{id: "config-conflict", meaning: "Two settings exclude each other, or one makes etcd ignore the other."}
	configInvalid  = &findingCode{id: "config-invalid", hides: []*findingCode{configListen, configNotListed, configListsDiffer}, meaning: "etcd refuses a value."}
	configForceNew = &findingCode{id: "config-force-new-cluster", meaning: "`--force-new-cluster` was left in, and throws out all other members at each start."}
	configOutdated = &findingCode{id: "config-experimental", meaning: "etcd 3.7 does not start with an `--experimental-` flag, or any other that it lacks."}
	configListen   = &findingCode{id: "config-not-listening", meaning: "A member does not listen at a URL that it advertises."}

	configPortConflict  = &findingCode{id: "config-port-twice", meaning: "Two listen URLs take one port, so etcd exits with \"address already in use\"."}
	configNoCertificate = &findingCode{id: "config-no-certificate", meaning: "A member listens with https, and has no certificate or key."}
)

var settingsChecks = []check{
	{"the files can be read", []*findingCode{configUnreadable, configIncomplete}, checkConfigsReadable},
	{"etcd's parser takes the settings", []*findingCode{configUnknown, configMisread, configConflict, configInvalid, configForceNew, configOutdated}, forEachConfig(reportTypos, reportConflicts, reportRejectedValues, reportInvalidValues, reportObsoleteSettings)},
	{"each member listens where it says", []*findingCode{configListen, configNoCertificate, configPortConflict}, forEachConfig(reportListeners, reportPortConflicts)},
}

const (
	advertisePeerURLs = "initial-advertise-peer-urls"
	initialCluster    = "initial-cluster"
)

// The flags that hold each role's URLs.
var (
	advertiseFlags = map[Role]string{RoleClient: "advertise-client-urls", RolePeer: advertisePeerURLs}
	listenFlags    = map[Role]string{RoleClient: "listen-client-urls", RolePeer: "listen-peer-urls"}
)

// FlagPrefix returns the prefix of cert-file and the other TLS flags for role.
func FlagPrefix(role Role) string {
	if role == RolePeer {
		return "peer-"
	}
	return ""
}

// URLs returns the URLs in the setting name or in its default, or nil if the value is unknown.
func (c Config) URLs(name string) []URL {
	setting, known := c.Get(name)
	if !known {
		return nil
	}
	return ParseURLs(mapSlice(strings.Split(setting.Value, ","), strings.TrimSpace))
}

// parseInitialCluster parses --initial-cluster as etcd does. It returns nil if the setting is absent or its value is
// unknown.
func (c Config) parseInitialCluster() types.URLsMap {
	if list := c.Settings[initialCluster]; c.Has(initialCluster) && list.IsKnown() {
		members, _ := types.NewURLsMap(list.Value) // reportInvalidValues reports the error.
		return members
	}
	return nil
}

// ListURLsInSettings returns the URLs whose hosts member must resolve.
func ListURLsInSettings(member etcdconf.Member) []URL {
	c := Config{Member: member}
	listening := filterSlice(slices.Concat(c.URLs(listenFlags[RolePeer]), c.URLs(listenFlags[RoleClient])), URL.IsLocal)
	return slices.Concat(c.URLs(advertisePeerURLs), c.URLs(advertiseFlags[RoleClient]), ParseURLs(c.parseInitialCluster().URLs()), listening)
}

func (c Config) subject() []string { return []string{c.File} }

func (c Config) describeSetting(name string) safeText {
	setting, _ := c.Get(name)
	if !c.Has(name) {
		return safeSprintf("%v leaves --%v at its default, %v", c.File, name, setting.Value)
	}
	return safeSprintf("%v sets --%v=%v", setting.Position, name, setting.Value)
}

// formatSetting formats a setting in the syntax of this member's files. etcd ignores a flag if it has a YAML file, and
// rejects a flag whose variable is also set.
func (c Config) formatSetting(name string, value any) safeText {
	setting, _ := c.Get(name)
	switch section := etcdconf.FindYAMLSection(name); {
	case setting.Form == etcdconf.Flag:
		return safeSprintf("--%v=%v", name, value)
	case setting.Form == etcdconf.Variable:
		return safeSprintf("%v=%v", etcdconf.FormatEnvName(name), value)
	case section != "":
		return safeSprintf("%v:\n  %v: %v", section, strings.TrimPrefix(name, "peer-"), value)
	case name == "name" && shellSafeWord.MatchString(formatArg(value)): // Quote it, since YAML may parse it as a number.
		return safeSprintf(`%v: "%v"`, name, value)
	}
	return safeSprintf("%v: %v", name, value)
}

// addFixSetting adds a setting to the fix, once for each syntax that configs use.
func (f *Finding) addFixSetting(name string, value any, configs ...Config) *Finding {
	for _, line := range appendUnique(nil, mapSlice(configs, func(c Config) safeText { return c.formatSetting(name, value) })...) {
		f.addFixStep("%v", line)
	}
	return f
}

func forEachConfig(reports ...func(*checkResult, Config)) func(*topology, *checkResult) {
	return func(topo *topology, result *checkResult) {
		if len(topo.Configs) == 0 {
			result.skip("no file could be read")
		}
		for _, report := range reports {
			for _, c := range topo.Configs {
				report(result, c)
			}
		}
	}
}

func checkConfigsReadable(topo *topology, result *checkResult) {
	result.detail = formatCount(len(topo.Configs), "member")
	for _, err := range topo.Unreadable {
		f := result.addFinding(configUnreadable, Error, "%v cannot be read as etcd's settings", err.Position).addEvidence("%v", err.Reason)
		if err.Position.Line == 0 {
			f.addFixNote("Give --etcd-config the file that holds the member's settings.")
		} else {
			f.addFixNote("Correct that line.")
		}
	}
	for _, c := range filterSlice(topo.Configs, func(c Config) bool { return c.UnreadSource != "" }) {
		result.addFinding(configIncomplete, Info, "%v may get further settings, so none is reported as missing", c.File).addEvidence("it refers to %v", c.UnreadSource).
			addFixNote("If that is a file, copy it beside %v and give both.", c.File)
	}
}

func reportTypos(result *checkResult, c Config) {
	for _, typo := range c.Typos {
		effect := safeText("ignores it")
		if typo.Form == etcdconf.Flag {
			effect = "will not start"
		}
		f := result.addFinding(configUnknown, Error, "etcd does not know %v, and %v", typo.Written, effect).addSubjects(c.subject()).addEvidence("it stands at %v", typo.Position)
		if typo.Form == etcdconf.YAML && etcdconf.FindYAMLSection(typo.Suggested) != "" {
			f.addFixNote("Indent it under this section, which the file must have only once:").addFixSetting(typo.Suggested, "VALUE", c)
		} else {
			f.addFixNote("Write it as:").addFixStep("%v", typo.Suggested)
		}
	}
	if c.CRLF {
		result.addFinding(configMisread, Warning, "a shell cannot run %v as it is saved here", c.File).
			addEvidence("its lines end in CRLF, and a shell takes the CR for part of the line").addFixStep(`sed -i 's/\r$//' -- %v`, c.File)
	}
	if len(c.ShellOnlyLines) > 0 {
		result.addFinding(configMisread, Error, "systemd does not read the EnvironmentFile of %v as a shell would", c.File).
			addEvidence("it ignores a line with export, and takes a comment after a value for part of it: see %v", c.ShellOnlyLines).
			addFixNote("Write plain NAME=value, and put comments on lines of their own.")
	}
}

func reportConflicts(result *checkResult, c Config) {
	for _, variable := range c.Shadowed {
		result.addFinding(configConflict, Error, "--%v is given both as a flag and as a variable, so etcd will not start", variable.Name).
			addEvidence("the flag is at %v", c.Settings[variable.Name].Position).addEvidence("the variable is at %v", variable.Position).addFixNote("Delete one of the two.")
	}
	if len(c.Overridden) > 0 {
		f := result.addFinding(configConflict, Warning, "%v has a --config-file, so etcd ignores its flags and variables", c.File).addFixNote("Move them into that file.")
		for _, setting := range c.Overridden {
			f.addEvidence("%v sets --%v to no effect", setting.Position, setting.Name)
		}
	}
	if flags := filterSlice(bootstrapFlags, c.Has); len(flags) > 1 {
		f := result.addFinding(configConflict, Error, "%v has several ways to find its peers, so etcd will not start", c.File).addFixNote("Keep one of them.")
		for _, name := range flags {
			f.addEvidence("%v", c.describeSetting(name))
		}
	}
}

func reportRejectedValues(result *checkResult, c Config) {
	for _, rejected := range c.FindRejectedValues() {
		result.addFinding(configInvalid, Error, "etcd refuses the --%v of %v", rejected.Name, c.File).addSubjects(c.subject()).
			addEvidence("%v", rejected.Reason).addFixNote("Correct the value at %v, or delete the setting.", rejected.Position)
	}
}

func reportInvalidValues(result *checkResult, c Config) {
	reportValue := func(name string, reason safeText, args ...any) *Finding {
		return result.addFinding(configInvalid, Error, "etcd refuses the --%v of %v: %v", name, c.File, safeSprintf(reason, args...)).addSubjects(c.subject()).addEvidence("%v", c.describeSetting(name))
	}
	for _, name := range slices.Sorted(maps.Keys(c.Settings)) {
		setting := c.Settings[name]
		var err error
		switch {
		case !setting.IsKnown() || setting.Value == "":
		case name == initialCluster:
			_, err = types.NewURLsMap(setting.Value)
		case strings.HasSuffix(name, "-urls"):
			_, err = types.NewURLs(strings.Split(setting.Value, ","))
		case name == "initial-cluster-state" && setting.Value != "new" && setting.Value != "existing":
			reportValue(name, "it is neither new nor existing").addFixNote("Write new to bootstrap a cluster, and existing after member add, in lower case.")
		}
		if err != nil {
			reportValue(name, "%v", err).addFixNote("Write each URL as http://HOST:PORT or https://HOST:PORT, after NAME= in --initial-cluster, with commas between.")
		} else if u := findFirst(c.URLs(name), func(u URL) bool { return !u.IsLocal() && !u.Addr().IsValid() }); u.Host != "" && strings.HasPrefix(name, "listen-") {
			u.Host = "0.0.0.0"
			reportValue(name, "it can listen only on an address, not a name").addFixSetting(name, u, c)
		}
	}
	if c.Has(listenFlags[RoleClient]) && c.IsUnset(advertiseFlags[RoleClient]) {
		reportValue(listenFlags[RoleClient], "it needs --advertise-client-urls beside it").addFixNote("Add the URL at which clients reach this member:").addFixSetting(advertiseFlags[RoleClient], "URL", c)
	}
	heartbeat, heartbeatKnown := c.getInt("heartbeat-interval")
	if election, known := c.getInt("election-timeout"); known && heartbeatKnown && election < 5*heartbeat {
		reportValue("election-timeout", "it must be at least 5 heartbeats").addEvidence("%v", c.describeSetting("heartbeat-interval")).addFixSetting("election-timeout", 10*heartbeat, c)
	}
}

func (c Config) getInt(name string) (int, bool) {
	setting, known := c.Get(name)
	n, err := strconv.Atoi(setting.Value)
	return n, known && err == nil
}

func reportObsoleteSettings(result *checkResult, c Config) {
	if c.IsEnabled("force-new-cluster") {
		result.addFinding(configForceNew, Error, "%v throws every other member out of the cluster each time that it starts", c.File).
			addEvidence("%v", c.describeSetting("force-new-cluster")).addFixNote("Delete the setting. It is for one start, after a quorum is lost for good.")
	}
	isFatal := func(name string) bool { return c.Settings[name].Form == etcdconf.Flag && !etcdconf.IsCurrentFlag(name) }
	names := filterSlice(slices.Sorted(maps.Keys(c.Settings)), func(name string) bool { return isFatal(name) || strings.HasPrefix(name, "experimental-") })
	if len(names) == 0 {
		return
	}
	severity, hasFatal := Info, slices.ContainsFunc(names, isFatal)
	if hasFatal && c.Minor >= 7 {
		severity = Error
	} else if hasFatal {
		result.skip("some flags are not those of etcd 3.7")
	}
	f := result.addFinding(configOutdated, severity, "%v has settings that etcd 3.7 does not take", c.File).
		addFixNote("For 3.6 or later, replace each by its plain name or its entry in --feature-gates, or else delete it.")
	for _, name := range names {
		f.addEvidence("%v sets --%v", c.Settings[name].Position, name)
	}
	if severity == Error {
		f.addEvidence("its image is of etcd 3.%v, which will not start", c.Minor)
	}
}

func reportPortConflicts(result *checkResult, c Config) {
	type listener struct {
		URL
		setting string
	}
	var all []listener
	for _, name := range []string{listenFlags[RolePeer], listenFlags[RoleClient], "listen-metrics-urls"} {
		for _, u := range c.URLs(name) {
			// One client port may serve both schemes.
			all = appendUnique(all, listener{URL{Host: u.Host, Port: u.Port}, name})
		}
	}
	for i, a := range all {
		for _, b := range all[:i] {
			if a.Port == b.Port && a.Port != 0 && (a.Host == b.Host || a.Addr().IsUnspecified() || b.Addr().IsUnspecified()) && !c.IsEnabled("socket-reuse-port") {
				result.addFinding(configPortConflict, Error, "%v listens at both %v and %v, so etcd will not start", c.File, b.hostPort(), a.hostPort()).
					addEvidence("%v", c.describeSetting(b.setting)).addEvidence("%v", c.describeSetting(a.setting)).
					addFixNote("Delete one of the two, or give it another port. 0.0.0.0 covers every address, loopback too.")
			}
		}
	}
}

func reportListeners(result *checkResult, c Config) {
	for _, role := range []Role{RolePeer, RoleClient} {
		listeners := c.URLs(listenFlags[role])
		prefix := FlagPrefix(role)
		if slices.ContainsFunc(listeners, func(u URL) bool { return u.TLS }) && !c.IsEnabled(prefix+"auto-tls") && (c.IsUnset(prefix+"cert-file") || c.IsUnset(prefix+"key-file")) {
			result.addFinding(configNoCertificate, Error, "%v listens for %vs with https, and lacks a certificate or its key", c.File, role).addSubjects(c.subject()).
				addEvidence("%v", c.describeSetting(listenFlags[role])).addFixStep("%v", c.formatCertificateSettings(prefix))
		}
		if len(listeners) == 0 || !c.Has(advertiseFlags[role]) {
			continue
		}
		for _, u := range c.URLs(advertiseFlags[role]) {
			if reason, severity := findListenerMismatch(u, listeners); reason != "" {
				result.addFinding(configListen, severity, "%v advertises %v to %vs, but %v", c.File, u, role, reason).addSubjects(c.subject()).
					addEvidence("%v", c.describeSetting(advertiseFlags[role])).addEvidence("%v", c.describeSetting(listenFlags[role])).
					addFixNote("Advertise an address or name of this machine, and listen on it:").addFixSetting(listenFlags[role], URL{u.TLS, "0.0.0.0", u.Port}, c)
			}
		}
	}
}

// formatCertificateSettings formats the cert-file and key-file settings, with their YAML section named only once.
func (c Config) formatCertificateSettings(prefix string) safeText {
	if c.Form == etcdconf.YAML {
		return safeSprintf("%v\n  key-file: FILE", c.formatSetting(prefix+"cert-file", "FILE"))
	}
	return safeSprintf("%v\n%v", c.formatSetting(prefix+"cert-file", "FILE"), c.formatSetting(prefix+"key-file", "FILE"))
}

// findListenerMismatch returns why none of listeners serves u, or "" if one does. A different port or address is only a
// Warning, since a proxy or NAT may translate it.
func findListenerMismatch(u URL, listeners []URL) (safeText, Severity) {
	open := filterSlice(listeners, func(l URL) bool { return u.IsLocal() || !l.IsLocal() || l.Addr().IsUnspecified() })
	samePort := filterSlice(open, func(l URL) bool { return l.Port == u.Port })
	switch {
	case u.Addr().IsUnspecified():
		return "nobody can dial that address", Warning
	case len(open) == 0:
		return "listens only on loopback", Error
	case len(samePort) == 0:
		return "listens on another port", Warning
	case !slices.ContainsFunc(samePort, func(l URL) bool { return l.TLS == u.TLS }):
		return "listens with the other scheme", Error
	case u.Addr().IsValid() && !slices.ContainsFunc(samePort, func(l URL) bool { return l.Addr() == u.Addr() || l.IsLocal() }):
		return "listens on another address", Warning
	}
	return "", Info
}
