package probe

import (
	"context"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// heartbeatInterval is etcd's default. Every follower responds to each heartbeat.
const heartbeatInterval = 100 * time.Millisecond

// findUnresponsivePeers determines which of the members that did not answer the probe also do not respond to the
// leader. The leader's list of connections is not enough: etcd 3.7 keeps a frozen or disconnected peer in it for a long
// time.
func findUnresponsivePeers(ctx context.Context, sessions []*session) {
	i := slices.IndexFunc(sessions, func(s *session) bool { return s.port.Metrics != nil && s.port.Metrics.IsLeader })
	if i < 0 {
		return
	}
	leader, before := sessions[i], sessions[i].port.Metrics
	unresponsive := slices.DeleteFunc(slices.Clone(before.Connected), func(id cluster.ID) bool {
		return slices.ContainsFunc(sessions, func(s *session) bool { return s.port.ReportedID() == id })
	})
	for len(unresponsive) > 0 {
		time.Sleep(heartbeatInterval)
		isLast := time.Since(leader.opened) > leader.stepTimeout()
		after := parseMetrics(leader.fetchPage(ctx, "/metrics"))
		if after == nil || after.MemberID != before.MemberID {
			return
		}
		unresponsive = slices.DeleteFunc(unresponsive, func(id cluster.ID) bool { return after.Received[id] > before.Received[id] })
		if leader.port.UnresponsivePeers = unresponsive; isLast {
			return
		}
	}
}
