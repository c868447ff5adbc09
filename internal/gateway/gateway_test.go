package gateway

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/quorate-io/quorate/srv"
	"github.com/quorate-io/quorate/test/lab"
)

// fakeMember responds to probes as the only member of a cluster.
type fakeMember struct {
	pb.UnimplementedKVServer
	pb.UnimplementedMaintenanceServer
}

func (fakeMember) Range(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error) {
	return &pb.RangeResponse{}, nil
}

func (fakeMember) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Header: &pb.ResponseHeader{ClusterId: 0xa, MemberId: 1}, Leader: 1}, nil
}

func startFakeMember(t *testing.T, config *tls.Config) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(config)))
	pb.RegisterKVServer(server, fakeMember{})
	pb.RegisterMaintenanceServer(server, fakeMember{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

// newSelfSignedCert returns a certificate for 127.0.0.1, and adds it to trusted.
func newSelfSignedCert(t *testing.T, trusted *x509.CertPool, lifetime time.Duration) []tls.Certificate {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(lifetime), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	leaf, _ := x509.ParseCertificate(der)
	trusted.AddCert(leaf)
	return []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) waitForText(t *testing.T, want string) {
	t.Helper()
	lab.WaitUntil(t, "the log to contain "+want, func() error {
		b.mu.Lock()
		defer b.mu.Unlock()
		if !strings.Contains(b.text.String(), want) {
			return fmt.Errorf("the log contains:\n%s", &b.text)
		}
		return nil
	})
}

func startGateway(t *testing.T, config *tls.Config, endpoints ...string) (*Gateway, *logBuffer) {
	list, _ := srv.Parse(endpoints...)
	log := &logBuffer{}
	g, err := Listen(t.Context(), "127.0.0.1:0", Config{
		Endpoints: list, TLS: func() (*tls.Config, error) { return config, nil }, Log: slog.New(slog.NewTextHandler(log, nil)),
	})
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() { g.Serve(t.Context()) })
	t.Cleanup(serving.Wait)
	return g, log
}

// No client can connect to such a member, so it has the fewest connections and would get them all.
func TestGatewayExcludesMemberWithExpiredCertificate(t *testing.T) {
	t.Parallel()
	trusted := x509.NewCertPool()
	address := startFakeMember(t, &tls.Config{Certificates: newSelfSignedCert(t, trusted, 2*time.Second)})
	g, log := startGateway(t, &tls.Config{RootCAs: trusted}, address)
	log.waitForText(t, "certificate has expired")
	if reason := g.describeNotReady(); !strings.Contains(reason, "certificate has expired") {
		t.Errorf("the not-ready reason is %q", reason)
	}
}

func TestGatewayLogsNewMemberRejectingClientCertificate(t *testing.T) {
	t.Parallel()
	trusted := x509.NewCertPool()
	valid, expired := newSelfSignedCert(t, trusted, time.Hour), newSelfSignedCert(t, trusted, -time.Hour)
	identified := make(chan struct{})
	strict := &tls.Config{Certificates: valid, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert, NextProtos: []string{"h2"}}
	newMemberAddr := startFakeMember(t, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		select {
		case <-identified:
		case <-t.Context().Done():
		}
		return strict, nil
	}})
	_, log := startGateway(t, &tls.Config{RootCAs: trusted, Certificates: expired}, startFakeMember(t, &tls.Config{Certificates: valid}), newMemberAddr)
	log.waitForText(t, "member is serving")
	close(identified)
	log.waitForText(t, "expired certificate")
}

func TestGatewayReleasesClosedConnections(t *testing.T) {
	trusted := x509.NewCertPool()
	config := &tls.Config{RootCAs: trusted, NextProtos: []string{"h2"}}
	g, log := startGateway(t, config, startFakeMember(t, &tls.Config{Certificates: newSelfSignedCert(t, trusted, time.Hour)}))
	log.waitForText(t, "member is serving")
	countResources := func() int {
		descriptors, _ := os.ReadDir("/dev/fd")
		return len(descriptors) + runtime.NumGoroutine()
	}
	const iterations = 100
	before := countResources()
	for range iterations {
		for _, closeConn := range []func(*net.TCPConn){resetConn, func(conn *net.TCPConn) { _ = conn.Close() }} {
			conn, err := tls.Dial("tcp", g.Addr().String(), config)
			if err != nil {
				t.Fatal(err)
			}
			closeConn(conn.NetConn().(*net.TCPConn))
		}
	}
	lab.WaitUntil(t, "every connection to be released", func() (err error) {
		g.withLock(func(time.Time) {
			// Probes make the count vary, but a leak would add at least one per iteration.
			if added := countResources() - before; g.openCount != 0 || added >= iterations/2 {
				err = fmt.Errorf("%d connections are open, with %d more descriptors and goroutines", g.openCount, added)
			}
		})
		return err
	})
}

func TestGatewayLogsCertificateMissingListenAddress(t *testing.T) {
	g, log := newIdleGateway(), &logBuffer{}
	g.log, g.addr = slog.New(slog.NewTextHandler(log, nil)), netip.MustParseAddrPort("127.0.0.1:2379")
	g.checkCertificateNames(&x509.Certificate{DNSNames: []string{"localhost"}}, "a.example.test")
	g.checkCertificateNames(&x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}, "a.example.test")
	g.checkCertificateNames(&x509.Certificate{DNSNames: []string{"b.example.test"}}, "b.example.test")
	if text := log.text.String(); strings.Contains(text, "a.example.test") || !strings.Contains(text, "b.example.test") {
		t.Errorf("the log contains %q", text)
	}
}
