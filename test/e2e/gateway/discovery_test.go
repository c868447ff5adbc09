package gateway_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns/server"
	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

const plainService = "_etcd-client._tcp"

// dnsServer is a DNS server whose records have a TTL of one second.
type dnsServer struct {
	*server.Server
	sets *sync.Map
}

func startDNS(t *testing.T) dnsServer {
	d := dnsServer{sets: &sync.Map{}}
	var err error
	d.Server, err = server.Listen("127.0.0.1:0", domain, func() []cluster.RecordSet {
		sets := []cluster.RecordSet{}
		for _, set := range d.sets.Range {
			sets = append(sets, set.(cluster.RecordSet))
		}
		return sets
	})
	lab.RequireSuccess(t, "serving DNS", err)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

func (d dnsServer) setRecords(name string, recordType cluster.RecordType, values ...string) {
	key := cluster.RecordKey{Name: name, Type: recordType}
	d.sets.Store(key, cluster.RecordSet{RecordKey: key, TTL: 1, Values: values})
}

func hostName(h *lab.Host) string { return h.Name + "." + domain }

func formatSRVValues(priority int, hosts ...*lab.Host) (values []string) {
	for _, h := range hosts {
		values = append(values, fmt.Sprintf("%d 0 %d %s", priority, lab.ClientPort, hostName(h)))
	}
	return values
}

func (d dnsServer) publishHosts(service string, hosts ...*lab.Host) {
	for _, h := range hosts {
		d.setRecords(hostName(h), cluster.TypeA, h.IP.String())
	}
	d.setRecords(service+"."+domain, cluster.TypeSRV, formatSRVValues(0, hosts...)...)
}

func (d dnsServer) publishClusterRecord(generation cluster.Generation, id uint64) {
	record := cluster.Record{
		Generation: generation, State: cluster.RecordCommitted, ClusterID: cluster.ID(id),
		Token: "token", Size: 1, InitialDisks: []cluster.DiskID{"disk"},
	}
	d.setRecords("_quorate."+domain, cluster.TypeTXT, record.String())
}

func (f *fixture) startSRVGateway(d dnsServer) *gatewayenv.Gateway {
	return f.startGateway("--insecure", "--endpoints=srv://"+domain, "--resolver="+d.Addr(), longCutAfterFlag)
}

// addLearner adds a learner on h, and returns it with a function that promotes it.
func (f *fixture) addLearner(client *clientv3.Client, h *lab.Host) (m *lab.Member, promote func()) {
	m = f.lab.PlanUnmanaged([]*lab.Host{h}, f.unmanagedOptions([]*lab.Host{h})).Members[0]
	var added *clientv3.MemberAddResponse
	lab.WaitUntil(f.t, "adding a learner", func() (err error) {
		added, err = client.MemberAddAsLearner(lab.NewContext(f.t), []string{m.PeerURL})
		return err
	})
	peers := []string{h.Name + "=" + m.PeerURL}
	for _, other := range added.Members {
		if other.ID != added.Member.ID {
			peers = append(peers, other.Name+"="+other.PeerURLs[0])
		}
	}
	m.Argv = append(m.Argv, "--name="+h.Name, "--initial-cluster-state=existing", "--initial-cluster="+strings.Join(peers, ","))
	m.Start()
	return m, func() {
		lab.WaitUntil(f.t, "promoting", func() error {
			_, err := client.MemberPromote(lab.NewContext(f.t), added.Member.ID)
			return err
		})
		m.WaitReady()
	}
}

func TestGatewayToleratesMissingDNS(t *testing.T) {
	t.Parallel()
	f, dns := newFixture(t, lab.NewLoopback(t)), startDNS(t)
	g := f.startSRVGateway(dns)
	g.WaitForOutput("no SRV records")

	preferred := f.unmanaged.Members[0]
	dns.publishHosts("_unused._tcp", f.hosts...)
	dns.setRecords(plainService+"."+domain, cluster.TypeSRV,
		slices.Concat(formatSRVValues(1, preferred.Host), formatSRVValues(2, f.hosts[1:]...), []string{"0 0 2379 missing." + domain})...)
	g.WaitForState("serving", f.hosts...)
	for range 3 {
		g.ConnectClient(nil)
	}
	g.WaitForMetric(3, "member_connections", gatewayenv.AddressLabel(preferred.Host))

	_ = dns.Close()
	g.WaitForOutput("does not answer")
	preferred.Process.Kill()
	lab.PutWithRetry(t, g.ConnectClient(nil), "key", "value")
}

func TestEndpointsListsPlaintextOnlyWithInsecure(t *testing.T) {
	t.Parallel()
	h, dns := lab.NewLoopback(t).AddHost("app"), startDNS(t)
	dns.publishHosts(plainService, h)
	command := []string{lab.BuildQuorate(t), "endpoints", "--resolver=" + dns.Addr(), "srv://" + domain}
	if result := h.Run(command...); result.Err() == nil || result.Stdout != "" || !strings.Contains(result.Stderr, "--insecure") {
		t.Errorf("without --insecure: %+v", result)
	}
	if got := h.MustRun(append(command, "--insecure")...); got != "http://app.example.test:2379\n" {
		t.Errorf("with --insecure: %q", got)
	}
}

func TestGatewayDiscoversVotersAndSkipsLearners(t *testing.T) {
	t.Parallel()
	checkMemberDiscovery(newFixture(t, lab.NewLoopback(t)))
}

func checkMemberDiscovery(f *fixture) {
	initial, extra := f.unmanaged.Members[0], f.lab.AddHost("extra")
	g := f.startGateway("--insecure", "--endpoints="+initial.ClientURL+","+extra.Addr(lab.ClientPort))
	g.WaitForState("serving", f.hosts...)
	_, promote := f.addLearner(f.newDirectClient(initial), extra)
	g.WaitForState("learner", extra)
	for range 4 {
		g.ConnectClient(nil)
	}
	g.WaitForMetric(0, "member_connections", gatewayenv.AddressLabel(extra))
	promote()
	g.WaitForState("serving", extra)

	initial.Process.Kill()
	lab.PutWithRetry(f.t, g.ConnectClient(nil), "key", "value")
	g.WaitForState("serving", f.hosts[1:]...)
}

func TestGatewayServesOnlyOneCluster(t *testing.T) {
	t.Parallel()
	l, dns := lab.NewLoopback(t), startDNS(t)
	f := &fixture{t: t, lab: l, app: l.AddHost("app"), port: 20000}
	a, b := l.AddHost("a"), l.AddHost("b")
	ids := map[*lab.Host]uint64{}
	for _, h := range []*lab.Host{a, b} {
		ids[h], _ = gatewayenv.ReadIDs(t, f.newDirectClient(l.StartUnmanaged([]*lab.Host{h}, lab.UnmanagedOptions{}).Members[0]))
	}
	dns.publishHosts(plainService, a)
	g := f.startSRVGateway(dns)
	old := g.ConnectClient(nil)
	requireRoutesTo := func(h, other *lab.Host) {
		t.Helper()
		g.WaitForState("serving", h)
		g.WaitForMetric(0, "member_connections", gatewayenv.AddressLabel(other))
		for _, client := range []*clientv3.Client{old, g.ConnectClient(nil), g.ConnectClient(nil)} {
			if id, _ := gatewayenv.ReadIDs(t, client); id != ids[h] {
				t.Fatalf("a client reached cluster %x, not that of %s", id, h.Name)
			}
		}
	}

	dns.publishHosts(plainService, a, b)
	g.WaitForState("foreign", b)
	g.WaitForOutput("DIFFERENT CLUSTERS")
	requireRoutesTo(a, b)

	undecided := f.startSRVGateway(dns)
	undecided.WaitForOutput("the same number of endpoints")
	undecided.WaitForMetric(0, "member_state", "serving")

	dns.publishHosts(plainService, b)
	requireRoutesTo(b, a)
	g.WaitForMetric(0, "cluster_conflict")

	dns.publishClusterRecord(1, ids[b])
	g.WaitForMetric(1, "cluster_generation")
	dns.publishHosts(plainService, a, b)
	g.WaitForState("foreign", a)
	dns.publishClusterRecord(2, ids[a])
	requireRoutesTo(a, b)
}
