package plan

import (
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/takeover"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/internal/recovery"
)

// runForEachChannel runs test with a healthy cluster, and three empty machines that cannot reach it.
func runForEachChannel(t *testing.T, test func(t *testing.T, f *fixture, production, others []*machine)) {
	t.Helper()
	for name, options := range map[string][]func(*view.Config){"dns": {withDNS}, "store": {withStore}, "both": {withDNS, withStore}} {
		t.Run(name, func(t *testing.T) {
			f := newHealthyFixture(t, options...)
			production := f.machines
			f.config.AwaitsRestore = true
			others := f.addMachines(1, 3)
			f.runFor(5 * time.Second)
			test(t, f, production, others)
		})
	}
}

func stopMachines(machines []*machine) {
	for _, m := range machines {
		m.isDown = true
	}
}

func TestTakeoverRejectedByLiveCluster(t *testing.T) {
	for _, force := range []bool{false, true} {
		runForEachChannel(t, func(t *testing.T, f *fixture, production, others []*machine) {
			zone := maps.Clone(f.zone)
			f.startCommand(others, recovery.Request{Source: cluster.SourceBackup, Force: force}).requireFailure(reason.TakeoverRejected)
			f.runFor(time.Minute)
			f.requireUndisturbed(production...)
			if warning := production[0].report.Takeover.Warning; !warning.Has(reason.RejectedTakeover) {
				t.Errorf("the leader's warning is %+v, want %s", warning, reason.RejectedTakeover)
			}
			if !reflect.DeepEqual(f.zone, zone) {
				t.Errorf("the DNS records are %v, want %v", f.zone, zone)
			}
		})
	}
}

func TestTakeoverFromDeadClusterNeedsNoForce(t *testing.T) {
	runForEachChannel(t, func(t *testing.T, f *fixture, production, others []*machine) {
		stopMachines(production)
		began := f.now
		c := f.startCommand(others, recovery.Request{Source: cluster.SourceBackup})
		c.runTo(recovery.Staging)
		if waited, minWait := f.now.Sub(began), 2*takeover.PollInterval+takeover.WriteTimeout; waited < minWait || waited > 15*time.Second {
			t.Errorf("the check took %s, want from %s to 15s", waited, minWait)
		}
		c.requireCommit()
		f.runFor(3 * time.Second)
		next := c.Plan().Change.Next.Identity()
		f.requireServing(next, others...)
		for key, text := range f.documents {
			if key.document == cluster.DocumentOwner && !cluster.ParseOwner(text).Identity.Is(next) {
				t.Errorf("the owner on channel %s is %s, want %+v", key.channel, text, next)
			}
		}
	})
}

func TestTakeoverOnSameMachinesDoesNotWait(t *testing.T) {
	f := newHealthyFixture(t, withDNS, withStore)
	began := f.now
	f.startCommand(f.machines, recovery.Request{Source: cluster.SourceBackup, Force: true}).requireCommit()
	if elapsed := f.now.Sub(began); elapsed > 2*time.Second {
		t.Errorf("the restore took %s, want at most 2s", elapsed)
	}
}

func TestTakeoverWithFailingChannelNeedsForce(t *testing.T) {
	for name, failure := range map[string]takeover.Result{"write": {WriteFailure: "denied"}, "read": {ReadFailure: "timeout"}} {
		t.Run(name, func(t *testing.T) {
			runForEachChannel(t, func(_ *testing.T, f *fixture, production, others []*machine) {
				stopMachines(production)
				f.channelFailures = map[int]takeover.Result{1: failure}
				f.startCommand(others, recovery.Request{Source: cluster.SourceBackup}).requireFailure(reason.TakeoverUnverifiable)
				f.startCommand(others, recovery.Request{Source: cluster.SourceBackup, Force: true}).requireCommit()
			})
		})
	}
}

// An owner that has published no document, as commit 41a5ee1 does not, cannot reject.
func TestTakeoverWithoutOwnerDocumentNeedsForce(t *testing.T) {
	f := newHealthyFixture(t, withDNS)
	stopMachines(f.machines)
	clear(f.documents)
	others := f.addMachines(1, 3)
	f.runFor(5 * time.Second)
	f.startCommand(others, recovery.Request{Source: cluster.SourceBackup}).requireFailure(reason.NoOwnerDocument)
	f.startCommand(others, recovery.Request{Source: cluster.SourceBackup, Force: true}).requireCommit()
}

func TestIsolatedRestoreWritesNothingShared(t *testing.T) {
	runForEachChannel(t, func(t *testing.T, f *fixture, production, others []*machine) {
		c := f.startCommand(others, recovery.Request{Source: cluster.SourceBackup, Isolated: true})
		c.requireCommit()
		f.runFor(time.Minute)
		f.requireServing(c.Plan().Change.Next.Identity(), others...)
		for _, m := range others {
			if hasStep[step.WriteZone](m) || hasStep[step.BackUp](m) || hasStep[step.SyncChannel](m) {
				t.Errorf("the isolated agent %s used the DNS provider or the store", m.addr())
			}
			m.network, m.StaticPeers = 0, production[0].StaticPeers
		}
		f.runFor(time.Minute)
		f.requireUndisturbed(production...)
	})
}

func TestClonesTakeNeitherNamesNorStore(t *testing.T) {
	runForEachChannel(t, func(t *testing.T, f *fixture, production, clones []*machine) {
		for i, m := range clones {
			m.restartAgent(production[i].state())
			m.Data, m.steps = cluster.DataWritten, nil
		}
		f.runFor(time.Minute)
		f.requireServing(production[0].state().Identity(), clones...)
		if status := clones[0].report; !reason.First(status.DNS.Blocker, status.Takeover.StoreBlocker).Has(reason.TakeoverRejected) {
			t.Errorf("the clones report %+v and %+v, want %s", status.DNS, status.Takeover, reason.TakeoverRejected)
		}
		if warning := production[0].report.Takeover.Warning; !warning.Has(reason.RejectedTakeover) {
			t.Errorf("the leader's warning is %+v, want %s", warning, reason.RejectedTakeover)
		}
		// The rejection is stored, so a later outage of the original gives the clones nothing.
		stopMachines(production)
		f.runFor(time.Minute)
		if slices.ContainsFunc(clones, hasStep[step.WriteZone]) || slices.ContainsFunc(clones, hasStep[step.BackUp]) {
			t.Error("a clone wrote DNS records or a backup")
		}
	})
}

func TestMovedClusterTakesNamesAndStore(t *testing.T) {
	runForEachChannel(t, func(t *testing.T, f *fixture, production, moved []*machine) {
		stopMachines(production)
		for i, m := range moved {
			m.restartAgent(production[i].state())
			m.Data = cluster.DataWritten
		}
		f.runFor(30 * time.Second)
		if slices.ContainsFunc(moved, hasStep[step.WriteZone]) != f.config.Publishes || slices.ContainsFunc(moved, hasStep[step.BackUp]) != f.config.BacksUp {
			t.Errorf("the moved cluster reports %+v and %+v, want it to write on each channel", moved[0].report.DNS, moved[0].report.Takeover)
		}
	})
}
