package pki

import (
	"crypto/tls"
	"maps"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

func requireRenewed(t *testing.T, m *Machine, now time.Time, want bool) {
	t.Helper()
	renewed, err := m.Renew(now)
	requireNoError(t, err)
	if renewed != want {
		t.Fatalf("renewed is %t, want %t", renewed, want)
	}
}

func loadServerCert(t *testing.T, m *Machine) *tls.Certificate {
	t.Helper()
	cert, err := tls.LoadX509KeyPair(m.Files().ServerCert, m.Files().ServerKey)
	requireNoError(t, err)
	return &cert
}

func writeFile(t *testing.T, path string, text ...string) {
	t.Helper()
	requireNoError(t, os.WriteFile(path, []byte(strings.Join(text, "")), 0o600))
}

func TestRenewAtOneThirdOfLifetime(t *testing.T) {
	f := newTestPKIDir(t)
	source := readDirFiles(t, string(f))
	m, err := OpenMachine(string(f), t.TempDir(), testNaming, testAddrs, 3*time.Hour)
	requireNoError(t, err)
	server, client := m.AgentServerConfig(), m.PeerClientConfig()
	expiry := m.Expiry()

	requireRenewed(t, m, expiry.Add(-61*time.Minute), false)
	requireRenewed(t, m, expiry.Add(-59*time.Minute), true)
	want := expiry.Add(121 * time.Minute)
	if !m.Expiry().Equal(want) || !loadServerCert(t, m).Leaf.NotAfter.Equal(want) {
		t.Errorf("expires at %v, and on disk at %v, want %v", m.Expiry(), loadServerCert(t, m).Leaf.NotAfter, want)
	}
	state, err := runHandshake(t, server, client)
	requireNoError(t, err)
	if !state.PeerCertificates[0].NotAfter.Equal(want) {
		t.Error("a TLS configuration created before the renewal presents the old certificate")
	}
	if !maps.Equal(source, readDirFiles(t, string(f))) {
		t.Error("the --pki directory changed")
	}
}

func TestRenewAfterClockSetBack(t *testing.T) {
	m := openTestMachine(t, newTestPKIDir(t))
	requireRenewed(t, m, time.Now().Add(year), true)
	requireRenewed(t, m, time.Now(), true)
	requireRenewed(t, m, time.Now(), false)
}

func TestRenewOnlyWhenAddressesDiffer(t *testing.T) {
	m := openTestMachine(t, newTestPKIDir(t))
	m.addrs = []netip.Addr{testAddrs[1].WithZone("eth0"), netip.MustParseAddr("::ffff:192.0.2.7"), netip.IPv6Loopback()}
	requireRenewed(t, m, time.Now(), false)
	m.addrs = []netip.Addr{netip.MustParseAddr("192.0.2.8")}
	requireRenewed(t, m, time.Now(), true)
	if leaf := loadServerCert(t, m).Leaf; leaf.VerifyHostname("192.0.2.8") != nil || leaf.VerifyHostname("192.0.2.7") == nil {
		t.Errorf("covers %v", leaf.IPAddresses)
	}
}

func TestOpenMachineReusesOnlyMatchingCerts(t *testing.T) {
	f, state := newTestPKIDir(t), t.TempDir()
	var last *tls.Certificate
	reopen := func(scenario string, f pkiDir, naming cluster.Naming, wantNew bool) {
		t.Helper()
		m, err := OpenMachine(string(f), state, naming, testAddrs, 0)
		requireNoError(t, err)
		cert := loadServerCert(t, m)
		if isNew := last == nil || !last.Leaf.Equal(cert.Leaf); isNew != wantNew {
			t.Errorf("%s: new certificate is %t, want %t", scenario, isNew, wantNew)
		}
		last = cert
	}
	reopen("first start", f, testNaming, true)
	reopen("restart", f, testNaming, false)
	writeFile(t, pkiDir(state).filePath("server.pem"), "torn")
	reopen("damaged file", f, testNaming, true)
	renamed := cluster.DefaultNaming("other.example.test")
	reopen("other names", f, renamed, true)
	reopen("other CA", newTestPKIDir(t), renamed, true)
}

func TestRenewSucceedsAfterAdminCertExpires(t *testing.T) {
	m := openTestMachine(t, newTestPKIDir(t))
	requireRenewed(t, m, time.Now().Add(DefaultClientLifetime+day), true)
	requireRenewed(t, m, time.Now().Add(caLifetime-day), true)
	if !m.Expiry().Before(time.Now().Add(caLifetime + time.Hour)) {
		t.Errorf("expiry %v is after the CA's", m.Expiry())
	}
	_, err := m.Renew(time.Now().Add(caLifetime + day))
	requireErrorContains(t, err, "ca.crt expired at")
}

func TestRenewRejectsCANotLoadedByEtcd(t *testing.T) {
	f, next := newTestPKIDir(t), newTestPKIDir(t)
	oldFiles, newFiles := readDirFiles(t, string(f)), readDirFiles(t, string(next))
	notRestarted := openTestMachine(t, f)
	_, onExit, err := notRestarted.PrepareEtcdFiles()
	requireNoError(t, err)
	writeFile(t, f.certPath(peerCAName), oldFiles["peer-ca.crt"], newFiles["peer-ca.crt"])
	first, second := openTestMachine(t, f), openTestMachine(t, f)

	writeFile(t, f.certPath(peerCAName), newFiles["peer-ca.crt"], oldFiles["peer-ca.crt"])
	writeFile(t, f.keyPath(peerCAName), newFiles["peer-ca.key"])
	_, err = notRestarted.Renew(time.Now())
	requireErrorContains(t, err, "quorate restart")
	onExit()
	requireRenewed(t, notRestarted, time.Now(), true)
	requireRenewed(t, first, time.Now(), true)
	_, err = runHandshake(t, first.AgentServerConfig(), second.PeerClientConfig())
	requireNoError(t, err)
}
