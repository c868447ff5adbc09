package maintenance

import (
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/view"
)

const (
	// minReclaimableBytes is the least free space that is worth a restart of a database far from its quota.
	minReclaimableBytes = 100 << 20
	// DiskReserve is what a disk must have left beside a second copy of the database: two of etcd's WAL files.
	DiskReserve = 128 << 20
	// defragBackoff keeps a defragmentation that reclaimed nothing from being repeated at once.
	defragBackoff = 10 * time.Minute
)

// IsNearQuota leaves a tenth of quota, so that a cleared alarm does not return with the next writes.
func IsNearQuota(size, quota int64) bool { return quota > 0 && size >= quota-quota/10 }

// wouldFit adds a margin, because a rewritten file is somewhat larger than the bytes in use.
func wouldFit(used, quota int64) bool { return !IsNearQuota(used+used/16, quota) }

// Space decides when the local database needs defragmentation.
type Space struct {
	v                          *view.View
	fragmentedSince, needSince time.Time
	// defragmentedAt is cleared once the defragmentation is seen to have helped.
	defragmentedAt time.Time
}

// NewSpace returns a Space that reads v.
func NewSpace(v *view.View) *Space { return &Space{v: v} }

// RecordDefragmentation records a start of etcd that defragments.
func (s *Space) RecordDefragmentation() { s.defragmentedAt = s.v.Now }

// UpdateTimers follows the free space in the database.
func (s *Space) UpdateTimers() {
	s.v.UpdateTimer(&s.fragmentedSince, s.isFragmented())
	s.v.UpdateTimer(&s.needSince, s.needsDefrag())
	if s.v.Etcd.DBInUse > 0 && !s.isFragmented() {
		s.defragmentedAt = time.Time{}
	}
}

// Describe adds the state of the database to the agent's report.
func (s *Space) Describe(r *cluster.Report) {
	v, used := s.v, s.v.Etcd.DBInUse
	r.Maintenance.NeedsDefrag, r.Maintenance.LacksDefragSpace = s.needsDefrag(), used > 0 && v.FreeBytes < used+used/10+DiskReserve
}

// isFragmented is true of a file that is mostly free space, or that is near its quota only because of free space.
func (s *Space) isFragmented() bool {
	size, used, quota := s.v.Etcd.DBSize, s.v.Etcd.DBInUse, s.v.Config.Quota
	isMostlyFree := size-used >= max(used, minReclaimableBytes)
	return used > 0 && (isMostlyFree || (IsNearQuota(size, quota) && wouldFit(used, quota)))
}

// needsDefrag ignores free space that etcd fills again between two compactions, unless writes have stopped.
func (s *Space) needsDefrag() bool {
	v := s.v
	isBackingOff := !s.defragmentedAt.IsZero() && v.Since(s.defragmentedAt) < defragBackoff
	if v.Config.DefragmentAfter == 0 || !s.isFragmented() || isBackingOff {
		return false
	}
	return v.Etcd.HasNoSpaceAlarm() || v.Since(s.fragmentedSince) >= v.Config.DefragmentAfter
}
