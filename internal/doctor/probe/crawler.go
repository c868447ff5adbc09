package probe

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/internal/doctor/etcdconf"
	"github.com/quorate-io/quorate/srv"
)

const (
	// maxPorts and maxTargets prevent a bad record or member list from causing a port scan. Seven members with two
	// names and two addresses each need less than half.
	maxPorts   = 192
	maxTargets = 192
)

// crawler follows DNS records and member lists to every port. One goroutine owns it: each task runs in another
// goroutine and returns a callback that records the result and starts follow-up tasks.
type crawler struct {
	*Options
	facts    *doctor.Facts
	dns      *resolver
	sessions []*session

	ctx, optionalCtx         context.Context
	results                  chan func()
	pending, pendingRequired int
	// endpointFailed is set once an endpoint has failed. From then on every probe gets its full timeout.
	endpointFailed bool
	probed         map[portKey]bool
}

type portKey struct {
	host string
	addr netip.AddrPort
}

// priority is whether the crawler waits for a task even if the cluster's endpoints all answer.
type priority bool

const (
	required priority = true
	optional priority = false
)

func newCrawler(options *Options, facts *doctor.Facts) *crawler {
	return &crawler{
		Options: options, facts: facts, dns: newResolver(options.Resolver, options.stepTimeout()),
		results: make(chan func()), probed: map[portKey]bool{},
	}
}

func (c *crawler) run(ctx context.Context, members []etcdconf.Member) {
	var stop, stopOptional context.CancelFunc
	c.ctx, stop = context.WithTimeout(ctx, c.Timeout-c.stepTimeout())
	defer stop()
	c.optionalCtx, stopOptional = context.WithCancel(c.ctx)
	defer stopOptional()

	c.addEndpoints()
	for _, member := range members {
		c.addSettings(member)
	}
	var graceExpired <-chan time.Time
	for c.pending > 0 {
		select {
		case record := <-c.results:
			record()
		case <-graceExpired:
			stopOptional()
		}
		if c.pending == 0 {
			c.probeMovedMembers()
		}
		if c.pendingRequired > 0 || c.endpointFailed || len(c.sessions) == 0 {
			graceExpired = nil
		} else if graceExpired == nil {
			graceExpired = time.After(c.gracePeriod())
		}
	}
}

func (c *crawler) startTask(p priority, work func(context.Context) (record func())) {
	ctx, weight := c.optionalCtx, 0
	if p == required {
		ctx, weight = c.ctx, 1
	}
	c.pending, c.pendingRequired = c.pending+1, c.pendingRequired+weight
	go func() {
		record := work(ctx)
		c.results <- func() {
			c.pending, c.pendingRequired = c.pending-1, c.pendingRequired-weight
			record()
		}
	}()
}

func (c *crawler) addEndpoints() {
	if c.Endpoints == nil {
		return
	}
	if c.Endpoints.Domain != "" {
		c.addDomain(doctor.NewDomain(c.Endpoints.Domain, c.Endpoints.Service, doctor.RoleClient))
	}
	hasTLS := c.TLS.RootCAs != nil || len(c.TLS.Certificates) > 0
	// A list without a domain needs no lookup, so Resolve cannot fail.
	endpoints, _ := srv.Resolver{TLS: hasTLS}.Resolve(c.ctx, srv.List{Fixed: c.Endpoints.Fixed})
	for _, e := range endpoints {
		c.addTarget(doctor.URL{TLS: e.TLS, Host: e.Host, Port: e.Port}, doctor.RoleClient, doctor.Given)
	}
}

func (c *crawler) addSettings(member etcdconf.Member) {
	for _, u := range doctor.ListURLsInSettings(member) {
		c.addName(u, relative)
	}
	domain, known := member.Get("discovery-srv")
	service, serviceKnown := member.Get("discovery-srv-name")
	if name := cluster.CanonicalName(domain.Value); known && serviceKnown && name != "" {
		c.addDomain(doctor.NewDomain(name, service.Value, doctor.RolePeer))
	}
}

func (c *crawler) addDomain(domain *doctor.Domain) {
	if slices.ContainsFunc(c.facts.Domains, func(d *doctor.Domain) bool {
		return d.Name == domain.Name && d.Service == domain.Service && d.RequiredRole == domain.RequiredRole
	}) {
		return
	}
	c.facts.Domains = append(c.facts.Domains, domain)
	for _, set := range domain.Sets {
		c.lookUpSet(set, doctor.FromSRV, func() {
			c.queryAuthorityForSet(set)
			if domain.HasNoRecords(set.Role) {
				c.addMisspelledSets(domain, set.Role)
			}
		})
	}
	c.startTask(required, func(ctx context.Context) func() {
		managed := c.dns.hasClusterRecord(ctx, cluster.Naming{Domain: domain.Name, Service: domain.Service})
		return func() { c.facts.Managed = c.facts.Managed || managed }
	})
}

func (c *crawler) addMisspelledSets(domain *doctor.Domain, role doctor.Role) {
	for _, set := range domain.ListMisspellings(role) {
		domain.MisspelledSets = append(domain.MisspelledSets, set)
		// Records in the parent domain may belong to another cluster, so they are reported but not probed.
		if !strings.Contains(set.Name, "."+domain.Name) || role != domain.RequiredRole {
			c.startTask(optional, func(ctx context.Context) func() {
				answer := queryResolver(ctx, c.dns, set.Name+".", srvRecords)
				return func() { set.Cached = answer }
			})
			continue
		}
		c.lookUpSet(set, doctor.Guessed, func() {})
	}
}

func (c *crawler) lookUpSet(set *doctor.SRVSet, origin doctor.Origin, onDone func()) {
	c.startTask(required, func(ctx context.Context) func() {
		answer := queryResolver(ctx, c.dns, set.Name+".", srvRecords)
		return func() {
			set.Cached = answer
			c.addRecords(set, answer.Records, origin)
			onDone()
		}
	})
}

func (c *crawler) queryAuthorityForSet(set *doctor.SRVSet) {
	c.startTask(optional, func(ctx context.Context) func() {
		answer := queryAuthority(ctx, c.dns, set.Name+".", srvRecords)
		return func() {
			set.Authority = answer
			c.addRecords(set, answer.Records, doctor.Guessed)
		}
	})
}

func (c *crawler) addRecords(set *doctor.SRVSet, records []doctor.SRV, origin doctor.Origin) {
	for _, record := range records {
		if u := set.URL(record); u.Host != "" {
			c.addName(u, absolute)
			c.addTarget(u, set.Role, origin)
		}
	}
}

// Name suffixes that determine whether search domains apply.
const (
	relative = ""
	absolute = "."
)

func (c *crawler) addName(u doctor.URL, suffix string) {
	if u.Addr().IsValid() || c.facts.Names[u.Host] != nil || len(c.facts.Names) >= maxTargets {
		return
	}
	name := &doctor.Name{Hosts: c.dns.findHostsLines(u.Host)}
	c.facts.Names[u.Host] = name
	inHostsFile := len(name.Hosts) > 0
	if inHostsFile && u.Host == "localhost" {
		return
	}
	c.startTask(priority(!inHostsFile), func(ctx context.Context) func() {
		answer := queryResolver(ctx, c.dns, u.Host+suffix, addressRecords)
		return func() {
			name.Cached = answer
			c.probeTargets()
			c.startTask(optional, func(ctx context.Context) func() {
				authorityAnswer := queryAuthority(ctx, c.dns, answer.Name+".", addressRecords)
				return func() {
					name.Authority = authorityAnswer
					c.probeTargets()
				}
			})
		}
	})
}

func (c *crawler) addTarget(u doctor.URL, role doctor.Role, origin doctor.Origin) {
	target := doctor.Target{URL: u, Role: role, Origin: origin}
	if !c.facts.Live || slices.Contains(c.facts.Targets, target) || len(c.facts.Targets) >= maxTargets {
		return
	}
	c.facts.Targets = append(c.facts.Targets, target)
	// Members with names under .localhost, as in `quorate dev`, resolve those names internally.
	if origin == doctor.FromMemberList && strings.HasSuffix(u.Host, ".localhost") && c.facts.Names[u.Host] == nil {
		c.facts.Names[u.Host] = &doctor.Name{Hosts: c.dns.findHostsLines(u.Host)}
	}
	c.addName(u, relative)
	c.probeTargets()
}

// probeTargets starts a probe of every address that any source has returned for any target so far.
func (c *crawler) probeTargets() {
	for _, target := range c.facts.Targets {
		inUse := c.facts.ResolveURL(target.URL)
		addrs := inUse
		if name := c.facts.Names[target.Host]; name != nil {
			addrs = slices.Concat(inUse, name.Cached.Records, name.Authority.Records)
		}
		for _, addr := range addrs {
			c.startProbe(target, addr, priority(target.Role == doctor.RoleClient && slices.Contains(inUse, addr)))
		}
	}
}

func (c *crawler) startProbe(target doctor.Target, addr netip.Addr, p priority) {
	key := portKey{target.Host, netip.AddrPortFrom(addr, target.Port)}
	// Dialling 0.0.0.0 would reach this machine, which the user did not specify.
	if c.probed[key] || len(c.probed) >= maxPorts || target.Port == 0 || addr.IsUnspecified() && target.Origin != doctor.Given {
		return
	}
	c.probed[key] = true
	options := *c.Options
	// A misspelled name or an unused address may belong to a third party, so send no credentials.
	if p != required || target.Origin == doctor.Guessed {
		options.User, options.Password = "", ""
	}
	c.startTask(p, func(ctx context.Context) func() {
		port, s := probePort(ctx, &options, target.URL, addr)
		return func() {
			c.facts.Ports = append(c.facts.Ports, port)
			if s != nil {
				c.sessions = append(c.sessions, s)
			}
			c.addMembers(port)
			c.lookUpReverse(port)
			c.detectAgents(port)
			if p == required && port.Members == nil {
				c.endpointFailed = c.endpointFailed || port.Outcome != doctor.Answered
				c.addAdjacentPorts(target)
			}
		}
	})
}

func (c *crawler) addMembers(port *doctor.Port) {
	// Another machine's localhost is not this machine, even if it is reached through a local tunnel.
	isLocalMember := port.IP.IsLoopback() && slices.ContainsFunc(port.Members, func(m doctor.Member) bool {
		return slices.ContainsFunc(m.URLs(), func(u doctor.URL) bool { return u.IsLocal() && u.Port == port.Port })
	})
	addURLs := func(urls []string, role doctor.Role) {
		for _, u := range doctor.ParseURLs(urls) {
			if !u.IsLocal() || isLocalMember {
				c.addTarget(u, role, doctor.FromMemberList)
			}
		}
	}
	for _, member := range port.Members {
		addURLs(member.ClientURLs, doctor.RoleClient)
		addURLs(member.PeerURLs, doctor.RolePeer)
	}
}

// hasDefaultPortLayout reports whether the port number of client suggests the layout 2379, 2380 and 2381, or 12379 and
// so on.
func hasDefaultPortLayout(client doctor.URL) bool {
	return client.Port%100 == cluster.DefaultPorts.Client%100
}

// addAdjacentPorts adds the guessed peer and metrics ports of client, which answer without a quorum.
func (c *crawler) addAdjacentPorts(client doctor.Target) {
	if hasDefaultPortLayout(client.URL) {
		c.addTarget(doctor.URL{TLS: client.TLS, Host: client.Host, Port: client.Port + 1}, doctor.RolePeer, doctor.Guessed)
		c.addTarget(doctor.URL{Host: client.Host, Port: client.Port + 2}, doctor.RoleMetrics, doctor.Guessed)
	}
}

// probeMovedMembers probes the peer port at the address where a member serves clients, if nothing answers at its peer
// URL.
func (c *crawler) probeMovedMembers() {
	for _, s := range c.sessions {
		for _, member := range s.port.Members {
			if s.port.Status == nil || member.ID != s.port.Status.MemberID {
				continue
			}
			for _, u := range doctor.ParseURLs(member.PeerURLs) {
				dead := slices.ContainsFunc(c.facts.Ports, func(p *doctor.Port) bool {
					return p.Host == u.Host && p.Port == u.Port && (p.Outcome == doctor.Unreachable || p.Outcome == doctor.Refused || p.Outcome == doctor.Unfinished)
				})
				if dead && !slices.Contains(c.facts.ResolveURL(u), s.port.IP) && !s.port.IP.IsLoopback() {
					u.Host = s.port.IP.String()
					c.startProbe(doctor.Target{URL: u, Role: doctor.RolePeer, Origin: doctor.Guessed}, s.port.IP, required)
				}
			}
		}
	}
}

// reverseLookupCount is enough to see each of two or three names that a server returns round-robin.
const reverseLookupCount = 6

// lookUpReverse repeats the reverse lookup on which a wildcard peer certificate depends.
func (c *crawler) lookUpReverse(port *doctor.Port) {
	_, queried := c.facts.Reverse[port.IP]
	if queried || len(port.Chain) == 0 || !port.RequestsClientCert ||
		!slices.ContainsFunc(port.Chain[0].DNSNames, func(name string) bool { return strings.HasPrefix(name, "*.") }) {
		return
	}
	c.facts.Reverse[port.IP] = nil
	c.startTask(optional, func(ctx context.Context) func() {
		answers := c.dns.lookUpNames(ctx, port.IP, reverseLookupCount)
		return func() { c.facts.Reverse[port.IP] = answers }
	})
}

// filterEndpointSessions returns the sessions to the endpoints that clients would use.
func (c *crawler) filterEndpointSessions() []*session {
	return slices.DeleteFunc(slices.Clone(c.sessions), func(s *session) bool {
		return !slices.ContainsFunc(c.facts.Targets, func(t doctor.Target) bool { return t.URL == s.port.URL && t.Origin <= doctor.FromSRV })
	})
}

func (c *crawler) closeSessions() {
	for _, s := range c.sessions {
		s.close()
	}
}
