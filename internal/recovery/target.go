package recovery

import (
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

// SelectAuthoritative returns the report that best describes the cluster: that of a cluster that serves, then of the
// cluster in the DNS record, then of the highest generation; the leader's, else that of a member with the latest list.
func SelectAuthoritative(reports cluster.Reports) *cluster.Report {
	return reports.Best(func(r *cluster.Report) []int {
		var index uint64
		if r.State.ClusterState != nil {
			index = r.State.ClusterState.Membership.Index
		}
		return []int{
			cluster.BoolToInt(r.HasLeader()), cluster.BoolToInt(r.State.ClusterState != nil), cluster.BoolToInt(isInRecordedLineage(r, reports)),
			int(r.State.Generation), cluster.BoolToInt(r.IsLeader()), cluster.BoolToInt(r.IsAssigned() && !r.HasDataLoss()), int(index),
		}
	})
}

// isInRecordedLineage reports whether the cluster of r is isolated, or in the lineage of a cluster record in reports.
// It is the same for all members of a cluster, so a leader that reports no record, as with protocol 0, outranks its followers.
func isInRecordedLineage(r *cluster.Report, reports cluster.Reports) bool {
	return r.State.IsIsolated() || reports.Any(func(reader *cluster.Report) bool {
		return reader.DNS.Record != nil && reader.DNS.Record.Identity().RelationTo(r.State.Identity()) != cluster.Foreign
	})
}

// SelectCluster is SelectAuthoritative among the agents of cluster clusterID, or among all if that is zero.
func SelectCluster(reports cluster.Reports, clusterID cluster.ID) (*cluster.Report, reason.Reason) {
	best := SelectAuthoritative(reports)
	if clusterID == 0 {
		return best, reason.None
	}
	named := reports.Filter(func(r *cluster.Report) bool { return r.State.Identity().ClusterID == clusterID })
	// An outdated agent of a replaced cluster does not make that cluster current.
	if len(named) > 0 && SelectAuthoritative(named).State.Identity().RelationTo(best.State.Identity()) != cluster.Older {
		return SelectAuthoritative(named), reason.None
	}
	if best.State.ClusterState != nil {
		return nil, reason.ClusterIDDiffers.With(reason.Args{ID: best.State.Identity().ClusterID.String(), Other: clusterID.String()})
	}
	// Empty machines know of a cluster only from its backups.
	if latest := reports.LatestBackup(); latest == nil || latest.ClusterID != clusterID {
		return nil, reason.ClusterIDUnknown.With(reason.Args{ID: clusterID.String()})
	}
	return best, reason.None
}

// SelectTarget is SelectCluster for a Change. Generations of different lineages are not comparable, so it does not
// guess between members of two lineages unless one serves or has the cluster record.
func SelectTarget(reports cluster.Reports, clusterID cluster.ID) (*cluster.Report, reason.Reason) {
	target, blocker := SelectCluster(reports, clusterID)
	if blocker.IsSet() || clusterID != 0 {
		return target, blocker
	}
	other := reports.Find(func(r *cluster.Report) bool {
		isForeign := r.IsAssigned() && r.State.Identity().RelationTo(target.State.Identity()) == cluster.Foreign
		return isForeign && r.HasLeader() == target.HasLeader() && isInRecordedLineage(r, reports) == isInRecordedLineage(target, reports)
	})
	if other != nil {
		return nil, reason.AmbiguousCluster.With(reason.Args{
			ID: target.State.Identity().ClusterID.String(), Machine: target.Machine.String(), Other: other.State.Identity().ClusterID.String(), Name: other.Machine.String(),
		})
	}
	return target, reason.None
}
