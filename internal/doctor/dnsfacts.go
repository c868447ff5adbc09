package doctor

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// Reply is the kind of answer that a DNS server returned.
type Reply int

// The kinds of DNS answer.
const (
	// NotQueried is also used if the authoritative server could not be found or reached.
	NotQueried Reply = iota
	Failed
	Absent
	Found
)

// Answer is one server's answer for one name.
type Answer[Record comparable] struct {
	Reply Reply
	// Name is the queried name, including any search domain.
	Name    string
	Server  string
	Problem string
	Records []Record
	TTL     time.Duration
	// Alias is the target of the CNAME record in the answer, if any.
	Alias string
	// Zone and NegativeTTL come from the SOA record of an empty answer.
	Zone        string
	NegativeTTL time.Duration
}

// Lookup holds the answers of the resolver and of the authoritative server for one name.
type Lookup[Record comparable] struct {
	Cached, Authority Answer[Record]
}

// isStale reports whether both servers answered and their records differ.
func (l Lookup[Record]) isStale() bool {
	return l.Cached.Reply >= Absent && l.Authority.Reply >= Absent && !isSameSet(l.Cached.Records, l.Authority.Records)
}

// selectAnswer returns the answer that all resolvers converge on: Authority if it has records, otherwise Cached.
func (l Lookup[Record]) selectAnswer() Answer[Record] {
	if l.Authority.Reply == Found {
		return l.Authority
	}
	return l.Cached
}

// Name holds all answers for one host name.
type Name struct {
	Lookup[netip.Addr]
	Hosts []HostsLine
}

// HostsLine is a line of the hosts file.
type HostsLine struct {
	Number int
	Addr   netip.Addr
}

// Addrs returns the addresses that a program on this machine would dial.
func (n *Name) Addrs() []netip.Addr {
	if len(n.Hosts) == 0 {
		return n.Cached.Records
	}
	var addrs []netip.Addr
	for _, line := range n.Hosts {
		addrs = appendUnique(addrs, line.Addr)
	}
	return addrs
}

// ResolveURL returns the addresses that a program on this machine would dial for u.
func (f *Facts) ResolveURL(u URL) []netip.Addr {
	if addr := u.Addr(); addr.IsValid() {
		return []netip.Addr{addr}
	}
	if name := f.Names[u.Host]; name != nil {
		return name.Addrs()
	}
	return nil
}

// SRV is an SRV record. Target is in canonical form, so it is empty for ".".
type SRV struct {
	Priority, Weight, Port uint16
	Target                 string
}

// SRVSet is the SRV record set of one name.
type SRVSet struct {
	Name string
	Role Role
	TLS  bool
	Lookup[SRV]
}

// URL returns the URL that record points to.
func (s *SRVSet) URL(record SRV) URL { return URL{s.TLS, record.Target, record.Port} }

// Domain is a discovery domain.
type Domain struct {
	Name, Service string
	// RequiredRole is the role whose records must exist: RoleClient for srv://, RolePeer for --discovery-srv.
	RequiredRole Role
	// Sets are the four record sets that etcd queries.
	Sets []*SRVSet
	// MisspelledSets are looked up for a role that has no records.
	MisspelledSets []*SRVSet
}

// NewDomain returns a Domain with the four record sets that etcd queries under name.
func NewDomain(name, service string, requiredRole Role) *Domain {
	d := &Domain{Name: name, Service: service, RequiredRole: requiredRole}
	for _, role := range []Role{RoleClient, RolePeer} {
		for _, tls := range []bool{true, false} {
			d.Sets = append(d.Sets, &SRVSet{Name: d.formatSetName(role, tls), Role: role, TLS: tls})
		}
	}
	return d
}

func (d *Domain) formatSetName(role Role, tls bool) string {
	naming := cluster.Naming{Domain: d.Name, Service: d.Service, TLS: tls}
	if role == RolePeer {
		return naming.PeerSRV()
	}
	return naming.ClientSRV()
}

// HasNoRecords reports whether the resolver returned Absent for both record sets of role.
func (d *Domain) HasNoRecords(role Role) bool {
	return !slices.ContainsFunc(d.Sets, func(s *SRVSet) bool { return s.Role == role && s.Cached.Reply != Absent })
}

// ListMisspellings returns the incorrect names under which the records of role are commonly published.
func (d *Domain) ListMisspellings(role Role) []*SRVSet {
	word, others := "client", []string{"_client", "_etcd", "_etcd-clients"}
	if role == RolePeer {
		word, others = "server", []string{"_peer", "_server", "_etcd-peer", "_etcd-peer-ssl", "_etcd-servers"}
	}
	label := "_etcd-" + word
	others = append(others, label+"-tls", label+"_ssl", "_etcd-ssl-"+word)
	if d.Service != "" {
		others = append(others, label, label+"-ssl", label+"-"+d.Service+"-ssl")
	}
	var names []string
	for _, service := range others {
		names = append(names, service+"._tcp."+d.Name)
	}
	for _, tls := range []bool{true, false} {
		name := d.formatSetName(role, tls)
		service, _, _ := strings.Cut(name, ".")
		names = append(names,
			strings.ReplaceAll(service, "-", "_")+"._tcp."+d.Name,
			name[1:],
			service+".tcp."+d.Name,
			service+"._udp."+d.Name,
			service+"."+d.Name,
		)
		// An owner name without a trailing dot has the zone name appended, and the zone may be the parent domain.
		names = append(names, name+"."+d.Name)
		if _, parent, _ := strings.Cut(d.Name, "."); strings.Contains(parent, ".") {
			names = append(names, name+"."+parent, service+"._tcp."+parent)
		}
	}
	sets := make([]*SRVSet, len(names))
	for i, name := range names {
		service, _, _ := strings.Cut(name, ".")
		sets[i] = &SRVSet{Name: name, Role: role, TLS: strings.Contains(service, "ssl") || strings.Contains(service, "tls")}
	}
	return sets
}
