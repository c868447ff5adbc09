package rollout

import "github.com/quorate-io/quorate/internal/cluster"

// RestorePhase is how far the restore in a cluster's spec has come.
type RestorePhase int

// The phases. RestoreDone and RestoreSkipped are final, so that a later loss of data never restores an old backup unattended.
const (
	RestoreUnstarted RestorePhase = iota
	RestoreRequested
	RestoreDone
	RestoreSkipped
)

// Restore is the facts on which an unattended restore depends.
type Restore struct {
	// Phase is the stored phase.
	Phase   RestorePhase
	Reports cluster.Reports
	// ReadyPodCount includes the Pods whose agents do not answer.
	ReadyPodCount int
	// Replaces is the cluster record when the restore was requested, and Committed is the current one.
	Replaces, Committed string
	// Serving is the record of the cluster that has quorum, or nil.
	Serving *cluster.Record
}

// NextPhase returns the phase to store.
func (r Restore) NextPhase() RestorePhase {
	hasData := r.Reports.Any(func(report *cluster.Report) bool { return report.Data == cluster.DataWritten && !report.HasDataLoss() })
	switch {
	case r.Phase == RestoreUnstarted && (hasData || r.ReadyPodCount > 0):
		return RestoreSkipped
	case r.Phase != RestoreRequested:
		return r.Phase
	case r.Committed != r.Replaces:
		return RestoreDone
	case r.Serving != nil && r.Serving.String() == r.Replaces:
		// The old volumes were reattached before the restore took effect.
		return RestoreSkipped
	}
	return RestoreRequested
}

// IsPending reports whether the restore may still take effect.
func (r Restore) IsPending() bool { return r.NextPhase() <= RestoreRequested }

// Objects describes the Kubernetes objects of a cluster whose ConfigMap has no records.
type Objects struct {
	HasStatefulSet, HasClaim bool
	PodCount                 int
}

// MayBootstrap reports whether no Pod can have run yet. Otherwise empty Pods would bootstrap a second cluster beside
// volumes that are only late.
func (o Objects) MayBootstrap() bool { return !o.HasStatefulSet && !o.HasClaim && o.PodCount == 0 }
