package gateway

import (
	"context"
	"slices"
	"time"
)

const (
	// idleProbeInterval is the time between probes of a member that no client has written to for that long.
	idleProbeInterval = time.Second
	// dnsRefreshInterval is the time between lookups while a member is down, regardless of the TTL.
	dnsRefreshInterval = 2 * time.Second
)

func (g *Gateway) tickInterval() time.Duration { return g.config.CutAfter / ticksPerCut }

func (g *Gateway) runTicker() {
	ticker := time.NewTicker(g.tickInterval())
	defer ticker.Stop()
	for {
		select {
		case <-g.runCtx.Done():
			return
		case <-ticker.C:
			g.withLock(g.handleTick)
		}
	}
}

func (g *Gateway) handleTick(now time.Time) {
	g.updatePin(now)
	for _, m := range g.members {
		g.countTraffic(m, now)
	}
	g.detectFailures(now)
	for _, m := range g.members {
		g.handleMemberState(m, now)
	}
	g.updateVoterURLs(now)
	g.pruneMembers(now)
	g.sendProbes(now)
	candidates := g.listCandidates(now)
	if slices.ContainsFunc(candidates, func(c candidate) bool { return c.isLeader }) || len(candidates) > 0 && g.leaderSeenAt.IsZero() {
		g.leaderSeenAt = now
	}
	if len(candidates) > 0 {
		g.wakeHeldClients()
	}
}

func (g *Gateway) detectFailures(now time.Time) {
	var pinnedMembers []*health
	for _, m := range g.members {
		if g.isInPinnedCluster(m) {
			m.health.deposed = m.report.leader != 0 && m.report.leader == m.report.id && !g.isLeader(m)
			pinnedMembers = append(pinnedMembers, &m.health)
		}
	}
	detectFailures(pinnedMembers, now, g.config.CutAfter)
}

func (g *Gateway) countTraffic(m *member, now time.Time) {
	requestBytes, replyBytes := m.bytesToMember.Swap(0), m.bytesFromMember.Swap(0)
	m.health.sending = replyBytes >= bulkTransferBytes
	if requestBytes > 0 {
		m.usedAt = now
	}
	if requestBytes+replyBytes > 0 {
		g.trafficAt = now
		g.metrics.toMembers.Add(float64(requestBytes))
		g.metrics.toClients.Add(float64(replyBytes))
	}
}

func (g *Gateway) handleMemberState(m *member, now time.Time) {
	s := g.computeState(m, now)
	// Brief stateLate periods are normal, and would flood the log.
	if s != m.loggedState && s != stateLate && s != stateUnknown {
		g.logState(m, s)
		m.loggedState = s
		if !s.canAcceptClients() {
			g.refreshDNS(now)
		}
	}
	if s.shouldCutClients() {
		g.cutConnections(m, s)
	}
	if !s.canAcceptClients() && m.probeAttempted && now.Sub(g.refreshedAt) > dnsRefreshInterval {
		g.refreshDNS(now)
	}
}

// cutConnections closes the client connections to m, so that the clients reconnect to another member.
func (g *Gateway) cutConnections(m *member, reason state) {
	if m.connectionCount == 0 {
		return
	}
	g.metrics.cuts.WithLabelValues(string(reason)).Inc()
	g.log.Warn("closing the connections to a member", append(m.logAttrs(), "state", reason, "connections", m.connectionCount)...)
	m.cancelRelays()
	m.connectionCount = 0
	m.relayCtx, m.cancelRelays = context.WithCancel(g.runCtx)
}

// sendProbes probes frequently only where a client could be waiting: members in use and, to get reference latencies,
// all members once a member with clients has not responded.
func (g *Gateway) sendProbes(now time.Time) {
	urgent := g.heldCount > 0
	for _, m := range g.members {
		urgent = urgent || m.connectionCount > 0 && m.health.needsReferenceProbes(now)
	}
	for _, m := range g.members {
		interval := idleProbeInterval
		switch {
		case urgent:
			interval = 0
		case now.Sub(m.usedAt) < idleProbeInterval:
			interval = 2 * g.tickInterval()
		}
		if now.Sub(m.probeSentAt) < interval-g.tickInterval()/2 {
			continue
		}
		select {
		case m.probeRequests <- now:
			m.probeSentAt = now
			m.health.recordProbeSent(now)
		default: // The member has no session, or maxConcurrentProbes probes are already in flight.
		}
	}
}
