package maintenance

import (
	"cmp"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/permit"
	"github.com/quorate-io/quorate/internal/plan/quorum"
	"github.com/quorate-io/quorate/internal/plan/spares"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	// minHistory is the least history that is kept when a database is full. It covers kube-apiserver's own.
	minHistory = 10 * time.Minute
	// alarmBackoff spaces the attempts on an alarm, which must not delay a repair.
	alarmBackoff = 2 * time.Second
	// compareBackoff suits a read of every member's whole database.
	compareBackoff = 30 * time.Second
)

// UnnamedAlarm is the CORRUPT alarm of an etcd that does not know whose data is wrong. etcd 3.5 never knows.
var UnnamedAlarm = cluster.Alarm{Corrupt: true}

// comparison is the state of the comparison of the members' data.
type comparison struct {
	isRunning bool
	retryAt   time.Time
	// hashes are equal for members with the same data, and empty for one that did not answer.
	hashes map[cluster.ID]string
}

// Alarms is the leader's handling of NOSPACE and CORRUPT.
type Alarms struct {
	v        *view.View
	verifier *quorum.Verifier
	retryAt  time.Time
	// fullAt is the revision at which the NOSPACE alarm was first seen, at fullSince.
	fullAt     int64
	fullSince  time.Time
	comparison comparison
}

// NewAlarms returns an Alarms that reads v.
func NewAlarms(v *view.View, verifier *quorum.Verifier) *Alarms {
	return &Alarms{v: v, verifier: verifier}
}

// UpdateTimers follows the alarms.
func (a *Alarms) UpdateTimers() {
	v := a.v
	if !slices.Contains(v.Etcd.Alarms, UnnamedAlarm) {
		a.comparison.hashes = nil
	}
	if a.fullSince.IsZero() {
		a.fullAt = v.Etcd.Revision
	}
	v.UpdateTimer(&a.fullSince, v.Etcd.HasNoSpaceAlarm())
}

// RecordOutcome records an executed step.
func (a *Alarms) RecordOutcome(s step.Step, outcome step.Outcome) {
	switch now := a.v.Now; s.(type) {
	case step.Compact:
		a.retryAt = now.Add(alarmBackoff)
		if !outcome.HasFailed() {
			a.fullSince = time.Time{}
		}
	case step.CompareData:
		a.comparison.isRunning, a.comparison.retryAt = true, now.Add(compareBackoff)
	case step.DisarmAlarm, step.RaiseAlarm:
		a.retryAt, a.comparison.retryAt = now.Add(alarmBackoff), time.Time{}
	}
}

// RecordComparison records the end of a CompareData step.
func (a *Alarms) RecordComparison(hashes map[cluster.ID]string) {
	a.comparison.isRunning, a.comparison.hashes = false, hashes
}

// Decide comes before any membership change, because an alarm stops writes. It returns false if there is nothing to do.
func (a *Alarms) Decide() (step.Decision, bool) {
	v := a.v
	if len(v.Etcd.Alarms) == 0 || v.Desired().Paused || v.Now.Before(a.retryAt) || v.Members == nil {
		return step.Decision{}, false
	}
	// A member under a permit reports no size. One that is missing raises the alarm again if it must.
	isAnyOut := v.SameCluster.Any(func(r *cluster.Report) bool { return r.Maintenance.ActivePermit != nil })
	switch {
	case v.Etcd.HasAnyCorruptAlarm():
		return a.handleCorruption()
	case len(a.listNearQuota()) == 0 && !isAnyOut:
		return step.Do(step.DisarmAlarm{Alarm: v.Etcd.Alarms[0]}, reason.ClearingNoSpace.New()), true
	case v.Config.Compacts && v.Since(a.fullSince) >= minHistory:
		return step.Do(step.Compact{Revision: a.fullAt}, reason.Compacting.New()), true
	}
	return step.Decision{}, false
}

func (a *Alarms) quotaOf(r *cluster.Report) int64 {
	return cmp.Or(r.Maintenance.Quota, a.v.Config.Quota)
}

func (a *Alarms) listNearQuota() []cluster.Member {
	return view.Filter(a.v.Membership().Members, func(m cluster.Member) bool {
		r := a.v.MemberReport(m.ID)
		return r != nil && IsNearQuota(r.Etcd.DBSize, a.quotaOf(r))
	})
}

// handleCorruption makes the alarm name the member that differs, and clears it once that member is removed.
func (a *Alarms) handleCorruption() (step.Decision, bool) {
	v := a.v
	for _, alarm := range v.Etcd.Alarms {
		if _, isListed := v.Members.Find(alarm.Member); alarm.Corrupt && alarm != UnnamedAlarm && !isListed {
			return step.Do(step.DisarmAlarm{Alarm: alarm}, reason.ClearingCorruptOfRemoved.With(reason.Args{ID: alarm.Member.String()})), true
		}
	}
	// A leader sends its own data to each new member.
	next, found := spares.SelectLeader(v, func(m cluster.Member) bool { return !v.Etcd.HasCorruptAlarmFor(m.ID) })
	if found && v.Etcd.HasCorruptAlarmFor(v.State.Member()) && a.verifier.IsReady() {
		return step.Do(step.MoveLeader{From: v.State.Member(), To: next.ID}, reason.TransferringFromCorrupt.With(reason.Args{Member: v.Name(next)})), true
	}
	if !slices.Contains(v.Etcd.Alarms, UnnamedAlarm) || a.comparison.isRunning {
		return step.Decision{}, false
	}
	differing, hasMajority := a.findMinority()
	for _, m := range differing {
		if !v.Etcd.HasCorruptAlarmFor(m.ID) {
			return step.Do(step.RaiseAlarm{Alarm: cluster.Alarm{Member: m.ID, Corrupt: true}}, reason.RaisingCorrupt.With(reason.Args{Member: v.Name(m)})), true
		}
	}
	switch isComplete := a.hasAllHashes(); {
	case isComplete && hasMajority && len(differing) == 0:
		return step.Do(step.DisarmAlarm{Alarm: UnnamedAlarm}, reason.ClearingUnnamedCorrupt.New()), true
	case isComplete || v.Now.Before(a.comparison.retryAt):
		return step.Decision{}, false
	}
	return step.Do(step.CompareData{Members: quorum.RequireAll(v.ManagedVoters()).Ask}, reason.ComparingData.New()), true
}

func (a *Alarms) hasAllHashes() bool {
	return !slices.ContainsFunc(a.v.Membership().Voters(), func(m cluster.Member) bool { return a.comparison.hashes[m.ID] == "" })
}

// findMinority returns the voters whose data differs from that of a majority, and whether there is such a majority.
func (a *Alarms) findMinority() ([]cluster.Member, bool) {
	voters, hashes := a.v.Membership().Voters(), a.comparison.hashes
	for _, voter := range voters {
		hash := hashes[voter.ID]
		if hash != "" && len(view.Filter(voters, func(m cluster.Member) bool { return hashes[m.ID] == hash })) >= cluster.Majority(len(voters)) {
			return view.Filter(voters, func(m cluster.Member) bool { return hashes[m.ID] != hash && hashes[m.ID] != "" }), true
		}
	}
	return nil, false
}

// Explain returns why etcd refuses writes, or the zero Reason if there is no alarm.
func (a *Alarms) Explain() reason.Reason {
	if len(a.v.Etcd.Alarms) == 0 {
		return reason.None
	}
	return reason.WritesRefused.New(a.explainAlarm())
}

func (a *Alarms) explainAlarm() reason.Reason {
	v := a.v
	if v.Desired().Adoption.IsOpen() {
		return reason.AlarmDuringAdoption.New()
	}
	for _, m := range v.Membership().Members {
		if v.Etcd.HasCorruptAlarmFor(m.ID) {
			return reason.MemberDataDiffers.With(reason.Args{Member: v.Name(m)})
		}
	}
	_, hasMajority := a.findMinority()
	switch isUnnamed, nearQuota := slices.Contains(v.Etcd.Alarms, UnnamedAlarm), a.listNearQuota(); {
	case isUnnamed && (!a.hasAllHashes() || hasMajority):
		return reason.DataDiffers.New()
	case isUnnamed:
		return reason.DataDiffersWithoutMajority.New()
	case len(nearQuota) > 0 && v.Etcd.HasNoSpaceAlarm():
		return reason.OutOfSpace.New(a.explainNearQuota(nearQuota[0]))
	case v.Desired().Paused:
		return reason.StaleAlarmWhilePaused.New()
	}
	return reason.StaleAlarm.New()
}

func (a *Alarms) explainNearQuota(m cluster.Member) reason.Reason {
	v, r := a.v, a.v.MemberReport(m.ID)
	switch unready, blocker := checkReady(v, m, r, true), permit.FindBlocker(v, cluster.PurposeDefragment); {
	case !wouldFit(r.Etcd.DBInUse, a.quotaOf(r)):
		advice := reason.AdviseCompaction.New()
		if v.Config.Compacts {
			advice = reason.AdviseDeletion.New()
		}
		return reason.DefragWouldNotHelp.With(reason.Args{Member: v.Name(m), Count: int(r.Etcd.DBInUse >> 20), Total: int(a.quotaOf(r) >> 20)}, advice)
	case unready.IsSet():
		return unready
	case blocker.IsSet():
		return reason.DefragBlocked.New(blocker)
	}
	return reason.DefragWouldHelp.With(reason.Args{Member: v.Name(m)})
}
