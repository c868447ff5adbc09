package srv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// lookupTimeout lets the system's resolver time out on two servers, at 5 s each, and query a third.
const lookupTimeout = 12 * time.Second

// Resolver resolves a List to endpoints. The zero value queries the system's DNS servers.
type Resolver struct {
	// Server is a DNS server to query instead of the system's, as host:port.
	Server string
	// TLS is set if the caller uses TLS. Endpoints without a scheme then become https, and SRV records for plain text
	// are not used, so that DNS cannot disable encryption.
	TLS bool
	// PlainText is set if the caller does not use TLS. SRV records for TLS are then not used.
	PlainText bool
}

// Answer is the result of all DNS lookups for a List.
type Answer struct {
	// Endpoints are in name order. One whose name did not resolve has no Addrs.
	Endpoints []Endpoint
	// Generation and ClusterID come from the record that Quorate's agents publish under the domain. They are zero
	// without a record. ClusterID is also zero while a cluster is bootstrapping.
	Generation, ClusterID uint64
	// TTL is the shortest time to live among the records, or zero if DNS gave none.
	TTL time.Duration
	// Err joins the errors of all failed lookups. The other fields hold the partial results.
	Err error
}

// Resolve returns the endpoints of list in name order, and queries DNS only for the SRV records of srv://. If a domain
// has records for both TLS and plain text, those for TLS are used.
func (r Resolver) Resolve(ctx context.Context, list List) ([]Endpoint, error) {
	targets, err := r.newQuery().lookupTargets(ctx, list)
	if err != nil {
		return nil, err
	}
	return r.mergeEndpoints(list, targets), nil
}

// Lookup is like Resolve, but also returns each endpoint's addresses and the cluster record.
func (r Resolver) Lookup(ctx context.Context, list List) Answer {
	return r.lookupWithFallback(ctx, list, Answer{})
}

// Dial connects to hostPort over TCP, and resolves the host through r. It can be passed to grpc.WithContextDialer.
func (r Resolver) Dial(ctx context.Context, hostPort string) (net.Conn, error) {
	dialer := net.Dialer{Resolver: r.newQuery().dns}
	dialer.Resolver.StrictErrors = false // One address family is enough.
	return dialer.DialContext(ctx, "tcp", hostPort)
}

// lookupWithFallback resolves list, and uses the values in previous for the lookups that fail.
func (r Resolver) lookupWithFallback(ctx context.Context, list List, previous Answer) Answer {
	q := r.newQuery()
	// A running client cannot change its scheme, and DNS must not disable its TLS.
	if i := slices.IndexFunc(previous.Endpoints, func(e Endpoint) bool { return e.discovered }); i >= 0 {
		q.TLS, q.PlainText = previous.Endpoints[i].TLS, !previous.Endpoints[i].TLS
	}
	var (
		record       cluster.Record
		recordErr    error
		recordLookup sync.WaitGroup
	)
	recordLookup.Go(func() { record, recordErr = q.lookupClusterRecord(ctx, list) })
	targets, targetsErr := q.lookupTargets(ctx, list)
	if targetsErr != nil {
		targets = previous.Endpoints
	}
	answer := Answer{Endpoints: r.mergeEndpoints(list, targets)}
	hostsErr := q.fillAddrs(ctx, answer.Endpoints, previous)
	recordLookup.Wait()
	answer.Generation, answer.ClusterID = uint64(record.Generation), uint64(record.ClusterID)
	// If the cluster record disappears together with the SRV records, the zone has failed; the record was not deleted.
	if recordErr != nil || targetsErr != nil && record.Generation == 0 {
		answer.Generation, answer.ClusterID = previous.Generation, previous.ClusterID
	}
	answer.TTL = q.ttl.minTTL()
	// When the SRV look-up fails, the others mostly fail for the same reason.
	answer.Err = cmp.Or(targetsErr, errors.Join(hostsErr, recordErr))
	return answer
}

// fillAddrs sets Addrs in endpoints. It accepts "not found" for a name only if another name resolves, because a
// resolver that has lost the zone returns it for every name.
func (q query) fillAddrs(ctx context.Context, endpoints []Endpoint, previous Answer) error {
	errs := make([]error, len(endpoints))
	var lookups sync.WaitGroup
	for i := range endpoints {
		lookups.Go(func() { endpoints[i].Addrs, errs[i] = q.lookupAddrs(ctx, endpoints[i]) })
	}
	lookups.Wait()
	for i, err := range errs {
		if err != nil && (!isNotFound(err) || !slices.Contains(errs, nil)) {
			endpoints[i].Addrs = previous.findAddrs(endpoints[i].Host)
		}
	}
	return errors.Join(errs...)
}

func (a Answer) findAddrs(host string) []netip.Addr {
	for _, e := range a.Endpoints {
		if e.Host == host {
			return e.Addrs
		}
	}
	return nil
}

func (r Resolver) mergeEndpoints(list List, targets []Endpoint) []Endpoint {
	endpoints := slices.Concat(list.Fixed, targets)
	for i, e := range endpoints {
		endpoints[i].TLS = e.TLS || e.schemeless && r.TLS
	}
	slices.SortStableFunc(endpoints, compareEndpoints)
	return slices.CompactFunc(endpoints, func(a, b Endpoint) bool { return compareEndpoints(a, b) == 0 })
}

// query is one batch of lookups, which share a TTL.
type query struct {
	Resolver
	dns *net.Resolver
	ttl *ttlRecorder
}

func (r Resolver) newQuery() query {
	ttl := &ttlRecorder{}
	dial := func(ctx context.Context, network, server string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, cmp.Or(r.Server, server))
		if err != nil {
			return nil, err
		}
		return ttl.wrapConn(conn), nil
	}
	// Without StrictErrors, a failed query for A beside an empty answer for AAAA reads as "no such host".
	return query{Resolver: r, ttl: ttl, dns: &net.Resolver{PreferGo: true, StrictErrors: true, Dial: dial}}
}

// lookupTargets returns the SRV targets of list. It falls back to plain text only after DNS has confirmed that there
// are no records for TLS.
func (q query) lookupTargets(ctx context.Context, list List) ([]Endpoint, error) {
	if list.Domain == "" {
		return nil, nil
	}
	preferred, fallback := list.naming(!q.PlainText), list.naming(q.PlainText)
	targets, err := q.lookupSRV(ctx, preferred)
	if err != nil || len(targets) > 0 {
		return targets, err
	}
	targets, err = q.lookupSRV(ctx, fallback)
	switch {
	case err != nil:
		return nil, err
	case len(targets) == 0:
		return nil, fmt.Errorf("DNS has no SRV records at %s or %s: check the domain, or publish them",
			preferred.ClientSRV(), fallback.ClientSRV())
	case q.TLS:
		return nil, fmt.Errorf("DNS lists only members without TLS, at %s: connect in plain text (--insecure), or publish %s",
			fallback.ClientSRV(), preferred.ClientSRV())
	case q.PlainText:
		return nil, fmt.Errorf("DNS lists only members with TLS, at %s: connect with TLS (no --insecure), or publish %s",
			fallback.ClientSRV(), preferred.ClientSRV())
	}
	return targets, nil
}

func (q query) lookupSRV(ctx context.Context, naming cluster.Naming) ([]Endpoint, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	_, records, err := q.dns.LookupSRV(ctx, "", "", naming.ClientSRV()+".")
	// Records that come with an error are those left after malformed ones were dropped.
	if len(records) == 0 && err != nil && !isNotFound(err) {
		return nil, q.normalizeDNSError(err)
	}
	var targets []Endpoint
	for _, record := range records {
		// A target of "." means that the service is not offered.
		if host := cluster.CanonicalName(record.Target); host != "" {
			targets = append(targets, Endpoint{
				Host: host, Port: record.Port, TLS: naming.TLS,
				Priority: record.Priority, Weight: record.Weight, absolute: true, discovered: true,
			})
		}
	}
	return targets, nil
}

func (q query) lookupAddrs(ctx context.Context, e Endpoint) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(e.Host); err == nil {
		return []netip.Addr{addr.Unmap()}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	name := e.Host
	// The hosts file has localhost only without the trailing dot.
	if e.absolute && name != "localhost" {
		name += "."
	}
	addrs, err := q.dns.LookupNetIP(ctx, "ip", name)
	if err != nil && !isNotFound(err) {
		// Some servers fail every query for AAAA.
		if ipv4Addrs, ipv4Err := q.dns.LookupNetIP(ctx, "ip4", name); ipv4Err == nil {
			addrs, err = ipv4Addrs, nil
		}
	}
	for i, addr := range addrs {
		addrs[i] = addr.Unmap()
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs), q.normalizeDNSError(err)
}

// lookupClusterRecord returns the cluster record with the highest generation, or the zero record.
func (q query) lookupClusterRecord(ctx context.Context, list List) (cluster.Record, error) {
	var newest cluster.Record
	if list.Domain == "" {
		return newest, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	texts, err := q.dns.LookupTXT(ctx, list.naming(true).RecordName()+".")
	if err != nil && !isNotFound(err) {
		return newest, q.normalizeDNSError(err)
	}
	for _, text := range texts {
		// A wildcard can put any text here.
		if record, err := cluster.ParseRecord(text); err == nil && record.Generation > newest.Generation {
			newest = record
		}
	}
	return newest, nil
}

// normalizeDNSError sets the server that was actually queried, and drops the socket addresses, which would make the
// same failure read differently each time.
func (q query) normalizeDNSError(err error) error {
	dnsErr, ok := errors.AsType[*net.DNSError](err)
	if !ok {
		return err
	}
	normalized := *dnsErr
	normalized.Server = cmp.Or(q.Server, dnsErr.Server)
	if socketErrorPattern.MatchString(dnsErr.Err) {
		normalized.Err = "the DNS server does not answer"
	}
	return &normalized
}

var socketErrorPattern = regexp.MustCompile(`^(read|write|dial) (udp|tcp) `)

func isNotFound(err error) bool {
	dnsErr, ok := errors.AsType[*net.DNSError](err)
	return ok && dnsErr.IsNotFound
}
