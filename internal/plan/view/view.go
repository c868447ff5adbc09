// Package view holds the inputs that every part of the planner shares, and the queries on them.
// Only the root package plan writes to a View. Each other part keeps its own state in its own package.
package view

import (
	"net/netip"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

// Config is the part of the agent's settings that decisions depend on.
type Config struct {
	cluster.Settings
	Machine      cluster.Machine
	Placement    cluster.Placement
	OnlySlot     *cluster.Slot
	ReplaceAfter time.Duration
	TTL          uint32
	// SystemDNS is set for an etcd that resolves its peers through DNS, not through the agent's host table.
	SystemDNS bool
	// ZoneCheckInterval is how often an idle leader compares the DNS records with the membership.
	ZoneCheckInterval time.Duration
	// ListInterval is how often an idle leader lists the machines. It is zero without a platform.
	ListInterval time.Duration
	// BackupInterval is --backup-interval.
	BackupInterval time.Duration
	// AwaitsRestore forbids a bootstrap that no operator has requested.
	AwaitsRestore bool
	// Quota is etcd's limit on its database size. Compacts is set unless the user's flags set the history retention.
	Quota    int64
	Compacts bool
	// DefragmentAfter is how long a database must be fragmented before it is defragmented. Zero disables that.
	DefragmentAfter time.Duration
}

// HasPlatform reports whether --peers names a cloud or Kubernetes.
func (c *Config) HasPlatform() bool { return c.ListInterval > 0 }

// IsPod reports whether the machine is a Kubernetes Pod, which can hold only one slot.
func (c *Config) IsPod() bool { return c.OnlySlot != nil }

// Observation is the state that the caller samples for each decision.
type Observation struct {
	// Nonce is 12 or more random letters and digits, new for each observation.
	Nonce string
	Data  cluster.DataState
	// LogCluster and LogMember are the IDs in etcd's raft log. They are zero if there is no readable log.
	LogCluster, LogMember cluster.ID
	// DataFormat is the minor version of etcd's storage format, or zero. FreeBytes is the free space on its disk.
	DataFormat int
	FreeBytes  int64
	// HasCorruptAlarm is set while a CORRUPT alarm names this member, whether or not its etcd runs.
	HasCorruptAlarm bool
	// Image is the staged restore image, if there is one.
	Image *cluster.RestoreImage
	// Etcd.Working is set while the process uses CPU or disk.
	Etcd cluster.Etcd
	// Members is the member list from this agent's own etcd.
	Members *cluster.Membership
	Binary  Binary
	// StaticPeers are the addresses of a static --peers, and UnresolvedPeers its names that do not resolve.
	StaticPeers     []netip.AddrPort
	UnresolvedPeers []string
	// Callers are the agents that have recently requested this agent's report.
	Callers []netip.AddrPort
	Peers   []Peer
	Probes  map[cluster.ID]Probe
	// Stopping is set once the agent has been told to stop.
	Stopping bool
	// TerminateBy is when the platform will terminate the machine. It is zero until there is notice of that.
	TerminateBy time.Time
}

// Binary is the etcd that the agent would start now.
type Binary struct {
	Version string
	// Problem is why it cannot be run at all.
	Problem string
	// Checking is set from when its file is replaced until the other fields describe the new one.
	Checking bool
}

// Peer is an address at which there may be an agent.
type Peer struct {
	Addr netip.AddrPort
	// AskedAt is when the last finished request began, so Report was true at some time after it.
	// It is zero until a request has finished.
	AskedAt time.Time
	// Report is nil if that request failed, and Error is why.
	Report *cluster.Report
	Error  string
	// Mismatch means that an agent answered, and that the two do not trust each other.
	Mismatch bool
	// BareEtcd means that no agent answered, and that something listens on etcd's peer port there.
	BareEtcd bool
}

// Probe is the last finished attempt to reach a member's peer port.
type Probe struct {
	Addr    netip.Addr
	AskedAt time.Time
	// Answered means that an etcd answered with the expected cluster ID.
	Answered bool
	// Stuck means that it answered, and then failed a linearizable read. That read is tried only
	// while its agent does not answer either, as when their disk hangs.
	Stuck bool
}

// View is one agent's knowledge at one instant.
type View struct {
	Now    time.Time
	Config Config
	State  cluster.PersistentState
	// DiskError is why the last save of State failed. No save is attempted before SaveRetryAt.
	DiskError   string
	SaveRetryAt time.Time
	Observation
	Zone     DNSCache
	Platform PlatformCache

	// Self is this agent's report, apart from its current decision.
	Self *cluster.Report
	// Reports are the fresh reports of agents with this Naming, including Self, in address order.
	Reports cluster.Reports
	// SameCluster are the Reports whose state is of the same cluster as State.
	SameCluster cluster.Reports
}

// SetSelf stores self, and derives Reports and SameCluster.
func (v *View) SetSelf(self *cluster.Report) {
	v.Self = self
	v.Reports = append(make(cluster.Reports, 0, 1+len(v.Peers)), self)
	for _, p := range v.Peers {
		if v.IsFresh(p) && p.Report.Settings.Naming == v.Config.Naming && v.Reports.At(p.Report.Machine.Agent) == nil {
			v.Reports = append(v.Reports, p.Report)
		}
	}
	slices.SortFunc(v.Reports, func(a, b *cluster.Report) int { return a.Machine.Agent.Compare(b.Machine.Agent) })
	v.SameCluster = v.Reports.InCluster(v.State.Identity())
}

// Since returns the time that has passed since t, or zero if t is the zero time.
func (v *View) Since(t time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	return v.Now.Sub(t)
}

// UpdateTimer sets *since to Now when condition becomes true, and clears it when condition is false.
func (v *View) UpdateTimer(since *time.Time, condition bool) {
	switch {
	case !condition:
		*since = time.Time{}
	case since.IsZero():
		*since = v.Now
	}
}

// IsRunning reports whether the local etcd process exists.
func (v *View) IsRunning() bool { return v.Etcd.State != cluster.EtcdStopped }

// CanSave reports whether the backoff after a failed save has ended.
func (v *View) CanSave() bool { return !v.Now.Before(v.SaveRetryAt) }

// NewDiskID returns a random disk ID.
func (v *View) NewDiskID() cluster.DiskID { return cluster.DiskID(v.Nonce[:12]) }

// IsFresh reports whether p has a report that is at most ReportLifetime old.
func (v *View) IsFresh(p Peer) bool { return p.Report != nil && v.Since(p.AskedAt) <= ReportLifetime }

// HasAsked reports whether the agent at addr has recently answered, or failed to.
func (v *View) HasAsked(addr netip.AddrPort) bool {
	return addr == v.Config.Machine.Agent || slices.ContainsFunc(v.Peers, func(p Peer) bool { return p.Addr == addr && v.hasResult(p) })
}

// HasAskedAll must guard each conclusion of the form "no agent has".
func (v *View) HasAskedAll() bool {
	return !slices.ContainsFunc(v.Peers, func(p Peer) bool { return !v.hasResult(p) })
}

func (v *View) hasResult(p Peer) bool {
	if p.Report != nil {
		return v.IsFresh(p)
	}
	return !p.AskedAt.IsZero() && v.Since(p.AskedAt) <= SuspendThreshold
}

// FormatAddr returns addr without its port if that is the port of this agent.
func (v *View) FormatAddr(addr netip.AddrPort) string {
	if addr.Port() == v.Config.Machine.Agent.Port() {
		return addr.Addr().String()
	}
	return addr.String()
}

// FindUnmanagedEtcd names a listed machine that runs etcd without an agent, unless this agent knows the members.
func (v *View) FindUnmanagedEtcd() reason.Reason {
	for _, p := range v.Peers {
		if p.BareEtcd && v.State.MayOverlookUnmanaged() && slices.Contains(v.Config.Listed, p.Addr) {
			return reason.UnmanagedEtcdListening.With(reason.Args{Machine: v.FormatAddr(p.Addr)})
		}
	}
	return reason.None
}

// IsPublishedAt reports whether the DNS name of slot has the address of r.
func (v *View) IsPublishedAt(slot cluster.Slot, r *cluster.Report) bool {
	return slices.Contains(v.Zone.Sets.Addrs(v.Config.Naming.SlotHost(slot)), r.Machine.Agent.Addr())
}

// ShouldPublish reports whether the agent has --dns, and its cluster is not isolated.
func (v *View) ShouldPublish() bool { return v.Config.Publishes && !v.State.IsIsolated() }

// HasImageFor reports whether the staged image is for the cluster of record.
func (v *View) HasImageFor(record cluster.Record) bool {
	return v.Image != nil && v.Image.Token == record.Token
}
