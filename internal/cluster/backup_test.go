package cluster

import (
	"slices"
	"testing"
	"time"
)

func TestLatestBackupPrefersLaterData(t *testing.T) {
	taken := func(hour int64, lineage string, generation Generation, id ID, revision int64) Backup {
		return Backup{TakenAt: time.Unix(hour*3600, 0), Lineage: lineage, Generation: generation, ClusterID: id, Revision: revision}
	}
	for name, c := range map[string]struct{ latest, other Backup }{
		"the other's clock was ahead":        {taken(2, "a", 1, 1, 900), taken(500, "a", 1, 1, 800)},
		"nothing was written in between":     {taken(2, "a", 1, 1, 900), taken(1, "a", 1, 1, 900)},
		"the old majority still backs up":    {taken(2, "a", 2, 2, 1), taken(3, "a", 1, 1, 900)},
		"a rival of the same generation":     {taken(2, "a", 2, 2, 1), taken(1, "a", 2, 3, 900)},
		"another cluster once had this name": {taken(2, "b", 1, 2, 1), taken(1, "a", 3, 1, 900)},
	} {
		for backups, i := []Backup{c.latest, c.other}, 0; i < 2; i++ {
			if slices.Reverse(backups); *LatestBackup(backups) != c.latest {
				t.Errorf("%s: got %+v", name, LatestBackup(backups))
			}
		}
	}
}
