package recovery

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

const testToken = "abcdefghijklmnopqrst"

var (
	testNaming = cluster.DefaultNaming("etcd.example.test")
	allSources = []cluster.Source{cluster.SourceEmpty, cluster.SourceBackup, cluster.SourceLocalData}
)

func newEmptyReport(host int) *cluster.Report {
	return &cluster.Report{
		Protocol: cluster.Protocol, Machine: cluster.Machine{Agent: netip.MustParseAddrPort(fmt.Sprintf("192.0.2.%d:2382", host))},
		Settings: cluster.Settings{Naming: testNaming, Size: 3}, State: cluster.PersistentState{ID: cluster.DiskID(fmt.Sprint("disk", host)), Generation: 1},
		Data: cluster.DataNone, Etcd: cluster.Etcd{State: cluster.EtcdStopped}, Maintenance: cluster.Maintenance{Next: "3.7.4", FreeBytes: 1 << 40, Quota: 2 << 30},
	}
}

// newMemberReports returns three members with intact data and no leader, at the addresses from firstHost on.
func newMemberReports(firstHost int, lineage string, generation cluster.Generation) cluster.Reports {
	record := cluster.Record{Lineage: lineage, Generation: generation, Token: fmt.Sprint(lineage, generation), Size: 3, InitialDisks: make([]cluster.DiskID, 3)}
	_, record.ClusterID = record.InitialMembers(testNaming)
	state := cluster.NewState(testNaming, record)
	var reports cluster.Reports
	for i, m := range state.Membership.Members {
		r := newEmptyReport(firstHost + i)
		r.State.Generation, r.State.ClusterState, r.State.Assignment = generation, state, &cluster.Assignment{Slot: m.Slot, Member: m.ID, Written: true}
		r.Data, r.PreferredSlot = cluster.DataWritten, m.Slot
		reports = append(reports, r)
	}
	return reports
}

func electLeader(reports cluster.Reports) cluster.Reports {
	for _, r := range reports {
		r.Etcd.State, r.Etcd.Leader = cluster.EtcdServing, reports[0].State.Member()
	}
	return reports
}

// newReportSet gives each member one candidate, all at the same log position.
func newReportSet(reports ...*cluster.Report) ReportSet {
	set := ReportSet{Reports: reports, Candidates: map[netip.AddrPort][]cluster.RecoveryCandidate{}}
	for _, r := range set.Reports.Filter((*cluster.Report).IsAssigned) {
		set.Candidates[r.Machine.Agent] = []cluster.RecoveryCandidate{{
			Identity: r.State.Identity(), Member: r.State.Member(), Slot: r.State.Assignment.Slot, Position: cluster.LogPosition{Term: 2, Index: 100},
		}}
	}
	return set
}

func (s ReportSet) candidateAt(index int) *cluster.RecoveryCandidate {
	return &s.Candidates[s.Reports[index].Machine.Agent][0]
}

func mustNewCoordinator(t *testing.T, set ReportSet, request Request) *Coordinator {
	t.Helper()
	request.Token = testToken
	c, blocker := NewCoordinator(set, request)
	if blocker.IsSet() {
		t.Fatalf("NewCoordinator(%+v) returned %+v", request, blocker)
	}
	return c
}

func requireBlocker(t *testing.T, set ReportSet, request Request, want reason.Code) {
	t.Helper()
	request.Token = testToken
	if c, got := NewCoordinator(set, request); c != nil || !got.Has(want) {
		t.Errorf("NewCoordinator(%+v) returned %+v, want %s", request, got, want)
	}
}

func TestPlanNeedsForceWhileClusterMayServe(t *testing.T) {
	for want, edit := range map[reason.Code]func(*ReportSet){
		reason.ClusterServing:         func(s *ReportSet) { electLeader(s.Reports) },
		reason.QuorumCanReturn:        func(*ReportSet) {},
		reason.MayServeBehindAuth:     func(s *ReportSet) { s.Reports[1].Etcd.Denied = true },
		reason.MayServeBehindMismatch: func(s *ReportSet) { s.Mismatch = reason.PeerMismatch.New() },
		reason.MayServeOnUnadopted:    func(s *ReportSet) { s.Reports[0].State.ClusterState.Desired.Adoption = &cluster.Adoption{} },
	} {
		for _, source := range allSources {
			set := newReportSet(newMemberReports(1, "main", 1)...)
			edit(&set)
			requireBlocker(t, set, Request{Source: source}, want)
			mustNewCoordinator(t, set, Request{Source: source, Force: true})
		}
	}
}

func TestPlanResetNeedsMajorityEvenWithForce(t *testing.T) {
	intact := newMemberReports(1, "main", 1)[0]
	requireBlocker(t, newReportSet(intact), Request{Source: cluster.SourceEmpty, Force: true}, reason.TooFewMachines)
	mustNewCoordinator(t, newReportSet(intact, newEmptyReport(9)), Request{Source: cluster.SourceEmpty})
}

func TestPlanRejectsOutdatedAgent(t *testing.T) {
	reports := newMemberReports(1, "main", 1)
	reports[2].Protocol = 0
	requireBlocker(t, newReportSet(reports...), Request{Source: cluster.SourceBackup, Force: true}, reason.AgentOutdated)
}

func TestPlanRaisesGenerationAndRevision(t *testing.T) {
	for _, source := range allSources {
		reports := electLeader(newMemberReports(1, "main", 1))
		reports[1].Etcd.Revision = 11
		p := mustNewCoordinator(t, newReportSet(reports...), Request{Source: source, Force: true}).Plan()
		if next := p.Change.Next.Identity(); next.RelationTo(p.Change.Replaces) != cluster.Newer || p.minRevision < 11 {
			t.Errorf("source %s: %+v replaces %+v from revision %d, want a newer cluster from at least 11", source, next, p.Change.Replaces, p.minRevision)
		}
		reports[2].State.Reserved = 5
		if got := mustNewCoordinator(t, newReportSet(reports...), Request{Source: source, Force: true}).Plan().Change.Next.Generation; got != 6 {
			t.Errorf("source %s: the generation after a reservation of 5 is %d, want 6", source, got)
		}
	}
}

func TestPlanIsolatedRestoreStartsNewLineage(t *testing.T) {
	production := electLeader(newMemberReports(1, "main", 1))
	request := Request{Source: cluster.SourceBackup, Isolated: true, Force: true, Backup: cluster.Backup{Lineage: "main", Generation: 1}}
	requireBlocker(t, newReportSet(production...), request, reason.DrillReachesCluster)
	next := mustNewCoordinator(t, newReportSet(newEmptyReport(9)), request).Plan().Change.Next
	if !next.Isolated || next.Identity().RelationTo(production[0].State.Identity()) != cluster.Foreign {
		t.Errorf("the record is %+v, want an isolated cluster of a new lineage", next)
	}
}

func TestPlanIgnoresCandidateOfOtherLineage(t *testing.T) {
	intact, leftover := newMemberReports(1, "main", 1)[0], newMemberReports(7, "deleted", 2)[0]
	set := newReportSet(intact, leftover)
	set.candidateAt(1).Position.Term = 99
	requireChosen := func(request Request) {
		t.Helper()
		if p := mustNewCoordinator(t, set, request).Plan(); p.Chosen.Report != intact || slices.Contains(p.Participants, leftover) {
			t.Errorf("the plan uses the data on %s with %d participants, want only %s", p.Chosen.Report.Machine, len(p.Participants), intact.Machine)
		}
	}
	requireBlocker(t, set, Request{Source: cluster.SourceLocalData}, reason.AmbiguousCluster)
	requireChosen(Request{Source: cluster.SourceLocalData, ClusterID: intact.State.Identity().ClusterID})

	record := &intact.State.ClusterState.Record
	intact.DNS.Record, leftover.DNS.Record = record, record
	requireChosen(Request{Source: cluster.SourceLocalData})
	requireChosen(Request{Source: cluster.SourceLocalData, From: intact.Machine.String()})
}

func TestPlanRanksCandidates(t *testing.T) {
	for name, c := range map[string]struct {
		edit      func(ReportSet)
		from      string
		wantIndex int
	}{
		"higher index":      {func(s ReportSet) { s.candidateAt(1).Position.Index++ }, "", 1},
		"term before index": {func(s ReportSet) { s.candidateAt(2).Position = cluster.LogPosition{Term: 3, Index: 1} }, "", 2},
		"corrupt alarm":     {func(s ReportSet) { s.candidateAt(0).Position.Index, s.candidateAt(0).HasCorruptAlarm = 999, true }, "", 1},
		"empty log":         {func(s ReportSet) { s.candidateAt(0).Position = cluster.LogPosition{Term: 9} }, "", 1},
		"removed member":    {func(s ReportSet) { s.candidateAt(0).Position.Index, s.candidateAt(0).QuarantinePath = 999, "aside/x" }, "", 1},
		"named member":      {func(s ReportSet) { s.candidateAt(0).Position.Index++ }, "etcd-2", 2},
	} {
		set := newReportSet(newMemberReports(1, "main", 1)...)
		c.edit(set)
		got := mustNewCoordinator(t, set, Request{Source: cluster.SourceLocalData, Force: true, From: c.from}).Plan().Chosen.Report
		if want := set.Reports[c.wantIndex]; got != want {
			t.Errorf("%s: chose %s, want %s", name, got.Machine, want.Machine)
		}
	}
}

func TestPlanRecoversDataThatResetQuarantined(t *testing.T) {
	set := newReportSet(electLeader(newMemberReports(1, "main", 2))...)
	quarantined, addr := *newReportSet(newMemberReports(1, "main", 1)...).candidateAt(1), set.Reports[1].Machine.Agent
	quarantined.QuarantinePath = "/data/aside/first"
	set.Candidates[addr] = append(set.Candidates[addr], quarantined)
	p := mustNewCoordinator(t, set, Request{Source: cluster.SourceLocalData, Force: true, From: "aside/first"}).Plan()
	if p.Chosen.RecoveryCandidate != quarantined || p.Change.Next.Generation != 3 {
		t.Errorf("chose %+v for generation %d, want %+v for generation 3", p.Chosen.RecoveryCandidate, p.Change.Next.Generation, quarantined)
	}
	requireBlocker(t, set, Request{Source: cluster.SourceLocalData, Force: true, From: "aside/other"}, reason.UnknownCandidate)
}

func TestPlanRejectsCandidateBeyondFreeSpace(t *testing.T) {
	set := newReportSet(newMemberReports(1, "main", 1)...)
	set.candidateAt(0).DatabaseBytes, set.Reports[2].Maintenance.FreeBytes = 1<<30, 1<<30
	requireBlocker(t, set, Request{Source: cluster.SourceLocalData, Force: true}, reason.NotEnoughSpace)
}

func TestSelectClusterRequiresMatchingID(t *testing.T) {
	current, replaced, other := electLeader(newMemberReports(1, "main", 2))[0], newMemberReports(4, "main", 1)[0], electLeader(newMemberReports(7, "events", 1))[0]
	idOf := func(r *cluster.Report) cluster.ID { return r.State.Identity().ClusterID }
	empty := newEmptyReport(9)
	empty.Backups.Latest = &cluster.Backup{ClusterID: 0xb}
	for name, c := range map[string]struct {
		reports     cluster.Reports
		clusterID   cluster.ID
		want        *cluster.Report
		wantBlocker reason.Code
	}{
		"no ID":               {cluster.Reports{replaced, current}, 0, current, ""},
		"second cluster":      {cluster.Reports{current, other}, idOf(other), other, ""},
		"absent cluster":      {cluster.Reports{current}, idOf(other), nil, reason.ClusterIDDiffers},
		"replaced cluster":    {cluster.Reports{replaced, current}, idOf(replaced), nil, reason.ClusterIDDiffers},
		"cluster of a backup": {cluster.Reports{empty}, 0xb, empty, ""},
		"unknown cluster":     {cluster.Reports{empty}, 0xc, nil, reason.ClusterIDUnknown},
	} {
		if got, blocker := SelectCluster(c.reports, c.clusterID); got != c.want || blocker.Code != c.wantBlocker {
			t.Errorf("%s: got %+v with the blocker %+v, want %+v with %q", name, got, blocker, c.want, c.wantBlocker)
		}
	}
	if _, blocker := SelectTarget(cluster.Reports{current, other}, 0); blocker.Code != reason.AmbiguousCluster {
		t.Errorf("SelectTarget between two serving clusters returned %+v, want %s", blocker, reason.AmbiguousCluster)
	}
}
