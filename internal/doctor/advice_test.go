package doctor

import (
	"crypto/x509"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// addPeerPorts appends peer ports so that Ports[3+i] is the peer port of member i+1.
func addPeerPorts(f *Facts) {
	for _, client := range slices.Clone(f.Ports) {
		peer := &Port{Host: client.Host, Port: 2380, IP: client.IP, Outcome: Answered, Role: RolePeer, ClusterID: 0xc1, Members: slices.Clone(client.Members)}
		f.Ports, f.Targets = append(f.Ports, peer), append(f.Targets, Target{peer.URL, RolePeer, FromMemberList})
	}
}

func failPort(port *Port, outcome Outcome) {
	*port = Port{URL: port.URL, IP: port.IP, Outcome: outcome}
}

func disconnectFollowers(f *Facts) {
	f.Ports[1].Metrics.Connected, f.Ports[2].Metrics.Connected = []cluster.ID{1}, []cluster.ID{1}
}

func TestFindingsNameCauseAndFix(t *testing.T) {
	for name, c := range map[string]struct {
		change        func(*Facts)
		codes, phrase string
	}{
		"one peer port is closed": {func(f *Facts) { failPort(f.Ports[5], Refused) }, "peer-port-closed", "--listen-peer-urls=http://192.0.2.3:2380"},
		"two peer ports are closed": {func(f *Facts) {
			failPort(f.Ports[4], Refused)
			failPort(f.Ports[5], Refused)
			disconnectFollowers(f)
		}, "peer-port-closed", "not checked  more voters are up"},
		"all peer ports refuse this machine": {func(f *Facts) {
			for _, port := range f.Ports[3:] {
				failPort(port, Refused)
			}
		}, "", "0 of 3 peer URLs answer"},
		"a member runs and its peers reject it": {func(f *Facts) {
			stopMember(f, 2)
			failPort(f.Ports[2], Unresponsive)
			failPort(f.Ports[5], ClientCertRejected)
		}, "member-unreachable", "--peer-cert-allowed-cn"},
		"an election": {func(f *Facts) {
			for _, port := range f.Ports[:3] {
				port.Read = ReadFailed
			}
		}, "no-quorum", "election may be under way"},
		"a member serves only loopback": {func(f *Facts) {
			f.Ports[0].Members[2].ClientURLs = []string{"http://127.0.0.1:2379"}
			failPort(f.Ports[2], Refused)
		}, "client-url-local", "--listen-client-urls=http://192.0.2.3:2379,http://127.0.0.1:2379"},
		"a name resolves to another machine": {func(f *Facts) {
			u, otherAddr := URL{Host: "m3.example.test", Port: 2379}, netip.MustParseAddr("192.0.2.9")
			f.Names = map[string]*Name{u.Host: {Hosts: []HostsLine{{1, otherAddr}}}}
			f.Ports[0].Members[2].ClientURLs, f.Targets[2].URL = []string{u.String()}, u
			*f.Ports[2] = Port{URL: u, IP: otherAddr, Outcome: Refused}
		}, "endpoint-down member-out-of-reach", "correct the record of m3.example.test"},
		"the password was withheld": {func(f *Facts) { f.Ports[0].Denied, f.Ports[0].PasswordWithheld = true, true }, "auth-needed", "add:\n    --insecure"},
		"keepalive interval is below the idle timeout": {func(f *Facts) {
			f.IdleWatches = []IdleWatch{{URL: f.Ports[0].URL, Idle: 9 * time.Second, Started: true, Problem: "EOF"}}
		}, "idle-watch-cut", "--grpc-keepalive-interval=3s"},
		"the records are in the parent domain": {func(f *Facts) {
			d := NewDomain("etcd.example.test", "", RoleClient)
			f.Domains, d.MisspelledSets = []*Domain{d}, d.ListMisspellings(RoleClient)
			for _, set := range d.Sets {
				set.Cached.Reply = Absent
			}
			d.MisspelledSets[len(d.MisspelledSets)-1].Cached = Answer[SRV]{Reply: Found, Records: []SRV{{Port: 2379, Target: "m1.example.test"}}}
		}, "srv-misnamed", "--endpoints=srv://example.test\n"},
		"names under localhost": {func(f *Facts) {
			u := URL{Host: "m1.quorate.localhost", Port: 2380}
			f.Targets, f.Names = append(f.Targets, Target{u, RolePeer, FromMemberList}), map[string]*Name{u.Host: {}}
		}, "", "do not resolve here"},
	} {
		t.Run(name, func(t *testing.T) {
			facts := newHealthyFacts()
			addPeerPorts(facts)
			c.change(facts)
			checkReport(t, Diagnose(facts), c.codes, c.phrase)
		})
	}
}

func TestPeerCertificatesWithoutClientAuth(t *testing.T) {
	for _, c := range []struct {
		serverOnly   int
		disconnected bool
		want         Mark
	}{{0, false, Pass}, {1, false, Mark(Warning)}, {2, true, Mark(Warning)}, {3, true, Mark(Warning)}, {3, false, NotChecked}} {
		facts := newHealthyFacts()
		addPeerPorts(facts)
		for i, port := range facts.Ports[3:] {
			port.Handshake = Handshake{Chain: []*x509.Certificate{{}}, RequestsClientCert: true}
			if i >= 3-c.serverOnly {
				port.Chain[0].ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
			}
		}
		if c.disconnected {
			disconnectFollowers(facts)
		}
		r := Diagnose(facts)
		if got := findFirst(r.Checks, func(c Check) bool { return strings.Contains(c.Claim, "may be used") }); got.Mark != c.want || strings.Contains(r.Text(), "[peers-disconnected]") {
			t.Errorf("case %+v: unexpected report:\n%s", c, r.Text())
		}
	}
}
