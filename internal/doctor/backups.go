package doctor

import (
	"slices"
	"time"
)

// Backups is the backup status in the metrics of one agent that has --backup.
type Backups struct {
	Host           string
	Stale, Failing bool
	// Last is the time of the last backup, or zero if the cluster has none.
	Last time.Time
}

var (
	backupStale   = &findingCode{id: "backup-stale", meaning: "The last backup is more than two intervals old, or the first is overdue."}
	backupFailing = &findingCode{id: "backup-failing", meaning: "An agent cannot list, write or prune the backup store."}
)

var backupChecks = []check{
	{"the store works", []*findingCode{backupFailing}, checkBackupStore},
	{"the last backup is recent", []*findingCode{backupStale}, checkBackupAge},
}

func checkBackupStore(topo *topology, result *checkResult) {
	var hosts []string
	for _, b := range filterSlice(topo.Backups, func(b Backups) bool { return b.Failing }) {
		hosts = appendUnique(hosts, b.Host)
	}
	if slices.Sort(hosts); len(hosts) > 0 {
		result.addFinding(backupFailing, Warning, "the backup store fails").addEvidence("it does for the agent on %v", hosts).
			addFixNote("The cluster serves and heals without it. This gives the store's own error:").addFixStep("%v", topo.formatQuorateCommand("status"))
	}
}

func checkBackupAge(topo *topology, result *checkResult) {
	newest := slices.MaxFunc(topo.Backups, func(a, b Backups) int { return a.Last.Compare(b.Last) })
	if result.detail = "there is none yet"; !newest.Last.IsZero() {
		result.detail = safeSprintf("the last is %v old", max(0, topo.Now.Sub(newest.Last)))
	}
	if newest.Stale {
		result.addFinding(backupStale, Warning, "the backups are behind their schedule").addEvidence("%v", result.detail).
			addFixNote("Take one now, or learn why that fails:").addFixStep("%v", topo.formatQuorateCommand("backup now"))
	}
}
