package etcd

import (
	"time"

	"github.com/prometheus/procfs"
)

const (
	// activityWindow is how long the process counts as active after an active sample, because loading has idle periods.
	activityWindow = 5 * time.Second
	// busyCPUFraction is the fraction of one core above which the process is active. An etcd that only waits for peers
	// uses far less.
	busyCPUFraction = 0.2
)

// Activity distinguishes an etcd that is loading or receiving a database from one that is stuck.
type Activity struct {
	last         activitySample
	lastActiveAt time.Time
}

type activitySample struct {
	at         time.Time
	cpuSeconds float64
	// ioBytes is the bytes read from disk plus the size of the database files. Only its changes matter.
	ioBytes int64
}

// IsActive samples p at most once a second, and reports whether p used CPU or disk within activityWindow before now.
func (a *Activity) IsActive(p *Process, now time.Time) bool {
	if now.Sub(a.last.at) >= time.Second {
		next := activitySample{at: now, ioBytes: p.launch.Dir.measureDatabaseSize()}
		if proc, err := procfs.NewProc(p.cmd.Process.Pid); err == nil {
			stat, _ := proc.Stat()
			io, _ := proc.IO()
			next.cpuSeconds = stat.CPUTime()
			next.ioBytes += int64(io.ReadBytes)
		}
		busy := next.cpuSeconds-a.last.cpuSeconds > busyCPUFraction*now.Sub(a.last.at).Seconds()
		// The first second is skipped, because every start uses CPU and creates files.
		if a.last.cpuSeconds > 0 && (busy || next.ioBytes != a.last.ioBytes) {
			a.lastActiveAt = now
		}
		a.last = next
	}
	return now.Sub(a.lastActiveAt) < activityWindow
}
