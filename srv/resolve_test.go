package srv_test

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns/dnstest"
	"github.com/quorate-io/quorate/internal/dns/server"
	"github.com/quorate-io/quorate/srv"
	"github.com/quorate-io/quorate/test/lab"
)

const (
	tlsSRVName   = "_etcd-client-ssl._tcp.example.test"
	plainSRVName = "_etcd-client._tcp.example.test"
)

var domain = srv.List{Domain: "example.test"}

func TestResolveSelectsRecordsByTLSSetting(t *testing.T) {
	dns := dnstest.NewServer(t, "127.0.0.1:0", "example.test")
	assertResolves := func(r srv.Resolver, list srv.List, want string) {
		t.Helper()
		r.Server = dns.Addr
		endpoints, err := r.Resolve(t.Context(), list)
		if got := strings.Join(srv.URLs(endpoints), ","); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%+v resolves %s to %q, %v; want %s", r, list, got, err, want)
		}
	}
	assertResolves(srv.Resolver{}, domain, "no SRV records at "+tlsSRVName+" or "+plainSRVName)

	dns.Set(plainSRVName, cluster.TypeSRV, "0 0 1 b.example.test", "5 0 1 a.example.test", "9 0 1 a.example.test")
	assertResolves(srv.Resolver{}, domain, "http://a.example.test:1,http://b.example.test:1")
	assertResolves(srv.Resolver{TLS: true}, domain, "only members without TLS")

	dns.Set(tlsSRVName, cluster.TypeSRV, "0 0 2 c.example.test")
	assertResolves(srv.Resolver{}, domain, "https://c.example.test:2")
	assertResolves(srv.Resolver{PlainText: true}, domain, "http://a.example.test:1,http://b.example.test:1")

	dns.Set("_etcd-client-ssl-prod._tcp.example.test", cluster.TypeSRV, "0 0 3 d.example.test")
	mixed, _ := srv.Parse("srv://example.test/prod,a.example.test")
	assertResolves(srv.Resolver{TLS: true}, mixed, "https://a.example.test:2379,https://d.example.test:3")

	dns.Stop()
	assertResolves(srv.Resolver{}, domain, dns.Addr+": the DNS server does not answer")
}

// Sixty targets do not fit in a UDP reply.
func TestLookupReportsMinimumTTL(t *testing.T) {
	for _, targetCount := range []int{1, 60} {
		records := dnstest.NewSet(tlsSRVName, cluster.TypeSRV)
		records.TTL = 7
		sets := []cluster.RecordSet{}
		for i := range targetCount {
			address := dnstest.NewSet(fmt.Sprintf("a-member-with-a-long-name-%d.example.test", i), cluster.TypeA, "192.0.2.1")
			address.TTL = 600
			sets, records.Values = append(sets, address), append(records.Values, "0 0 1 "+address.Name)
		}
		dns, err := server.Listen("127.0.0.1:0", "example.test", func() []cluster.RecordSet { return slices.Concat(sets, []cluster.RecordSet{records}) })
		if err != nil {
			t.Fatal(err)
		}
		answer := srv.Resolver{Server: dns.Addr()}.Lookup(t.Context(), domain)
		if answer.Err != nil || len(answer.Endpoints) != targetCount || answer.TTL != 7*time.Second {
			t.Errorf("%d targets: got %d endpoints, TTL %v, error %v", targetCount, len(answer.Endpoints), answer.TTL, answer.Err)
		}
		_ = dns.Close()
	}
}

func TestFollowKeepsLastSuccessfulAnswer(t *testing.T) {
	dns := dnstest.NewServer(t, "127.0.0.1:0", "example.test")
	dns.Set(tlsSRVName, cluster.TypeSRV, "0 0 1 a.example.test", "0 0 1 b.example.test")
	dns.Set("a.example.test", cluster.TypeA, "192.0.2.1")
	record := cluster.Record{Generation: 4, State: cluster.RecordCommitted, Token: "t", Size: 1, InitialDisks: []cluster.DiskID{"d"}, ClusterID: 0xabc}
	dns.Set("_quorate.example.test", cluster.TypeTXT, "v=spf1 -all", record.String())
	ctx, stop := context.WithTimeout(t.Context(), lab.WaitTimeout)
	defer stop()
	follower := srv.Resolver{Server: dns.Addr}.Follow(ctx, domain)
	// Every intermediate answer must still have the first member and the cluster record.
	waitForAnswer := func(errorText string, second ...netip.Addr) {
		t.Helper()
		follower.Refresh()
		for a := range follower.Answers() {
			if len(a.Endpoints) != 2 || len(a.Endpoints[0].Addrs) != 1 || a.Generation != 4 || a.ClusterID != 0xabc {
				t.Fatalf("the answer lacks an endpoint, an address or the cluster record: %+v", a)
			}
			if strings.Contains(fmt.Sprint(a.Err), errorText) && slices.Equal(a.Endpoints[1].Addrs, second) {
				return
			}
		}
		t.Fatalf("no answer had error %q", errorText)
	}
	waitForAnswer("b.example.test")
	second := netip.MustParseAddr("2001:db8::2")
	dns.Set("b.example.test", cluster.TypeAAAA, second.String())
	waitForAnswer("<nil>", second)
	dns.Stop()
	waitForAnswer("does not answer", second)
	dns.Set(tlsSRVName, cluster.TypeSRV)
	dns.Start()
	waitForAnswer("no SRV records", second)
}

func TestClientFollowsDNS(t *testing.T) {
	l := lab.NewLoopback(t)
	dns := dnstest.NewServer(t, "127.0.0.1:0", "example.test")
	config := clientv3.Config{Endpoints: []string{"srv://example.test"}, Logger: zap.NewNop()}
	resolver := srv.Resolver{Server: dns.Addr}
	if _, err := resolver.NewClient(t.Context(), config); err == nil || !strings.Contains(err.Error(), "no SRV records") {
		t.Fatalf("with no records, NewClient returned %v", err)
	}
	members := l.StartUnmanaged(l.AddHosts("m", 3), lab.UnmanagedOptions{}).Members
	publishMember := func(m *lab.Member) {
		dns.Set(m.Name+".example.test", cluster.TypeA, m.Host.IP.String())
		dns.Set(plainSRVName, cluster.TypeSRV, "0 0 2379 "+m.Name+".example.test")
	}
	publishMember(members[0])
	initialCtx, cancel := context.WithCancel(t.Context())
	client, err := resolver.NewClient(initialCtx, config)
	cancel()
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	readKey := func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		_, err := client.Get(ctx, "key")
		return err
	}
	lab.WaitUntil(t, "a read", readKey)

	publishMember(members[1])
	members[0].Process.Kill()
	lab.WaitUntil(t, "a read from the next member", readKey)

	dns.Stop()
	members[1].Process.Kill()
	members[1].Start()
	lab.WaitUntil(t, "a new connection while DNS is down", readKey)
}

func TestImportsExcludeLargeDependencies(t *testing.T) {
	imports, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	forbiddenPattern := regexp.MustCompile(`(?m)^.*(etcd/server|bbolt|raft|aws|cloud\.google|golang\.org/api|digitalocean|k8s\.io|miekg).*$`)
	if found := forbiddenPattern.FindAllString(string(imports), -1); found != nil {
		t.Errorf("every program that uses srv would link %v", found)
	}
}
