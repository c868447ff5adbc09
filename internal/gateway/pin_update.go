package gateway

import (
	"net/netip"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// discoveryTimeoutFactor times Config.CutAfter is how long cluster selection waits for an unresponsive address.
const discoveryTimeoutFactor = 5

func (g *Gateway) collectPinInputs(now time.Time) pinInputs {
	e := pinInputs{
		generation: cluster.Generation(g.configured.answer.Generation), recordedID: cluster.ID(g.configured.answer.ClusterID),
		addrCounts: map[cluster.ID]int{}, discoveryDone: true, partial: g.configured.answer.Err != nil || !g.areMostEndpointsIdentified(),
	}
	for _, m := range g.members {
		if m.source != sourceEndpoints {
			// Unlike a name, an IP address can be reassigned to another cluster unintentionally.
			if m.reachable && m.report.cluster == g.pin.id && !g.config.Endpoints.HasNames() {
				e.addrCounts[g.pin.id]++
			}
			continue
		}
		if m.report.cluster != 0 {
			e.addrCounts[m.report.cluster]++
		}
		e.discoveryDone = e.discoveryDone && (m.probeAttempted || now.Sub(m.addedAt) > discoveryTimeoutFactor*g.config.CutAfter)
	}
	return e
}

func (g *Gateway) areMostEndpointsIdentified() bool {
	identifiedCount := 0
	for _, e := range g.configured.answer.Endpoints {
		if slices.ContainsFunc(e.Addrs, func(ip netip.Addr) bool {
			m := g.members[netip.AddrPortFrom(ip, e.Port)]
			return m != nil && m.report.cluster != 0
		}) {
			identifiedCount++
		}
	}
	return 2*identifiedCount > len(g.configured.answer.Endpoints)
}

// updatePin recomputes which cluster is pinned.
func (g *Gateway) updatePin(now time.Time) {
	e, previous := g.collectPinInputs(now), g.pin
	g.pin = previous.computeNext(e)
	g.discoveryDone = g.discoveryDone || e.discoveryDone && len(g.members) > 0
	if e.discoveryDone {
		g.setNotice(noticeClusters, g.pin.checkConflict(e))
	}
	switch {
	case previous.generation != 0 && g.pin.generation != previous.generation, previous.id != 0 && g.pin.id != previous.id:
		g.log.Warn("the cluster has been replaced: closing every connection to the old one",
			"old", previous.id, "new", g.pin.id, "generation", g.pin.generation)
		g.disconnectOldCluster()
	case g.pin.id != previous.id:
		g.log.Info("following one cluster", "cluster", g.pin.id)
	}
}

// disconnectOldCluster closes every client connection and keeps only the addresses from Config.Endpoints. A recovered
// cluster can have its predecessor's ID, so the ID does not distinguish their members.
func (g *Gateway) disconnectOldCluster() {
	g.voterURLs = nil
	g.subscribeVoterURLs()
	for _, m := range g.members {
		g.cutConnections(m, stateForeign)
		if m.requestStatus(); m.source != sourceEndpoints {
			g.removeMember(m)
		}
	}
}
