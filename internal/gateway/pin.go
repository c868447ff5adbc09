package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
)

// pin is the one cluster that clients are sent to.
type pin struct {
	// id is zero until a cluster has been chosen.
	id         cluster.ID
	generation cluster.Generation
	// fromRecord is set if the cluster record of this generation named id.
	fromRecord bool
	// retired is a cluster that a higher generation replaced.
	retired cluster.ID
}

// pinInputs holds the observations from which the pin is computed.
type pinInputs struct {
	// generation and recordedID come from the cluster record, and are zero without one.
	generation cluster.Generation
	recordedID cluster.ID
	// addrCounts counts the addresses in DNS by the cluster ID that each last reported.
	addrCounts map[cluster.ID]int
	// discoveryDone is set if every address has had time to respond.
	discoveryDone bool
	// partial is set if a lookup failed or half of the endpoints have never responded, so a cluster that is missing
	// from addrCounts may still be in DNS.
	partial bool
}

func (p pin) computeNext(e pinInputs) pin {
	if e.generation > p.generation {
		if p.generation != 0 {
			p = pin{retired: cmp.Or(p.id, p.retired)}
		}
		p.generation = e.generation
	}
	switch {
	case e.generation == p.generation && e.recordedID != 0 && !p.fromRecord:
		p.id, p.fromRecord = e.recordedID, true
	case !e.discoveryDone || e.addrCounts[p.id] > 0:
	// While a cluster record exists, only the record changes the pin.
	case p.id == 0 || e.generation == 0 && !e.partial:
		if id := findLargestCluster(e.addrCounts, p.retired); id != 0 {
			p.id, p.fromRecord = id, false
		}
	}
	return p
}

// findLargestCluster returns the cluster other than excluded with the most addresses, or zero on a tie: an arbitrary
// choice would send the clients of different gateways to different clusters.
func findLargestCluster(addrCounts map[cluster.ID]int, excluded cluster.ID) cluster.ID {
	var largestID cluster.ID
	maxCount := 0
	for _, id := range slices.Sorted(maps.Keys(addrCounts)) {
		switch count := addrCounts[id]; {
		case id == excluded:
		case count > maxCount:
			largestID, maxCount = id, count
		case count == maxCount:
			largestID = 0
		}
	}
	return largestID
}

// checkConflict returns an error that explains why not all endpoints can be used, or nil.
func (p pin) checkConflict(e pinInputs) error {
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(e.addrCounts)), func(id cluster.ID) bool { return id == p.id })
	switch {
	case len(others) == 0:
		return nil
	case p.id == 0 && p.retired != 0:
		return fmt.Errorf("the cluster record is at generation %d and names no cluster yet, so clients wait, although %v answer", p.generation, others)
	case p.id == 0:
		return fmt.Errorf("clusters %v have the same number of endpoints, so clients wait: remove the wrong cluster from the endpoints", others)
	case e.recordedID != 0 && e.recordedID != p.id:
		return fmt.Errorf("staying with cluster %v, since the record names %v without a higher generation: if the cluster was recreated, restart the gateway", p.id, e.recordedID)
	case e.addrCounts[p.id] == 0 && e.generation == 0 && e.partial:
		return fmt.Errorf("only %v answer, but the gateway stays with cluster %v until every name resolves and most endpoints answer", others, p.id)
	case e.addrCounts[p.id] == 0 && e.generation != 0:
		return fmt.Errorf("the cluster record names %v, but only %v answer: correct the addresses or, if the record is stale, delete it", p.id, others)
	}
	return fmt.Errorf("staying with cluster %v, and sending no clients to %v: remove the wrong cluster from the endpoints", p.id, others)
}
