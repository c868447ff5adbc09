// Package doctor diagnoses the problems of an etcd cluster and proposes fixes.
//
// Package probe gathers Facts. Diagnose, which does no I/O, converts them into a Report.
package doctor

import (
	"crypto/x509"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/doctor/etcdconf"
)

// Facts holds all observations of one run.
type Facts struct {
	Now time.Time
	// Live is true if endpoints were given, so etcd is expected to be running.
	Live bool
	// Managed is true if Quorate's agents run the cluster.
	Managed bool

	Domains []*Domain
	Names   map[string]*Name
	// Reverse maps an address to the names that each of several reverse lookups returned.
	Reverse map[netip.Addr][][]string

	Targets []Target
	Ports   []*Port
	// ConsistencyChecks has one entry for each group of members that follow the same leader.
	ConsistencyChecks []ConsistencyCheck
	// IdleWatches is nil unless --idle-watch was given.
	IdleWatches []IdleWatch

	// Roots is nil if the system's CAs are trusted.
	Roots       *x509.CertPool
	ClientChain []*x509.Certificate
	// EtcdctlFlags and QuorateFlags are the flags that etcdctl and quorate need to connect as this run did.
	EtcdctlFlags, QuorateFlags []string

	Configs    []Config
	Unreadable []*etcdconf.Error
	// Backups has an entry for each agent with --backup whose metrics could be read.
	Backups []Backups
	// Agent is nil unless an agent's settings were given.
	Agent *Agent
}

// URL identifies a port by scheme, host and number. Host is a canonical name or an IP address.
type URL struct {
	TLS  bool
	Host string
	Port uint16
}

// ParseURL parses an http or https URL with a port, which is the only kind that etcd dials over TCP.
func ParseURL(rawURL string) (URL, bool) {
	u, err := url.Parse(rawURL)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return URL{}, false
	}
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	return URL{u.Scheme == "https", cluster.CanonicalName(u.Hostname()), uint16(port)}, err == nil
}

// ParseURLs parses rawURLs and omits those that ParseURL rejects, such as Unix sockets.
func ParseURLs(rawURLs []string) []URL {
	var urls []URL
	for _, rawURL := range rawURLs {
		if u, ok := ParseURL(rawURL); ok {
			urls = append(urls, u)
		}
	}
	return urls
}

func (u URL) hostPort() string { return net.JoinHostPort(u.Host, strconv.Itoa(int(u.Port))) }

func (u URL) String() string {
	if u.TLS {
		return "https://" + u.hostPort()
	}
	return "http://" + u.hostPort()
}

// Addr returns Host if it is an IP address, and otherwise an invalid address.
func (u URL) Addr() netip.Addr {
	addr, _ := netip.ParseAddr(u.Host)
	return addr.Unmap()
}

// IsLocal reports whether Host is localhost, a loopback address or an unspecified address.
func (u URL) IsLocal() bool {
	return u.Host == "localhost" || u.Addr().IsLoopback() || u.Addr().IsUnspecified()
}

// Role is the purpose of a port.
type Role string

// The roles of etcd's ports.
const (
	RoleClient  Role = "client"
	RolePeer    Role = "peer"
	RoleMetrics Role = "metrics"
)

// Origin is the source of a target.
type Origin int

// The origins of targets.
const (
	Given Origin = iota
	FromSRV
	FromMemberList
	// Guessed targets may reveal more of a cluster, but are not expected to answer.
	Guessed
)

// Target is a URL to probe.
type Target struct {
	URL
	Role   Role
	Origin Origin
}

// Outcome is the result of probing a port.
type Outcome int

// The outcomes of probing a port.
const (
	// Unfinished probes were interrupted, and are inconclusive.
	Unfinished Outcome = iota
	Unreachable
	Refused
	// Unresponsive ports accept a connection and then send no response.
	Unresponsive
	// ClientCertRejected ports requested a client certificate and then closed the connection.
	ClientCertRejected
	// NotEtcd ports belong to a program other than etcd.
	NotEtcd
	Answered
)

// Port is the result of probing one address of a target's host.
type Port struct {
	// URL has the scheme that the port actually uses.
	URL
	IP      netip.Addr
	Outcome Outcome
	// Problem is the error message for any outcome other than Answered.
	Problem string
	// Role is the role of the port that answered.
	Role Role
	Handshake

	ClusterID      cluster.ID
	Members        []Member
	Version        string
	ClusterVersion string
	Status         *Status
	Metrics        *Metrics
	Alarms         []Alarm
	// Denied is true if etcd auth denied access to some of the fields above.
	Denied bool
	// BadPassword is true if etcd rejected the user name and password.
	BadPassword bool
	// PasswordWithheld is true if a password was given but not sent, because the port is not trusted.
	PasswordWithheld bool
	// UnresponsivePeers, set only for the leader, are the members that it is connected to but received nothing from
	// during the run.
	UnresponsivePeers []cluster.ID
	// Read is the result of a linearizable read.
	Read Read
}

// Handshake holds what a port sent in the TLS handshake.
type Handshake struct {
	Chain []*x509.Certificate
	// RequestsClientCert is true if the port requested a client certificate. Issuers then holds the raw names of the
	// CAs that it trusts.
	RequestsClientCert bool
	Issuers            [][]byte
}

// Read is the result of a linearizable read, in which a member confirms with a majority that it is up to date.
type Read int

// The results of a linearizable read.
const (
	ReadUntried Read = iota
	ReadFailed
	ReadDone
)

// Member is an entry of a member list.
type Member struct {
	ID         cluster.ID
	Name       string
	PeerURLs   []string
	ClientURLs []string
	IsLearner  bool
}

// Status is a member's response to the Status RPC.
type Status struct {
	MemberID, Leader       cluster.ID
	Committed, Applied     uint64
	Revision               int64
	Size, SizeInUse, Quota int64
	IsLearner              bool
}

// Alarm is raised by one member and stops writes on all.
type Alarm struct {
	// MemberID is zero if etcd did not report it.
	MemberID cluster.ID
	NoSpace  bool
}

// Metrics holds the values from a member's /metrics that the checks use.
type Metrics struct {
	MemberID               cluster.ID
	Version                string
	HasLeader, IsLeader    bool
	Defragmenting          bool
	Size, SizeInUse, Quota int64
	// Connected lists the peers to which the member reports an active stream.
	Connected []cluster.ID
	// Received counts the bytes from each peer.
	Received      map[cluster.ID]float64
	Fsync, Commit Histogram
	// HashedRevision is the revision of a compaction whose hash the member still stores, or zero.
	HashedRevision int64
}

// Histogram counts operations by duration.
type Histogram struct {
	Count   uint64
	Buckets []Bucket
}

// Bucket counts the operations that took at most Limit.
type Bucket struct {
	Limit time.Duration
	Count uint64
}

// ConsistencyCheck compares the data of members that follow the same leader.
type ConsistencyCheck struct {
	// Samples were taken sequentially, each after a linearizable read, so their revisions must not decrease.
	Samples []Sample
	Hashes  []Hash
	// NoHashesReason explains why Hashes is empty.
	NoHashesReason string
}

// Sample is a member's revision at one moment.
type Sample struct {
	MemberID cluster.ID
	Revision int64
}

// Hash is the hash of a member's keys from revision From to revision To.
type Hash struct {
	MemberID cluster.ID
	From, To int64
	Sum      uint32
}

// IdleWatch is the result of leaving a watch without traffic.
type IdleWatch struct {
	URL  URL
	Idle time.Duration
	// Started is false if no watch could be opened.
	Started bool
	// Problem is empty if the watch stayed open.
	Problem string
}

// Config holds a member's settings and the state of the local files that they name.
type Config struct {
	etcdconf.Member
	// The remaining fields are set only if the member's peer URL points to this machine. EmptyDataDir is the member's
	// data directory, if that is missing or has no WAL.
	EmptyDataDir string
	Files        []CertificateFile
}

// CertificateFile is a certificate that a member's settings name.
type CertificateFile struct {
	Role    Role
	Setting etcdconf.Setting
	Chain   []*x509.Certificate
	// Roots is nil if the settings name no CA file.
	Roots   *x509.CertPool
	Problem string
}
