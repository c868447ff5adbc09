package pki

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"strings"
	"testing"
	"time"
)

// externalPKI is a user-provided PKI: one root CA, with one intermediate CA for clients and another for peers.
type externalPKI struct {
	t                      *testing.T
	dir                    pkiDir
	root, clientCA, peerCA *tls.Certificate
}

func newExternalPKI(t *testing.T) externalPKI {
	t.Helper()
	c := externalPKI{t: t, dir: pkiDir(t.TempDir())}
	c.root = c.newCA("root", nil)
	c.clientCA, c.peerCA = c.newCA("clients", c.root), c.newCA("peers", c.root)
	c.writeCA(clientCAName, c.root)
	c.writeCA(peerCAName, c.peerCA)
	c.writeLeafPair(serverName, newWildcardTemplate(x509.ExtKeyUsageServerAuth), c.clientCA, day)
	c.writeLeafPair(peerName, newWildcardTemplate(bothUsages...), c.peerCA, 2*day)
	c.writeLeafPair(adminName, newClientTemplate("ops", true), c.clientCA, 2*day)
	return c
}

func newWildcardTemplate(usages ...x509.ExtKeyUsage) *x509.Certificate {
	return &x509.Certificate{DNSNames: []string{"*." + testNaming.Domain}, ExtKeyUsage: usages}
}

func (c externalPKI) newCA(name string, parent *tls.Certificate) *tls.Certificate {
	ca, err := issueCertificate(&x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, KeyUsage: x509.KeyUsageCertSign}, parent, time.Now(), year)
	requireNoError(c.t, err)
	return ca
}

func (c externalPKI) writeCA(name string, ca *tls.Certificate) {
	writeFile(c.t, c.dir.certPath(name), string(encodeCertificates(ca.Leaf.Raw)))
}

func (c externalPKI) writeLeafPair(name string, template *x509.Certificate, ca *tls.Certificate, lifetime time.Duration) {
	cert, err := issueCertificate(template, ca, time.Now(), lifetime)
	requireNoError(c.t, err)
	key, err := encodeKey(cert.PrivateKey)
	requireNoError(c.t, err)
	writeFile(c.t, c.dir.certPath(name), string(encodeCertificates(cert.Leaf.Raw, ca.Leaf.Raw)))
	writeFile(c.t, c.dir.keyPath(name), string(key))
}

func (c externalPKI) requireRoles() {
	m := openTestMachine(c.t, c.dir)
	for role, client := range map[Role]*tls.Config{RoleAgent: m.PeerClientConfig(), RoleAdmin: NewAgentClientConfig(loadClientConfig(c.t, AdminFiles(string(c.dir))))} {
		state, err := runHandshake(c.t, m.AgentServerConfig(), client)
		requireNoError(c.t, err)
		if got := m.RoleOf(state); got != role {
			c.t.Errorf("role %d, want %d", got, role)
		}
	}
}

func TestUserProvidedIntermediatesAndWildcardsAccepted(t *testing.T) {
	c := newExternalPKI(t)
	requireNoError(t, CheckMachine(string(c.dir), testNaming, 7))
	c.requireRoles()
}

func TestUserProvidedRSAKeyAccepted(t *testing.T) {
	c := newExternalPKI(t)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	requireNoError(t, err)
	cert, err := signCertificate(newWildcardTemplate(bothUsages...), key, c.peerCA, time.Now(), day)
	requireNoError(t, err)
	writeFile(t, c.dir.certPath(peerName), string(encodeCertificates(cert.Raw)))
	writeFile(t, c.dir.keyPath(peerName), string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	c.requireRoles()
}

func TestUserProvidedFilesAcceptBOMAndCRLF(t *testing.T) {
	c := newExternalPKI(t)
	for name, text := range readDirFiles(t, string(c.dir)) {
		writeFile(t, c.dir.filePath(name), "\ufeff", strings.ReplaceAll(text, "\n", "\r\n"))
	}
	c.requireRoles()
}

func TestUserProvidedFileErrorsNameCause(t *testing.T) {
	for want, corrupt := range map[string]func(externalPKI){
		"server.key is not the key of": func(c externalPKI) {
			requireNoError(c.t, os.Rename(c.dir.keyPath(peerName), c.dir.keyPath(serverName)))
		},
		"peer.key: no such file":          func(c externalPKI) { requireNoError(c.t, os.Remove(c.dir.keyPath(peerName))) },
		"neither peer-ca.key":             func(c externalPKI) { requireNoError(c.t, os.Remove(c.dir.certPath(peerName))) },
		"needs the whole --pki directory": func(c externalPKI) { requireNoError(c.t, os.Remove(c.dir.certPath(peerCAName))) },
		"peer.crt holds no cert":          func(c externalPKI) { writeFile(c.t, c.dir.certPath(peerName), string(c.root.Leaf.Raw)) },
		"is larger than 1024 KiB":         func(c externalPKI) { writeFile(c.t, c.dir.certPath(peerName), strings.Repeat("x", maxFileSize+1)) },
		"ca.crt holds a damaged": func(c externalPKI) {
			validPEM := string(encodeCertificates(c.root.Leaf.Raw))
			writeFile(c.t, c.dir.certPath(clientCAName), validPEM, validPEM[:len(validPEM)/2])
		},
		"server.crt expired at": func(c externalPKI) {
			c.writeLeafPair(serverName, newWildcardTemplate(bothUsages...), c.clientCA, -time.Hour)
		},
		`peer.crt was signed by "CN=clien`: func(c externalPKI) { c.writeLeafPair(peerName, newWildcardTemplate(bothUsages...), c.clientCA, day) },
		"lacks the extended key usage clientAuth": func(c externalPKI) {
			c.writeLeafPair(peerName, newWildcardTemplate(x509.ExtKeyUsageServerAuth), c.peerCA, day)
		},
		"lacks the extended key usage serverAuth": func(c externalPKI) {
			c.writeLeafPair(serverName, newWildcardTemplate(x509.ExtKeyUsageClientAuth), c.clientCA, day)
		},
		"peer.crt does not cover etcd-2.etcd.example.test": func(c externalPKI) { c.writeLeafPair(peerName, newSlotsTemplate(2), c.peerCA, day) },
		"client.crt is not an admin":                       func(c externalPKI) { c.writeLeafPair(adminName, newClientTemplate("root", false), c.clientCA, day) },
		"would make every server an admin": func(c externalPKI) {
			template := newWildcardTemplate(bothUsages...)
			template.Subject.Organization = []string{AdminOrganization}
			c.writeLeafPair(serverName, template, c.clientCA, day)
		},
		"/ca.crt is or comes from a CA in": func(c externalPKI) { c.writeCA(peerCAName, c.root) },
		"so any client could act as a member": func(c externalPKI) {
			c.writeCA(clientCAName, c.clientCA)
			c.writeCA(peerCAName, c.root)
		},
		"client.crt is or comes from a CA in": func(c externalPKI) { c.writeLeafPair(adminName, newClientTemplate("ops", true), c.peerCA, day) },
	} {
		t.Run(want, func(t *testing.T) {
			c := newExternalPKI(t)
			corrupt(c)
			requireErrorContains(t, CheckMachine(string(c.dir), testNaming, 3), want)
		})
	}
}

func newSlotsTemplate(size int) *x509.Certificate {
	return &x509.Certificate{DNSNames: listClusterNames(testNaming)[:size], ExtKeyUsage: bothUsages}
}

func TestUserProvidedFilesReloadOnlyMatchingPair(t *testing.T) {
	c := newExternalPKI(t)
	m := openTestMachine(t, c.dir)
	requireRenewed(t, m, time.Now(), false)
	before, expiry := loadServerCert(t, m), m.Expiry()

	oldKey := readDirFiles(t, string(c.dir))["server.key"]
	c.writeLeafPair(serverName, newWildcardTemplate(bothUsages...), c.clientCA, 3*day)
	newKey := readDirFiles(t, string(c.dir))["server.key"]
	writeFile(t, c.dir.keyPath(serverName), oldKey)
	_, err := m.Renew(time.Now())
	requireErrorContains(t, err, "is not the key of")
	if !loadServerCert(t, m).Leaf.Equal(before.Leaf) {
		t.Fatal("etcd was given a certificate whose key does not match")
	}

	writeFile(t, c.dir.keyPath(serverName), newKey)
	requireRenewed(t, m, time.Now(), true)
	if loadServerCert(t, m).Leaf.Equal(before.Leaf) || !m.Expiry().After(expiry) {
		t.Error("the new pair is not in use")
	}
}

func TestUserProvidedNamesMustCoverClusterSize(t *testing.T) {
	c := newExternalPKI(t)
	c.writeLeafPair(peerName, newSlotsTemplate(3), c.peerCA, day)
	m := openTestMachine(t, c.dir)
	requireNoError(t, m.SetClusterSize(3))
	requireErrorContains(t, m.SetClusterSize(5), "does not cover etcd-3.")
	c.writeLeafPair(peerName, newSlotsTemplate(1), c.peerCA, day)
	_, err := m.Renew(time.Now())
	requireErrorContains(t, err, "does not cover etcd-1.")
}
