package pki

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorate-io/quorate/internal/atomicfile"
	"github.com/quorate-io/quorate/internal/cluster"
)

// Machine holds one agent's certificates. It is safe for concurrent use.
//
// It never writes to the --pki directory.
type Machine struct {
	source, state pkiDir
	naming        cluster.Naming
	lifetime      time.Duration
	// peer is the agent's peer certificate, and member is the peer certificate of its etcd.
	server, peer, member, admin identity
	// cas holds the CAs that the agent trusts. loaded holds those that the running etcd trusts, or nil.
	cas, loaded atomic.Pointer[caBundles]
	renewError  atomic.Pointer[string]

	mu    sync.Mutex // Held while renewing, and for the fields below.
	addrs []netip.Addr
	hosts []string
	size  int
	// sourceSignature is the signature of the --pki directory when it was last read.
	sourceSignature string
}

// Files holds the paths for etcd's flags. A certificate and its key share one file, because etcd reads both at each
// handshake and must never see a mismatched pair.
type Files struct {
	CA, ServerCert, ServerKey string
	PeerCA, PeerCert, PeerKey string
}

// CheckMachine fails if an agent could not serve a cluster of size members with the certificates in sourceDir. It
// writes nothing.
func CheckMachine(sourceDir string, naming cluster.Naming, size int) error {
	m, err := readMachine(sourceDir, naming, DefaultMachineLifetime)
	if err != nil {
		return err
	}
	m.size = size
	return m.checkIdentities(m.trustedCAs(), time.Now())
}

// checkIdentities fails unless the directory gives every identity a certificate that is valid under cas.
func (m *Machine) checkIdentities(cas caBundles, now time.Time) error {
	for _, id := range m.identities() {
		if _, err := m.selectCert(id, cas, now); err != nil {
			return err
		}
	}
	return nil
}

// OpenMachine writes the machine's certificates to stateDir: issued with the CA keys in sourceDir, or copied from
// sourceDir if the user provided them. A lifetime of zero means the default. hosts are additional names to cover: an
// adopted member's previous names, and others that clients dial.
func OpenMachine(sourceDir, stateDir string, naming cluster.Naming, addrs []netip.Addr, lifetime time.Duration, hosts ...string) (*Machine, error) {
	m, err := readMachine(sourceDir, naming, cmp.Or(lifetime, DefaultMachineLifetime))
	if err != nil {
		return nil, err
	}
	m.state, m.addrs, m.hosts = pkiDir(stateDir), slices.Clone(addrs), hosts
	files := m.Files()
	m.server.loadPrevious(files.ServerCert)
	m.member.loadPrevious(files.PeerCert)
	if err := atomicfile.MkdirAll(stateDir, dirMode); err != nil {
		return nil, err
	}
	if _, err := m.Renew(time.Now()); err != nil {
		return nil, err
	}
	if err := m.trustedCAs().writeFiles(files); err != nil {
		return nil, err
	}
	return m, nil
}

func readMachine(sourceDir string, naming cluster.Naming, lifetime time.Duration) (*Machine, error) {
	m := &Machine{source: pkiDir(sourceDir), naming: naming, lifetime: lifetime, size: 1}
	m.server.name, m.server.role = serverName, cluster.ForClients
	m.admin.name, m.admin.role = adminName, cluster.ForClients
	m.peer.name, m.peer.role = peerName, cluster.ForAgents
	m.member.name, m.member.role = peerName, cluster.ForMembers
	cas, err := m.source.readBundles()
	m.cas.Store(&cas)
	return m, err
}

func (m *Machine) identities() []*identity {
	return []*identity{&m.server, &m.peer, &m.member, &m.admin}
}

// Files returns the paths for etcd's flags. The paths never change.
func (m *Machine) Files() Files {
	server, peer := m.state.filePath(serverName+".pem"), m.state.filePath(peerName+".pem")
	return Files{
		CA: m.state.certPath(clientCAName), ServerCert: server, ServerKey: server,
		PeerCA: m.state.certPath(peerCAName), PeerCert: peer, PeerKey: peer,
	}
}

// Renew reloads the directory's CAs. It then replaces each issued certificate that has at most a third of its lifetime
// left, the wrong names or the wrong CA, and each user-provided certificate whose files have changed. A certificate
// that fails stays unchanged, and does not block the others. Call Renew periodically, and when HasSourceChanged is
// true.
func (m *Machine) Renew(now time.Time) (renewed bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sourceSignature = m.source.computeDirSignature()
	err = m.reloadCAs(now)
	for _, id := range m.identities() {
		changed, renewErr := m.renewIdentity(id, now)
		renewed, err = renewed || changed, cmp.Or(err, renewErr)
	}
	var renewError *string
	if err != nil {
		renewError = new(err.Error())
	}
	m.renewError.Store(renewError)
	return renewed, err
}

func (m *Machine) renewIdentity(id *identity, now time.Time) (bool, error) {
	next, err := m.selectCert(id, m.trustedCAs(), now)
	if err != nil {
		return false, err
	}
	if id.path != "" {
		text, err := encodePair(next.Certificate)
		if err != nil {
			return false, err
		}
		if err := writeIfChanged(id.path, text, keyMode); err != nil {
			return false, err
		}
	}
	previous := id.current.Swap(next)
	return previous == nil || !previous.Leaf.Equal(next.Leaf), nil
}

// SetClusterSize fails if the certificates lack a host name of a cluster of size members, which user-provided
// certificates can. Otherwise Renew from now on rejects certificates that lack one.
func (m *Machine) SetClusterSize(size int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range []*identity{&m.server, &m.peer} {
		if err := checkSlotHostnames(m.source.certPath(id.name), id.current.Load().Leaf, m.naming, size); err != nil {
			return err
		}
	}
	m.size = size
	return nil
}

// Expiry returns the earliest expiry time of the certificates in use and their CAs.
func (m *Machine) Expiry() time.Time {
	var times []time.Time
	for _, id := range m.identities() {
		times = append(times, id.current.Load().expires)
	}
	return slices.MinFunc(times, time.Time.Compare)
}

// writeIfChanged writes text to path only if the contents differ, so that a restart needs no space on a full disk.
func writeIfChanged(path string, text []byte, mode os.FileMode) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, text) {
		return nil
	}
	if err := atomicfile.WriteFile(path, text, mode); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}
