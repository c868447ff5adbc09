package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

const (
	day  = 24 * time.Hour
	year = 365 * day

	// DefaultMachineLifetime is for the certificates that agents renew by themselves.
	DefaultMachineLifetime = 90 * day
	// DefaultClientLifetime is long because nothing renews a client's files.
	DefaultClientLifetime = 5 * year
	caLifetime            = 20 * year

	// clockSkew allows for a machine whose UTC clock is set to local time.
	clockSkew = day
)

// AdminOrganization in the subject of a client certificate authorizes it to send admin requests to agents.
const AdminOrganization = "quorate:admins"

const (
	serverOrganization = "quorate:servers"
	peerOrganization   = "quorate:peers"
)

// IsAgentIssued reports whether cert is one that an agent issued for its own machine.
func IsAgentIssued(cert *x509.Certificate) bool {
	return slices.Contains(cert.Subject.Organization, serverOrganization) || slices.Contains(cert.Subject.Organization, peerOrganization)
}

// adminUser is etcd's superuser: with etcd auth on, the common name is the user.
const adminUser = "root"

// Peers dial and accept with one certificate, and etcd's JSON gateway dials the client port with the server's.
var bothUsages = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}

func isAdmin(cert *x509.Certificate) bool {
	return slices.Contains(cert.Subject.Organization, AdminOrganization)
}

// selfSignCA creates a CA certificate for key. Its common name includes a hash of the key, so that messages distinguish
// two clusters' CAs.
func selfSignCA(name string, key crypto.Signer, now time.Time) (*x509.Certificate, error) {
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(public)
	return signCertificate(&x509.Certificate{
		Subject:  pkix.Name{CommonName: fmt.Sprintf("quorate %s %x", name, digest[:4])},
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:     true, MaxPathLenZero: true,
	}, key, nil, now, caLifetime)
}

func newClientTemplate(user string, admin bool) *x509.Certificate {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: user},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if admin {
		template.Subject.Organization = []string{AdminOrganization}
	}
	return template
}

// newServerTemplate returns a template without a common name, so that etcd auth maps it to no user. It covers loopback
// because the clients of a local gateway dial that.
func newServerTemplate(naming cluster.Naming, addrs []netip.Addr, hosts []string) *x509.Certificate {
	template := &x509.Certificate{
		Subject:     pkix.Name{Organization: []string{serverOrganization}},
		ExtKeyUsage: bothUsages,
		DNSNames:    append(listClusterNames(naming), naming.PoolHost(), "localhost"),
	}
	return addSANs(template, append([]netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, addrs...), hosts)
}

// addSANs adds addrs and hosts, which are DNS names or IP addresses, to the subject alternative names of template.
func addSANs(template *x509.Certificate, addrs []netip.Addr, hosts []string) *x509.Certificate {
	var allAddrs []netip.Addr
	for _, host := range hosts {
		if addr, err := netip.ParseAddr(host); err == nil {
			allAddrs = append(allAddrs, addr)
		} else if !slices.Contains(template.DNSNames, host) {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	for _, addr := range addrs {
		allAddrs = append(allAddrs, addr.Unmap().WithZone(""))
	}
	slices.SortFunc(allAddrs, netip.Addr.Compare)
	for _, addr := range slices.Compact(allAddrs) {
		template.IPAddresses = append(template.IPAddresses, addr.AsSlice())
	}
	return template
}

func newPeerTemplate(naming cluster.Naming) *x509.Certificate {
	return &x509.Certificate{
		Subject:     pkix.Name{Organization: []string{peerOrganization}},
		ExtKeyUsage: bothUsages,
		DNSNames:    listClusterNames(naming),
	}
}

// listClusterNames returns the host name of every slot, since a machine may be assigned any slot, and the domain, which
// etcd can verify peers against under SRV discovery.
func listClusterNames(naming cluster.Naming) []string {
	var names []string
	for slot := range cluster.Slot(cluster.MaxSize) {
		names = append(names, naming.SlotHost(slot))
	}
	return append(names, naming.Domain)
}

func newKey() (crypto.Signer, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// signCertificate creates the certificate that template describes, for key. If ca is nil, it is self-signed.
func signCertificate(template *x509.Certificate, key crypto.Signer, ca *tls.Certificate, now time.Time, lifetime time.Duration) (*x509.Certificate, error) {
	cert := *template
	cert.NotBefore, cert.NotAfter = now.Add(-clockSkew), now.Add(lifetime)
	cert.KeyUsage |= x509.KeyUsageDigitalSignature
	cert.BasicConstraintsValid = true
	if ca == nil {
		ca = &tls.Certificate{Leaf: &cert, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, &cert, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("cannot sign a certificate for %s: %w", cert.Subject, err)
	}
	return x509.ParseCertificate(der)
}

// issueCertificate generates a key and calls signCertificate with it.
func issueCertificate(template *x509.Certificate, ca *tls.Certificate, now time.Time, lifetime time.Duration) (*tls.Certificate, error) {
	key, err := newKey()
	if err != nil {
		return nil, err
	}
	cert, err := signCertificate(template, key, ca, now, lifetime)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{cert.Raw}, PrivateKey: key, Leaf: cert}, nil
}

// readCA reads the key called name and its CA certificate, and checks that it is a CA and is valid at now.
func (f pkiDir) readCA(name string, now time.Time) (*tls.Certificate, error) {
	ca, err := readSigner(f.certPath(name), f.keyPath(name))
	if err != nil {
		return nil, err
	}
	return ca, checkSigningCA(f.certPath(name), ca.Leaf, now)
}

func checkSigningCA(path string, cert *x509.Certificate, now time.Time) error {
	if !cert.IsCA {
		return fmt.Errorf("%s is not a CA certificate, so it cannot sign others: is it the right file?", path)
	}
	return checkValidityPeriod(path, cert, now)
}
