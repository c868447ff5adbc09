package doctor

import (
	"bytes"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"time"
)

// peerRejectionSymptoms are the symptoms of a certificate that peers reject.
var peerRejectionSymptoms = []*findingCode{memberIsolated, memberUnstarted, learnerStuck, peersDisconnected}

var (
	tlsUnreadable = &findingCode{id: "tls-unreadable", meaning: "A certificate, key or CA file that a member's settings name is missing, damaged or not a pair."}
	tlsExpired    = &findingCode{id: "tls-expired", hides: slices.Concat(peerRejectionSymptoms, []*findingCode{tlsRejected}), meaning: "A certificate has expired, or is not yet valid."}
	tlsExpiring   = &findingCode{id: "tls-expiring", meaning: "A certificate expires within 30 days."}
	tlsName       = &findingCode{id: "tls-name", hides: peerRejectionSymptoms, meaning: "A certificate does not cover the name or address that is dialled."}
	tlsDomain     = &findingCode{id: "tls-discovery-domain", hides: peerRejectionSymptoms,
		meaning: "With SRV discovery and no peer CA file, etcd verifies peers against the domain, and a certificate lacks it."}
	tlsUsage = &findingCode{id: "tls-key-usage", hides: slices.Concat(peerRejectionSymptoms, []*findingCode{tlsRejected}),
		meaning: "A certificate is not for the side on which it is used. A peer's is used on both."}
)

var certificateChecks = []check{
	{"certificates are valid, and not about to expire", []*findingCode{tlsUnreadable, tlsExpired, tlsExpiring}, checkExpiry},
	{"certificates cover the names that are dialled", []*findingCode{tlsName, tlsDomain}, checkCertificateNames},
	{"certificates may be used as they are", []*findingCode{tlsUsage}, checkKeyUsage},
}

const (
	noTLS               safeText = "no TLS seen"
	expiryWarningPeriod          = 30 * day
)

// VerifyChain verifies chain with options. chain is in TLS order, with the leaf first.
func VerifyChain(chain []*x509.Certificate, options x509.VerifyOptions) ([][]*x509.Certificate, error) {
	if len(chain) == 0 {
		return nil, errors.New("no certificate")
	}
	options.Intermediates = x509.NewCertPool()
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	return chain[0].Verify(options)
}

// credential is one use of a server certificate, on a port or in a file.
type credential struct {
	role     Role
	location safeText
	chain    []*x509.Certificate
	// roots are the CAs to verify chain with. The CAs of a peer port cannot be read remotely.
	roots *x509.CertPool
	// dialled are the targets whose hosts the certificate must cover.
	dialled  []Target
	subjects []string
	// port is nil for a file.
	port *Port
}

func (c credential) leaf() *x509.Certificate { return c.chain[0] }

func (c credential) formatLabel() safeText {
	if c.role == RolePeer {
		return safeSprintf("the peer certificate of %v", c.location)
	}
	return safeSprintf("the server certificate of %v", c.location)
}

// isUnverified reports whether c comes from --peer-auto-tls, with which peers verify no certificates.
func (c credential) isUnverified() bool {
	return c.role == RolePeer && c.port != nil && !c.port.RequestsClientCert && bytes.Equal(c.leaf().RawIssuer, c.leaf().RawSubject)
}

// buildTrustedChain returns the chain from the leaf to one of roots, ignoring expiry and key usage.
func buildTrustedChain(chain []*x509.Certificate, roots *x509.CertPool, now time.Time) (trusted []*x509.Certificate, err error) {
	for _, verifyTime := range []time.Time{now, chain[0].NotAfter, chain[0].NotBefore} {
		var chains [][]*x509.Certificate
		if chains, err = VerifyChain(chain, x509.VerifyOptions{Roots: roots, CurrentTime: verifyTime, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}); err == nil {
			return chains[0], nil
		}
	}
	return chain, err
}

func (topo *topology) collectCredentials() []credential {
	var all []credential
	for _, t := range topo.Targets {
		for _, port := range topo.findPorts(t.URL) {
			if len(port.Chain) == 0 || t.Role == RoleMetrics || port.Role != "" && port.Role != t.Role || port.Outcome == NotEtcd {
				continue
			}
			i := slices.IndexFunc(all, func(c credential) bool {
				return c.role == t.Role && c.port.IP == port.IP && c.leaf().Equal(port.Chain[0])
			})
			if i < 0 {
				i, all = len(all), append(all, credential{role: t.Role, location: safeSprintf("%v", port.URL), chain: port.Chain, roots: topo.Roots, port: port})
			}
			all[i].subjects = append(all[i].subjects, topo.listSubjects(t.URL)...)
			if t.Origin != Guessed {
				all[i].dialled = append(all[i].dialled, t)
			}
		}
	}
	for _, config := range topo.Configs {
		for _, file := range filterSlice(config.Files, func(f CertificateFile) bool { return f.Problem == "" }) {
			urls := filterSlice(config.URLs(advertiseFlags[file.Role]), func(u URL) bool { return u.TLS })
			all = append(all, credential{
				role: file.Role, location: safeSprintf("%v (%v)", file.Setting.Position, file.Setting.Value), chain: file.Chain, roots: file.Roots,
				dialled: mapSlice(urls, func(u URL) Target { return Target{u, file.Role, FromMemberList} }), subjects: topo.listSubjects(urls...),
			})
		}
	}
	return all
}

func adviseReissue(f *Finding, change safeText, args ...any) {
	f.addFixNote("Reissue it "+change+". Members read their own certificates and keys anew without a restart.", args...)
}

// labeledCert is a certificate with the kind and label that the report shows for it.
type labeledCert struct {
	kind, label safeText
	cert        *x509.Certificate
	subjects    []string
}

func (topo *topology) collectLabeledCerts() []labeledCert {
	var all []labeledCert
	addChain := func(kind, label safeText, chain []*x509.Certificate, roots *x509.CertPool, subjects []string) {
		chain, _ = buildTrustedChain(chain, roots, topo.Now) // The dates of an untrusted chain are checked too.
		for _, cert := range chain {
			if !slices.ContainsFunc(all, func(d labeledCert) bool { return d.cert.Equal(cert) }) {
				all = append(all, labeledCert{kind, label, cert, subjects})
			}
			kind, subjects = "CA", nil
			label = safeSprintf("the certificate of the CA %v", cert.Issuer)
		}
	}
	for _, c := range topo.collectCredentials() {
		addChain(map[Role]safeText{RoleClient: "server", RolePeer: "peer"}[c.role], c.formatLabel(), c.chain, c.roots, c.subjects)
	}
	if len(topo.ClientChain) > 0 {
		addChain("client", "the client certificate", topo.ClientChain, topo.Roots, nil)
	}
	return all
}

func checkExpiry(topo *topology, result *checkResult) {
	all := topo.collectLabeledCerts()
	if len(all) == 0 {
		result.skip(noTLS)
	} else {
		result.detail = safeSprintf("%v", mapSlice(groupBy(all, func(d labeledCert) safeText { return d.kind }), func(kind []labeledCert) safeText {
			return safeSprintf("%v %v", kind[0].kind, slices.Min(mapSlice(kind, func(d labeledCert) time.Duration { return d.cert.NotAfter.Sub(topo.Now) })))
		}))
	}
	for _, config := range topo.Configs {
		for _, file := range filterSlice(config.Files, func(f CertificateFile) bool { return f.Problem != "" }) {
			result.addFinding(tlsUnreadable, Error, "etcd cannot load the files for --%v at %v", file.Setting.Name, file.Setting.Position).
				addEvidence("%v", file.Problem).addFixNote("Put the certificate, its own key and the CA where the settings say, all in PEM.")
		}
	}
	for _, d := range all {
		topo.reportValidityPeriod(result, d)
	}
}

func (topo *topology) reportValidityPeriod(result *checkResult, d labeledCert) {
	remaining := d.cert.NotAfter.Sub(topo.Now)
	// Agents renew their own certificates well before the last quarter of the validity period.
	willRenew := topo.Managed && (d.kind == "server" || d.kind == "peer") && remaining > d.cert.NotAfter.Sub(d.cert.NotBefore)/4
	var f *Finding
	switch {
	case remaining < 0:
		f = result.addFinding(tlsExpired, Error, "%v expired %v ago", d.label, -remaining)
	case d.cert.NotBefore.After(topo.Now):
		f = result.addFinding(tlsExpired, Error, "%v is not valid for another %v", d.label, d.cert.NotBefore.Sub(topo.Now)).
			addFixNote("Check the clocks of this machine and of the issuer.")
	case remaining < expiryWarningPeriod && !willRenew:
		f = result.addFinding(tlsExpiring, Warning, "%v expires in %v", d.label, remaining)
	default:
		return
	}
	f.addSubjects(d.subjects).addEvidence("%v is valid from %v to %v", d.cert.Subject, d.cert.NotBefore.UTC().Format(time.RFC3339), d.cert.NotAfter.UTC().Format(time.RFC3339))
	if d.kind == "CA" {
		f.addFixNote("Add a new CA to every member's CA files, restart them one at a time, and then reissue all certificates from it.")
		return
	}
	adviseReissue(f, "with the same names")
	if d.cert.Issuer.CommonName == "etcd-ca" {
		f.addFixNote("With kubeadm, on that machine:").addFixStep("kubeadm certs renew all")
	}
}

func listSANs(cert *x509.Certificate) []string {
	return slices.Concat(cert.DNSNames, mapSlice(cert.IPAddresses, net.IP.String))
}

func formatSAN(u URL) safeText {
	if u.Addr().IsValid() {
		return safeSprintf("IP:%v", u.Host)
	}
	return safeSprintf("DNS:%v", u.Host)
}

func checkCertificateNames(topo *topology, result *checkResult) {
	credentials := filterSlice(topo.collectCredentials(), func(c credential) bool { return !c.isUnverified() })
	if len(credentials) == 0 {
		result.skip(noTLS)
	}
	for _, c := range credentials {
		uncovered := filterSlice(c.dialled, func(t Target) bool {
			// Once a member list exists, peers dial only the URLs in it.
			isDialled := t.Role == RoleClient || t.Origin == FromMemberList || len(topo.members) == 0
			return isDialled && c.leaf().VerifyHostname(t.Host) != nil
		})
		if len(uncovered) == 0 {
			topo.reportUncoveredDomain(result, c)
			continue
		}
		severity := Error
		if c.port != nil && !slices.ContainsFunc(uncovered, func(t Target) bool { return t.Role == RoleClient && t.Origin != FromMemberList }) {
			severity = topo.computeLatentSeverity()
		}
		hosts := appendUnique(nil, mapSlice(uncovered, func(t Target) string { return t.Host })...)
		f := result.addFinding(tlsName, severity, "%v does not cover %v", c.formatLabel(), hosts).addSubjects(c.subjects).addEvidence("its names are: %v", listSANs(c.leaf()))
		if c.role == RoleClient && uncovered[0].IsLocal() {
			f.addEvidence("a TCP gateway passes TLS through, so each member's certificate must cover the gateway's address")
		}
		adviseReissue(f, "with %v added to its subjectAltName", appendUnique(nil, mapSlice(uncovered, func(t Target) safeText { return formatSAN(t.URL) })...))
	}
}

func (topo *topology) reportUncoveredDomain(result *checkResult, c credential) {
	// A peer port requests a client certificate if and only if its member has a peer CA file.
	if c.role != RolePeer || c.port == nil && c.roots != nil || c.port != nil && c.port.RequestsClientCert {
		return
	}
	for _, d := range topo.Domains {
		listed := slices.ContainsFunc(d.Sets, func(set *SRVSet) bool { return set.Role == RolePeer && set.TLS && hasRecords(set) })
		if !listed || c.leaf().VerifyHostname(d.Name) == nil {
			continue
		}
		severity := Error
		if topo.isFullyConnected() {
			severity = Info // The cluster was started from a static member list.
		}
		f := result.addFinding(tlsDomain, severity, "%v lacks %v, which peers that start with --discovery-srv verify it against", c.formatLabel(), d.Name).
			addSubjects(c.subjects).addEvidence("its names are: %v", listSANs(c.leaf())).addEvidence("the member has no --peer-trusted-ca-file")
		adviseReissue(f, "with DNS:%v added to its subjectAltName", d.Name)
		f.addFixNote("Or give every member --peer-trusted-ca-file, so that each is verified by its own name.")
		return
	}
}

func hasKeyUsage(cert *x509.Certificate, usage x509.ExtKeyUsage) bool {
	return len(cert.ExtKeyUsage)+len(cert.UnknownExtKeyUsage) == 0 || hasOverlap(cert.ExtKeyUsage, []x509.ExtKeyUsage{usage, x509.ExtKeyUsageAny})
}

// isRejectedAsClient reports whether c is a peer certificate that other peers would reject as a client certificate.
func (c credential) isRejectedAsClient() bool {
	isChecked := c.port == nil && c.roots != nil || c.port != nil && c.port.RequestsClientCert
	return c.role == RolePeer && isChecked && !hasKeyUsage(c.leaf(), x509.ExtKeyUsageClientAuth)
}

func checkKeyUsage(topo *topology, result *checkResult) {
	credentials := topo.collectCredentials()
	if len(credentials) == 0 {
		result.skip(noTLS)
		return
	}
	reportUsage := func(severity Severity, label safeText, cert *x509.Certificate, missingUsage safeText, subjects []string) {
		f := result.addFinding(tlsUsage, severity, "%v may not be used for %v", label, missingUsage).addSubjects(subjects).
			addEvidence("its extended key usage is %v", cert.ExtKeyUsage)
		adviseReissue(f, "with extendedKeyUsage = serverAuth, clientAuth")
	}
	for _, c := range credentials {
		switch {
		case !hasKeyUsage(c.leaf(), x509.ExtKeyUsageServerAuth):
			reportUsage(Error, c.formatLabel(), c.leaf(), "serverAuth", c.subjects)
		case !c.isRejectedAsClient() || slices.ContainsFunc(topo.Configs, func(c Config) bool { return c.Has("peer-client-cert-file") }):
		// If no peer certificate allows clientAuth but all members are connected, they most likely dial with other
		// certificates.
		case topo.isFullyConnected() && len(topo.findDisconnectedPairs()) == 0 && !slices.ContainsFunc(credentials, func(c credential) bool { return c.role == RolePeer && !c.isRejectedAsClient() }):
			result.skip("no peer certificate allows clientAuth, which works only with --peer-client-cert-file")
		default:
			reportUsage(topo.computeLatentSeverity(), c.formatLabel(), c.leaf(), "clientAuth, and without a --peer-client-cert-file the member dials its peers with it", c.subjects)
		}
	}
	if len(topo.ClientChain) > 0 && !hasKeyUsage(topo.ClientChain[0], x509.ExtKeyUsageClientAuth) {
		reportUsage(Error, "the client certificate", topo.ClientChain[0], "clientAuth", nil)
	}
}
