package plan

import (
	"net/netip"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/adoption"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

func TestBootstrapByRecordBecomesHealthy(t *testing.T) {
	f := newFixture(t, withDNS, withStore)
	first := f.addMachines(0, 3)[0]
	f.runFor(5 * time.Second)
	f.requireCause(first, reason.Healthy)
	if record := f.readRecord(); !record.IsCommitted() || !record.Identity().Is(first.state().Identity()) {
		t.Errorf("the cluster record is %s, want the committed record of %+v", record, first.state().Identity())
	}
}

func TestBootstrapNeedsRequestIfBackupDirIsMissing(t *testing.T) {
	for _, isMissing := range []bool{true, false} {
		f := newFixture(t, withDNS, withStore, func(c *view.Config) { c.Size = 1 })
		m := f.addMachines(0, 1)[0]
		f.runFor(tickInterval)
		m.events = append(m.events, BackupsListed{Began: f.now, IsMissing: isMissing})
		f.runFor(time.Second)
		if hasStep[step.WriteZone](m) == isMissing || m.report.Cause.Has(reason.BackupDirMissing) != isMissing {
			t.Errorf("isMissing=%t: the cause is %+v", isMissing, m.report.Cause)
		}
	}
}

// Disks that a reset of commit 41a5ee1 left in generation 2 boot beside another cluster's record, or beside none.
func TestBootstrapRefusedInLaterGeneration(t *testing.T) {
	for _, hasRecord := range []bool{true, false} {
		f := newFixture(t, withDNS)
		if hasRecord {
			f = newHealthyFixture(t, withDNS)
		}
		leftovers := f.addMachines(1, 3)
		for _, m := range leftovers[:2] {
			m.restartAgent(cluster.PersistentState{ID: m.state().ID, Generation: 2})
		}
		f.runFor(time.Minute)
		for _, m := range leftovers {
			if hasStep[step.WriteZone](m) || hasStep[step.StartEtcd](m) {
				t.Errorf("hasRecord=%t: agent %s wrote DNS records or started etcd: %+v", hasRecord, m.addr(), m.report.Cause)
			}
		}
	}
}

// adoptFirstMember returns the state of the first adopted member of an unmanaged cluster of three.
func adoptFirstMember(t *testing.T) cluster.PersistentState {
	t.Helper()
	members := cluster.NewMembership(testNaming, 9, []cluster.Member{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}, {ID: 3, Name: "c"}})
	state, blocker := adoption.Adopt(
		adoption.Unmanaged{Cluster: 0xc1, Member: 1, Members: members, Versions: map[cluster.ID]string{1: etcdVersion}},
		adoption.Adopter{Naming: testNaming, Version: etcdVersion, State: cluster.PersistentState{ID: "disk"}})
	if blocker.IsSet() {
		t.Fatalf("Adopt returned %+v", blocker)
	}
	return state
}

func TestDiagnosisExcludesStoppedUnmanagedMembers(t *testing.T) {
	f := newFixture(t)
	m := f.addMachines(0, 1)[0]
	m.restartAgent(adoptFirstMember(t))
	m.Data = cluster.DataWritten
	f.runFor(time.Second)
	if got := f.requireCause(m, reason.NoLeaderDuringAdoption); got.Args.Needed != 2 || got.Args.Total != 3 || got.Args.Count != 1 || len(got.Causes) != 2 {
		t.Errorf("the cause is %+v, want 2 of 3 voters needed, 1 agent and 2 unmanaged members", got)
	}
}

// The only adopted machine has lost its disk, and at most the record shows that there was a cluster.
func TestChangeBesideUnmanagedMembersNeedsForce(t *testing.T) {
	unmanaged := netip.MustParseAddrPort("192.0.2.2:2382")
	for _, hasRecord := range []bool{true, false} {
		f := newFixture(t)
		m, record := f.addMachines(0, 1)[0], adoptFirstMember(t).ClusterState.Record
		if hasRecord {
			m.restartAgent(m.state().Reinitialize("new", cluster.NewState(testNaming, record)))
		}
		m.StaticPeers = []netip.AddrPort{unmanaged, m.addr()}
		f.runFor(time.Second)
		m.poll, m.Peers = Poll{}, []view.Peer{{Addr: unmanaged, AskedAt: f.now, BareEtcd: true}}
		f.tick(m)
		if cause := m.report.Cause; cause.Has(reason.MayServeUnmanaged) != hasRecord || cause.Has(reason.AdviseRestore, reason.AdviseRestoreOrQuarantine) {
			t.Errorf("hasRecord=%t: the cause is %+v", hasRecord, cause)
		}
		for _, force := range []bool{false, true} {
			m.poll = Poll{}
			change := cluster.Change{Next: cluster.Record{Generation: 2, Lineage: record.Lineage, Token: "next", ClusterID: 0xc2}, Source: cluster.SourceBackup, Force: force}
			got := f.sendRequest(m, cluster.AdminRequest{Kind: cluster.RequestPrepare, Change: &change})
			if got.IsSet() == force || got.Has(reason.ChangeBesideUnmanaged) == force {
				t.Errorf("hasRecord=%t force=%t: the rejection is %+v", hasRecord, force, got)
			}
		}
	}
}
