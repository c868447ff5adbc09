package host

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// Config is an agent's settings.
type Config struct {
	Naming cluster.Naming
	// Size has passed cluster.CheckSize, or is zero for --size auto.
	Size         int
	Expect       int
	AwaitRestore bool
	DataDir      string
	// RequireMount makes the agent wait until DataDir is a mount point.
	RequireMount bool
	// PKI is empty for a cluster without TLS.
	PKI          string
	CertLifetime time.Duration
	// ServerNames are other names that clients dial.
	ServerNames []string

	// Addrs are the machine's own, at most one of each family. With none, the agent detects them.
	Addrs       []netip.Addr
	AgentPort   uint16
	MetricsPort uint16
	Peers       []PeerEntry
	// Machines replaces Peers when --peers names a platform. Volumes is set with --volumes.
	Machines  cloud.Machines
	Volumes   cloud.VolumeManager
	ListEvery time.Duration

	// Provider is nil if the DNS records are managed externally.
	Provider       dns.Provider
	NoSRV          bool
	TTL            time.Duration
	CheckZoneEvery time.Duration
	DNSListen      string

	// Backup is nil without --backup.
	Backup  *backup.Store
	Backups BackupConfig

	ReplaceAfter    time.Duration
	DefragmentAfter time.Duration
	EtcdBinary      string
	EtcdFlags       []string
}

// Validate returns an error for the first setting that is invalid on any machine.
func (c Config) Validate() error {
	if err := c.Naming.Validate(); err != nil {
		return err
	}
	if err := c.validateGroup(); err != nil {
		return err
	}
	ports := map[uint16]bool{c.Naming.ClientPort: true, c.Naming.PeerPort: true, c.MetricsPort: true, c.AgentPort: true}
	switch {
	case c.DataDir == "":
		return errors.New("--data-dir is empty: give the directory in which this machine keeps its data")
	case c.Naming.TLS && c.PKI == "":
		return errors.New("--pki must be given: make the directory once with `quorate init --pki DIR` and copy it to every machine, or choose plain text with --insecure")
	case !c.Naming.TLS && c.PKI != "":
		return errors.New("--insecure means plain text, which uses no certificates: drop it, or drop --pki")
	case len(ports) < 4 || ports[0]:
		return errors.New("--client-port, --peer-port, --metrics-port and --agent-port must be four different ports, and not 0")
	case c.ReplaceAfter < view.MinReplaceAfter:
		return fmt.Errorf("--replace-after %s would take an election for a death: give at least %s", c.ReplaceAfter, view.MinReplaceAfter)
	case c.DefragmentAfter < 0:
		return fmt.Errorf("--defrag-after %s is negative: give a time, or 0 to defragment only on `quorate defrag`", c.DefragmentAfter)
	case c.TTL < time.Second || c.TTL > 24*time.Hour:
		return fmt.Errorf("--dns-ttl %s is out of range: give between 1s and 24h", c.TTL)
	case c.CheckZoneEvery < time.Second:
		return fmt.Errorf("--dns-check-interval %s is too short: give at least 1s", c.CheckZoneEvery)
	case c.CertLifetime < minCertLifetime:
		return fmt.Errorf("--cert-lifetime %s leaves no time to renew: give at least %s", c.CertLifetime, minCertLifetime)
	}
	for _, peer := range c.Peers {
		if peer.Port == c.Naming.ClientPort || peer.Port == c.Naming.PeerPort {
			return fmt.Errorf("--peers gives %s with %d, which is a port of etcd: leave it out, or give the agent's", peer.Host, peer.Port)
		}
	}
	if len(c.EtcdFlags) > 0 && !strings.HasPrefix(c.EtcdFlags[0], "-") {
		return fmt.Errorf("unexpected argument %q: put commas between the entries of a list, and -- before etcd's own flags", c.EtcdFlags[0])
	}
	return checkAddrs(c.Addrs)
}

// validateGroup checks the settings that say which machines there are, and how many.
func (c Config) validateGroup() error {
	switch {
	case len(c.Peers) == 0 && c.Machines == nil && c.Size > 1 && !c.hasCompareAndSwap():
		return errors.New("--peers must be given, so that the agents can find each other: list the machines, as in --peers 10.0.0.1,10.0.0.2,10.0.0.3")
	case len(c.Peers) > view.MaxPeers:
		return fmt.Errorf("--peers has %d entries, and at most %d are allowed: list only the machines of this cluster", len(c.Peers), view.MaxPeers)
	case c.Expect != 0 && (c.Expect < max(c.Size, 1) || c.Expect > view.MaxPeers):
		return fmt.Errorf("--expect %d is out of range: give how many machines there are at the bootstrap, from --size to %d", c.Expect, view.MaxPeers)
	case c.Machines != nil && c.Size == 0 && !c.Machines.HasCapacity():
		return errors.New("--size auto follows a group's desired capacity, and the tag or label in --peers has none: give 1, 3, 5 or 7")
	case c.Machines != nil && c.ListEvery < time.Second:
		return fmt.Errorf("--peers-interval %s is too short: give at least 1s", c.ListEvery)
	}
	return nil
}

func (c Config) hasCompareAndSwap() bool { return c.Provider != nil && c.Provider.CanCompareAndSwap() }

// Settings returns the part of c that agents report.
func (c Config) Settings() cluster.Settings {
	return cluster.Settings{
		Naming: c.Naming, Size: c.Size, AutoSize: c.Size == 0, Expect: c.Expect,
		Publishes: c.Provider != nil, NoSwap: c.Provider != nil && !c.hasCompareAndSwap(), NoSRV: c.NoSRV, Serves: c.DNSListen != "",
		BacksUp: c.Backup != nil, Encrypts: len(c.Backups.Recipients) > 0,
	}
}

const minCertLifetime = 10 * time.Second
