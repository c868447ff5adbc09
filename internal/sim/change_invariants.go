package sim

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// This file checks the rules on replacing a cluster: 1, 6, 9, 10 and 12.

// recordCluster records that the cluster identity is committed.
func (w *simulator) recordCluster(identity cluster.Identity) {
	if w.isCommitted(identity) {
		return
	}
	// With only --backup, nothing shows that a cluster existed until its first backup is in a listing.
	isSecondBootstrap := identity.Generation == 1 && len(w.invariants.clusters) > 0
	if isSecondBootstrap && w.dns == nil && w.store != nil && w.now-w.store.firstStoredAt < 15*time.Second {
		w.skipRun(SkipLostBeforeBackup)
	}
	w.invariants.clusters = append(w.invariants.clusters, identity)
}

func (w *simulator) isCommitted(identity cluster.Identity) bool {
	return slices.Contains(w.invariants.clusters, identity)
}

// findCommand returns the command that planned the cluster of record, or nil.
func (w *simulator) findCommand(record cluster.Record) *command {
	for _, c := range w.commands {
		if c.Plan().Change.Next.Token == record.Token {
			return c
		}
	}
	return nil
}

// checkCommit is called when the agent of m starts to commit record, in the zone or on its disk.
func (w *simulator) checkCommit(m *machine, record cluster.Record) {
	c := w.findCommand(record)
	if c == nil || !c.hasSentCommit || w.now-c.lastDeliveredAt > view.RequestLifetime*10/9 {
		w.recordViolation(9, "%s commits generation %d without a live request", m.name, record.Generation)
		return
	}
	change, staged := c.Plan().Change, m.disk.image
	isServing := m.etcd.isResponsive() && m.etcd.leader != nil && w.now-max(m.etcd.leaderSince, m.unhealthyAt, w.invariants.networkFaultAt) > observationDelay
	switch {
	case isServing && m.etcd.served && !change.Force:
		w.recordViolation(9, "%s replaces a serving cluster without --force", m.name)
	case change.Source == cluster.SourceEmpty && len(record.InitialDisks) < cluster.Majority(record.Size):
		w.recordViolation(9, "%s commits a reset with %d of %d machines", m.name, len(record.InitialDisks), record.Size)
	case staged != nil && staged.Token == record.Token && staged.logEnd != nil && (m.disk.data == nil || m.disk.data.last != staged.logEnd):
		w.recordViolation(6, "%s commits a recovery that lacks the end of its own log", m.name)
	}
}

// checkOverlap ends the run if record, which is committed without compare-and-swap, does not replace an earlier
// cluster that none of its participants knew of. No protocol can order those two.
func (w *simulator) checkOverlap(record cluster.Record) {
	c := w.findCommand(record)
	if c == nil || !w.isProduction() {
		return
	}
	for _, earlier := range w.invariants.clusters {
		isInformed := func(r *cluster.Report) bool { return r.State.Identity() == earlier || r.State.Expected == earlier }
		isReplaced := earlier.Lineage == record.Lineage && earlier.Generation < record.Generation
		if isReplaced || c.Plan().Participants.Any(isInformed) {
			continue
		}
		if w.dns != nil || w.store != nil || slices.ContainsFunc(w.disks(), func(d *disk) bool { return d.state != nil && d.state.Identity() == earlier }) {
			w.skipRun(SkipDisjointChange)
		}
		// Otherwise the earlier cluster has left no trace anywhere, and its generation may be used again.
		delete(w.invariants.clusterOf, earlier.Generation)
	}
}

// checkSuccessor is called when m, whose state is old, quarantines its data to enter the cluster next.
func (w *simulator) checkSuccessor(m *machine, old cluster.PersistentState, next cluster.Identity) {
	switch {
	case old.Assignment == nil:
	case !w.isCommitted(next):
		w.recordViolation(9, "%s quarantines its data for generation %d, which is not committed", m.name, next.Generation)
	case next != old.Expected && (next.Lineage != old.Identity().Lineage || next.Generation <= old.Generation):
		w.recordViolation(9, "%s quarantines its data for a cluster that does not replace its own", m.name)
	}
}

// checkRevision requires that a restored cluster starts above every revision of the earlier generations of its lineage.
func (w *simulator) checkRevision(m *machine, staged *image) {
	for _, earlier := range w.invariants.clusters {
		last := w.invariants.acknowledged[earlier.ClusterID]
		if earlier.Lineage == staged.record.Lineage && earlier.Generation < staged.record.Generation && last != nil && last.revision >= staged.firstRevision {
			w.recordViolation(12, "%s starts at revision %d, and generation %d reached %d", m.name, staged.firstRevision, earlier.Generation, last.revision)
		}
	}
}

// checkTakeover is called when m writes resource, which belongs to the production cluster while that has a leader.
func (w *simulator) checkTakeover(m *machine, resource string) {
	if !w.isProduction() && (w.networks[0].leader() != nil || m.disk.state.IsIsolated()) {
		w.recordViolation(10, "%s writes the %s of another cluster", m.name, resource)
	}
}
