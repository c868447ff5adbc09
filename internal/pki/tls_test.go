package pki

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

var (
	testNaming = cluster.DefaultNaming("etcd.example.test")
	testAddrs  = []netip.Addr{netip.MustParseAddr("192.0.2.7"), netip.MustParseAddr("2001:db8::7")}
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func requireErrorContains(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func newTestPKIDir(t *testing.T) pkiDir {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "pki")
	_, err := Init(dir, time.Now())
	requireNoError(t, err)
	return pkiDir(dir)
}

func openTestMachine(t *testing.T, f pkiDir) *Machine {
	t.Helper()
	m, err := OpenMachine(string(f), t.TempDir(), testNaming, testAddrs, 0)
	requireNoError(t, err)
	return m
}

func loadClientConfig(t *testing.T, files ClientFiles) *tls.Config {
	t.Helper()
	config, err := files.Load()
	requireNoError(t, err)
	return config
}

func newClient(t *testing.T, f pkiDir, name string, admin bool) *tls.Config {
	t.Helper()
	pair, err := IssueClient(string(f), ClientRequest{Name: name, Admin: admin, Lifetime: day, OutDir: t.TempDir()}, time.Now())
	requireNoError(t, err)
	return loadClientConfig(t, ClientFiles{CA: f.certPath(clientCAName), Cert: pair.Cert, Key: pair.Key})
}

// runHandshake connects client to server over loopback, and returns the server's connection state and the errors of
// both sides.
func runHandshake(t *testing.T, server, client *tls.Config) (tls.ConnectionState, error) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	requireNoError(t, err)
	defer listener.Close()
	dialResult := make(chan error)
	go func() {
		conn, err := (&tls.Dialer{Config: client}).DialContext(t.Context(), "tcp", listener.Addr().String())
		if err == nil {
			_, err = io.ReadAll(conn)
			conn.Close()
		}
		dialResult <- err
	}()
	raw, err := listener.Accept()
	requireNoError(t, err)
	conn := tls.Server(raw, server)
	err = conn.HandshakeContext(t.Context())
	conn.Close()
	return conn.ConnectionState(), errors.Join(err, <-dialResult)
}

// newClientWithCert returns a client configuration that trusts the server, and presents cert whether or not the server
// lists its CA.
func newClientWithCert(t *testing.T, f pkiDir, cert *tls.Certificate) *tls.Config {
	t.Helper()
	config := NewAgentClientConfig(loadClientConfig(t, ClientFiles{CA: f.certPath(clientCAName)}))
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return cert, nil }
	return config
}

func TestAgentServerAdmitsOnlyAgentsAndAdmins(t *testing.T) {
	f, foreign := newTestPKIDir(t), newTestPKIDir(t)
	m, other, foreignMachine := openTestMachine(t, f), openTestMachine(t, f), openTestMachine(t, foreign)
	ca, err := f.readCA(clientCAName, time.Now())
	requireNoError(t, err)
	expired, err := issueCertificate(newClientTemplate(adminUser, true), ca, time.Now().Add(-2*time.Hour), time.Hour)
	requireNoError(t, err)
	peerFromClientCA, err := issueCertificate(newPeerTemplate(testNaming), ca, time.Now(), time.Hour)
	requireNoError(t, err)

	for name, c := range map[string]struct {
		client  *tls.Config
		role    Role
		wantErr string
	}{
		"another agent":                {client: other.PeerClientConfig(), role: RoleAgent},
		"the admin from init":          {client: NewAgentClientConfig(loadClientConfig(t, AdminFiles(string(f)))), role: RoleAdmin},
		"an admin from cert":           {client: NewAgentClientConfig(newClient(t, f, "ops", true)), role: RoleAdmin},
		"an agent as etcd's client":    {client: other.EtcdClientConfig(), role: RoleAdmin},
		"no certificate":               {client: newClientWithCert(t, f, &tls.Certificate{}), wantErr: "didn't provide a certificate"},
		"a client":                     {client: NewAgentClientConfig(newClient(t, f, "app", false)), wantErr: "not an admin"},
		"a client named root":          {client: NewAgentClientConfig(newClient(t, f, "root", false)), wantErr: "not an admin"},
		"a server":                     {client: newClientWithCert(t, f, other.server.current.Load().Certificate), wantErr: "not an admin"},
		"peer names from the wrong CA": {client: newClientWithCert(t, f, peerFromClientCA), wantErr: "not an admin"},
		"an expired admin":             {client: newClientWithCert(t, f, expired), wantErr: "expired"},
		"another cluster's agent":      {client: newClientWithCert(t, f, foreignMachine.peer.current.Load().Certificate), wantErr: "unknown authority"},
		"another cluster's admin":      {client: newClientWithCert(t, f, foreignMachine.admin.current.Load().Certificate), wantErr: "unknown authority"},
	} {
		t.Run(name, func(t *testing.T) {
			state, err := runHandshake(t, m.AgentServerConfig(), c.client)
			if c.wantErr != "" {
				requireErrorContains(t, err, c.wantErr)
			} else {
				requireNoError(t, err)
			}
			if role := m.RoleOf(state); role != c.role {
				t.Errorf("role %d, want %d", role, c.role)
			}
		})
	}
}

func TestDialByAddressVerifiesServer(t *testing.T) {
	f := newTestPKIDir(t)
	m, foreignMachine := openTestMachine(t, f), openTestMachine(t, newTestPKIDir(t))
	admin := NewAgentClientConfig(loadClientConfig(t, AdminFiles(string(f))))
	client := &newClient(t, f, "app", false).Certificates[0]
	for name, c := range map[string]struct {
		serverCert *tls.Certificate
		client     *tls.Config
		wantErr    string
	}{
		"a server to an agent":        {m.server.current.Load().Certificate, m.PeerClientConfig(), "unknown authority"},
		"another cluster's peer":      {foreignMachine.peer.current.Load().Certificate, m.PeerClientConfig(), "unknown authority"},
		"another cluster's member":    {foreignMachine.server.current.Load().Certificate, m.EtcdClientConfig(), "unknown authority"},
		"another cluster's agent":     {foreignMachine.server.current.Load().Certificate, admin, "unknown authority"},
		"a client posing as a member": {client, m.EtcdClientConfig(), "incompatible key usage"},
		"a client posing as an agent": {client, admin, "incompatible key usage"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := runHandshake(t, &tls.Config{Certificates: []tls.Certificate{*c.serverCert}}, c.client)
			requireErrorContains(t, err, c.wantErr)
		})
	}
}

func TestAgentClientVerifiesHostnameWithSystemCAs(t *testing.T) {
	if NewAgentClientConfig(loadClientConfig(t, ClientFiles{})).InsecureSkipVerify {
		t.Error("InsecureSkipVerify is set, so any publicly signed certificate would be accepted as an agent")
	}
	if NewAgentClientConfig(nil) != nil {
		t.Error("a nil (plain text) configuration became a TLS configuration")
	}
}

func TestServerCertCoversEveryHostname(t *testing.T) {
	f := newTestPKIDir(t)
	server := openTestMachine(t, f).AgentServerConfig()
	client := loadClientConfig(t, AdminFiles(string(f)))
	for _, name := range []string{
		"etcd-0.etcd.example.test", "etcd-6.etcd.example.test.", "etcd-server.etcd.example.test", "etcd.example.test",
		"localhost", "127.0.0.1", "::1", "192.0.2.7", "2001:db8::7",
	} {
		client.ServerName = name
		_, err := runHandshake(t, server, client)
		requireNoError(t, err)
	}
	client.ServerName = "other.example.test"
	_, err := runHandshake(t, server, client)
	requireErrorContains(t, err, "not other.example.test")
}

func TestCheckAdminRequiresAdminCert(t *testing.T) {
	f := newTestPKIDir(t)
	requireNoError(t, CheckAdmin(nil))
	requireNoError(t, CheckAdmin(loadClientConfig(t, AdminFiles(string(f)))))
	requireErrorContains(t, CheckAdmin(loadClientConfig(t, ClientFiles{})), "give --pki")
	requireErrorContains(t, CheckAdmin(newClient(t, f, "app", false)), "O=quorate:admins")
}
