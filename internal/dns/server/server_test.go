package server_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns/dnstest"
	"github.com/quorate-io/quorate/internal/dns/server"
	"github.com/quorate-io/quorate/test/lab"
)

const testTimeout = time.Minute

var records = []cluster.RecordSet{
	dnstest.NewSet("etcd-0.d.test", cluster.TypeA, "192.0.2.10"),
	dnstest.NewSet("etcd-0.d.test", cluster.TypeAAAA, "2001:db8::10"),
	dnstest.NewSet("etcd-1.d.test", cluster.TypeA),
	dnstest.NewSet("_etcd._tcp.d.test", cluster.TypeSRV, "0 0 1 etcd-0.d.test", "0 0 2 etcd-0.d.test"),
	dnstest.NewSet("damaged.d.test", cluster.TypeA, "nonsense"),
	dnstest.NewSet("outside.test", cluster.TypeA, "192.0.2.1"),
}

func startServer(t *testing.T, records func() []cluster.RecordSet) *server.Server {
	t.Helper()
	s, err := server.Listen("127.0.0.1:0", "D.test.", records)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func newQuery(name string, recordType uint16) *dns.Msg {
	return new(dns.Msg).SetQuestion(name, recordType)
}

func sendQuery(t *testing.T, s *server.Server, network string, request *dns.Msg) *dns.Msg {
	t.Helper()
	reply, _, err := (&dns.Client{Net: network, Timeout: testTimeout}).Exchange(request, s.Addr())
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

// formatReply formats reply on one line: its code and flags, then its three sections.
func formatReply(reply *dns.Msg) string {
	fields := []string{dns.RcodeToString[reply.Rcode]}
	if reply.Authoritative {
		fields = append(fields, "aa")
	}
	for _, section := range [][]dns.RR{reply.Answer, reply.Ns, reply.Extra} {
		fields = append(fields, "|")
		for _, record := range section {
			fields = append(fields, strings.Fields(record.String())...)
		}
	}
	return strings.Join(fields, " ")
}

func TestServerAnswersQueries(t *testing.T) {
	const (
		newSOA  = "d.test. 1 IN SOA d.test. nobody.invalid. 1 3600 600 86400 1"
		empty   = "NOERROR aa | | " + newSOA + " |"
		missing = "NXDOMAIN aa | | " + newSOA + " |"
		refused = "REFUSED | | |"
	)
	s := startServer(t, func() []cluster.RecordSet { return records })
	for _, c := range []struct {
		name       string
		recordType uint16
		want       string
	}{
		{"etcd-0.d.test.", dns.TypeA, "NOERROR aa | etcd-0.d.test. 60 IN A 192.0.2.10 | |"},
		{"eTCd-0.D.tEST.", dns.TypeAAAA, "NOERROR aa | eTCd-0.D.tEST. 60 IN AAAA 2001:db8::10 | |"},
		{"etcd-0.d.test.", dns.TypeANY, "NOERROR aa | etcd-0.d.test. 60 IN A 192.0.2.10 | |"},
		{"_etcd._tcp.d.test.", dns.TypeSRV, "NOERROR aa" +
			" | _etcd._tcp.d.test. 60 IN SRV 0 0 1 etcd-0.d.test. _etcd._tcp.d.test. 60 IN SRV 0 0 2 etcd-0.d.test. |" +
			" | etcd-0.d.test. 60 IN A 192.0.2.10 etcd-0.d.test. 60 IN AAAA 2001:db8::10"},
		{"d.test.", dns.TypeSOA, "NOERROR aa | " + newSOA + " | |"},
		{"d.test.", dns.TypeA, empty},
		{"etcd-0.d.test.", dns.TypeTXT, empty},
		{"_TCP.d.test.", dns.TypeSRV, empty},
		{"tcp.d.test.", dns.TypeSRV, missing},
		{"etcd-1.d.test.", dns.TypeA, missing},
		{"below.etcd-0.d.test.", dns.TypeA, missing},
		{"damaged.d.test.", dns.TypeA, "SERVFAIL | | |"},
		{"outside.test.", dns.TypeA, refused},
		{"notd.test.", dns.TypeA, refused},
		{"test.", dns.TypeSOA, refused},
		{"d.test.", dns.TypeAXFR, refused},
	} {
		for _, network := range []string{"udp", "tcp"} {
			if got := formatReply(sendQuery(t, s, network, newQuery(c.name, c.recordType))); got != c.want {
				t.Errorf("%s %v over %s:\n got %s\nwant %s", c.name, dns.Type(c.recordType), network, got, c.want)
			}
		}
	}
}

func TestServerReturnsServfailForUnknownRecords(t *testing.T) {
	var current atomic.Value
	s := startServer(t, func() []cluster.RecordSet { return current.Load().([]cluster.RecordSet) })
	for want, sets := range map[int][]cluster.RecordSet{dns.RcodeServerFailure: nil, dns.RcodeNameError: {}, dns.RcodeSuccess: records} {
		current.Store(sets)
		if got := sendQuery(t, s, "udp", newQuery("etcd-0.d.test.", dns.TypeA)); got.Rcode != want {
			t.Errorf("got %s, want %s", formatReply(got), dns.RcodeToString[want])
		}
	}
}

func TestServerRejectsUnsupportedRequests(t *testing.T) {
	s := startServer(t, func() []cluster.RecordSet { return records })
	unknownEDNSVersion := newQuery("d.test.", dns.TypeSOA).SetEdns0(1232, false)
	unknownEDNSVersion.IsEdns0().SetVersion(1)
	chaos := newQuery("d.test.", dns.TypeTXT)
	chaos.Question[0].Qclass = dns.ClassCHAOS
	for request, want := range map[*dns.Msg]int{
		unknownEDNSVersion: dns.RcodeBadVers, chaos: dns.RcodeRefused, new(dns.Msg): dns.RcodeFormatError,
		new(dns.Msg).SetUpdate("d.test."): dns.RcodeNotImplemented, new(dns.Msg).SetNotify("d.test."): dns.RcodeNotImplemented,
	} {
		if got := sendQuery(t, s, "udp", request).Rcode; got != want {
			t.Errorf("got code %d, want %d, for %v", got, want, request)
		}
	}
}

func TestServerTruncatesLargeReplies(t *testing.T) {
	type outcome struct {
		complete, truncated, addresses bool
	}
	for _, c := range []struct {
		members int
		network string
		edns    uint16
		want    outcome
	}{
		{7, "udp", 0, outcome{complete: true, addresses: true}},
		{12, "udp", 0, outcome{complete: true}},
		{18, "udp", 0, outcome{truncated: true}},
		{18, "udp", 4096, outcome{complete: true, addresses: true}},
		{60, "udp", 4096, outcome{truncated: true}},
		{60, "tcp", 0, outcome{complete: true, addresses: true}},
	} {
		sets := []cluster.RecordSet{dnstest.NewSet("_etcd._tcp.d.test", cluster.TypeSRV)}
		for i := range c.members {
			host := fmt.Sprintf("etcd-%d.d.test", i)
			sets[0].Values = append(sets[0].Values, "0 0 2379 "+host)
			sets = append(sets, dnstest.NewSet(host, cluster.TypeAAAA, "2001:db8::1"))
		}
		request := newQuery("_etcd._tcp.d.test.", dns.TypeSRV)
		if c.edns > 0 {
			request.SetEdns0(c.edns, false)
		}
		reply := sendQuery(t, startServer(t, func() []cluster.RecordSet { return sets }), c.network, request)
		got := outcome{
			complete: len(reply.Answer) == c.members, truncated: reply.Truncated,
			addresses: slices.ContainsFunc(reply.Extra, func(r dns.RR) bool { return r.Header().Rrtype == dns.TypeAAAA }),
		}
		if got != c.want || (reply.IsEdns0() != nil) != (c.edns > 0) {
			t.Errorf("%+v: got %+v, EDNS %v", c, got, reply.IsEdns0())
		}
	}
}

func TestServerClosesIdleConnections(t *testing.T) {
	t.Parallel()
	s := startServer(t, func() []cluster.RecordSet { return records })
	idle := make([]net.Conn, 130) // more than maxConnections
	for i := range idle {
		conn, err := net.Dial("tcp", s.Addr())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		idle[i] = conn
	}
	for _, network := range []string{"udp", "tcp"} {
		if reply := sendQuery(t, s, network, newQuery("etcd-0.d.test.", dns.TypeA)); len(reply.Answer) != 1 {
			t.Errorf("over %s: %s", network, formatReply(reply))
		}
	}
	_ = idle[0].SetReadDeadline(time.Now().Add(testTimeout))
	if _, err := idle[0].Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("an idle connection ended with %v", err)
	}
}

func TestListenFailsOnBusyPortAndCloseReleasesPort(t *testing.T) {
	address := lab.NewLoopback(t).AddHost("a").Addr(15300)
	busyConn, err := net.ListenPacket("udp", address)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := server.Listen(address, "d.test", nil); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Fatalf("Listen on a busy port returned %v", err)
	}
	_ = busyConn.Close()
	for range 2 {
		s, err := server.Listen(address, "d.test", nil)
		if err != nil {
			t.Fatal(err)
		}
		if err := s.Close(); err != nil {
			t.Fatal(err)
		}
	}
}
