package backups

import (
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// Access is what an agent may do with the backup store outside the schedule.
type Access struct {
	// Source is the agent whose etcd provides the snapshot for a backup that is requested now. SourceBlocker is why
	// there is none.
	Source        *cluster.Report
	SourceBlocker reason.Reason
	// WriteBlocker is why this agent must not write any backup.
	WriteBlocker reason.Reason
	// MayReadOtherClusters allows reading the backups of another domain, which have other admins. It ends once any
	// machine has data, because --await-restore is seldom removed afterwards.
	MayReadOtherClusters bool
}

// DecideAccess returns the Access of the agent with view v.
func DecideAccess(v *view.View) Access {
	hasData := v.Reports.Any(func(r *cluster.Report) bool { return r.Data == cluster.DataWritten })
	access := Access{WriteBlocker: CheckEncryption(v.Self, v.Reports), MayReadOtherClusters: v.Config.AwaitsRestore && !hasData}
	var sources cluster.Reports
	if sources, access.SourceBlocker = SelectSources(v.SameCluster); len(sources) > 0 {
		access.Source = sources[0]
	}
	return access
}

// MayBackUpRecovered reports whether the data of the cluster recovered, which change recovers from, may be written to
// the store. A drill's data must never outrank production's backups.
func MayBackUpRecovered(change cluster.Change, recovered cluster.Record) bool {
	return !change.Next.Isolated && !recovered.Isolated
}
