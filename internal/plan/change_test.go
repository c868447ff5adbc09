package plan

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/internal/recovery"
)

var allSources = []cluster.Source{cluster.SourceEmpty, cluster.SourceBackup, cluster.SourceLocalData}

type queuedRequest struct {
	recovery.AgentRequest
	dueAt time.Time
}

// command transports the requests of a Coordinator to the machines of a fixture.
type command struct {
	*recovery.Coordinator
	f     *fixture
	queue []queuedRequest
}

func (m *machine) listCandidates() []cluster.RecoveryCandidate {
	if m.Data != cluster.DataWritten {
		return nil
	}
	state := m.state()
	return []cluster.RecoveryCandidate{{Identity: state.Identity(), Member: state.Member(), Slot: state.Assignment.Slot, Position: cluster.LogPosition{Term: 1, Index: 9}}}
}

// startCommand plans request from the reports of machines, and queues its first requests.
func (f *fixture) startCommand(machines []*machine, request recovery.Request) *command {
	f.t.Helper()
	set := recovery.ReportSet{Candidates: map[netip.AddrPort][]cluster.RecoveryCandidate{}}
	for _, m := range machines {
		set.Reports, set.Candidates[m.addr()] = append(set.Reports, m.report), m.listCandidates()
	}
	request.Token = f.newNonce()
	coordinator, blocker := recovery.NewCoordinator(set, request)
	if blocker.IsSet() {
		f.t.Fatalf("NewCoordinator(%+v) returned %+v", request, blocker)
	}
	c := &command{Coordinator: coordinator, f: f}
	c.enqueue(c.Start())
	return c
}

func (c *command) enqueue(requests []recovery.AgentRequest) {
	for _, request := range requests {
		c.queue = append(c.queue, queuedRequest{request, c.f.now.Add(request.Delay)})
	}
}

// runTo delivers requests until the Coordinator is in phase or a later one. The requests of that phase stay queued.
func (c *command) runTo(phase recovery.Phase) {
	c.f.t.Helper()
	hasReached := c.f.runUntil(time.Minute, func() bool {
		queue := c.queue
		c.queue = nil
		for _, request := range queue {
			if request.dueAt.After(c.f.now) || c.Phase() >= phase {
				c.queue = append(c.queue, request)
			} else {
				c.enqueue(c.Step(c.f.now, c.call(request.AgentRequest)))
			}
		}
		return c.Phase() >= phase
	})
	if !hasReached {
		c.f.t.Fatalf("the phase is %d after 1 min, want %d", c.Phase(), phase)
	}
}

func (c *command) call(request recovery.AgentRequest) recovery.AgentResponse {
	m := c.f.machines[slices.IndexFunc(c.f.machines, func(m *machine) bool { return m.addr() == request.Agent })]
	response := recovery.AgentResponse{Request: request}
	switch request.Call {
	case recovery.CallAdmin:
		response.Failure = c.f.sendRequest(m, request.Admin)
	case recovery.CallReport:
		response.Report = m.report
	case recovery.CallCandidates:
		response.Candidates = m.listCandidates()
	case recovery.CallStage:
		response.Image = cluster.RestoreImage{Token: request.Stage.Change.Next.Token, Slot: request.Stage.Slot}
		m.Image = &response.Image
	}
	return response
}

func (c *command) requireCommit() {
	c.f.t.Helper()
	if c.runTo(recovery.Committed); c.Phase() != recovery.Committed {
		c.f.t.Fatalf("the Change failed: %+v", c.Failure())
	}
}

func (c *command) requireFailure(code reason.Code) {
	c.f.t.Helper()
	if c.runTo(recovery.Committed); !c.Failure().Has(code) || !c.Failure().Has(reason.NothingChanged) {
		c.f.t.Fatalf("the phase is %d and the failure is %+v, want %s", c.Phase(), c.Failure(), code)
	}
	c.runTo(recovery.Failed)
}

func (f *fixture) requireServing(identity cluster.Identity, machines ...*machine) {
	f.t.Helper()
	for _, m := range machines {
		if !m.state().Identity().Is(identity) || !m.report.HasLeader() {
			f.t.Fatalf("agent %s is in cluster %+v with the cause %+v, want it to serve %+v", m.addr(), m.state().Identity(), m.report.Cause, identity)
		}
	}
}

// runForEachChange runs test on a healthy cluster for each source, with and without compare-and-swap.
func runForEachChange(t *testing.T, test func(t *testing.T, f *fixture, source cluster.Source)) {
	t.Helper()
	for _, source := range allSources {
		t.Run(string(source)+"/record", func(t *testing.T) { test(t, newHealthyFixture(t, withDNS), source) })
		t.Run(string(source)+"/disk", func(t *testing.T) { test(t, newHealthyFixture(t), source) })
	}
}

func TestChangeMovesDataOnlyAfterCommit(t *testing.T) {
	runForEachChange(t, func(t *testing.T, f *fixture, source cluster.Source) {
		c := f.startCommand(f.machines, recovery.Request{Source: source, Force: true})
		if c.runTo(recovery.Committing); slices.ContainsFunc(f.machines, hasStep[step.QuarantineData]) {
			t.Fatal("data was quarantined before the commit")
		}
		if source != cluster.SourceLocalData {
			f.requireUndisturbed(f.machines...)
		}
		c.requireCommit()
		f.runFor(3 * time.Second)
		f.requireServing(c.Plan().Change.Next.Identity(), f.machines...)
	})
}

func TestChangeAbandonedHasNoLaterEffect(t *testing.T) {
	for name, abandon := range map[string]func(*command){
		"canceled": func(c *command) {
			c.runTo(recovery.Reserving)
			for _, request := range c.queue {
				c.call(request.AgentRequest)
			}
			c.enqueue(c.Cancel(reason.Interrupted.New()))
			c.runTo(recovery.Failed)
		},
		"killed": func(c *command) {
			c.runTo(recovery.Committing)
			c.f.runFor(view.RequestLifetime + time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runForEachChange(t, func(t *testing.T, f *fixture, source cluster.Source) {
				members, identity := f.machines, f.machines[0].state().Identity()
				c := f.startCommand(members, recovery.Request{Source: source, Force: true})
				abandon(c)
				if rejection := f.sendRequest(members[0], cluster.AdminRequest{Kind: cluster.RequestCommit, Change: new(c.Plan().Change)}); !rejection.Has(reason.ChangeExpired) {
					t.Errorf("a delayed commit returned %+v, want %s", rejection, reason.ChangeExpired)
				}
				f.addMachines(0, 1)[0].StaticPeers = members[0].StaticPeers
				f.runFor(2 * time.Minute)
				f.requireServing(identity, members...)
				for _, m := range members {
					if hasStep[step.QuarantineData](m) || m.Image != nil {
						t.Errorf("agent %s quarantined its data, or still has the image %+v", m.addr(), m.Image)
					}
				}
			})
		})
	}
}

func TestChangeWithoutForceRejectedByServingAgent(t *testing.T) {
	runForEachChange(t, func(t *testing.T, f *fixture, source cluster.Source) {
		change := f.startCommand(f.machines, recovery.Request{Source: source, Force: true}).Plan().Change
		change.Force = false
		for _, want := range []reason.Code{reason.LeaderReturned, reason.QuorumCanReturn} {
			if got := f.sendRequest(f.machines[0], cluster.AdminRequest{Kind: cluster.RequestPrepare, Change: &change}); got.Code != want {
				t.Errorf("the rejection is %+v, want %s", got, want)
			}
			f.isElectionBlocked = true
			f.runFor(time.Second)
		}
	})
}

func TestResetStopsWhenMembersReturn(t *testing.T) {
	f := newHealthyFixture(t)
	members, identity := f.machines, f.machines[0].state().Identity()
	members[0].isDown, members[1].isDown = true, true
	spare := f.addMachines(0, 1)[0]
	spare.StaticPeers = members[0].StaticPeers
	f.runFor(5 * time.Second)
	c := f.startCommand([]*machine{members[2], spare}, recovery.Request{Source: cluster.SourceEmpty})
	c.runTo(recovery.Committing)
	members[0].isDown, members[1].isDown = false, false
	f.runFor(time.Second)
	c.requireFailure(reason.LeaderReturned)
	f.runFor(time.Minute)
	f.requireServing(identity, members...)
	f.requireUndisturbed(members...)
}

func TestChangeNeverReplacesForeignRecord(t *testing.T) {
	for _, source := range allSources {
		f := newHealthyFixture(t, withDNS)
		record, leftovers := f.readRecord(), f.addMachines(1, 3)
		f.installCluster(leftovers, "earlierlineage", 2)
		f.runFor(time.Minute)
		f.startCommand(leftovers, recovery.Request{Source: source, Force: true}).requireFailure(reason.RecordNamesOther)
		if got := f.readRecord(); !got.Identity().Is(record.Identity()) {
			t.Errorf("source %s: the cluster record is %s, want %s", source, got, record)
		}
	}
}

func TestChangeReportsWhatSupersededIt(t *testing.T) {
	runForEachChange(t, func(_ *testing.T, f *fixture, source cluster.Source) {
		first := f.startCommand(f.machines, recovery.Request{Source: source, Force: true})
		first.runTo(recovery.Staging)
		second := f.startCommand(f.machines, recovery.Request{Source: cluster.SourceBackup, Force: true})
		second.runTo(recovery.Staging)
		first.requireFailure(reason.ChangeSuperseded)
		second.requireCommit()
	})
}

func TestChangeFencesReturningMajority(t *testing.T) {
	runForEachChange(t, func(t *testing.T, f *fixture, source cluster.Source) {
		old := f.machines[:2]
		old[0].isDown, old[1].isDown = true, true
		for _, spare := range f.addMachines(0, 2) {
			spare.StaticPeers = old[0].StaticPeers
		}
		f.runFor(5 * time.Second)
		c := f.startCommand(f.machines[2:], recovery.Request{Source: source})
		c.requireCommit()
		f.runFor(5 * time.Second)
		for _, m := range old {
			m.restartAgent(m.state())
			m.isDown = false
		}
		f.runFor(5 * time.Second)
		for _, m := range old {
			if hasStep[step.StartEtcd](m) || !hasStep[step.QuarantineData](m) || !m.state().Identity().Is(c.Plan().Change.Next.Identity()) {
				t.Errorf("agent %s has the steps %+v, want a quarantine and no start", m.addr(), m.steps)
			}
		}
	})
}

func TestRestoreReplacesPromisedBootstrap(t *testing.T) {
	f := newFixture(t)
	m := f.addMachines(0, 1)[0]
	promised := cluster.Record{Generation: 1, Lineage: "promised", Token: "promised", Size: 3, ClusterID: 0xc1}
	m.restartAgent(cluster.PersistentState{ID: "disk", Generation: 1, Promise: &cluster.BootstrapPromise{Record: promised}})
	f.runFor(time.Second)
	f.startCommand(f.machines, recovery.Request{Source: cluster.SourceBackup, Backup: cluster.Backup{Lineage: "backup", Generation: 1}}).requireCommit()
	if got := m.state().Identity(); got.RelationTo(promised.Identity()) != cluster.Newer {
		t.Errorf("the restored cluster %+v does not replace the promised cluster %+v", got, promised.Identity())
	}
}
