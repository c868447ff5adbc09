package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// caBundles holds the CA certificates of a --pki directory by role, as read at one time.
type caBundles map[cluster.CARole]trustBundle

// caNames returns the base name of the CA files for each role.
func (f pkiDir) caNames() map[cluster.CARole]string {
	names := map[cluster.CARole]string{cluster.ForClients: clientCAName, cluster.ForAgents: peerCAName, cluster.ForMembers: memberCAName}
	if isMissing(f.certPath(memberCAName)) {
		names[cluster.ForMembers] = peerCAName
	}
	return names
}

func (f pkiDir) readBundles() (caBundles, error) {
	if err := f.checkUsable(); err != nil {
		return nil, err
	}
	if isMissing(f.certPath(peerCAName)) {
		return nil, fmt.Errorf("an agent needs the whole --pki directory, with a CA for peers: %s does not exist", f.certPath(peerCAName))
	}
	cas, names := caBundles{}, f.caNames()
	for _, role := range slices.Sorted(maps.Keys(names)) {
		var err error
		if cas[role], err = f.readTrustBundle(names[role]); err != nil {
			return nil, err
		}
	}
	return cas, cas.checkNotTrustedAsPeer(cas[cluster.ForClients].path, cas[cluster.ForClients].certs)
}

func (b caBundles) hasMemberCA() bool { return b[cluster.ForMembers].path != b[cluster.ForAgents].path }

// isCAShared reports whether etcd's peer port would accept a client certificate.
func (b caBundles) isCAShared() bool {
	return b.hasMemberCA() && slices.ContainsFunc(b[cluster.ForClients].certs, b[cluster.ForMembers].trusts)
}

func (b caBundles) writeFiles(files Files) error {
	return errors.Join(
		writeIfChanged(files.CA, encodeCertificates(extractDER(b[cluster.ForClients].certs)...), keyMode),
		writeIfChanged(files.PeerCA, encodeCertificates(extractDER(b[cluster.ForMembers].certs)...), keyMode))
}

func computeFingerprint(ca *x509.Certificate) cluster.Fingerprint {
	digest := sha256.Sum256(ca.RawSubjectPublicKeyInfo)
	return cluster.Fingerprint(hex.EncodeToString(digest[:8]))
}

func (t trustBundle) fingerprints() []cluster.Fingerprint {
	fingerprints := make([]cluster.Fingerprint, len(t.certs))
	for i, ca := range t.certs {
		fingerprints[i] = computeFingerprint(ca)
	}
	return fingerprints
}

func (m *Machine) trustedCAs() caBundles { return *m.cas.Load() }

// reloadCAs loads the directory's CAs, but only if every identity has a certificate that is valid under them, so that a
// partially copied directory never disconnects a running machine.
func (m *Machine) reloadCAs(now time.Time) error {
	cas, err := m.source.readBundles()
	isSameBundle := func(a, b trustBundle) bool {
		return a.path == b.path && slices.EqualFunc(a.certs, b.certs, (*x509.Certificate).Equal)
	}
	if err != nil || maps.EqualFunc(cas, m.trustedCAs(), isSameBundle) {
		return err
	}
	if err := m.checkIdentities(cas, now); err != nil {
		return err
	}
	m.cas.Store(&cas)
	return nil
}

// computeDirSignature returns a string that changes whenever a file in the directory changes. It follows symbolic
// links, which Kubernetes volumes use.
func (f pkiDir) computeDirSignature() string {
	entries, _ := os.ReadDir(string(f)) // Renew reports the error if the directory cannot be read.
	var signature strings.Builder
	for _, entry := range entries {
		if info, err := os.Stat(f.filePath(entry.Name())); err == nil {
			fmt.Fprintln(&signature, entry.Name(), info.Size(), info.ModTime().UnixNano())
		}
	}
	return signature.String()
}

// HasSourceChanged reports whether the --pki directory has changed since the last Renew. It does not read file
// contents.
func (m *Machine) HasSourceChanged() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.source.computeDirSignature() != m.sourceSignature
}

// PrepareEtcdFiles writes the directory's latest CAs for an etcd process that is about to start. etcd reads them only
// once, so until onExit is called the machine uses no certificate from any other CA.
func (m *Machine) PrepareEtcdFiles() (files Files, onExit func(), err error) {
	m.loaded.Store(nil)
	_, _ = m.Renew(time.Now()) // On failure the last valid files are used, and Trust reports the error.
	cas := m.trustedCAs()
	if err := cas.writeFiles(m.Files()); err != nil {
		return Files{}, nil, err
	}
	m.loaded.Store(&cas)
	return m.Files(), func() { m.loaded.CompareAndSwap(&cas, nil) }, nil
}

// Trust returns the CAs that the machine currently uses. It does no I/O.
func (m *Machine) Trust() *cluster.Trust {
	cas, loaded := m.trustedCAs(), m.loaded.Load()
	report := &cluster.Trust{CAs: map[cluster.CARole]cluster.CAUse{}, Shared: cas.isCAShared() || loaded != nil && loaded.isCAShared()}
	for _, id := range m.identities() {
		use := report.CAs[id.role]
		use.Signers = slices.Compact(append(use.Signers, id.current.Load().signer))
		use.Trusted = cas[id.role].fingerprints()
		if loaded != nil {
			use.Loaded = (*loaded)[id.role].fingerprints()
		}
		report.CAs[id.role] = use
	}
	if problem := m.renewError.Load(); problem != nil {
		report.Problem = *problem
	}
	return report
}
