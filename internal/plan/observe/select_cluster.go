package observe

import (
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// SelectCluster returns the cluster state that an unassigned disk should have, which may be its current one or nil.
// No data moves because of it: a disk with data is assigned, and only package generation changes its cluster.
//
// A disk accepts the first cluster that it learns of. It switches within a generation only if that cluster has no
// assigned member and another has.
func SelectCluster(v *view.View) *cluster.State {
	own := v.State.ClusterState
	if v.SameCluster.Any((*cluster.Report).IsAssigned) || (own != nil && v.HasImageFor(own.Record)) {
		return own
	}
	known := v.Reports.Filter(func(r *cluster.Report) bool {
		return r.State.ClusterState != nil && (own == nil || r.State.Generation == v.State.Generation)
	})
	if own != nil {
		known = known.Filter((*cluster.Report).IsAssigned)
	}
	switch {
	case len(known) > 0:
		return known.Best(func(r *cluster.Report) []int {
			return []int{cluster.BoolToInt(r.State.Identity().Is(v.State.Expected)), int(r.State.Generation), cluster.BoolToInt(r.IsAssigned())}
		}).State.ClusterState
	case own == nil && v.Config.Publishes && v.Zone.Record.IsCommitted():
		return cluster.NewState(v.Config.Naming, *v.Zone.Record)
	}
	return own
}

// FindServingForeignCluster returns a member of a serving cluster of another lineage, if this spare's own cluster
// has no leader. That is the state of a spare that learned of a torn-down cluster from a leftover disk.
func FindServingForeignCluster(v *view.View) *cluster.Report {
	if v.HasLeader() || v.HasImageFor(v.Record()) {
		return nil
	}
	return v.Reports.Find(func(r *cluster.Report) bool {
		// A spare that copied the identity in a damaged agent.json would otherwise never join.
		isServingConflicting := r.HasLeader() && r.IsAssigned() && r.State.Identity().RelationTo(v.State.Identity()) == cluster.Conflicting
		return isServingConflicting || IsServingForeign(v, r)
	})
}

// IsServingForeign reports whether r is a member of a cluster of another lineage that has a leader.
func IsServingForeign(v *view.View, r *cluster.Report) bool {
	return r.HasLeader() && r.IsAssigned() && r.State.Identity().RelationTo(v.State.Identity()) == cluster.Foreign
}
