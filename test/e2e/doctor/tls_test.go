//go:build lab

package doctor_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/test/lab"
)

const year = 365 * 24 * time.Hour

// certAuthority issues valid and invalid certificates.
type certAuthority struct {
	f    *fixture
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
	file string
}

func (f *fixture) newCA(name string) *certAuthority {
	a := &certAuthority{f: f}
	basePath := filepath.Join(f.Dir, "ca-"+rand.Text())
	a.cert, a.key = a.issueCertificate(basePath, func(c *x509.Certificate) {
		c.Subject.CommonName, c.IsCA, c.KeyUsage, c.ExtKeyUsage = name, true, x509.KeyUsageCertSign, nil
	})
	a.file = basePath + ".crt"
	return a
}

// issueCertificate writes a certificate to basePath.crt and its key to basePath.key.
func (a *certAuthority) issueCertificate(basePath string, changes ...func(*x509.Certificate)) (*x509.Certificate, *ecdsa.PrivateKey) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	lab.NoError(a.f, err)
	cert := &x509.Certificate{
		Subject: pkix.Name{CommonName: filepath.Base(basePath)}, NotBefore: time.Now().Add(-year), NotAfter: time.Now().Add(year),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, change := range changes {
		change(cert)
	}
	parent, signer := a.cert, a.key
	if parent == nil {
		parent, signer = cert, key
	}
	der, err := x509.CreateCertificate(rand.Reader, cert, parent, key.Public(), signer)
	lab.NoError(a.f, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	lab.NoError(a.f, err)
	lab.NoError(a.f, os.WriteFile(basePath+".crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	lab.NoError(a.f, os.WriteFile(basePath+".key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	cert, err = x509.ParseCertificate(der)
	lab.NoError(a.f, err)
	return cert, key
}

func withDNSNames(names ...string) func(*x509.Certificate) {
	return func(c *x509.Certificate) { c.DNSNames = names }
}

func withExpiry(d time.Duration) func(*x509.Certificate) {
	return func(c *x509.Certificate) { c.NotAfter = time.Now().Add(d) }
}

func withKeyUsage(usage x509.ExtKeyUsage) func(*x509.Certificate) {
	return func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{usage} }
}

// planTLSCluster gives each member certificates for its own host name, and returns the cluster and the flags for the
// doctor.
func (f *fixture) planTLSCluster(ca *certAuthority) (*lab.UnmanagedCluster, []string) {
	client := f.operator.Path("client")
	ca.issueCertificate(client)
	s := f.PlanUnmanaged(f.hosts, lab.UnmanagedOptions{HostName: hostName, PeerTLS: true, Flags: func(i int) []string {
		h := f.hosts[i]
		ca.issueCertificate(h.Path("server"), withDNSNames(hostName(i)))
		ca.issueCertificate(h.Path("peer"), withDNSNames(hostName(i)))
		return []string{
			"--listen-client-urls=https://" + h.Addr(lab.ClientPort), "--advertise-client-urls=https://" + hostName(i) + ":2379",
			"--cert-file=" + h.Path("server.crt"), "--key-file=" + h.Path("server.key"), "--trusted-ca-file=" + ca.file,
			"--peer-cert-file=" + h.Path("peer.crt"), "--peer-key-file=" + h.Path("peer.key"), "--peer-trusted-ca-file=" + ca.file,
		}
	}})
	return s, []string{"--cacert", ca.file, "--cert", client + ".crt", "--key", client + ".key", "--endpoints", "https://" + hostName(0) + ":2379"}
}

// etcd reloads its certificates at each handshake, so one cluster can reproduce many faults.
func TestDoctorReportsCertificateFaults(t *testing.T) {
	f := newFixture(t, 3)
	f.publishAddresses()
	ca, otherCA := f.newCA("old"), f.newCA("new")
	s, args := f.planTLSCluster(ca)
	startMembers(s.Members...)
	f.waitForFindings("", args...).requireMark(doctor.Pass, tlsClaims...)

	server, peer, client, withOwnName := f.hosts[0].Path("server"), f.hosts[1].Path("peer"), f.operator.Path("client"), withDNSNames(hostName(0))
	for _, c := range []struct {
		basePath         string
		issuer           *certAuthority
		change           func(*x509.Certificate)
		codes, substring string
	}{
		{server, ca, withExpiry(-time.Hour), "tls-expired", "the server certificate of https://" + hostName(0)},
		{server, ca, withExpiry(10*24*time.Hour + time.Hour), "tls-expiring", "expires in 10 days"},
		{peer, ca, withExpiry(-time.Hour), "tls-expired", "the peer certificate of https://" + hostName(1)},
		{client, ca, withExpiry(-time.Hour), "tls-expired", "the client certificate"},
		{server, ca, withDNSNames("other." + zone), "tls-name", "DNS:" + hostName(0)},
		{peer, ca, withOwnName, "tls-name", "DNS:" + hostName(1)},
		{server, ca, withKeyUsage(x509.ExtKeyUsageClientAuth), "tls-key-usage", "serverAuth"},
		{client, ca, withKeyUsage(x509.ExtKeyUsageServerAuth), "tls-key-usage", "the client certificate may not be used for clientAuth"},
		{peer, ca, withKeyUsage(x509.ExtKeyUsageServerAuth), "tls-key-usage", "dials its peers with it"},
		{server, otherCA, withOwnName, "tls-untrusted", "CN=new"},
		{client, otherCA, withOwnName, "tls-client-rejected", "trusts: CN=old"},
		{peer, otherCA, withDNSNames(hostName(1)), "tls-peer-untrusted", "only as they start"},
	} {
		withValidNames := map[string]func(*x509.Certificate){server: withOwnName, peer: withDNSNames(hostName(1)), client: withDNSNames()}[c.basePath]
		c.issuer.issueCertificate(c.basePath, withValidNames, c.change)
		f.waitForFindings(c.codes, args...).requireText(c.substring)
		ca.issueCertificate(c.basePath, withValidNames)
	}
	f.waitForFindings("tls-client-rejected", "--cacert", ca.file, "--endpoints", hostName(0)).requireText("none was given")
	f.waitForFindings("wrong-scheme", append(slices.Clone(args[:6]), "--endpoints", "http://"+hostName(0))...).requireText("--endpoints=https://" + hostName(0))

	// A member's own files, checked on its machine.
	f.operator = f.hosts[1]
	ca.issueCertificate(peer, withOwnName)
	f.waitForFindings("tls-name", "--etcd-config", writeEnvFile(s.Members[1])).requireText("peer.crt")
	lab.NoError(f, os.Remove(peer+".key"))
	f.waitForFindings("tls-unreadable", "--etcd-config", writeEnvFile(s.Members[1])).requireText("peer.key")
}

func TestDoctorReportsNameMismatchThroughTCPGateway(t *testing.T) {
	f := newFixture(t, 1)
	f.publishAddresses()
	s, args := f.planTLSCluster(f.newCA("ca"))
	startMembers(s.Members...)
	f.operator.Start("gateway", lab.BuildEtcd(t), "gateway", "start", "--listen-addr=127.0.0.1:23790", "--retry-delay=1s", "--endpoints="+f.hosts[0].Addr(lab.ClientPort))
	f.waitForFindings("tls-name", append(args[:6], "--endpoints=https://127.0.0.1:23790")...).requireText("IP:127.0.0.1", "gateway")
}

func TestDoctorReportsPeerTLSFailures(t *testing.T) {
	for codes, misconfigure := range map[string]func(f *fixture, ca *certAuthority, m *lab.Member, withOwnName func(*x509.Certificate)){
		"tls-key-usage no-quorum": func(_ *fixture, ca *certAuthority, m *lab.Member, withOwnName func(*x509.Certificate)) {
			ca.issueCertificate(m.Host.Path("peer"), withOwnName, withKeyUsage(x509.ExtKeyUsageServerAuth))
		},
		"tls-peer-untrusted no-quorum": func(f *fixture, _ *certAuthority, m *lab.Member, withOwnName func(*x509.Certificate)) {
			sameNameCA := f.newCA("ca")
			sameNameCA.issueCertificate(m.Host.Path("peer"), withOwnName)
			m.Argv = append(m.Argv, "--peer-trusted-ca-file="+sameNameCA.file)
		},
		"tls-discovery-domain no-quorum": func(_ *fixture, ca *certAuthority, m *lab.Member, _ func(*x509.Certificate)) {
			m.Host.Env = append(m.Host.Env, "SSL_CERT_FILE="+ca.file)
			m.Argv = append(m.Argv, "--peer-trusted-ca-file=")
			enableSRVDiscovery(m)
		},
	} {
		t.Run(strings.Fields(codes)[0], func(t *testing.T) {
			f := newFixture(t, 3)
			f.publishAddresses()
			f.knot.SetRecords("_etcd-server-ssl._tcp."+zone, "SRV", formatSRVValues(lab.PeerPort, 0, 1, 2)...)
			f.knot.SetRecords("_etcd-client-ssl._tcp."+zone, "SRV", formatSRVValues(lab.ClientPort, 0, 1, 2)...)
			ca := f.newCA("ca")
			s, args := f.planTLSCluster(ca)
			for i, m := range s.Members {
				misconfigure(f, ca, m, withDNSNames(hostName(i)))
			}
			startMembers(s.Members...)
			f.waitForFindings(codes, append(args[:6], "--endpoints", srvZone)...)
		})
	}
}

// serveAlternatingNames fakes a DNS server that has each address in two Services, and alternates between their names in
// PTR responses.
func (f *fixture) serveAlternatingNames() {
	var conn net.PacketConn
	lab.NoError(f, f.DNS().RunInNetwork(func() (err error) {
		conn, err = net.ListenPacket("udp", f.DNS().Addr(53))
		return err
	}))
	f.Cleanup(func() { conn.Close() })
	queryCounts := make([]atomic.Int32, len(f.hosts))
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(out dns.ResponseWriter, query *dns.Msg) {
		reply, question := new(dns.Msg).SetReply(query), query.Question[0]
		reply.Authoritative = true
		header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET, Ttl: 5}
		for i, h := range f.hosts {
			switch reverse, _ := dns.ReverseAddr(h.IP.String()); {
			case question.Qtype == dns.TypeA && question.Name == hostName(i)+".":
				reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: h.IP.AsSlice()})
			case question.Qtype == dns.TypePTR && question.Name == reverse:
				reply.Answer = append(reply.Answer, &dns.PTR{Hdr: header, Ptr: []string{hostName(i) + ".", "client.elsewhere.test."}[queryCounts[i].Add(1)%2]})
			}
		}
		_ = out.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }()
}

func TestDoctorReportsWildcardPeerCertificate(t *testing.T) {
	f := newFixture(t, 3)
	f.serveAlternatingNames()
	ca := f.newCA("ca")
	s, args := f.planTLSCluster(ca)
	for _, h := range f.hosts {
		ca.issueCertificate(h.Path("peer"), withDNSNames("*."+zone))
	}
	startMembers(s.Members...)
	f.waitForFindings("tls-peer-address", args...).requireText("client.elsewhere.test")
}
