package backup

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

const (
	day = 24 * time.Hour
	// minRetention applies to every backup, so that a short --backup-interval leaves several to choose from.
	minRetention = time.Hour
	// unscheduledRetention applies to manual backups, and to those taken before an upgrade or recovery.
	unscheduledRetention = 7 * day
	// replacedRetention is the period in which a restore, recovery or reset can be undone.
	replacedRetention = 30 * day
)

// Retention keeps the newest backup in each of the last Hourly hours, Daily days and Weekly weeks. Only periods that
// have a backup count, so a cluster that was off for a month loses no more backups than any other.
type Retention struct{ Hourly, Daily, Weekly int }

// DefaultRetention covers about a month.
var DefaultRetention = Retention{Hourly: 24, Daily: 7, Weekly: 4}

// selectExpired returns the backups to delete. backups must be sorted oldest first, and ages are measured from latest,
// the backup just taken. It never returns a backup with a later time or generation than latest, or another cluster's.
func (r Retention) selectExpired(backups []cluster.Backup, latest cluster.Backup) []cluster.Backup {
	sameCluster := slices.DeleteFunc(slices.Clone(backups), func(b cluster.Backup) bool {
		conflicting := b.Generation == latest.Generation && b.ClusterID != latest.ClusterID
		return b.Lineage != latest.Lineage || conflicting || b.Generation > latest.Generation || b.TakenAt.After(latest.TakenAt)
	})
	kept := slices.Concat(
		selectNewestPerPeriod(sameCluster, time.Hour, r.Hourly), selectNewestPerPeriod(sameCluster, day, r.Daily), selectNewestPerPeriod(sameCluster, 7*day, r.Weekly),
		selectGenerationBoundaries(sameCluster, latest.TakenAt),
	)
	return slices.DeleteFunc(sameCluster, func(b cluster.Backup) bool {
		age := latest.TakenAt.Sub(b.TakenAt)
		return age < minRetention || age < unscheduledRetention && b.Reason != cluster.BackupScheduled || slices.Contains(kept, b)
	})
}

// selectNewestPerPeriod returns the newest backup in each of the last count periods. Periods are in UTC, and a week
// begins on Monday.
func selectNewestPerPeriod(backups []cluster.Backup, period time.Duration, count int) []cluster.Backup {
	newest := slices.Clone(backups)
	slices.Reverse(newest)
	newest = slices.CompactFunc(newest, func(a, b cluster.Backup) bool { return a.TakenAt.Truncate(period).Equal(b.TakenAt.Truncate(period)) })
	return newest[:min(count, len(newest))]
}

// selectGenerationBoundaries returns the last backup of each generation replaced within replacedRetention, and the
// first backup of its successor, which dates the replacement. The last backup taken may not have the most data, as when
// a recovery was forced from a lagging member, so the backup with the most data is returned too.
func selectGenerationBoundaries(backups []cluster.Backup, now time.Time) []cluster.Backup {
	byGeneration := map[cluster.Generation][]cluster.Backup{}
	for _, b := range backups {
		byGeneration[b.Generation] = append(byGeneration[b.Generation], b)
	}
	var kept []cluster.Backup
	for generation, generationBackups := range byGeneration {
		next := slices.IndexFunc(backups, func(later cluster.Backup) bool { return later.Generation > generation })
		if next >= 0 && now.Sub(backups[next].TakenAt) < replacedRetention {
			kept = append(kept, *cluster.NewestBackup(generationBackups), *cluster.LatestBackup(generationBackups), backups[next])
		}
	}
	return kept
}
