package member

import (
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/view"
)

const (
	// stableRunTime is how long etcd must serve before its earlier exits are forgotten.
	stableRunTime = 10 * time.Second
	// crashLoopExits is the number of exits without a stable run that make a crash loop.
	crashLoopExits = 3
	// crashLoopRunTime is how long an etcd in a crash loop must run before its answers count again.
	crashLoopRunTime = 3 * time.Second
	// The backoff between an exit and the next start.
	firstStartBackoff, maxStartBackoff = 100 * time.Millisecond, 5 * time.Second
)

// process is the history of the local etcd process.
type process struct {
	failure   string
	isCorrupt bool
	exitCount int
	// startedAt survives a suspension of the agent, because a process that still runs ran during it too.
	startedAt, restartAt       time.Time
	runningSince, servingSince time.Time
	// busySince is when etcd was first busy since it last served as a voter. A restart does not reset it.
	busySince    time.Time
	wasRestarted bool
}

func (c *process) isBackingOff(now time.Time) bool { return now.Before(c.restartAt) }

// RecordExit records that etcd exited by itself. isCorrupt is set only for errors that are known to mean damaged data.
func (p *Planner) RecordExit(failure string, isCorrupt bool) {
	c := &p.process
	c.failure, c.isCorrupt, c.exitCount = failure, isCorrupt, c.exitCount+1
	c.restartAt = p.v.Now.Add(view.Backoff(firstStartBackoff, maxStartBackoff, c.exitCount))
	p.Permits.RecordExit()
}

// ResetTimers restarts the timers that measure an observed condition.
func (p *Planner) ResetTimers() {
	p.process.runningSince, p.process.servingSince, p.process.busySince = time.Time{}, time.Time{}, time.Time{}
	p.shutdown.stoppingSince, p.shutdown.terminatingSince = time.Time{}, time.Time{}
}

// UpdateTimers follows the state of the process.
func (p *Planner) UpdateTimers() {
	v, c := p.v, &p.process
	v.UpdateTimer(&c.runningSince, v.IsRunning())
	v.UpdateTimer(&c.servingSince, v.Etcd.State == cluster.EtcdServing)
	if v.Since(c.servingSince) >= stableRunTime {
		c.failure, c.isCorrupt, c.exitCount = "", false, 0
	}
	// Only a voter's etcd lists the members.
	v.UpdateTimer(&c.busySince, v.Members == nil && (v.Etcd.Working || !c.busySince.IsZero()))
	v.UpdateTimer(&p.shutdown.stoppingSince, v.Stopping)
	v.UpdateTimer(&p.shutdown.terminatingSince, v.Self.Terminating)
	p.Permits.UpdateTimers(p.isLoading())
}

func (p *Planner) isLoading() bool {
	return p.v.Etcd.Working && p.process.exitCount < crashLoopExits && p.v.Since(p.process.busySince) < observe.LoadTimeout(p.v)
}

// Describe adds the state of the process to the agent's report.
func (p *Planner) Describe(r *cluster.Report) {
	v, c := p.v, &p.process
	r.Etcd.Failure, r.Etcd.Corrupt = c.failure, c.isCorrupt && !v.IsRunning()
	r.Etcd.CrashLooping = c.exitCount >= crashLoopExits && (!v.IsRunning() || v.Since(c.startedAt) < crashLoopRunTime)
	switch {
	case p.isLoading():
		r.Etcd.Activity = cluster.ActivityLoading
	case p.needsNames() && v.Since(p.assignedAt) < view.RebootTimeout:
		r.Etcd.Activity = cluster.ActivityAwaitingDNS
	case p.Permits.Active() != nil:
		r.Etcd.Activity = cluster.ActivityUsingPermit
	case p.Upgrade.IsBackingUp() && !v.IsRunning():
		r.Etcd.Activity = cluster.ActivityBackingUp
	}
	r.Etcd.Working = r.Etcd.Activity != ""
}
