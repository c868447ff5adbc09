package sim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/takeover"
)

const backupInterval = 20 * time.Second

// store is the --backup store.
type store struct {
	backups []cluster.Backup // only appended to
	// firstStoredAt is when the first backup was stored.
	firstStoredAt time.Duration
	documents     map[cluster.Document]string
	down          bool
}

func newStore() *store { return &store{documents: map[cluster.Document]string{}, firstStoredAt: never} }

func (w *simulator) startBackupListing(m *machine) {
	a, result := m.agent, plan.BackupsListed{Began: m.clock(w.now), Stored: slices.Clip(w.store.backups)}
	if w.store.down || w.chance(w.failureRate/2) {
		result.Stored, result.Failure = nil, noAnswer
	}
	w.after(w.randomLatency(4*time.Second), func() { w.deliverEvent(a, result) })
}

// startBackup takes a snapshot now, and stores it after a delay unless the agent has exited.
func (w *simulator) startBackup(m *machine) {
	a, result := m.agent, plan.BackupEnded{Failure: noAnswer}
	var taken *cluster.Backup
	if n := m.etcd; n.isResponsive() {
		taken = &cluster.Backup{
			TakenAt: m.clock(w.now), Generation: n.identity.Generation, Lineage: n.identity.Lineage, ClusterID: n.cluster, Revision: n.applied.revision,
		}
	}
	w.after(w.randomLatency(4*time.Second), func() {
		if s := w.store; taken != nil && m.agent == a && !s.down && !w.chance(w.failureRate/2) {
			w.checkTakeover(m, "backups")
			taken.Name = fmt.Sprint("backup-", len(s.backups)+1)
			s.backups, s.firstStoredAt, result = append(s.backups, *taken), min(s.firstStoredAt, w.now), plan.BackupEnded{Taken: taken}
		}
		w.deliverEvent(a, result)
	})
}

// startChannelSync writes and then reads, each after a delay. A write that is reported as failed may be applied.
func (w *simulator) startChannelSync(m *machine, s step.SyncChannel) {
	a, result := m.agent, takeover.Result{Channel: s.Channel}
	w.after(w.randomLatency(2*time.Second), func() {
		documents, isDown := w.openChannel(s.Channel)
		if s.Write != "" && !isDown {
			if s.Write == cluster.DocumentOwner {
				w.checkTakeover(m, "owner document")
			}
			documents[s.Write] = s.Text
		}
		if s.Write != "" && (isDown || w.chance(w.failureRate/2)) {
			result.WriteFailure = noAnswer
		}
		result.ReadAt = m.clock(w.now)
		w.after(w.randomLatency(2*time.Second), func() {
			if documents, isDown := w.openChannel(s.Channel); isDown || w.chance(w.failureRate/2) {
				result.ReadFailure = noAnswer
			} else {
				result.Documents = maps.Clone(documents)
			}
			w.deliverEvent(a, plan.ChannelSynced{Result: result})
		})
	})
}

func (w *simulator) openChannel(channel cluster.Channel) (documents map[cluster.Document]string, isDown bool) {
	if channel == cluster.ChannelDNS {
		return w.dns.documents, w.dns.down
	}
	return w.store.documents, w.store.down
}
