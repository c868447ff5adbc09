package backup_test

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/internal/cluster"
)

const day = 24 * time.Hour

// history is a store that is pruned after each backup.
type history struct {
	retention backup.Retention
	stored    []cluster.Backup
}

func (h *history) addAndPrune(b cluster.Backup) {
	h.stored = append(h.stored, b)
	slices.SortStableFunc(h.stored, func(a, b cluster.Backup) int { return a.TakenAt.Compare(b.TakenAt) })
	expired := h.retention.SelectExpired(h.stored, b)
	h.stored = slices.DeleteFunc(h.stored, func(b cluster.Backup) bool { return slices.Contains(expired, b) })
}

func TestRetentionKeepsHourlyDailyAndWeeklyBackups(t *testing.T) {
	h, end := history{retention: backup.Retention{Hourly: 3, Daily: 3, Weekly: 3}}, monday.Add(59*day+12*time.Hour+40*time.Minute)
	for at := monday; !at.After(end); at = at.Add(20 * time.Minute) {
		h.addAndPrune(newBackupAt(at))
	}
	var got []string
	for _, b := range h.stored {
		got = append(got, b.TakenAt.Format("Mon Jan 2 15:04"))
	}
	want := []string{
		"Sun Feb 21 23:40", "Sun Feb 28 23:40", "Tue Mar 2 23:40", "Wed Mar 3 23:40",
		"Thu Mar 4 10:40", "Thu Mar 4 11:40", "Thu Mar 4 12:00", "Thu Mar 4 12:20", "Thu Mar 4 12:40",
	}
	if !slices.Equal(got, want) {
		t.Errorf("kept %q", got)
	}
}

func TestRetentionKeepsReplacedGenerationFor30Days(t *testing.T) {
	h, before, manual := history{}, newBackupAt(monday), newBackupAt(monday.Add(-time.Hour))
	before.Generation, manual.Generation, manual.Reason = 1, 1, cluster.BackupManual
	h.addAndPrune(manual)
	h.addAndPrune(before)
	// The cluster was off for a year, which does not count.
	reset := monday.AddDate(1, 0, 0)
	for age := time.Duration(0); age < 40*day; age += 6 * time.Hour {
		if h.addAndPrune(newBackupAt(reset.Add(age))); slices.Contains(h.stored, before) != (age < 30*day) {
			t.Fatalf("after %s the store holds %+v", age, h.stored)
		}
	}
	if len(h.stored) != 1 {
		t.Errorf("in the end the store holds %+v", h.stored)
	}
}

func TestRetentionKeepsHighestRevisionAfterRecovery(t *testing.T) {
	h, highestRevision, recovery := history{retention: backup.DefaultRetention}, newBackupAt(monday), newBackupAt(monday.Add(10*time.Minute))
	highestRevision.Generation, highestRevision.Revision = 1, 900
	recovery.Generation, recovery.Revision, recovery.Reason = 1, 500, cluster.BackupRecovery
	h.addAndPrune(highestRevision)
	h.addAndPrune(recovery)
	for age := 11 * time.Minute; age < 29*day; age += time.Hour {
		if h.addAndPrune(newBackupAt(monday.Add(age))); !slices.Contains(h.stored, highestRevision) || !slices.Contains(h.stored, recovery) {
			t.Fatalf("after %s the store holds %+v", age, h.stored)
		}
	}
}

func TestRetentionKeepsLatestUnscheduledAndForeignBackups(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		backups := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) cluster.Backup {
			return cluster.Backup{
				TakenAt:    monday.Add(time.Duration(rapid.IntRange(0, 2000).Draw(t, "hour")) * time.Hour),
				Generation: cluster.Generation(rapid.IntRange(1, 3).Draw(t, "generation")),
				Lineage:    rapid.SampledFrom([]string{"a", "b"}).Draw(t, "lineage"),
				ClusterID:  cluster.ID(rapid.IntRange(1, 2).Draw(t, "cluster")),
				Reason:     rapid.SampledFrom([]cluster.BackupReason{cluster.BackupScheduled, cluster.BackupUpgrade}).Draw(t, "reason"),
			}
		}), 1, 40).Draw(t, "backups")
		slices.SortStableFunc(backups, func(a, b cluster.Backup) int { return a.TakenAt.Compare(b.TakenAt) })
		latest := rapid.SampledFrom(backups).Draw(t, "taken")
		for _, b := range (backup.Retention{Daily: rapid.IntRange(0, 2).Draw(t, "daily")}).SelectExpired(backups, latest) {
			foreign := b.Lineage != latest.Lineage || b.Generation > latest.Generation || b.Generation == latest.Generation && b.ClusterID != latest.ClusterID
			if foreign || !b.TakenAt.Before(latest.TakenAt) || b.Reason != cluster.BackupScheduled && latest.TakenAt.Sub(b.TakenAt) < 7*day {
				t.Fatalf("%+v expires after %+v", b, latest)
			}
		}
	})
}
