package gateway

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"syscall"
	"time"
)

const (
	// reservedDescriptors are reserved for probes, DNS lookups and metrics.
	reservedDescriptors = 64
	// leaderWaitTimeout is how long --route leader waits for a new leader after the leader was last usable. It is the
	// longest election with etcd's default timers.
	leaderWaitTimeout = 2 * time.Second
	dialTimeout       = 2 * time.Second
	acceptBackoff     = 50 * time.Millisecond
)

// computeConnectionLimit returns requested or, if it is 0, the maximum that RLIMIT_NOFILE allows.
func computeConnectionLimit(requested int) (int, error) {
	var descriptors syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors); err != nil {
		return 0, fmt.Errorf("read the descriptor limit: %w", err)
	}
	maxAllowed := max(1, (int(min(descriptors.Cur, math.MaxInt32))-reservedDescriptors)/2)
	switch {
	case requested == 0:
		return maxAllowed, nil
	case requested > maxAllowed:
		return 0, fmt.Errorf("the limit of %d open files allows %d connections, not %d: raise it (ulimit -n, LimitNOFILE), or lower --max-connections",
			descriptors.Cur, maxAllowed, requested)
	}
	return requested, nil
}

func (g *Gateway) acceptClients(ctx context.Context) {
	for {
		client, err := g.listener.AcceptTCP()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			g.withLock(func(now time.Time) { g.logRateLimited(now, "cannot accept a connection", "cause", err) })
			time.Sleep(acceptBackoff)
		case g.admitClient(client):
			g.background.Go(func() { g.connectClient(ctx, client) })
		default:
			resetConn(client)
		}
	}
}

func (g *Gateway) admitClient(client net.Conn) (admitted bool) {
	g.withLock(func(now time.Time) {
		if admitted = g.openCount < g.config.MaxConnections; admitted {
			g.openCount++
			g.metrics.accepted.Inc()
			return
		}
		g.metrics.refused.WithLabelValues(refusedAtLimit).Inc()
		g.logRateLimited(now, "refusing connections at the limit: raise --max-connections, and the limit on open files with it",
			"max-connections", g.config.MaxConnections, "client", client.RemoteAddr())
	})
	return admitted
}

// connectClient selects a member for client and starts the relay on new goroutines: dialing has grown this goroutine's
// stack, which an idle connection would otherwise retain.
func (g *Gateway) connectClient(ctx context.Context, client *net.TCPConn) {
	ctx, cancel := context.WithTimeout(ctx, g.config.HoldTimeout)
	defer cancel()
	for {
		m, relayCtx := g.waitForMember(ctx)
		if m == nil {
			g.rejectClient(client, errors.Is(ctx.Err(), context.DeadlineExceeded))
			return
		}
		release := func() {
			if m.relayCtx == relayCtx { // Otherwise cutConnections has already reset the count.
				m.connectionCount--
			}
		}
		server, err := dialMember(relayCtx, m)
		if err == nil {
			g.startRelay(relayCtx, client, server, m, func() { g.withLock(func(time.Time) { release(); g.openCount-- }) })
			return
		}
		g.withLock(func(now time.Time) {
			release()
			m.reachable, m.lastErr = false, err
			g.refreshDNS(now)
		})
	}
}

func dialMember(ctx context.Context, m *member) (*net.TCPConn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", m.addr.String())
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// waitForMember increments the connection count of the best member, and returns the member and the context that
// cutConnections cancels. It blocks while no member is usable, because a rejected connection would double gRPC's
// backoff.
func (g *Gateway) waitForMember(ctx context.Context) (*member, context.Context) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for ctx.Err() == nil {
		now := time.Now()
		if m := g.chooseMember(now); m != nil {
			m.connectionCount++
			m.usedAt = now
			return m, m.relayCtx
		}
		wakeup := g.wakeup
		g.heldCount++
		g.mu.Unlock()
		select {
		case <-wakeup:
		case <-ctx.Done():
		}
		g.mu.Lock()
		g.heldCount--
	}
	return nil, nil
}

func (g *Gateway) chooseMember(now time.Time) *member {
	candidates := g.listCandidates(now)
	if len(candidates) == 0 || !g.discoveryDone {
		return nil
	}
	best := g.config.Route.pickCandidate(candidates)
	// A connection is never moved, so a short wait for the next leader is worthwhile.
	leaderExpected := best.member.report.leader != 0 && (g.leaderSeenAt.IsZero() || now.Sub(g.leaderSeenAt) < min(leaderWaitTimeout, g.config.HoldTimeout/2))
	if g.config.Route == Leader && !best.isLeader && leaderExpected {
		return nil
	}
	return best.member
}

func (g *Gateway) rejectClient(client *net.TCPConn, timedOut bool) {
	g.withLock(func(now time.Time) {
		g.openCount--
		if timedOut {
			g.metrics.refused.WithLabelValues(refusedNoMember).Inc()
			g.logRateLimited(now, "closing a connection that found no healthy member: `quorate doctor` looks for the cause",
				"held", g.config.HoldTimeout, "client", client.RemoteAddr())
		}
	})
	resetConn(client)
}
