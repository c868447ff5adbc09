package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/srv"
)

// newListener avoids port numbers whose adjacent ports the doctor would probe, since the test does not own those.
func newListener(t *testing.T) net.Listener {
	for {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { listener.Close() })
		if !strings.HasSuffix(listener.Addr().String(), "79") {
			return listener
		}
	}
}

func startServer(t *testing.T, handler http.Handler, useTLS bool) *httptest.Server {
	server := &httptest.Server{Listener: newListener(t), EnableHTTP2: true, Config: &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}}
	if useTLS {
		server.StartTLS()
	} else {
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetHTTP1(true)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
		server.Start()
	}
	t.Cleanup(server.Close)
	return server
}

func gatherPort(t *testing.T, endpoint string, options Options) *doctor.Port {
	list, err := srv.Parse(endpoint)
	if err != nil {
		t.Fatal(err)
	}
	options.Endpoints, options.Timeout = &list, time.Minute
	facts := Gather(t.Context(), options)
	if len(facts.Ports) != 1 {
		t.Fatalf("got %d ports", len(facts.Ports))
	}
	return facts.Ports[0]
}

// fakeAuthEtcd is a fake etcd that denies every request, and counts the passwords that it receives.
type fakeAuthEtcd struct {
	pb.UnimplementedAuthServer
	pb.UnimplementedMaintenanceServer
	passwordCount atomic.Int32
}

func (*fakeAuthEtcd) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return nil, rpctypes.ErrGRPCUserEmpty
}

func (e *fakeAuthEtcd) Authenticate(context.Context, *pb.AuthenticateRequest) (*pb.AuthenticateResponse, error) {
	e.passwordCount.Add(1)
	return nil, rpctypes.ErrGRPCAuthFailed
}

func TestPasswordSentOnlyToTrustedServer(t *testing.T) {
	for name, c := range map[string]struct{ useTLS, trusted, allowPlain, sent bool }{
		"verified":                   {useTLS: true, trusted: true, sent: true},
		"unknown CA":                 {useTLS: true},
		"plain text in place of TLS": {},
		"plain text by choice":       {allowPlain: true, sent: true},
	} {
		t.Run(name, func(t *testing.T) {
			etcd, api := &fakeAuthEtcd{}, grpc.NewServer()
			pb.RegisterAuthServer(api, etcd)
			pb.RegisterMaintenanceServer(api, etcd)
			server, roots := startServer(t, api, c.useTLS), x509.NewCertPool()
			if c.trusted {
				roots.AddCert(server.Certificate())
			}
			port := gatherPort(t, "https://"+server.Listener.Addr().String(),
				Options{TLS: &tls.Config{RootCAs: roots}, User: "root", Password: "secret", AllowPlaintextPassword: c.allowPlain})
			if port.Role != doctor.RoleClient || port.TLS != c.useTLS || !port.Denied || port.BadPassword != c.sent || (etcd.passwordCount.Load() > 0) != c.sent {
				t.Errorf("the server received %d passwords, and the port is %+v", etcd.passwordCount.Load(), port)
			}
		})
	}
}

func TestOtherProgramNotIdentifiedAsEtcd(t *testing.T) {
	for _, body := range []string{"[]", "<html>", "up 1\n"} {
		server := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }), false)
		if port := gatherPort(t, server.URL, Options{TLS: &tls.Config{}}); port.Outcome != doctor.NotEtcd {
			t.Errorf("response body %q: got port %+v, want outcome NotEtcd", body, port)
		}
	}
}

func TestRemoteLocalhostNotDialledThroughTunnel(t *testing.T) {
	otherAddr := newListener(t).Addr().String()
	server := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Etcd-Cluster-ID", "c1")
		_, _ = io.WriteString(w, `[{"id": 1, "name": "far", "peerURLs": ["http://`+otherAddr+`"]}]`)
	}), false)
	if port := gatherPort(t, server.URL, Options{TLS: &tls.Config{}}); len(port.Members) != 1 {
		t.Errorf("got %+v", port)
	}
}
