package sim

import (
	"maps"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/step"
)

// zone is a DNS provider.
type zone struct {
	sets cluster.RecordSets // replaced, never changed
	// noSwap makes it check a write's guard before the write is on its way, and take the sets one by one.
	noSwap bool
	down   bool
	// committed holds the tokens that the record has ever committed.
	committed map[string]bool
	documents map[cluster.Document]string
}

func newZone() *zone {
	return &zone{sets: cluster.RecordSets{}, committed: map[string]bool{}, documents: map[cluster.Document]string{}}
}

// startZoneStep applies a ReadZone or a WriteZone after a delay. Its reply can be lost, and the write can be applied
// after its agent has exited.
func (w *simulator) startZoneStep(m *machine, s step.Step) {
	a := m.agent
	write, isWrite := s.(step.WriteZone)
	if isWrite {
		record, _ := cluster.RecordSets{write.Sets[0].RecordKey: write.Sets[0]}.Record(naming)
		if record != nil && record.Generation > a.state.Generation {
			w.checkCommit(m, *record)
		}
	}
	matchesGuard := func() bool { return w.dns.sets[write.Guard.RecordKey].HasSameValues(write.Guard) }
	isWrite = isWrite && (!w.dns.noSwap || matchesGuard())
	w.after(w.randomLatency(4*time.Second), func() {
		result := plan.ZoneRead{Sets: cluster.RecordSets{}, ReadAt: m.clock(w.now)}
		if w.dns != nil {
			if isWrite && !w.dns.down && (w.dns.noSwap || matchesGuard()) {
				w.checkTakeover(m, "DNS records")
				w.writeZone(write)
			}
			if result.Sets = w.dns.sets; w.dns.down || w.chance(w.failureRate/2) {
				result = plan.ZoneRead{Failure: noAnswer}
			}
		}
		w.after(w.randomLatency(4*time.Second), func() { w.deliverEvent(a, result) })
	})
}

func (w *simulator) writeZone(write step.WriteZone) {
	sets := maps.Clone(w.dns.sets)
	for _, set := range write.Sets {
		if sets[set.RecordKey] = set; len(set.Values) == 0 {
			delete(sets, set.RecordKey)
		}
		if w.dns.noSwap && w.chance(w.failureRate/4) {
			break
		}
	}
	w.checkRecord(w.dns.sets, sets)
	w.dns.sets = sets
}
