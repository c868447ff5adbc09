package operator

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/rollout"
)

func newTestCluster(spec v1alpha1.Spec) resolvedCluster {
	resource := &v1alpha1.EtcdCluster{Namespace: "apps", Name: "etcd", Spec: spec}
	return resolveCluster(resource, Defaults{Image: "quorate:dev", ClusterDomain: "cluster.local"}, "")
}

// fixture is a cluster state that a test modifies before it builds the observation.
type fixture struct {
	*observation
	clusterState *cluster.State
	agentReports []*cluster.Report
}

// newHealthyFixture returns a healthy cluster of size members. The leader is in the highest slot, which would otherwise
// be replaced first.
func newHealthyFixture(size int) *fixture {
	o := &observation{resolvedCluster: newTestCluster(v1alpha1.Spec{Size: int32(size)})}
	o.statefulSet = o.buildStatefulSet(size)
	o.statefulSet.Status.UpdateRevision = "now"
	members, id := cluster.Record{Token: "token", InitialDisks: make([]cluster.DiskID, size)}.InitialMembers(o.naming)
	record := cluster.Record{Generation: 1, State: cluster.RecordCommitted, Token: "token", Size: size, InitialDisks: []cluster.DiskID{"a"}, ClusterID: id}
	f := &fixture{observation: o, clusterState: &cluster.State{
		Record: record, Desired: cluster.DesiredState{Size: size}, Membership: members, Locations: map[cluster.ID]cluster.MemberLocation{}, Versions: map[cluster.ID]string{1: "3.7.4"},
	}}
	for i, m := range members.Members {
		machine := cluster.Machine{Agent: netip.MustParseAddrPort(fmt.Sprintf("192.0.2.%d:2382", i+1))}
		f.clusterState.Locations[m.ID] = cluster.MemberLocation{Machine: machine}
		f.agentReports = append(f.agentReports, &cluster.Report{
			Protocol: cluster.Protocol, Machine: machine, Settings: cluster.Settings{Naming: o.naming, Size: size}, Data: cluster.DataWritten, Converged: true,
			State: cluster.PersistentState{Generation: 1, ClusterState: f.clusterState, Assignment: &cluster.Assignment{Slot: m.Slot, Member: m.ID, Written: true}},
			Etcd:  cluster.Etcd{State: cluster.EtcdServing, Leader: members.Members[size-1].ID},
		})
		o.pods = append(o.pods, corev1.Pod{
			Name: o.naming.SlotName(m.Slot), Labels: map[string]string{appsv1.StatefulSetRevisionLabel: "now"},
			Status: corev1.PodStatus{
				PodIP: machine.String(), Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
				ContainerStatuses: []corev1.ContainerStatus{{Name: containerName, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}},
			},
		})
	}
	o.records, o.Status.Record = cluster.DesiredRecords(o.naming, f.clusterState, 5), record.String()
	return f
}

func (f *fixture) buildObservation() *observation {
	f.reportSet, f.agentStatus = nil, admin.Status{}
	if reports := slices.DeleteFunc(slices.Clone(f.agentReports), func(r *cluster.Report) bool { return r == nil }); len(reports) > 0 {
		f.reportSet = &admin.ReportSet{Reports: reports}
		f.agentStatus = f.reportSet.Status()
	}
	return f.observation
}

func (f *fixture) markUnready(slots ...int) {
	for _, i := range slots {
		f.pods[i].Status.Conditions, f.agentReports[i].Etcd = nil, cluster.Etcd{State: cluster.EtcdStarting}
	}
}

func (f *fixture) markLoading(slot int) {
	f.markUnready(slot)
	f.agentReports[slot].Etcd.Working = true
}

// markStartBlocked simulates an agent in slot that refuses to start the etcd version of its image.
func (f *fixture) markStartBlocked(slot int) {
	f.markUnready(slot)
	f.agentReports[slot].Etcd.State, f.agentReports[slot].Maintenance.StartBlocker = cluster.EtcdStopped, "it skips a minor version"
}

// markRestarted simulates an etcd in slot that was killed once and is serving again, before the kubelet has marked the
// Pod ready.
func (f *fixture) markRestarted(slot int) {
	f.pods[slot].Status.Conditions, f.agentReports[slot].Etcd.Failure = nil, "signal: killed"
}

func (f *fixture) crashPods(slots ...int) {
	for _, i := range slots {
		f.pods[i].Status.Conditions, f.pods[i].Status.ContainerStatuses, f.agentReports[i] = nil, nil, nil
	}
}

func (f *fixture) wipeVolumes(slots ...int) {
	f.markUnready(slots...)
	for _, i := range slots {
		f.agentReports[i].State.Assignment, f.agentReports[i].Data = nil, cluster.DataNone
	}
}

func (f *fixture) markUpdated(slots ...int) {
	for _, i := range slots {
		f.pods[i].Labels[appsv1.StatefulSetRevisionLabel] = f.statefulSet.Status.UpdateRevision
	}
}

// selectPodToReplace returns the name of the Pod that the rollout acts on next, or "".
func (f *fixture) selectPodToReplace() string {
	if d := f.buildObservation().decideChanges().rollout; d.Action != rollout.Wait {
		return f.pods[d.PodIndex].Name
	}
	return ""
}

func TestSelectPodToReplace(t *testing.T) {
	for name, test := range map[string]struct {
		mutate func(*fixture)
		want   string
	}{
		"follower first":                      {func(*fixture) {}, "etcd-1"},
		"leader last":                         {func(f *fixture) { f.markUpdated(0, 1) }, "etcd-2"},
		"not while paused":                    {func(f *fixture) { f.Spec.Paused = true }, ""},
		"not while a Pod is terminating":      {func(f *fixture) { f.pods[0].DeletionTimestamp = new(metav1.Now()) }, ""},
		"not while an updated Pod is failing": {func(f *fixture) { f.markUpdated(1); f.crashPods(1) }, ""},
		"not while a member is loading":       {func(f *fixture) { f.markLoading(0) }, ""},
		"not while scaling":                   {func(f *fixture) { f.Spec.Size = 5 }, ""},
		"not before the revision is known":    {func(f *fixture) { f.statefulSet.Generation++ }, ""},
		"not while agents are unreachable":    {func(f *fixture) { f.agentReports = nil }, ""},
		"failing Pod immediately":             {func(f *fixture) { f.crashPods(0) }, "etcd-0"},
		"failing Pod without quorum":          {func(f *fixture) { f.markUnready(2); f.crashPods(0, 1) }, "etcd-1"},
		"no ephemeral data without a quorum":  {func(f *fixture) { f.Spec.Storage.Ephemeral = true; f.crashPods(0, 1, 2) }, ""},

		"bad spec does not spread to a restarting Pod":           {func(f *fixture) { f.markUpdated(1); f.crashPods(0, 1); f.markUnready(2) }, ""},
		"bad spec does not spread while the new Pod is missing":  {func(f *fixture) { f.crashPods(0, 2); f.markUnready(1); f.pods = f.pods[:2] }, ""},
		"bad spec does not spread while the new etcd is blocked": {func(f *fixture) { f.markUpdated(1); f.markStartBlocked(1); f.crashPods(0); f.markUnready(2) }, ""},
		"fix rolls out without quorum":                           {func(f *fixture) { f.markUpdated(2); f.markUnready(2); f.crashPods(0, 1) }, "etcd-1"},
		"bad spec is rolled back while a node is down": {func(f *fixture) {
			f.markUpdated(0, 1)
			f.markUnready(0)
			f.crashPods(1, 2)
			f.pods[1].DeletionTimestamp = new(metav1.Now())
		}, "etcd-2"},
		"one failing Pod at a time":                   {func(f *fixture) { f.crashPods(0, 1, 2); f.pods[2].DeletionTimestamp = new(metav1.Now()) }, ""},
		"blocked image is rolled back":                {func(f *fixture) { f.markUpdated(0, 2); f.markStartBlocked(1) }, "etcd-1"},
		"blocked image is rolled back without quorum": {func(f *fixture) { f.markUnready(2); f.markStartBlocked(0); f.markStartBlocked(1) }, "etcd-1"},
		"spec that isolates a Pod is rolled back":     {func(f *fixture) { f.markUpdated(0, 2); f.markUnready(1); f.agentReports[1] = nil }, "etcd-1"},
		"not a restarted Pod that quorum depends on":  {func(f *fixture) { f.markLoading(0); f.markRestarted(1) }, ""},
	} {
		f := newHealthyFixture(3)
		f.statefulSet.Status.UpdateRevision = "next"
		test.mutate(f)
		if got := f.selectPodToReplace(); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
	f := newHealthyFixture(1)
	f.Spec.Storage.Ephemeral, f.statefulSet.Status.UpdateRevision = true, "next"
	if f.selectPodToReplace() != "" {
		t.Error("the only copy of the data would be deleted")
	}
	if f.markRestarted(0); f.selectPodToReplace() != "" {
		t.Error("the only copy of the data would be deleted, after its etcd was restarted")
	}
}

func TestReplicasKeepPodsUntilMembersRemoved(t *testing.T) {
	shrink := func(f *fixture) {
		f.clusterState.Desired.Size, f.clusterState.Membership.Members = 3, f.clusterState.Membership.Members[:3]
	}
	leadFromSlot0 := func(f *fixture) {
		for _, r := range f.agentReports {
			r.Etcd.Leader = f.agentReports[0].State.Member()
		}
	}
	for name, test := range map[string]struct {
		mutate func(*fixture)
		want   int
	}{
		"still members":                 {func(f *fixture) { f.clusterState.Desired.Size = 3 }, 5},
		"removed":                       {func(f *fixture) { shrink(f); leadFromSlot0(f) }, 3},
		"the leader may add them again": {func(f *fixture) { shrink(f); leadFromSlot0(f); f.clusterState.Desired.Size = 5 }, 5},
		"no report from a leader":       {func(f *fixture) { shrink(f); f.markUnready(0, 1, 2, 3, 4) }, 5},
		"recreated with a smaller size": {func(f *fixture) { f.statefulSet, f.pods, f.agentReports = nil, nil, nil }, 5},
		"never bootstrapped":            {func(f *fixture) { f.records, f.Status.Record, f.agentReports = nil, "", nil }, 3},
	} {
		f := newHealthyFixture(5)
		f.Spec.Size = 3
		test.mutate(f)
		if got := f.buildObservation().computeReplicas(); got != test.want {
			t.Errorf("%s: %d Pods, want %d", name, got, test.want)
		}
	}
}

func TestStatusConditionReasons(t *testing.T) {
	for name, test := range map[string]struct {
		mutate func(*fixture)
		want   string
	}{
		"healthy":                     {func(*fixture) {}, "Healthy True False"},
		"one down":                    {func(f *fixture) { f.crashPods(0) }, "Degraded True False"},
		"recreated with size 1":       {func(f *fixture) { f.Spec.Size = 1 }, "Blocked True False"},
		"two wiped":                   {func(f *fixture) { f.wipeVolumes(0, 1); f.markUnready(2) }, "QuorumLost False False"},
		"two wiped, one unresponsive": {func(f *fixture) { f.wipeVolumes(0, 1); f.crashPods(2) }, "QuorumLost False False"},
		"all wiped":                   {func(f *fixture) { f.wipeVolumes(0, 1, 2) }, "AllVolumesLost False True"},
		"new":                         {func(f *fixture) { f.records, f.Status.Record = nil, ""; f.crashPods(0, 1, 2) }, "Starting False False"},
		"agents unreachable":          {func(f *fixture) { f.agentReports, f.queryErr = nil, errors.New("no answer") }, "AgentsUnreachable Unknown False"},
	} {
		f := newHealthyFixture(3)
		test.mutate(f)
		conditions := f.buildObservation().computeStatus(nil).Conditions
		got := fmt.Sprint(meta.FindStatusCondition(conditions, v1alpha1.ConditionReady).Reason, " ",
			meta.FindStatusCondition(conditions, v1alpha1.ConditionQuorum).Status, " ", meta.FindStatusCondition(conditions, v1alpha1.ConditionDataLost).Status)
		if got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestRestoreRunsOnceAndOnlyOnEmptyPods(t *testing.T) {
	f := newHealthyFixture(3)
	checkRestore := func(stage string, wantAllowed bool, phase v1alpha1.RestorePhase) {
		t.Helper()
		if got := f.buildObservation().canRestore(); got != wantAllowed {
			t.Errorf("%s: canRestore returned %t", stage, got)
		}
		f.Status = f.computeStatus(nil)
		if got := f.Status.Restore; (got == nil) != (phase == "") || got != nil && got.Phase != phase {
			t.Errorf("%s: the status is %+v, want %q", stage, got, phase)
		}
	}
	latest := &v1alpha1.Restore{Backup: "latest"}
	f.Spec.Restore = latest
	checkRestore("on a cluster that serves", false, v1alpha1.RestoreSkipped)
	f.wipeVolumes(0, 1, 2)
	checkRestore("after a later loss", false, v1alpha1.RestoreSkipped)
	f.Spec.Restore = nil
	checkRestore("removed", false, "")

	f.Spec.Restore = latest
	unresponsive := f.agentReports[2]
	f.agentReports[2] = nil
	checkRestore("while one Pod has not answered", false, "")
	address := f.pods[2].Status.PodIP
	f.pods[2].Status.PodIP, f.agentReports[0].OnlySlot = f.pods[0].Status.PodIP, new(cluster.Slot(0))
	checkRestore("while another Pod answers at its previous address", false, "")
	f.pods[2].Status.PodIP = address
	f.agentReports[2], unresponsive.Data = unresponsive, cluster.DataUnreadable
	checkRestore("while one cannot read its volume", false, "")
	unresponsive.Data = cluster.DataNone
	checkRestore("set again", true, "")

	f.Status.Restore = &v1alpha1.RestoreStatus{Backup: "latest", Phase: v1alpha1.RestoreOrdered, Replaces: f.committedRecord()}
	checkRestore("after an attempt that changed nothing", true, v1alpha1.RestoreOrdered)
	f.clusterState.Record.Generation++
	f.records = cluster.DesiredRecords(f.naming, f.clusterState, 5)
	checkRestore("restored, and lost again while the operator was down", false, v1alpha1.RestoreDone)
}

func TestInitialRecordsAllowBootstrapOnlyForNewCluster(t *testing.T) {
	o := &observation{resolvedCluster: newTestCluster(v1alpha1.Spec{Size: 3})}
	if sets := o.buildInitialRecords(false).Sets; len(sets) > 0 {
		t.Errorf("the initial records of a new cluster are %v, want none", sets)
	}
	if len(o.buildInitialRecords(true).Sets.Targets(o.naming.PeerSRV())) == 0 {
		t.Error("claims exist, but the initial records list no peer")
	}
}
