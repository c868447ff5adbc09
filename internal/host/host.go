// Package host holds an agent's settings, and opens what they name on this machine: the etcd binary, the data
// directory, the certificates, the address and the ports. The agent, `adopt` and the preflight checks share it.
package host

import (
	"crypto/tls"
	"log/slog"
	"net"
	"os"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/datadir"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/pki"
)

// Host is the resources that the Checks have opened so far.
type Host struct {
	Config Config
	Log    *slog.Logger
	Peers  *PeerList
	// ListRecords returns the answers of --dns-listen.
	ListRecords func() []cluster.RecordSet

	Binary etcd.Binary
	// BinaryFile is the file that was last checked. It is nil for the built-in etcd, or for a missing file.
	BinaryFile os.FileInfo
	DataDir    *datadir.Dir
	Machine    cluster.Machine
	Placement  cluster.Placement
	OnlySlot   *cluster.Slot

	// Certificates and the TLS configurations are nil for a cluster without TLS.
	Certificates                *pki.Machine
	EtcdTLS, PeerTLS, MemberTLS *tls.Config

	APIListeners, HealthListeners []net.Listener

	cleanups []func()
}

// New returns a Host with nothing open.
func New(config Config, log *slog.Logger) *Host {
	return &Host{Config: config, Log: log, Peers: newPeerList(config.Peers), DataDir: &datadir.Dir{}, ListRecords: func() []cluster.RecordSet { return nil }}
}
