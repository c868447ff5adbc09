package doctor

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/hex"
	"slices"
	"strings"
)

var (
	tlsUntrusted = &findingCode{id: "tls-untrusted", meaning: "A server's certificate does not lead to the CA that was given."}
	tlsRejected  = &findingCode{id: "tls-client-rejected", hides: []*findingCode{endpointDown, memberUnreachable, memberOutOfReach},
		meaning: "A client port refuses the doctor's certificate, or wants one."}
	tlsPeerCA = &findingCode{id: "tls-peer-untrusted", hides: peerRejectionSymptoms,
		meaning: "A peer's certificate comes from a CA that another member has not loaded. etcd reads CA files only as it starts."}
	tlsPeerAddress = &findingCode{id: "tls-peer-address", hides: peerRejectionSymptoms,
		meaning: "etcd checks the address that a peer calls from against its certificate, and a wildcard passes only through reverse DNS."}
	tlsSharedCA = &findingCode{id: "tls-shared-ca",
		meaning: "In a cluster that agents have adopted, the peer ports still trust the clients' CA, so any client can act as a member."}
)

var trustChecks = []check{
	{"clients and members trust each other", []*findingCode{tlsUntrusted, tlsRejected}, checkClientTrust},
	{"members accept each other's certificates", []*findingCode{tlsPeerCA, tlsPeerAddress}, checkPeerTrust},
	{"no client can pass for a member", []*findingCode{tlsSharedCA}, checkSeparateCAs},
}

// checkSeparateCAs skips unmanaged clusters, where a single CA is common and no command separates it.
func checkSeparateCAs(topo *topology, result *checkResult) {
	listIssuers := func(role Role) (issuers []string) {
		for _, c := range filterSlice(topo.collectCredentials(), func(c credential) bool { return c.role == role && c.port != nil }) {
			issuers = appendUnique(issuers, mapSlice(c.port.Issuers, formatDistinguishedName)...)
		}
		return issuers
	}
	peerIssuers, clientIssuers := listIssuers(RolePeer), listIssuers(RoleClient)
	shared := filterSlice(peerIssuers, func(issuer string) bool { return slices.Contains(clientIssuers, issuer) })
	switch {
	case !topo.Managed:
		result.skip("no agents with TLS")
	case len(peerIssuers) == 0:
		result.skip("no peer port showed which CAs it trusts")
	case len(shared) > 0:
		result.addFinding(tlsSharedCA, Warning, "any client certificate can act as a peer").addEvidence("client ports and peer ports both trust: %v", shared).
			addFixNote("Once the adoption is finished, give the members a CA of their own. This is the first step, and says what follows:").
			addFixStep("%v", topo.formatQuorateCommand("rotate-ca trust --keep-client-ca"))
	}
}

func checkClientTrust(topo *topology, result *checkResult) {
	if !slices.ContainsFunc(topo.collectCredentials(), func(c credential) bool { return c.role == RoleClient && c.port != nil }) {
		result.skip(noTLS)
	}
	var untrusted, rejecting *Finding
	for _, c := range topo.collectCredentials() {
		// The CA file in the settings verifies clients, and need not be the issuer of the server certificate.
		if c.role != RoleClient || c.port == nil {
			continue
		}
		if _, err := buildTrustedChain(c.chain, c.roots, topo.Now); err != nil {
			if untrusted == nil {
				untrusted = result.addFinding(tlsUntrusted, Error, "a member's certificate does not come from a CA that this client trusts").
					addFixNote("Give the certificate of its issuer, and have the member serve any intermediates after its own:").addFixStep("--cacert=FILE")
			}
			untrusted.addEvidence("%v is issued by %v: %v", c.formatLabel(), c.leaf().Issuer, err)
		}
		if c.port.Outcome == ClientCertRejected {
			if rejecting == nil {
				rejecting = topo.reportRejection(result)
			}
			rejecting.addSubjects(c.subjects).addEvidence("%v trusts: %v", c.port.formatLocation(), mapSlice(c.port.Issuers, formatDistinguishedName))
		}
	}
}

func (topo *topology) reportRejection(result *checkResult) *Finding {
	if len(topo.ClientChain) == 0 {
		return result.addFinding(tlsRejected, Error, "etcd wants a client certificate, and none was given").
			addFixNote("Give one from a CA that the members trust:").addFixStep("--cert=FILE --key=FILE")
	}
	return result.addFinding(tlsRejected, Error, "etcd refuses the client certificate").
		addEvidence("%v is issued by %v", topo.ClientChain[0].Subject, topo.ClientChain[0].Issuer).
		addFixNote("Use one from a CA that the members trust. If its CA is new in their --trusted-ca-file, restart them one at a time: they read it only as they start.")
}

func formatDistinguishedName(raw []byte) string {
	var name pkix.RDNSequence
	if _, err := asn1.Unmarshal(raw, &name); err != nil {
		return hex.EncodeToString(raw)
	}
	return name.String()
}

func checkPeerTrust(topo *topology, result *checkResult) {
	peers := filterSlice(topo.collectCredentials(), func(c credential) bool { return c.role == RolePeer })
	verifying := filterSlice(peers, func(c credential) bool { return c.port != nil && c.port.RequestsClientCert })
	switch {
	case len(topo.collectCredentials()) == 0:
		result.skip(noTLS)
	case len(peers) == 0:
		result.skip("no peer port with TLS seen")
	case len(verifying) == 0 && peers[0].port != nil:
		result.skip("peer ports ask for no certificate")
	}
	for _, c := range peers {
		if c.port == nil && c.roots != nil {
			if _, err := buildTrustedChain(c.chain, c.roots, topo.Now); err != nil {
				result.addFinding(tlsPeerCA, Error, "%v does not come from the CA in its own --peer-trusted-ca-file", c.formatLabel()).addSubjects(c.subjects).
					addEvidence("it is issued by %v: %v", c.leaf().Issuer, err).addFixNote("Issue all peer certificates from the CA that every member trusts.")
			}
		}
	}
	for _, c := range verifying {
		topo.reportUnknownIssuer(result, c, verifying)
		topo.reportSourceAddress(result, c)
	}
	topo.reportSameNameCAs(result, verifying)
}

func (topo *topology) reportUnknownIssuer(result *checkResult, c credential, peers []credential) {
	rejecting := filterSlice(peers, func(other credential) bool {
		return other.port.IP != c.port.IP && len(other.port.Issuers) > 0 && !slices.ContainsFunc(c.chain, func(cert *x509.Certificate) bool {
			return slices.ContainsFunc(other.port.Issuers, func(issuer []byte) bool { return bytes.Equal(issuer, cert.RawIssuer) })
		})
	})
	if len(rejecting) == 0 {
		return
	}
	f := result.addFinding(tlsPeerCA, Error, "%v comes from a CA that other members have not loaded, so new connections fail", c.formatLabel()).
		addSubjects(c.subjects).addEvidence("it is issued by %v", c.leaf().Issuer).
		addFixNote("Put that CA in each member's --peer-trusted-ca-file, and restart them one at a time: they read it only as they start.")
	for _, other := range rejecting {
		f.addEvidence("%v trusts: %v", other.port.formatLocation(), mapSlice(other.port.Issuers, formatDistinguishedName))
	}
}

// reportSameNameCAs reports CAs with the same name and different keys, as when each machine has generated its own.
func (topo *topology) reportSameNameCAs(result *checkResult, peers []credential) {
	if topo.isFullyConnected() {
		return
	}
	for _, sameIssuer := range groupBy(peers, func(c credential) string { return string(c.leaf().RawIssuer) }) {
		if len(groupBy(sameIssuer, func(c credential) string { return string(c.leaf().AuthorityKeyId) })) < 2 {
			continue
		}
		f := result.addFinding(tlsPeerCA, Error, "the peer certificates come from different CAs that are all called %v", sameIssuer[0].leaf().Issuer).
			addFixNote("Copy one CA to every machine, reissue the certificates from it, and restart the members.")
		for _, c := range sameIssuer {
			f.addSubjects(c.subjects).addEvidence("%v is signed with the key %v", c.formatLabel(), hex.EncodeToString(c.leaf().AuthorityKeyId))
		}
	}
}

// reportSourceAddress repeats the check that etcd's peer listener makes on a client's source address. It assumes that
// the member dials from the address that it listens on.
func (topo *topology) reportSourceAddress(result *checkResult, c credential) {
	leaf, addr := c.leaf(), c.port.IP
	answers := topo.Reverse[addr]
	resolvesToAddr := func(name string) bool {
		return slices.Contains(topo.ResolveURL(URL{Host: strings.ToLower(name)}), addr)
	}
	if topo.Managed || len(answers) == 0 || leaf.VerifyHostname(addr.String()) == nil || slices.ContainsFunc(leaf.DNSNames, resolvesToAddr) {
		return
	}
	failing := filterSlice(answers, func(names []string) bool {
		return !slices.ContainsFunc(names, func(name string) bool {
			return slices.ContainsFunc(leaf.DNSNames, func(san string) bool {
				return san == name || strings.HasPrefix(san, "*.") && strings.HasSuffix(name, san[1:])
			})
		})
	})
	if len(failing) == 0 {
		return
	}
	severity := topo.computeLatentSeverity()
	if len(failing) == len(answers) && topo.isFullyConnected() {
		severity = Info // The members must be skipping the check, or using different DNS data.
	}
	f := result.addFinding(tlsPeerAddress, severity, "peers refuse calls from %v whenever its reverse look-up does not match its certificate", addr).
		addSubjects(c.subjects).addEvidence("the names in %v are: %v", c.formatLabel(), listSANs(leaf)).
		addEvidence("%v of %v reverse look-ups gave: %v", len(failing), len(answers), failing[0])
	adviseReissue(f, "with %v added to its subjectAltName", formatSAN(c.port.URL))
}
