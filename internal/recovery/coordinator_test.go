package recovery

import (
	"slices"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/maintenance"
	"github.com/quorate-io/quorate/internal/reason"
)

// fakeTransport answers a Coordinator as agents would that accept every request. It drops renewals.
// The tests of package plan run the Coordinator against real Nodes.
type fakeTransport struct {
	*Coordinator
	set   ReportSet
	now   time.Time
	queue []AgentRequest
	// sent are the kinds of the admin requests that were delivered.
	sent []cluster.RequestKind
	// editResponse may change each response before the Coordinator gets it.
	editResponse func(*AgentResponse)
}

func newFakeTransport(t *testing.T, set ReportSet, request Request) *fakeTransport {
	t.Helper()
	c := mustNewCoordinator(t, set, request)
	return &fakeTransport{Coordinator: c, set: set, now: time.Unix(1e9, 0), queue: c.Start(), editResponse: func(*AgentResponse) {}}
}

func newForcedTransport(t *testing.T, source cluster.Source) *fakeTransport {
	t.Helper()
	return newFakeTransport(t, newReportSet(newMemberReports(1, "main", 1)...), Request{Source: source, Force: true})
}

// runTo delivers requests until the Coordinator is in phase or a later one.
func (f *fakeTransport) runTo(phase Phase) {
	for len(f.queue) > 0 && f.Phase() < phase {
		request := f.queue[0]
		f.queue = f.queue[1:]
		if request.isRenewal {
			continue
		}
		report := *f.set.Reports.At(request.Agent)
		report.StoppedForRecovery = true
		if slices.Contains(f.sent, cluster.RequestCommit) {
			report.State = report.State.Reinitialize(report.State.ID, cluster.NewState(testNaming, f.plan.Change.Next))
		}
		f.now, f.sent = f.now.Add(request.Delay), append(f.sent, request.Admin.Kind)
		response := AgentResponse{Request: request, Report: &report, Candidates: f.set.Candidates[request.Agent]}
		f.editResponse(&response)
		f.queue = append(f.queue, f.Step(f.now, response)...)
	}
}

func (f *fakeTransport) countSent(kind cluster.RequestKind) int {
	return len(slices.DeleteFunc(slices.Clone(f.sent), func(sent cluster.RequestKind) bool { return sent != kind }))
}

// requireCanceled runs to the end, and requires that every participant was told to cancel, and none to commit.
func (f *fakeTransport) requireCanceled(t *testing.T, want reason.Code) {
	t.Helper()
	if f.runTo(Failed); f.Phase() != Failed || f.Failure().Code != reason.NothingChanged || !f.Failure().Has(want) {
		t.Errorf("the phase is %d and the failure is %+v, want %s", f.Phase(), f.Failure(), want)
	}
	if f.countSent(cluster.RequestCommit) > 0 || f.countSent(cluster.RequestCancel) != len(f.plan.Participants) {
		t.Errorf("the requests were %v, want a cancel for each participant and no commit", f.sent)
	}
}

func TestCoordinatorCommitsOnceAfterAllReserve(t *testing.T) {
	for _, source := range allSources {
		f := newForcedTransport(t, source)
		if f.runTo(Committing); f.countSent(cluster.RequestReserve) != 3 {
			t.Errorf("source %s: the requests before the commit were %v, want 3 reservations", source, f.sent)
		}
		if f.runTo(Committed); f.Phase() != Committed || f.countSent(cluster.RequestCommit) != 1 {
			t.Errorf("source %s: the phase is %d after %v: %+v", source, f.Phase(), f.sent, f.Failure())
		}
	}
}

func TestCoordinatorCancelBeforeCommit(t *testing.T) {
	for phase := Preparing; phase < Committing; phase++ {
		f := newForcedTransport(t, cluster.SourceLocalData)
		f.runTo(phase)
		f.queue = append(f.queue, f.Cancel(reason.Interrupted.New())...)
		f.requireCanceled(t, reason.Interrupted)
	}
}

func TestCoordinatorCancelIgnoredAfterCommitIsSent(t *testing.T) {
	f := newForcedTransport(t, cluster.SourceBackup)
	f.runTo(Committing)
	if requests := f.Cancel(reason.Interrupted.New()); len(requests) > 0 {
		t.Errorf("Cancel returned %+v, want no requests", requests)
	}
	if f.runTo(Committed); f.Phase() != Committed {
		t.Errorf("the phase is %d with the failure %+v, want Committed", f.Phase(), f.Failure())
	}
}

func TestCoordinatorCancelsWhenAgentFails(t *testing.T) {
	for phase := Preparing; phase < Committing; phase++ {
		f := newForcedTransport(t, cluster.SourceLocalData)
		f.runTo(phase)
		f.editResponse = func(r *AgentResponse) { r.Report, r.Failure = nil, reason.AgentUnreachable.New() }
		f.requireCanceled(t, reason.AgentUnreachable)
	}
}

func TestCoordinatorChecksCapacityBeforeReserving(t *testing.T) {
	for want, limit := range map[reason.Code]func(*cluster.Maintenance){
		reason.NotEnoughSpace: func(m *cluster.Maintenance) { m.FreeBytes = maintenance.DiskReserve + 100<<20 },
		reason.ExceedsQuota:   func(m *cluster.Maintenance) { m.Quota = 100 << 20 },
	} {
		for _, oversize := range []func(*AgentResponse){
			func(r *AgentResponse) { r.Image.DatabaseBytes = 100<<20 + 1 },
			func(r *AgentResponse) { r.Failure = reason.DatabaseTooLarge.New() },
		} {
			reports := newMemberReports(1, "main", 1)
			limit(&reports[2].Maintenance)
			f := newFakeTransport(t, newReportSet(reports...), Request{Source: cluster.SourceBackup, Force: true})
			f.editResponse = func(r *AgentResponse) {
				if r.Request.Call == CallStage && r.Request.Stage.MaxDatabaseBytes == 100<<20 {
					oversize(r)
				}
			}
			f.requireCanceled(t, want)
			if got := f.Failure().Find(want).Args.Machine; got != "192.0.2.3" || f.countSent(cluster.RequestReserve) > 0 {
				t.Errorf("%s names %q after the requests %v, want 192.0.2.3 and no reservation", want, got, f.sent)
			}
		}
	}
}

func TestCoordinatorCancelsWhenCandidateIsOutranked(t *testing.T) {
	f := newForcedTransport(t, cluster.SourceLocalData)
	f.set.candidateAt(2).Position.Index++
	f.requireCanceled(t, reason.CandidateOutranked)
}

func TestCoordinatorRejectsRecoveryBehindBackup(t *testing.T) {
	intact := newMemberReports(1, "main", 1)[0]
	intact.Backups.Latest = &cluster.Backup{Lineage: "main", Generation: 1, ClusterID: intact.State.Identity().ClusterID, Revision: 9}
	f := newFakeTransport(t, newReportSet(intact), Request{Source: cluster.SourceLocalData})
	f.editResponse = func(r *AgentResponse) { r.Image.Revision = 8 }
	f.requireCanceled(t, reason.BackupIsNewer)
}

func TestCoordinatorResolvesLostCommitReplyByReport(t *testing.T) {
	for _, isReportLost := range []bool{false, true} {
		f := newForcedTransport(t, cluster.SourceBackup)
		f.runTo(Committing)
		f.editResponse = func(r *AgentResponse) {
			if r.Request.Call == CallAdmin || isReportLost {
				r.Report, r.Failure = nil, reason.AgentUnreachable.New()
			}
		}
		f.runTo(Committed)
		if (f.Phase() == Committed) == isReportLost || f.Failure().Has(reason.CommitUnconfirmed) != isReportLost || f.Failure().Has(reason.NothingChanged) {
			t.Errorf("isReportLost=%t: the phase is %d, and the failure is %+v", isReportLost, f.Phase(), f.Failure())
		}
	}
}
