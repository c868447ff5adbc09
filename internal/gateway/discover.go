package gateway

import (
	"cmp"
	"context"
	"math"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/srv"
)

// dnsSubscription is an endpoint list and its latest DNS answer.
type dnsSubscription struct {
	list     string
	follower *srv.Follower
	stop     context.CancelFunc
	answer   srv.Answer
}

// subscribeDNS keeps the answer for list current until the subscription's stop is called.
func (g *Gateway) subscribeDNS(ctx context.Context, list srv.List) *dnsSubscription {
	ctx, stop := context.WithCancel(ctx)
	f := &dnsSubscription{list: list.String(), follower: g.config.Resolver.Follow(ctx, list), stop: stop}
	g.background.Go(func() {
		for answer := range f.follower.Answers() {
			g.withLock(func(now time.Time) {
				if answer.Err != nil {
					g.metrics.lookupFailures.Inc()
				}
				f.answer = answer
				g.reconcileMembers(now)
			})
		}
	})
	return f
}

// refreshDNS requests an immediate lookup of every name.
func (g *Gateway) refreshDNS(now time.Time) {
	g.refreshedAt = now
	g.configured.follower.Refresh()
	g.discovered.follower.Refresh()
}

// reconcileMembers starts probing each address in the DNS answers, and updates the source of each member.
func (g *Gateway) reconcileMembers(now time.Time) {
	for _, m := range g.members {
		m.source = sourceStale
	}
	for _, e := range g.discovered.answer.Endpoints {
		// The member may have been omitted from the SRV records deliberately.
		if g.config.Endpoints.Domain != "" {
			e.Priority = math.MaxUint16
		}
		g.addEndpoint(e, sourceCluster, now)
	}
	for _, e := range g.configured.answer.Endpoints {
		g.addEndpoint(e, sourceEndpoints, now)
	}
	g.setNotice(noticeDNS, g.configured.answer.Err)
	g.updatePin(now)
}

func (g *Gateway) addEndpoint(e srv.Endpoint, origin source, now time.Time) {
	for _, ip := range e.Addrs {
		addr := netip.AddrPortFrom(ip, e.Port)
		// A member may advertise localhost, which on the gateway's host is not that member.
		if origin == sourceCluster && isLocal(ip) && !g.hasLocalEndpoint() {
			continue
		}
		if g.isSelf(addr) {
			if origin == sourceEndpoints {
				g.setNotice(noticeSelf, &net.AddrError{Err: "give the members' addresses, or listen elsewhere", Addr: addr.String()})
			}
			continue
		}
		m := g.members[addr]
		if m == nil {
			m = g.startMember(addr, now)
		}
		m.endpoint, m.source = e, origin
	}
}

func isLocal(ip netip.Addr) bool { return ip.IsLoopback() || ip.IsUnspecified() }

func (g *Gateway) hasLocalEndpoint() bool {
	return slices.ContainsFunc(g.configured.answer.Endpoints, func(e srv.Endpoint) bool {
		return slices.ContainsFunc(e.Addrs, isLocal)
	})
}

// isSelf reports whether addr is the gateway's listen address. Relaying to it would loop forever.
func (g *Gateway) isSelf(addr netip.AddrPort) bool {
	ip, listenIP := addr.Addr(), g.addr.Addr().Unmap()
	if addr.Port() != g.addr.Port() {
		return false
	}
	if !listenIP.IsUnspecified() {
		return ip == listenIP || ip.IsUnspecified() && listenIP.IsLoopback()
	}
	interfaces, _ := net.InterfaceAddrs() // On error, loopback addresses are still detected.
	return isLocal(ip) || slices.ContainsFunc(interfaces, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(ip.AsSlice())
	})
}

func (g *Gateway) startMember(addr netip.AddrPort, now time.Time) *member {
	m := &member{addr: addr, addedAt: now, loggedState: stateUnknown, probeRequests: make(chan time.Time), statusRequests: make(chan struct{}, 1)}
	m.relayCtx, m.cancelRelays = context.WithCancel(g.runCtx)
	ctx, stop := context.WithCancel(g.runCtx)
	m.stopProbing = stop
	g.members[addr] = m
	g.background.Go(func() { g.runProbeLoop(ctx, m) })
	return m
}

// pruneMembers removes the addresses that no source lists any more, unless they have clients or may be the only working
// ones. That includes an address that is temporarily down or late, because nothing would add it again.
func (g *Gateway) pruneMembers(now time.Time) {
	for _, m := range g.members {
		if m.source != sourceStale || m.connectionCount > 0 {
			continue
		}
		replaced := slices.ContainsFunc(g.listCandidates(now), func(c candidate) bool {
			return c.member.source != sourceStale && (!c.member.unchecked || m.unchecked)
		})
		if replaced || !g.isInPinnedCluster(m) || m.health.respondedAt.IsZero() {
			g.removeMember(m)
		}
	}
}

func (g *Gateway) removeMember(m *member) {
	m.stopProbing()
	m.cancelRelays()
	delete(g.members, m.addr)
}

// updateVoterURLs takes the member list from the latest report of a healthy member. A member from Config.Endpoints has
// priority; otherwise discovered members could keep each other in the list forever.
func (g *Gateway) updateVoterURLs(now time.Time) {
	var best *member
	for _, m := range g.members {
		if m.source != sourceStale && m.report.members != nil && g.computeState(m, now) == stateServing &&
			(best == nil || cmp.Or(cmp.Compare(m.source, best.source), m.statusFetchedAt.Compare(best.statusFetchedAt)) > 0) {
			best = m
		}
	}
	if g.discoveryDone && best != nil && !best.statusFetchedAt.Equal(g.voterURLsUpdatedAt) {
		g.voterURLs, g.voterURLsUpdatedAt = best.report.members, best.statusFetchedAt
		g.subscribeVoterURLs()
	}
}

// subscribeVoterURLs subscribes to the client URLs of the voters that are not reachable through Config.Endpoints.
func (g *Gateway) subscribeVoterURLs() {
	var urls []string
	for id, advertised := range g.voterURLs {
		if !g.config.OnlyEndpoints && !g.isReachableViaEndpoints(id) {
			urls = append(urls, advertised...)
		}
	}
	slices.Sort(urls)
	var list srv.List
	for _, url := range urls {
		// A URL that does not parse is a Unix socket.
		if parsed, err := srv.Parse(url); err == nil && parsed.Domain == "" && parsed.Fixed[0].TLS == (g.config.TLS != nil) {
			list.Fixed = append(list.Fixed, parsed.Fixed[0])
		}
	}
	if previous := g.discovered; list.String() != previous.list {
		previous.stop()
		g.discovered = g.subscribeDNS(g.runCtx, list)
	}
}

func (g *Gateway) isReachableViaEndpoints(id cluster.ID) bool {
	for _, m := range g.members {
		if m.source == sourceEndpoints && m.report.id == id && m.report.cluster == g.pin.id && m.reachable {
			return true
		}
	}
	return false
}
