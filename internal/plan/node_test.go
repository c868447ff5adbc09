package plan

import (
	"slices"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// newPanickedFixture makes the leader's Node panic, with the end of a step that it never started.
func newPanickedFixture(t *testing.T) (*fixture, *machine) {
	t.Helper()
	f := newHealthyFixture(t)
	m := f.machines[0]
	m.expectsPanic = true
	f.send(m, ChannelSynced{})
	return f, m
}

func TestNodePanicStopsDecisionsAndLeavesEtcdRunning(t *testing.T) {
	f, m := newPanickedFixture(t)
	f.runFor(2 * time.Minute)
	if cause := f.requireCause(m, reason.InternalError); cause.Args.Detail == "" || m.report.Converged {
		t.Errorf("the report has cause %+v and Converged=%t, want the panic value and false", cause, m.report.Converged)
	}
	if len(m.steps) > 0 {
		t.Errorf("steps after the panic: %+v, want none", m.steps)
	}
	if rejection := f.sendRequest(m, cluster.AdminRequest{Kind: cluster.RequestPause, Generation: 1}); !rejection.Has(reason.InternalError) {
		t.Errorf("pause returned %+v, want %s", rejection, reason.InternalError)
	}
	f.requireUndisturbed(f.machines...)
	if m.report.IsLeader() {
		t.Error("no other agent took the leadership from the agent that panicked")
	}
}

func TestNodePanicDuringTickIsReportedAtOnce(t *testing.T) {
	f := newHealthyFixture(t)
	m := f.machines[1]
	// An assignment without a cluster state violates PersistentState.Validate.
	m.expectsPanic, m.node.v.State.ClusterState = true, nil
	f.tick(m)
	f.requireCause(m, reason.InternalError)
	f.requireUndisturbed(m)
}

func TestNodeShutsDownAfterPanic(t *testing.T) {
	f, m := newPanickedFixture(t)
	m.Stopping = true
	f.runFor(time.Second)
	if !hasStep[step.StopEtcd](m) || !hasStep[step.Exit](m) {
		t.Errorf("steps are %+v, want StopEtcd and Exit", m.steps)
	}
}

func TestNodeIgnoresOneDamagedReport(t *testing.T) {
	for name, damage := range map[string]func(*cluster.State){
		"generation":                func(s *cluster.State) { s.Record.Generation = 3 },
		"generation and cluster ID": func(s *cluster.State) { s.Record.Generation, s.Record.ClusterID = 3, s.Record.ClusterID^1 },
		"lineage":                   func(s *cluster.State) { s.Record.Lineage = "damaged0" },
		"member list": func(s *cluster.State) {
			s.Membership = cluster.Membership{Index: 1 << 40, Members: s.Membership.Members[2:]}
		},
		"counters": func(s *cluster.State) {
			for _, m := range s.Membership.Members[:2] {
				location := s.Locations[m.ID]
				location.Counter += 1 << 20
				s.Locations[m.ID] = location
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newHealthyFixture(t, withDNS)
			record, damaged := f.readRecord(), f.machines[2]
			damaged.restartAgent(editState(damaged.state(), damage))
			f.runFor(time.Minute)
			f.requireUndisturbed(f.machines[:2]...)
			if got := f.readRecord(); !got.Identity().Is(record.Identity()) {
				t.Errorf("the cluster record is %s, want %s", got, record)
			}
		})
	}
}

func TestLeaderConvergesAndRecordsVersions(t *testing.T) {
	f, leader, _ := newLeaderFixture(t)
	f.runFor(time.Minute)
	if versions := leader.state().ClusterState.Versions; !leader.report.Converged || len(versions) != 3 {
		t.Errorf("cause is %+v and versions are %v, want convergence and 3 versions", leader.report.Cause, versions)
	}
}

func TestLeaderReportsForeignClusterInItsDomain(t *testing.T) {
	f := newHealthyFixture(t)
	leader, foreign := f.machines[0], f.addMachines(0, 1)
	record := f.installCluster(foreign, "foreignlineage", 1)
	foreign[0].StaticPeers = append(foreign[0].StaticPeers, leader.addr())
	f.runFor(2 * time.Second)
	if args := f.requireCause(leader, reason.ForeignClusterServing).Args; args.Machine != "192.0.2.14" || args.ID != record.ClusterID.String() {
		t.Errorf("args are %+v, want machine 192.0.2.14 and cluster %s", args, record.ClusterID)
	}
}

// The leader's agent read index 10, and then a list that already had the change of index 11.
func TestMergeResolvesTwoListsAtOneIndex(t *testing.T) {
	f := newHealthyFixture(t)
	leader, other := f.machines[0], f.machines[1]
	members := leader.Members.Members
	for _, m := range f.machines {
		list := cluster.Membership{Index: 10, Members: members}
		if m == other {
			list.Members = members[:2]
		}
		m.node.v.State, m.Members = editState(m.state(), func(s *cluster.State) { s.Membership = list }), nil
		m.report = new(*m.report)
		m.report.State = m.state()
	}
	leader.Members = &cluster.Membership{Index: 11, Members: members}
	f.tick(leader)
	f.tick(other)
	if got := other.state().ClusterState.Membership; !got.HasSameMembers(*leader.Members) {
		t.Errorf("the follower has the list %v, want %v", got, members)
	}
}

func TestCrashLoopEndsDuringAgentSuspension(t *testing.T) {
	f, leader, _ := newLeaderFixture(t)
	for range 3 {
		f.send(leader, EtcdExited{Failure: "out of memory"})
	}
	leader.Etcd.State, leader.Etcd.Leader = cluster.EtcdStopped, 0
	f.runUntil(10*time.Second, leader.isEtcdRunning)
	if f.tick(leader); !leader.isEtcdRunning() || !leader.report.Etcd.CrashLooping {
		t.Fatalf("just after the restart etcd is %+v, want running and CrashLooping", leader.report.Etcd)
	}
	f.now = f.now.Add(2 * view.SuspendThreshold)
	if f.tick(leader); leader.report.Etcd.CrashLooping {
		t.Errorf("CrashLooping is set after etcd has run for %s", 2*view.SuspendThreshold)
	}
}

func TestLoadingActivityTimesOut(t *testing.T) {
	f := newHealthyFixture(t)
	leader, spinning := f.machines[0], f.machines[2]
	f.addMachines(0, 1)[0].StaticPeers = leader.StaticPeers
	// The fake etcd never serves, and fails every probe, while its log has another cluster ID.
	spinning.Etcd, spinning.Members = cluster.Etcd{State: cluster.EtcdStarting, Working: true, Version: etcdVersion}, nil
	spinning.LogCluster, spinning.LogMember = 0, 0
	isRemoving := func() bool { return hasStep[step.Reconfigure](leader) }
	if f.runUntil(14*time.Minute, isRemoving) {
		t.Fatal("a member was removed within the load timeout")
	}
	if !f.runUntil(2*time.Minute, func() bool { return isRemoving() || hasStep[step.StopEtcd](spinning) }) {
		t.Errorf("the member was neither restarted nor removed after the load timeout: %+v", leader.report.Cause)
	}
}

func TestPublisherDeletesUnlistedNameOnlyOfFormerMember(t *testing.T) {
	for _, isFormerMember := range []bool{true, false} {
		f, leader, _ := newLeaderFixture(t, withDNS)
		others := f.addMachines(1, 2)
		former, host := others[0], testNaming.SlotHost(4)
		// Slot 4 is in the list for one merge, and is never in the agents' SRV set.
		current := leader.state()
		leader.node.v.State = editState(current, func(s *cluster.State) {
			s.Membership.Members = append(slices.Clip(s.Membership.Members), cluster.Member{ID: 4, Slot: 4})
			s.Locations[4] = cluster.MemberLocation{Machine: former.node.v.Config.Machine}
		})
		leader.node.v.Members = nil
		leader.node.merger.Merge()
		leader.node.v.State, others[0].isDown, others[1].isDown = current, true, true

		f.zone.AddAddrs(host, others[cluster.BoolToInt(!isFormerMember)].node.v.Config.Machine.Addrs())
		f.runFor(2 * f.config.ZoneCheckInterval)
		if isDeleted := !f.zone.HasAddrs(host); isDeleted != isFormerMember {
			t.Errorf("isFormerMember=%t: isDeleted=%t", isFormerMember, isDeleted)
		}
	}
}

func TestDetectorNeedsFourListingsWithoutVolume(t *testing.T) {
	const neededListings = 4
	f, leader, followers := newLeaderFixture(t)
	leader.node.v.Config.Placement.Volume, followers[0].Placement.Volume = "own", "other"
	f.runFor(tickInterval)
	f.machines[1].isDown = true
	failed, _ := leader.Members.Find(followers[0].State.Member())
	for listingCount := 1; listingCount <= neededListings; listingCount++ {
		f.send(leader, MachinesListed{Volumes: []cluster.Volume{{ID: "own"}}, Began: f.now})
		f.runFor(10 * time.Second)
		if isDeleted := !leader.node.detector.MayVolumeReturn(failed); isDeleted != (listingCount == neededListings) {
			t.Errorf("after %d listings isDeleted=%t", listingCount, isDeleted)
		}
	}
}
