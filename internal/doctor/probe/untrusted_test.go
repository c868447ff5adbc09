package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/quorate-io/quorate/internal/dns/dnstest"
	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/srv"
)

func gatherFacts(t *testing.T, options Options, endpoints ...string) *doctor.Facts {
	list, err := srv.Parse(endpoints...)
	if err != nil {
		t.Fatal(err)
	}
	options.Endpoints, options.Timeout = &list, time.Minute
	return Gather(t.Context(), options)
}

// Anyone can get a certificate from a public CA, and DNS records and member lists are not authenticated.
func TestPublicCAsTrustedOnlyForGivenHosts(t *testing.T) {
	list, err := srv.Parse("https://given.test:2379,srv://etcd.example.test")
	if err != nil {
		t.Fatal(err)
	}
	for host, want := range map[string]bool{
		"given.test": true, "m1.etcd.example.test": true, "etcd.example.test": true,
		"foreign.test": false, "m1.given.test": false, "notetcd.example.test": false,
	} {
		systemCAs := Options{Endpoints: &list, TLS: &tls.Config{}}
		customCA := Options{Endpoints: &list, TLS: &tls.Config{RootCAs: x509.NewCertPool()}}
		if got := systemCAs.isTrustedHost(host); got != want || !customCA.isTrustedHost(host) {
			t.Errorf("isTrustedHost(%s) = %v with the system's CAs and %v with the user's CAs", host, got, customCA.isTrustedHost(host))
		}
	}
}

func TestOversizedMemberListRejected(t *testing.T) {
	server := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Etcd-Cluster-ID", "c1")
		_, _ = io.WriteString(w, `[{"id": 1, "peerURLs": [`+strings.Repeat(`"http://localhost:0",`, 100000)+`""]}]`)
	}), false)
	if port := gatherPort(t, server.URL, Options{TLS: &tls.Config{}}); len(port.Members) > 0 || port.Outcome != doctor.NotEtcd {
		t.Errorf("got %d members, and the outcome %v", len(port.Members), port.Outcome)
	}
}

func TestOversizedHeadersRejected(t *testing.T) {
	server := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Etcd-Cluster-ID", "c1")
		w.Header().Set("Padding", strings.Repeat("x", maxReply))
		_, _ = io.WriteString(w, `[{"id": 1}]`)
	}), false)
	if port := gatherPort(t, server.URL, Options{TLS: &tls.Config{}}); port.Outcome != doctor.NotEtcd {
		t.Errorf("got %+v", port)
	}
}

func TestOversizedRecordSetRejected(t *testing.T) {
	var records []string
	for i := range 1000 {
		records = append(records, fmt.Sprintf("0 0 2379 m%d.example.test.", i))
	}
	server := dnstest.NewServer(t, "127.0.0.1:0", "example.test")
	server.Set("_etcd-client._tcp.example.test", "SRV", records...)
	r := doctor.Diagnose(gatherFacts(t, Options{TLS: &tls.Config{}, Resolver: server.Addr}, "srv://example.test"))
	if len(r.Findings) != 1 || !strings.Contains(r.Text(), "more than 32 records") {
		t.Errorf("got %d findings", len(r.Findings))
	}
}

// fakeProxy is a fake grpc-proxy, which routes each call to a different member. Its Status response comes from a
// lagging member.
type fakeProxy struct {
	pb.UnimplementedKVServer
	pb.UnimplementedMaintenanceServer
	lagging *pb.ResponseHeader
}

var currentHeader = &pb.ResponseHeader{ClusterId: 0xc1, MemberId: 1, Revision: 9}

func (p *fakeProxy) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Header: p.lagging, Leader: 1}, nil
}

func (*fakeProxy) Range(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error) {
	return &pb.RangeResponse{Header: currentHeader}, nil
}

func (*fakeProxy) HashKV(context.Context, *pb.HashKVRequest) (*pb.HashKVResponse, error) {
	return &pb.HashKVResponse{Header: currentHeader}, nil
}

func TestProxiedResponsesAttributedToResponder(t *testing.T) {
	var endpoints []string
	for i := range 2 {
		fake, api := &fakeProxy{lagging: &pb.ResponseHeader{ClusterId: 0xc1, MemberId: uint64(2 + i), Revision: int64(7 + i)}}, grpc.NewServer()
		pb.RegisterKVServer(api, fake)
		pb.RegisterMaintenanceServer(api, fake)
		endpoints = append(endpoints, startServer(t, api, false).URL)
	}
	facts := gatherFacts(t, Options{TLS: &tls.Config{}}, endpoints...)
	if r := doctor.Diagnose(facts); len(facts.ConsistencyChecks) != 1 || len(facts.ConsistencyChecks[0].Hashes) != 1 || r.Count(doctor.Error) > 0 {
		t.Errorf("got %+v, and:\n%s", facts.ConsistencyChecks, r.Text())
	}
}
