package backups

import (
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	// maxLagEntries allows for two reports that were made a second or two apart.
	maxLagEntries = 50_000
	// leaderPenalty is how many more times than the leader each follower must have failed before the leader is chosen.
	leaderPenalty = 2
)

// SelectSources returns the agents of one cluster whose etcd can provide a snapshot, best first: followers, to spare
// the leader, and among them the one whose backups have failed least. If there is none, it returns why.
func SelectSources(reports cluster.Reports) (cluster.Reports, reason.Reason) {
	if reports.Any(func(r *cluster.Report) bool { return r.State.IsIsolated() }) {
		return nil, reason.IsolatedTakesNoBackups.New()
	}
	// Only the leader's agent knows whether this cluster owns the store (safety rule 10).
	switch leader := reports.Find((*cluster.Report).IsLeader); {
	case leader == nil:
		return nil, reason.NoBackupSource.New()
	case leader.Takeover.StoreBlocker.IsSet():
		return nil, leader.Takeover.StoreBlocker
	}
	var committed uint64
	for _, r := range reports {
		committed = max(committed, r.Etcd.Committed)
	}
	sources := reports.Filter(func(r *cluster.Report) bool {
		if !r.IsAssigned() || !r.HasLeader() || r.Stopping || r.Maintenance.ActivePermit != nil || r.HasDataLoss() || mayBeCorrupt(r) {
			return false
		}
		m, isListed := r.State.ClusterState.Membership.Find(r.State.Member())
		return isListed && !m.Learner && r.Etcd.Applied+maxLagEntries >= committed
	})
	if len(sources) == 0 {
		return nil, reason.NoBackupSource.New()
	}
	cost := func(r *cluster.Report) []int {
		penalty := leaderPenalty * cluster.BoolToInt(r.IsLeader())
		return []int{cluster.BoolToInt(CheckEncryption(r, reports).IsSet()), r.Backups.Failures + penalty, -penalty, int(r.State.Assignment.Slot)}
	}
	slices.SortFunc(sources, func(a, b *cluster.Report) int { return slices.Compare(cost(a), cost(b)) })
	return sources, reason.None
}

// mayBeCorrupt is true of a member that a CORRUPT alarm names, and of all members while the alarm names none.
func mayBeCorrupt(r *cluster.Report) bool {
	namesMember := slices.ContainsFunc(r.Etcd.Alarms, func(alarm cluster.Alarm) bool { return alarm.Corrupt && alarm.Member != 0 })
	return r.Etcd.HasCorruptAlarmFor(r.State.Member()) || (r.Etcd.HasAnyCorruptAlarm() && !namesMember)
}

// CheckEncryption forbids a plain backup by the agent of own while another agent in reports encrypts its backups.
func CheckEncryption(own *cluster.Report, reports cluster.Reports) reason.Reason {
	if !own.Settings.Encrypts && reports.Any(func(r *cluster.Report) bool { return r.Settings.Encrypts }) {
		return reason.WouldNotEncrypt.New()
	}
	return reason.None
}
