package doctor

import (
	"net/netip"
	"slices"
)

var (
	wrongScheme = &findingCode{id: "wrong-scheme", hides: []*findingCode{memberUnstarted, memberIsolated, peersDisconnected},
		meaning: "A URL or record says TLS and the port speaks plain text, or the other way round."}
	wrongPort = &findingCode{id: "wrong-port", hides: []*findingCode{endpointDown, srvStale, memberUnstarted, memberUnreachable, memberIsolated, peersDisconnected},
		meaning: "A client URL leads to a peer port, a peer URL to a client port, or either to another program."}
	deadAddress     = &findingCode{id: "dead-address", meaning: "A name has several addresses, and some of them do not answer."}
	authFailed      = &findingCode{id: "auth-failed", hides: []*findingCode{authNeeded}, meaning: "etcd refuses the user and password."}
	authNeeded      = &findingCode{id: "auth-needed", meaning: "etcd auth is on, and keeps some facts from this user."}
	idleWatchClosed = &findingCode{id: "idle-watch-cut", meaning: "With `--idle-watch`: something between here and etcd ends a connection that has no traffic."}
)

var portChecks = []check{
	{"each port is what its URL says", []*findingCode{wrongScheme, wrongPort, deadAddress}, checkPorts},
	{"etcd lets the doctor read", []*findingCode{authFailed, authNeeded}, checkAuth},
	{"an idle watch stays open", []*findingCode{idleWatchClosed}, checkIdleWatches},
}

// listExpectedTargets returns the targets that must answer, without duplicate URLs.
func (topo *topology) listExpectedTargets() []Target {
	targets := filterSlice(topo.Targets, func(t Target) bool { return t.Origin != Guessed })
	return mapSlice(groupBy(targets, func(t Target) Target { return Target{URL: t.URL, Role: t.Role} }), func(same []Target) Target { return same[0] })
}

func (t Target) formatLabel() safeText {
	return safeSprintf(map[Origin]safeText{
		Given: "the endpoint %[1]v", FromSRV: "the %[2]v SRV record for %[1]v", FromMemberList: "the member list's %[2]v URL %[1]v",
	}[t.Origin], t.URL, t.Role)
}

func checkPorts(topo *topology, result *checkResult) {
	if !slices.ContainsFunc(topo.Ports, isListening) {
		result.skip("nothing answers")
	}
	for _, t := range topo.listExpectedTargets() {
		ports := topo.findPorts(t.URL)
		if port := findFirst(ports, func(p *Port) bool { return p.Outcome == NotEtcd || hasAnswered(p) && p.Role != t.Role }); port != nil {
			f := result.addFinding(wrongPort, Error, "%v does not lead to etcd's %v port", t.formatLabel(), t.Role).addSubjects(topo.listSubjects(t.URL)).addEvidence("%v", port.describeOutcome())
			topo.adviseCorrectURL(f, t, topo.findCorrectURL(t, port))
		} else if port := findFirst(ports, func(p *Port) bool { return isListening(p) && p.TLS != t.TLS }); port != nil {
			f := result.addFinding(wrongScheme, Error, "%v has the wrong scheme", t.formatLabel()).addSubjects(topo.listSubjects(t.URL)).addEvidence("%v", port.describeOutcome())
			topo.adviseCorrectURL(f, t, port.URL)
		}
	}
	for _, host := range subtractSlice(topo.listHosts(), []string{"localhost"}) {
		topo.reportDeadAddresses(result, host)
	}
}

// findCorrectURL returns the URL of the port with role t.Role on the member that answered at found, or the zero URL if
// it is unknown.
func (topo *topology) findCorrectURL(t Target, found *Port) URL {
	if n := topo.findNodeByPort(found); n != nil {
		if port := findFirst(n.ports, func(p *Port) bool { return p.Role == t.Role }); port != nil {
			return URL{port.TLS, t.Host, port.Port}
		}
	}
	return URL{}
}

func (topo *topology) adviseCorrectURL(f *Finding, t Target, correctedURL URL) {
	member := findFirst(topo.members, func(m *listedMember) bool { return slices.Contains(m.URLs(), t.URL) })
	switch {
	case correctedURL == URL{}:
		f.addFixNote("Correct the host and port: etcd's usual ports are 2379 for clients and 2380 for peers.")
	case t.Origin == Given:
		f.addFixStep("--endpoints=%v", correctedURL)
		if correctedURL.TLS && topo.Roots == nil {
			f.addFixNote("Give its CA as --cacert too.")
		}
	case t.Origin == FromSRV:
		f.addFixNote("Replace the record by:").addFixStep("%v", formatSRVRecord(topo.Domains[0].formatSetName(t.Role, correctedURL.TLS), SRV{Port: correctedURL.Port, Target: correctedURL.Host}))
	case t.Role == RolePeer && member != nil:
		topo.adviseUpdatePeerURL(f, member.Member, correctedURL)
	default:
		topo.adviseUpdateClientURL(f, correctedURL)
	}
}

func (topo *topology) reportDeadAddresses(result *checkResult, host string) {
	expected := mapSlice(filterSlice(topo.listExpectedTargets(), func(t Target) bool { return t.Host == host }), func(t Target) URL { return t.URL })
	ports := topo.findPorts(expected...)
	alive := mapSlice(filterSlice(ports, isListening), func(p *Port) netip.Addr { return p.IP })
	dead := filterSlice(ports, func(p *Port) bool { return !slices.Contains(alive, p.IP) })
	if len(alive) == 0 || len(dead) == 0 {
		return
	}
	f := result.addFinding(deadAddress, Warning, "%v has an address at which etcd does not answer", host).addEvidence("%v", topo.Names[host].describeSource(host))
	for _, port := range dead {
		f.addEvidence("%v", port.describeOutcome()).addSubjects([]string{netip.AddrPortFrom(port.IP, port.Port).String()})
	}
	f.addFixNote("Make etcd listen there, or keep only:")
	for _, addr := range appendUnique(nil, alive...) {
		f.addFixStep("%v", formatAddressRecord(host, addr))
	}
}

func checkAuth(topo *topology, result *checkResult) {
	if port := findFirst(topo.Ports, func(p *Port) bool { return p.BadPassword }); port != nil {
		result.addFinding(authFailed, Error, "etcd refuses the user and password").addEvidence("%v says that authentication failed", port.formatLocation()).
			addFixNote("Check --user and ETCDCTL_PASSWORD.")
	}
	if port := findFirst(topo.Ports, func(p *Port) bool { return p.Denied }); port != nil {
		result.skip("etcd auth is on")
		f := result.addFinding(authNeeded, Info, "etcd auth keeps the members' status from the doctor, so their data is not compared").
			addEvidence("%v denies the Status call", port.formatLocation())
		switch {
		case !port.PasswordWithheld:
			f.addFixNote("Set ETCDCTL_PASSWORD and add this. The password goes only to a verified server, or in plain text with --insecure.").
				addFixNote("Without --cacert, it goes only to the hosts or the domain in --endpoints.").addFixStep("--user=root")
		case port.TLS:
			f.addFixNote("The password was not sent, since that server is not verified. Give the CA of a certificate that covers its name:").addFixStep("--cacert=FILE")
		default:
			f.addFixNote("The password was not sent, since it would travel in plain text. To allow that, add:").addFixStep("--insecure")
		}
	}
	if !slices.ContainsFunc(topo.Ports, func(p *Port) bool { return p.Role == RoleClient }) {
		result.skip("no client port answers")
	}
}

func checkIdleWatches(topo *topology, result *checkResult) {
	started := filterSlice(topo.IdleWatches, func(w IdleWatch) bool { return w.Started })
	if topo.IdleWatches == nil {
		result.skip("add --idle-watch 90s")
	} else if len(started) == 0 {
		result.skip("no watch could be opened")
	}
	for _, w := range started {
		if w.Problem != "" {
			result.addFinding(idleWatchClosed, Error, "a watch through %v does not survive %v without traffic", w.URL, w.Idle).addEvidence("%v", w.Problem).
				addFixNote("Raise the idle timeout of the load balancer or firewall in between, or have each member send pings more often than that:").
				addFixStep("--grpc-keepalive-interval=%vs", min(5, max(1, int(w.Idle.Seconds())/3)))
		}
	}
}
