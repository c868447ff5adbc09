package gateway

import (
	"log/slog"
	"net/netip"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/srv"
)

// newIdleGateway returns a gateway with an SRV domain, pinned to cluster 0xa, that runs no goroutines.
func newIdleGateway() *Gateway {
	return &Gateway{
		config: Config{Endpoints: srv.List{Domain: "example.test"}, CutAfter: DefaultCutAfter, OnlyEndpoints: true},
		log:    slog.New(slog.DiscardHandler), members: map[netip.AddrPort]*member{}, notices: map[noticeKind]string{},
		configured: &dnsSubscription{}, discovered: &dnsSubscription{}, pin: pin{id: 0xa}, hasSeenClusterID: true, discoveryDone: true,
	}
}

// addTestMember adds a member that has just responded with cluster ID id or, if id is zero, a member that is down.
func (g *Gateway) addTestMember(origin source, id cluster.ID) *member {
	ip := netip.AddrFrom4([4]byte{192, 0, 2, byte(len(g.members))})
	m := &member{addr: netip.AddrPortFrom(ip, 2379), source: origin, probeAttempted: true, stopProbing: func() {}, cancelRelays: func() {}}
	if id != 0 {
		m.report.cluster, m.reachable = id, true
		m.health.recordResponse(time.Now(), time.Now())
	}
	if origin == sourceEndpoints {
		g.configured.answer.Endpoints = append(g.configured.answer.Endpoints, srv.Endpoint{Port: 2379, Addrs: []netip.Addr{ip}})
	}
	g.members[m.addr] = m
	return m
}

func TestUpdatePinIgnoresSingleForeignEndpoint(t *testing.T) {
	for name, test := range map[string]struct {
		clusterIDs      []cluster.ID
		unresolvedCount int
		want            cluster.ID
	}{
		"the members have new addresses, and are not up yet": {[]cluster.ID{0, 0, 0, 0xb}, 0, 0xa},
		"the members' names do not resolve":                  {[]cluster.ID{0xb}, 3, 0xa},
		"the only member's name does not resolve":            {[]cluster.ID{0xb}, 1, 0xa},
		"a new cluster with one member down changes the pin": {[]cluster.ID{0xb, 0xb, 0}, 0, 0xb},
	} {
		g := newIdleGateway()
		for _, id := range test.clusterIDs {
			g.addTestMember(sourceEndpoints, id)
		}
		g.configured.answer.Endpoints = append(g.configured.answer.Endpoints, make([]srv.Endpoint, test.unresolvedCount)...)
		if g.updatePin(time.Now()); g.pin.id != test.want {
			t.Errorf("%s: pinned cluster %v", name, g.pin.id)
		}
	}
}

func TestPruneMembersKeepsLastWorkingAddressDuringElection(t *testing.T) {
	g := newIdleGateway()
	g.addTestMember(sourceEndpoints, 0) // An incorrect DNS record.
	m, foreign := g.addTestMember(sourceStale, 0xa), g.addTestMember(sourceStale, 0xb)
	m.health.recordProbeSent(time.Now())
	later := time.Now().Add(time.Second)
	if g.pruneMembers(later); g.members[m.addr] == nil || g.members[foreign.addr] != nil {
		t.Fatalf("with no other usable address, the members are %v", g.members)
	}
	delete(g.members, m.addr)
	g.addTestMember(sourceEndpoints, 0xa)
	m = g.addTestMember(sourceStale, 0xa)
	if g.pruneMembers(later); g.members[m.addr] != nil {
		t.Error("a stale address was kept although DNS lists a working one")
	}
}

func TestDetectFailuresIgnoresElectionLatencyForDeposedLeader(t *testing.T) {
	for leader, wantFailed := range map[cluster.ID]bool{1: true, 3: false} {
		g := newIdleGateway()
		unresponsive, other := g.addTestMember(sourceEndpoints, 0xa), g.addTestMember(sourceEndpoints, 0xa)
		unresponsive.report = report{cluster: 0xa, id: 1, leader: leader, term: 1}
		other.report = report{cluster: 0xa, id: 2, leader: 2, term: 2}
		startedAt := time.Now()
		unresponsive.health.recordProbeSent(startedAt)
		now := startedAt.Add(1200 * ms)
		other.health.recordResponse(startedAt, now)
		for range 2 * ticksPerCut {
			now = now.Add(tick)
			other.health.recordResponse(now.Add(-ms), now)
			g.detectFailures(now)
		}
		if unresponsive.health.failed != wantFailed {
			t.Errorf("member 1 with last known leader %v: failed is %v", leader, unresponsive.health.failed)
		}
	}
}
