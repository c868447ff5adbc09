package rollout

import (
	"fmt"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

// newOutdatedState returns a healthy cluster of size outdated Pods, with the leader in the highest slot.
func newOutdatedState(size int) State {
	s := State{Size: size, Replicas: size, IsConverged: true, HasRecord: true}
	clusterState := &cluster.State{Desired: cluster.DesiredState{Size: size}}
	for i := range size {
		m := cluster.Member{ID: cluster.ID(i + 1), Slot: cluster.Slot(i)}
		clusterState.Membership.Members = append(clusterState.Membership.Members, m)
		s.Authoritative = &cluster.Report{
			Protocol: cluster.Protocol, Data: cluster.DataWritten, Maintenance: cluster.Maintenance{Run: "current"},
			State: cluster.PersistentState{ClusterState: clusterState, Assignment: &cluster.Assignment{Slot: m.Slot, Member: m.ID, Written: true}},
			Etcd:  cluster.Etcd{State: cluster.EtcdServing, Leader: cluster.ID(size)},
		}
		s.Pods = append(s.Pods, Pod{Name: fmt.Sprint("etcd-", i), Report: s.Authoritative, IsOutdated: true, IsReady: true, IsRunning: true})
	}
	return s
}

func requestEviction(s *State, index int) {
	s.Pods[index].Report.Maintenance.RequestedPermit, s.IsConverged = cluster.PurposeEvictPod, false
}

func grantPermit(s *State, index int, purpose cluster.Purpose) {
	r := s.Pods[index].Report
	r.Maintenance.ActivePermit, s.IsConverged = &cluster.DisruptionPermit{Run: r.Run(), Purpose: purpose}, false
}

func grantFirstEviction(s *State) {
	requestEviction(s, 0)
	grantPermit(s, 0, cluster.PurposeEvictPod)
}

func disconnectPod(s *State, index int) { s.Pods[index].Report, s.Pods[index].IsReady = nil, false }

func TestDecideEvictsVoterOnlyUnderPermit(t *testing.T) {
	for name, test := range map[string]struct {
		mutate   func(*State)
		action   Action
		podIndex int
	}{
		"request for a follower":      {func(*State) {}, RequestPermit, 1},
		"request is repeated":         {func(s *State) { requestEviction(s, 0) }, RequestPermit, 0},
		"permit is held":              {func(s *State) { grantFirstEviction(s) }, Evict, 0},
		"permit outranks a request":   {func(s *State) { grantFirstEviction(s); requestEviction(s, 1) }, Evict, 0},
		"request has expired":         {func(s *State) { grantPermit(s, 0, cluster.PurposeEvictPod) }, RequestPermit, 0},
		"permit for an earlier run":   {func(s *State) { grantFirstEviction(s); s.Pods[0].Report.Maintenance.Run = "next" }, Wait, 0},
		"permit for another purpose":  {func(s *State) { requestEviction(s, 0); grantPermit(s, 0, cluster.PurposeDefragment) }, Wait, 0},
		"another voter has a permit":  {func(s *State) { requestEviction(s, 0); grantPermit(s, 1, cluster.PurposeRestart) }, Wait, 0},
		"voter fails after the grant": {func(s *State) { grantFirstEviction(s); disconnectPod(s, 1) }, Wait, 0},
		"paused after the grant":      {func(s *State) { grantFirstEviction(s); s.IsPaused = true }, Wait, 0},
		"leader is busy":              {func(s *State) { s.IsConverged = false }, Wait, 0},
		"failed Pod":                  {func(s *State) { disconnectPod(s, 1) }, Delete, 1},

		"member with protocol 0":      {func(s *State) { s.Pods[1].Report.Protocol = 0 }, Evict, 1},
		"leader with protocol 0":      {func(s *State) { s.Authoritative.Protocol = 0 }, Evict, 1},
		"busy leader with protocol 0": {func(s *State) { s.Authoritative.Protocol = 0; requestEviction(s, 1) }, Wait, 0},
		"third agent with protocol 0": {func(s *State) { s.Pods[0].Report.Protocol = 0 }, RequestPermit, 1},
	} {
		s := newOutdatedState(3)
		test.mutate(&s)
		if d := s.Decide(); d.Action != test.action || d.PodIndex != test.podIndex || !d.Reason.IsSet() {
			t.Errorf("%s: got %+v, want action %d on Pod %d", name, d, test.action, test.podIndex)
		}
	}
}

func TestDecideDeletesSingleVoterUnlessEphemeral(t *testing.T) {
	s := newOutdatedState(1)
	if grantFirstEviction(&s); s.Decide().Action != Delete {
		t.Errorf("with a volume: got %+v", s.Decide())
	}
	if s.IsEphemeral = true; s.Decide().Reason.Code != reason.RolloutWouldLoseData {
		t.Errorf("with ephemeral storage: got %+v", s.Decide())
	}
}
