package pki

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// identity is one of the certificates that a machine presents: as server, as member, as agent, or as etcd's client.
type identity struct {
	name    string // Base name of its files in the --pki directory, if the user provides them.
	role    cluster.CARole
	path    string // Where etcd reads it. Empty if only the agent uses it.
	current atomic.Pointer[leaf]
}

type leaf struct {
	*tls.Certificate
	expires time.Time // The earliest NotAfter in its chain.
	signer  cluster.Fingerprint
}

// loadPrevious loads the certificate that an earlier run wrote to path. A damaged file is ignored, so that the
// certificate is issued again.
func (id *identity) loadPrevious(path string) {
	id.path = path
	if cert, err := readPair(path, path); err == nil {
		id.current.Store(&leaf{Certificate: cert})
	}
}

// certProfile holds the requirements for an identity's certificate.
type certProfile struct {
	caName       string
	template     *x509.Certificate
	usages       []x509.ExtKeyUsage // The usages that a user-provided certificate must have.
	userProvided bool
}

func (m *Machine) buildProfile(id *identity, cas caBundles) certProfile {
	hasFile := !isMissing(m.source.certPath(id.name))
	switch {
	case id == &m.server:
		return certProfile{clientCAName, newServerTemplate(m.naming, m.addrs, m.hosts), []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, hasFile}
	case id == &m.admin:
		// client.crt will expire, so an agent that has the CA key issues its own admin certificate.
		template := newClientTemplate(adminUser, true)
		return certProfile{clientCAName, template, template.ExtKeyUsage, hasFile && isMissing(m.source.keyPath(clientCAName))}
	case id == &m.member && cas.hasMemberCA():
		// Unmanaged members dial peers by IP address, and verify a connecting peer's source address against its
		// certificate.
		return certProfile{memberCAName, addSANs(newPeerTemplate(m.naming), m.addrs, m.hosts), bothUsages, false}
	}
	return certProfile{peerCAName, newPeerTemplate(m.naming), bothUsages, hasFile}
}

// selectCert returns the certificate that id should use at now under cas, which may be its current certificate.
func (m *Machine) selectCert(id *identity, cas caBundles, now time.Time) (*leaf, error) {
	p := m.buildProfile(id, cas)
	subject := m.source.certPath(id.name)
	var cert *tls.Certificate
	var err error
	if p.userProvided {
		cert, err = readPair(subject, m.source.keyPath(id.name))
	} else {
		subject = "the certificate issued with " + m.source.keyPath(p.caName)
		cert, err = m.reuseOrIssueCert(id, p, now)
	}
	if err != nil {
		return nil, err
	}
	next, err := cas[id.role].verify(subject, cert, now, p.usages...)
	if err != nil {
		return nil, err
	}
	if loaded := m.loaded.Load(); loaded != nil && !slices.Contains((*loaded)[id.role].fingerprints(), next.signer) {
		return nil, fmt.Errorf("%s comes from a CA that was not in %s when etcd started, so it is not used yet: run `quorate restart`", subject, cas[id.role].path)
	}
	return next, m.checkRole(id, cas, subject, cert)
}

func (m *Machine) reuseOrIssueCert(id *identity, p certProfile, now time.Time) (*tls.Certificate, error) {
	if isMissing(m.source.keyPath(p.caName)) {
		return nil, fmt.Errorf("%s has neither %s.key, to issue certificates with, nor your own %s.crt and %[3]s.key: copy the whole --pki directory",
			m.source, p.caName, id.name)
	}
	ca, err := m.source.readCA(p.caName, now)
	if err != nil {
		return nil, err
	}
	if current := id.current.Load(); current != nil && isFresh(current.Leaf, p.template, ca.Leaf, now, m.lifetime) {
		return current.Certificate, nil
	}
	return issueCertificate(p.template, ca, now, m.lifetime)
}

// isFresh reports whether cert needs no renewal: it has the names in template, is signed by ca, and has more than a
// third of lifetime remaining.
func isFresh(cert, template, ca *x509.Certificate, now time.Time, lifetime time.Duration) bool {
	remaining := cert.NotAfter.Sub(now)
	return remaining > lifetime/3 && remaining < lifetime+clockSkew && // Exceeded if the clock was set back or lifetime was reduced.
		slices.Equal(cert.DNSNames, template.DNSNames) &&
		slices.EqualFunc(cert.IPAddresses, template.IPAddresses, net.IP.Equal) &&
		isSignedBy(cert, ca)
}

// checkRole fails if cert grants fewer privileges than id needs, or more than id should have.
func (m *Machine) checkRole(id *identity, cas caBundles, subject string, cert *tls.Certificate) error {
	switch {
	case id == &m.admin && !isAdmin(cert.Leaf):
		return newNotAdminError(subject)
	case id == &m.server && isAdmin(cert.Leaf):
		return fmt.Errorf("%s has O=%s, which would make every server an admin: have it issued without that organization", subject, AdminOrganization)
	}
	if id.role == cluster.ForClients {
		chain, err := parseChain(cert)
		if err != nil {
			return err
		}
		if err := cas.checkNotTrustedAsPeer(subject, chain); err != nil {
			return err
		}
	}
	if id == &m.admin {
		return nil
	}
	return checkSlotHostnames(subject, cert.Leaf, m.naming, m.size)
}

func (b caBundles) checkNotTrustedAsPeer(subject string, certs []*x509.Certificate) error {
	if slices.ContainsFunc(certs, b[cluster.ForAgents].trusts) {
		return fmt.Errorf("%s is or comes from a CA in %s, so any client could act as a member: give peers a CA that signs nothing else",
			subject, b[cluster.ForAgents].path)
	}
	return nil
}

func checkSlotHostnames(subject string, cert *x509.Certificate, naming cluster.Naming, size int) error {
	for slot := range cluster.Slot(size) {
		if host := naming.SlotHost(slot); cert.VerifyHostname(host) != nil {
			return fmt.Errorf("%s does not cover %s, and any machine may be assigned that name: have it issued for every slot, or for *.%s",
				subject, host, naming.Domain)
		}
	}
	return nil
}

func newNotAdminError(subject string) error {
	return fmt.Errorf("%s is not an admin certificate: its subject needs O=%s, as `quorate cert NAME --admin` gives", subject, AdminOrganization)
}
