package plan

import (
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/maintenance"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

func (m *machine) isGrantingPermit() bool { return m.report.Permit() != nil }

func TestPermitGrantedOnlyWithoutBlockers(t *testing.T) {
	for name, addBlocker := range map[string]func(due, other *cluster.Report){
		"none":                     func(_, _ *cluster.Report) {},
		"voter is stopping":        func(_, other *cluster.Report) { other.Stopping = true },
		"voter is terminating":     func(_, other *cluster.Report) { other.Terminating = true },
		"voter has active permit":  func(_, other *cluster.Report) { other.Maintenance.ActivePermit = &cluster.DisruptionPermit{} },
		"voter has another leader": func(due, other *cluster.Report) { other.Etcd.Leader = due.State.Member() },
		"backup is running":        func(_, other *cluster.Report) { other.Backups.Taking = true },
		"disk lacks space":         func(due, _ *cluster.Report) { due.Maintenance.LacksDefragSpace = true },
		"start is blocked":         func(due, _ *cluster.Report) { due.Maintenance.StartBlocker = "no" },
		"version would change":     func(due, _ *cluster.Report) { due.Maintenance.Next = "3.8.0" },
	} {
		t.Run(name, func(t *testing.T) {
			f, leader, followers := newLeaderFixture(t)
			followers[0].Maintenance.NeedsDefrag = true
			addBlocker(followers[0], followers[1])
			if isGranted := f.runUntil(time.Minute, leader.isGrantingPermit); isGranted != (name == "none") {
				t.Errorf("isGranted=%t, with the cause %+v", isGranted, leader.report.Cause)
			}
		})
	}
}

func TestPermitDelayedAfterUnobservedRestart(t *testing.T) {
	f, leader, followers := newLeaderFixture(t)
	f.runFor(time.Minute)
	followers[0].Maintenance.NeedsDefrag, followers[1].Maintenance.Run = true, "next"
	if f.runUntil(time.Second, leader.isGrantingPermit) {
		t.Fatal("a permit was granted within 1 s of another member's restart")
	}
	if !f.runUntil(2*time.Second, leader.isGrantingPermit) {
		t.Fatalf("no permit was granted: %+v", leader.report.Cause)
	}
}

func TestPermitsOfDifferentPurposesExcludeEachOther(t *testing.T) {
	f := newHealthyFixture(t)
	evicted, fragmented := f.machines[1], f.machines[2]
	fragmented.Etcd.DBSize, fragmented.Etcd.DBInUse = 300<<20, 100<<20
	requestEviction := func() bool {
		f.sendRequest(evicted, cluster.AdminRequest{Kind: cluster.RequestEviction, Generation: 1})
		return hasStep[step.StopForMaintenance](fragmented)
	}
	if f.runUntil(2*time.Minute, requestEviction) {
		t.Fatal("a member stopped to defragment while another had a permit for its eviction")
	}
	if active := evicted.report.Maintenance.ActivePermit; active == nil || active.Purpose != cluster.PurposeEvictPod {
		t.Fatalf("the active permit is %+v, want purpose %s", active, cluster.PurposeEvictPod)
	}
	if !f.runUntil(time.Minute, func() bool { return hasStep[step.StopForMaintenance](fragmented) }) {
		t.Errorf("the unused eviction permit did not expire: %+v", f.machines[0].report.Cause)
	}
}

func TestRollingRestartStopsOneVoterAtATime(t *testing.T) {
	f := newHealthyFixture(t)
	request := cluster.AdminRequest{Kind: cluster.RequestRollingRestart, Generation: 1}
	for _, m := range f.machines {
		request.RollingRestart.Runs = append(request.RollingRestart.Runs, m.report.Run())
	}
	if rejection := f.sendRequest(f.machines[0], request); rejection.IsSet() {
		t.Fatalf("the request was rejected: %+v", rejection)
	}
	f.runUntil(time.Minute, func() bool {
		if out := view.Filter(f.machines, func(m *machine) bool { return !m.isEtcdRunning() || m.report.Maintenance.ActivePermit != nil }); len(out) > 1 {
			t.Fatalf("%d voters are out of service", len(out))
		}
		return false
	})
	for _, m := range f.machines {
		if rolling := m.state().ClusterState.Desired.RollingRestart; !hasStep[step.StopForMaintenance](m) || len(rolling.Runs) > 0 || rolling.Halted != "" {
			t.Errorf("agent %s did not complete the rolling restart %+v: %+v", m.addr(), rolling, m.report.Cause)
		}
	}
}

func TestVolumeMovesUseOnePermitUntilDeadline(t *testing.T) {
	f := newHealthyFixture(t)
	terminating := f.machines[1:]
	for _, m := range terminating {
		m.node.v.Config.Placement.Volume, m.TerminateBy = cluster.VolumeID(m.state().ID), f.now.Add(time.Minute)
	}
	countStopped := func() int { return len(view.Filter(terminating, hasStep[step.StopEtcd])) }
	if f.runFor(45 * time.Second); countStopped() != 1 {
		t.Fatalf("%d members stopped 15 s before the deadline, want 1", countStopped())
	}
	if f.runFor(6 * time.Second); countStopped() != 2 {
		t.Errorf("%d members stopped 9 s before the deadline, want 2", countStopped())
	}
}

func TestDefragmentationNeedsLastingBenefit(t *testing.T) {
	const mebibyte = 1 << 20
	for _, db := range []struct {
		size, used, free int64
		want             reason.Code
	}{
		{300, 100, 1000, reason.TransferringLeadershipFirst},
		{1900, 1500, 4000, reason.TransferringLeadershipFirst},
		{300, 100, 200, reason.LacksDefragSpace},
		{90, 1, 1000, reason.Healthy},
		{1000, 600, 4000, reason.Healthy},
		{2000, 1800, 4000, reason.Healthy},
	} {
		f, leader, _ := newLeaderFixture(t)
		leader.Etcd.DBSize, leader.Etcd.DBInUse, leader.FreeBytes = db.size*mebibyte, db.used*mebibyte, db.free*mebibyte
		if f.runUntil(50*time.Second, func() bool { return !leader.report.Converged }) {
			t.Errorf("%+v: the cause before DefragmentAfter is %+v", db, leader.report.Cause)
		}
		f.runUntil(time.Minute, func() bool { return hasStep[step.MoveLeader](leader) })
		if !leader.report.Cause.Has(db.want) {
			t.Errorf("%+v: the cause is %+v", db, leader.report.Cause)
		}
	}
}

func TestAlarmReportedBesideUnreachableMember(t *testing.T) {
	f, leader, _ := newLeaderFixture(t)
	f.machines[2].isDown = true
	leader.Etcd.DBSize, leader.Etcd.DBInUse, leader.Etcd.Alarms = 2<<30, 1<<20, []cluster.Alarm{{Member: leader.state().Member()}}
	f.runFor(time.Second)
	for _, code := range []reason.Code{reason.MemberUnreachable, reason.OutOfSpace, reason.DefragBlocked} {
		f.requireCause(leader, code)
	}
}

func TestVersionRulesNeedNoPeer(t *testing.T) {
	for _, start := range []struct {
		format            int
		own, others, next string
		want              reason.Code
		// wantRequired is the version to run first, if the test checks it.
		wantRequired string
	}{
		{5, "3.5.32", "3.5.36", "3.6.0", "", ""},
		{5, "3.5.10", "3.5.10", "3.5.36", "", ""},
		{5, "3.6.17", "3.5.36", "3.5.36", "", ""},
		{5, "3.6.17", "3.5.20", "3.6.17", "", ""},
		{7, "", "", "3.7.4", "", ""},
		{5, "3.5.31", "3.5.36", "3.6.17", reason.VersionPatchTooOld, "3.5.32"},
		{6, "3.6.11", "3.6.10", "3.7.4", reason.VersionPatchTooOld, "3.6.11"},
		{5, "", "", "3.7.4", reason.VersionSkipsData, "3.6.11"},
		{5, "3.6.17", "3.5.36", "3.7.4", reason.VersionSkipsMinor, "3.6.11"},
		{5, "3.6.17", "3.6.17", "3.7.4", reason.VersionAwaitsCluster, ""},
		{6, "", "", "3.7.4", reason.VersionPatchUnknown, "3.6.11"},
		{7, "", "", "3.6.17", reason.VersionOlderThanData, ""},
		{0, "3.7.4", "3.7.4", "3.6.17", reason.VersionOlderThanData, ""},
	} {
		f := newHealthyFixture(t)
		m := f.machines[0]
		m.restartAgent(editState(m.state(), func(s *cluster.State) {
			s.Versions = map[cluster.ID]string{}
			for _, member := range s.Membership.Members {
				s.Versions[member.ID] = start.others
			}
			s.Versions[m.state().Member()] = start.own
		}))
		m.network, m.DataFormat, m.Binary.Version = 1, start.format, start.next
		f.runFor(time.Second)
		got := m.report.Maintenance.Blocker()
		if got.Code != start.want || got.Args.Required != start.wantRequired || (got.IsSet() && !m.report.Cause.Has(start.want)) {
			t.Errorf("%+v: the blocker is %+v, and the cause is %+v", start, got, m.report.Cause)
		}
	}
}

func TestUnnamedAlarmResolvedByMajority(t *testing.T) {
	for hashes, isExpected := range map[string]func(*machine) bool{
		"a a b": hasStep[step.RaiseAlarm],
		"a a a": hasStep[step.DisarmAlarm],
		"a b c": func(m *machine) bool { return m.report.Cause.Has(reason.DataDiffersWithoutMajority) },
		"a a ":  hasStep[step.CompareData],
		"a b ":  hasStep[step.CompareData],
	} {
		f, leader, _ := newLeaderFixture(t)
		leader.Etcd.Alarms = []cluster.Alarm{maintenance.UnnamedAlarm}
		f.runFor(time.Second)
		compare, isComparing := findStep[step.CompareData](leader)
		if !isComparing {
			t.Fatalf("no CompareData step: %+v", leader.report.Cause)
		}
		result := DataCompared{Hashes: map[cluster.ID]string{}}
		for i, hash := range strings.Split(hashes, " ") {
			result.Hashes[compare.Members[i]] = hash
		}
		leader.steps, leader.events = nil, append(leader.events, result)
		f.runFor(time.Minute)
		if !isExpected(leader) || hasStep[step.RaiseAlarm](leader) != (hashes == "a a b") || hasStep[step.DisarmAlarm](leader) != (hashes == "a a a") {
			t.Errorf("hashes %q: the steps are %+v, and the cause is %+v", hashes, leader.steps, leader.report.Cause)
		}
	}
}
