// Package probe gathers the doctor's facts from DNS, from etcd's ports and from this machine. It is read-only.
package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"net/netip"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/internal/doctor/etcdconf"
	"github.com/quorate-io/quorate/srv"
)

// Options specifies the endpoints and files to probe, and the credentials to use.
type Options struct {
	// Endpoints is nil if nothing is expected to be running.
	Endpoints *srv.List
	// EtcdConfigs are the paths of the members' configuration files.
	EtcdConfigs []string
	// Resolver is the host:port of a DNS server to query instead of the system's.
	Resolver string
	// TLS holds the CAs and the client certificate, if any. Endpoints without a scheme use TLS if it has either.
	TLS            *tls.Config
	User, Password string
	// AllowPlaintextPassword allows sending Password without TLS. Over TLS it is sent only to a verified server.
	AllowPlaintextPassword bool
	// Managed is true if Quorate's agents are known to run the cluster.
	Managed bool
	// Timeout bounds the entire run, excluding IdleWatch.
	Timeout time.Duration
	// HashLimit is the size in bytes of the largest database that members are asked to hash.
	HashLimit int64
	// IdleWatch, if not zero, is how long to leave a watch without traffic.
	IdleWatch time.Duration
}

// stepTimeout bounds one lookup, connection or call. Three fit in Timeout: an unresponsive endpoint, a member known
// only from the others' member list, and the consistency check.
func (o *Options) stepTimeout() time.Duration { return o.Timeout * 3 / 10 }

// gracePeriod is how long to wait, once all endpoints have answered, for peer ports and authoritative servers, which
// firewalls often block.
func (o *Options) gracePeriod() time.Duration { return o.Timeout / 10 }

// Gather returns the facts that it could collect within options.Timeout.
func Gather(ctx context.Context, options Options) *doctor.Facts {
	facts := &doctor.Facts{
		Now: time.Now(), Live: options.Endpoints != nil, Managed: options.Managed,
		Roots: options.TLS.RootCAs, ClientChain: parseChain(options.TLS),
		Names: map[string]*doctor.Name{}, Reverse: map[netip.Addr][][]string{},
	}
	var members []etcdconf.Member
	members, facts.Unreadable = etcdconf.Read(options.EtcdConfigs)

	runCtx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	c := newCrawler(&options, facts)
	defer c.closeSessions()
	c.run(runCtx, members)
	slices.SortFunc(facts.Targets, func(a, b doctor.Target) int {
		return cmp.Or(cmp.Compare(a.Origin, b.Origin), compareURLs(a.URL, b.URL), cmp.Compare(a.Role, b.Role))
	})
	slices.SortFunc(facts.Ports, func(a, b *doctor.Port) int { return cmp.Or(compareURLs(a.URL, b.URL), a.IP.Compare(b.IP)) })
	slices.SortFunc(c.sessions, func(a, b *session) int { return compareURLs(a.port.URL, b.port.URL) })
	facts.ConsistencyChecks = checkConsistency(runCtx, c.sessions, &options)
	for _, member := range members {
		facts.Configs = append(facts.Configs, inspectLocalFiles(member, facts))
	}
	if options.IdleWatch > 0 {
		facts.IdleWatches = probeIdleWatches(ctx, c.filterEndpointSessions(), options.IdleWatch)
	}
	return facts
}

func compareURLs(a, b doctor.URL) int {
	return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port))
}
