package gateway

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/srv"
)

// source is how the gateway discovered an address.
type source int

const (
	// sourceStale is an address that is no longer listed, and is kept only while it is needed.
	sourceStale source = iota
	sourceCluster
	sourceEndpoints
)

// state is a member's condition, as logs and metrics name it.
type state string

const (
	stateUnknown   state = "unknown"
	stateServing   state = "serving"
	stateUnchecked state = "unchecked"
	stateLate      state = "late"
	stateStopped   state = "stopped"
	stateFailed    state = "failed"
	stateLearner   state = "learner"
	stateCorrupt   state = "corrupt"
	stateForeign   state = "foreign"
)

// member is one address at which an etcd may respond. Gateway.mu guards every field that is not atomic or a channel.
type member struct {
	addr     netip.AddrPort
	endpoint srv.Endpoint
	source   source
	addedAt  time.Time

	// report is the member's latest status. It is kept when the member becomes unresponsive.
	report report
	health health
	// reachable is set if the probe connection is up and has carried a response.
	reachable bool
	// unchecked is set if the member completes a TLS handshake but cannot be probed.
	unchecked bool
	// probeAttempted is set once a probe has succeeded or failed.
	probeAttempted bool
	// lastErr is the error of the last probe.
	lastErr error
	// warned and loggedState record what has already been logged.
	warned      bool
	loggedState state

	probeSentAt, statusFetchedAt, usedAt time.Time
	probeRequests                        chan time.Time
	statusRequests                       chan struct{}
	stopProbing                          context.CancelFunc

	connectionCount int
	// relayCtx is canceled to close every client connection to the member.
	relayCtx     context.Context
	cancelRelays context.CancelFunc
	// bytesToMember and bytesFromMember count the bytes since the last tick.
	bytesToMember, bytesFromMember atomic.Int64
}

// report is the status that a member reports.
type report struct {
	cluster, id      cluster.ID
	term             uint64
	learner, corrupt bool
	// leader and members are unset if etcd auth denies the gateway access to them. authErr is then the reason.
	leader  cluster.ID
	members map[cluster.ID][]string
	authErr error
}

// requestStatus asks the member's probe goroutine to fetch a new report.
func (m *member) requestStatus() {
	select {
	case m.statusRequests <- struct{}{}:
	default:
	}
}

// isInPinnedCluster reports whether m belongs to the pinned cluster. A gateway that has never obtained any cluster ID
// cannot check, and trusts DNS.
func (g *Gateway) isInPinnedCluster(m *member) bool {
	if m.report.cluster == 0 {
		return !g.hasSeenClusterID
	}
	return m.report.cluster == g.pin.id && !g.isRemovedMember(m)
}

// isRemovedMember reports whether m has the cluster's ID but is not a member: DNS no longer lists its address, and it
// is not in the member list of a healthy member that DNS does list.
func (g *Gateway) isRemovedMember(m *member) bool {
	if m.source != sourceStale || m.health.stopping || g.voterURLs == nil || m.report.learner {
		return false
	}
	_, listed := g.voterURLs[m.report.id]
	return !listed
}

func (g *Gateway) computeState(m *member, now time.Time) state {
	switch {
	case m.report.cluster != 0 && !g.isInPinnedCluster(m):
		if g.pin.id == 0 && g.pin.retired != m.report.cluster {
			return stateUnknown
		}
		return stateForeign
	case m.report.corrupt:
		return stateCorrupt
	case m.health.stopping && !m.health.failed:
		return stateStopped
	case m.report.learner:
		return stateLearner
	case m.health.failed:
		return stateFailed
	case !g.isInPinnedCluster(m) || m.health.respondedAt.IsZero():
		return stateUnknown
	case !m.reachable || m.health.isLate(now, g.config.CutAfter):
		return stateLate
	case m.unchecked:
		return stateUnchecked
	}
	return stateServing
}

func (s state) canAcceptClients() bool { return s == stateServing || s == stateUnchecked }

func (s state) shouldCutClients() bool {
	return s == stateFailed || s == stateForeign || s == stateCorrupt || s == stateLearner
}

// listCandidates returns the members that can accept a connection at now.
func (g *Gateway) listCandidates(now time.Time) []candidate {
	var candidates []candidate
	for _, m := range g.members {
		if !g.computeState(m, now).canAcceptClients() {
			continue
		}
		c := candidate{
			member: m, isLeader: g.isLeader(m), connectionCount: m.connectionCount,
			priority: m.endpoint.Priority, weight: m.endpoint.Weight,
		}
		switch {
		case m.unchecked:
			c.rank = rankUnchecked
		case m.source == sourceStale:
			c.rank = rankUnlisted
		case now.Before(m.health.probationEndsAt):
			c.rank = rankProbation
		}
		candidates = append(candidates, c)
	}
	return candidates
}

// isLeader reports whether m is the leader according to the report with the latest term.
func (g *Gateway) isLeader(m *member) bool {
	var latest report
	for _, other := range g.members {
		if r := other.report; r.cluster == g.pin.id && r.leader != 0 && r.term >= latest.term {
			latest = r
		}
	}
	return latest.leader != 0 && latest.leader == m.report.id && m.report.cluster == g.pin.id
}
