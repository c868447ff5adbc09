// Package backups decides when the backup store is listed, and when and from which member a backup is taken.
// It is separate from the main decision, so that a slow or failed store never delays a repair.
package backups

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/spares"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
)

const (
	// The store is listed often while listing fails, or while a bootstrap, restore or recovery may depend on it.
	unhealthyListInterval = 3 * time.Second
	healthyListInterval   = 10 * time.Minute
	// The backoff after a failed backup.
	firstBackoff, maxBackoff = 2 * time.Second, 5 * time.Minute
	// firstBackupTimeout is how long a cluster may have no backup before that counts as stale.
	firstBackupTimeout = 15 * time.Minute
	// maxJoinDelay is how long the first backup may wait for members that are joining.
	maxJoinDelay = 5 * time.Minute
	// maxClockSkew is how far in the future a backup may be dated. A later date would postpone all other backups.
	maxClockSkew = 5 * time.Minute
)

// listing is the state of the store's listings.
type listing struct {
	isRunning bool
	stored    []cluster.Backup
	// storedAt is when the listing that gave stored began, and endedAt is when the last one ended.
	storedAt, endedAt time.Time
}

// Scheduler is an agent's state for the backup store. It lasts across assignments.
type Scheduler struct {
	v       *view.View
	status  cluster.Backups
	listing listing
	// failedAt is when the last attempt ended. failedAfter names the last backup then: a later one clears the failure.
	failedAt    time.Time
	failedAfter string
	// lackingSince is when the cluster was first seen to have no backup.
	lackingSince time.Time
	// corruptSince is when a CORRUPT alarm was first seen. The last backup before it may be from the member that differs.
	corruptSince time.Time
}

// NewScheduler returns a Scheduler that reads v.
func NewScheduler(v *view.View) *Scheduler { return &Scheduler{v: v} }

// Status returns the agent's view of the store, for its report.
func (s *Scheduler) Status() cluster.Backups { return s.status }

// Update derives Status from the last listing and from the other agents' reports.
func (s *Scheduler) Update() {
	v, status := s.v, &s.status
	if !v.Config.BacksUp {
		return
	}
	status.Latest, status.Seen = cluster.LatestBackup(s.listing.stored), s.findNewestOwn(s.listing.stored)
	var seen []cluster.Backup
	if status.Seen != nil {
		seen = append(seen, *status.Seen)
	}
	for _, r := range v.SameCluster {
		if r != v.Self && r.Backups.Seen != nil {
			seen = append(seen, *r.Backups.Seen)
		}
	}
	status.Last = s.findNewestOwn(seen)
	v.UpdateTimer(&s.lackingSince, v.State.ClusterState != nil && !v.State.IsIsolated() && status.Last == nil)
	v.UpdateTimer(&s.corruptSince, v.Etcd.HasAnyCorruptAlarm())
	// A backup's time has whole milliseconds.
	s.corruptSince = s.corruptSince.Truncate(time.Millisecond)
	staleAfter := 2 * v.Config.BackupInterval
	status.Stale = v.Since(s.lackingSince) > min(staleAfter, firstBackupTimeout) || (status.Last != nil && v.Since(status.Last.TakenAt) > staleAfter)
	if status.Last != nil && status.Last.Name != s.failedAfter {
		status.Error, status.Failures = "", 0
	}
}

func (s *Scheduler) findNewestOwn(stored []cluster.Backup) *cluster.Backup {
	return cluster.NewestBackup(view.Filter(stored, func(b cluster.Backup) bool {
		return b.Identity().Is(s.v.State.Identity()) && s.v.Since(b.TakenAt) > -maxClockSkew
	}))
}

// NextSteps returns the ListBackups and BackUp steps that are due. pool requires State.ClusterState.
func (s *Scheduler) NextSteps(pool *spares.Pool) []step.Step {
	v := s.v
	if !v.Config.BacksUp || v.Stopping {
		return nil
	}
	var steps []step.Step
	interval := healthyListInterval
	if !v.HasLeader() || s.status.ListError != "" {
		interval = unhealthyListInterval
	}
	if l := &s.listing; !l.isRunning && (l.endedAt.IsZero() || v.Since(l.endedAt) >= interval) {
		l.isRunning, steps = true, append(steps, step.ListBackups{})
	}
	if v.Self.HasLeader() && !s.status.Taking && s.isDue() && s.isBestSource() && !s.shouldAwaitJoins(pool) {
		s.status.Taking, steps = true, append(steps, step.BackUp{})
	}
	return steps
}

func (s *Scheduler) isDue() bool {
	v, status, interval := s.v, s.status, s.v.Config.BackupInterval
	if status.Failures > 0 && v.Since(s.failedAt) < view.Backoff(firstBackoff, min(maxBackoff, interval), status.Failures) {
		return false
	}
	return status.Last == nil || v.Since(status.Last.TakenAt) >= interval || status.Last.TakenAt.Before(s.corruptSince)
}

func (s *Scheduler) isBestSource() bool {
	v := s.v
	if !v.HasAskedAll() || v.SameCluster.Any(func(r *cluster.Report) bool { return r.Backups.Taking }) {
		return false
	}
	sources, _ := SelectSources(v.SameCluster)
	sources = sources.Filter(func(r *cluster.Report) bool { return r.Backups.Listed && r.Backups.ListError == "" })
	if len(sources) == 0 || sources[0] != v.Self || CheckEncryption(v.Self, v.Reports).IsSet() {
		return false
	}
	// At a bootstrap each member would choose itself, in the moment before it learns that the others serve.
	return s.status.Last != nil || len(sources) == len(v.Membership().Voters()) || v.Since(s.lackingSince) > view.LongestElection
}

// shouldAwaitJoins leaves the disk and the network to the learners of a restored generation, before its first backup.
func (s *Scheduler) shouldAwaitJoins(pool *spares.Pool) bool {
	v := s.v
	if v.Record().FirstSlot == nil || s.status.Last != nil || v.Since(s.lackingSince) >= min(v.Config.BackupInterval, maxJoinDelay) {
		return false
	}
	_, isJoining := v.Membership().Learner()
	_, next := pool.SelectJoin()
	return isJoining || (next != nil && !pool.WouldStopAtTwo())
}

// RecordListing records a listing that began at began. A missing directory holds nothing.
func (s *Scheduler) RecordListing(stored []cluster.Backup, began time.Time, isMissing bool, failure string) {
	l := &s.listing
	l.isRunning, l.endedAt = false, s.v.Now
	if began.Before(l.storedAt) {
		return
	}
	s.status.ListError = failure
	if failure == "" {
		l.stored, l.storedAt, s.status.Listed, s.status.Missing = stored, began, true, isMissing
	}
}

// SetTaking records that a backup has started, or was canceled.
func (s *Scheduler) SetTaking(isTaking bool) { s.status.Taking = isTaking }

// RecordBackup records an attempt. taken is nil unless it stored a backup, after which only pruning can fail.
func (s *Scheduler) RecordBackup(taken *cluster.Backup, failure string) {
	status, l := &s.status, &s.listing
	status.Taking, status.Error, s.failedAt = false, failure, s.v.Now
	if taken != nil {
		// The zero endedAt causes a listing, which shows what pruning has left.
		l.stored, l.storedAt, l.endedAt = append(slices.Clip(l.stored), *taken), s.v.Now, time.Time{}
		status.Missing, status.Failures, s.failedAfter = false, 0, taken.Name
		return
	}
	status.Failures++
	if status.Last != nil {
		s.failedAfter = status.Last.Name
	}
}
