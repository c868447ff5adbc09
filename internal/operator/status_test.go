package operator

import (
	"errors"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/cluster"
)

// describeCondition returns the reason and message of the condition of conditionType, or "" if the status lacks it.
func (f *fixture) describeCondition(conditionType string) string {
	f.Status = f.buildObservation().computeStatus(nil)
	if found := meta.FindStatusCondition(f.Status.Conditions, conditionType); found != nil {
		return found.Reason + ": " + found.Message
	}
	return ""
}

func TestReadyConditionReportsPodStartFailureFirst(t *testing.T) {
	newExitedState := func(logLine string) corev1.ContainerState {
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 2, Message: "starting\n" + logLine + "\n"}}
	}
	newWaitingState := func(reason, message string) corev1.ContainerState {
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	}
	for _, test := range []struct {
		state          corev1.ContainerState
		revision, want string
	}{
		{newExitedState("quorate: a bad flag"), "now", "Blocked: Pod etcd-0 cannot start: a bad flag. Correct the spec"},
		{newExitedState("quorate: a bad flag"), "before", "Rolling: 1 of 3 Pods are yet to be replaced. Pod etcd-0: exited: quorate: a bad flag"},
		{newExitedState("main.go:12"), "now", "Degraded: Pod etcd-0: exited: main.go:12"},
		{newWaitingState("ImagePullBackOff", "no such tag"), "now", "Blocked: Pod etcd-0 cannot start: no such tag; spec.version must be a release of Quorate"},
		{newWaitingState("CreateContainerConfigError", "no such Secret"), "now", "Blocked: Pod etcd-0 cannot start: no such Secret"},
		{newWaitingState("ContainerCreating", ""), "now", "Degraded: Pod etcd-0: ContainerCreating; if this persists, `kubectl describe pod`"},
	} {
		f := newHealthyFixture(3)
		f.crashPods(0)
		f.Spec.Version, f.pods[0].Labels[appsv1.StatefulSetRevisionLabel] = "3.5.21", test.revision
		f.pods[0].Status.ContainerStatuses = []corev1.ContainerStatus{{Name: containerName, State: test.state}}
		if got := f.describeCondition(v1alpha1.ConditionReady); !strings.HasPrefix(got, test.want) {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}

func TestReadyConditionIsScalingAfterResume(t *testing.T) {
	f := newHealthyFixture(3)
	f.Spec.Size, f.clusterState.Desired.Size = 5, 5
	f.Spec.Paused = true
	if got := f.describeCondition(v1alpha1.ConditionReady); !strings.HasPrefix(got, reasonPaused) {
		t.Errorf("while paused: got %q", got)
	}
	f.Spec.Paused = false
	if got := f.describeCondition(v1alpha1.ConditionReady); !strings.HasPrefix(got, "Scaling: Going from 3 to 5 voters") {
		t.Errorf("got %q", got)
	}
}

func TestReadyConditionIsRollingWhileSinglePodReplaced(t *testing.T) {
	for size, want := range map[int]string{1: "Rolling: Nothing serves", 3: reasonQuorumLost} {
		f := newHealthyFixture(size)
		f.statefulSet.Status.UpdateRevision = "next"
		// An unrelated error changes the reason of the Ready condition, and must not end the operation.
		f.Status = f.buildObservation().computeStatus(errors.New("cannot write a Service"))
		for slot := range size {
			f.crashPods(slot)
		}
		if got := f.describeCondition(v1alpha1.ConditionReady); !strings.HasPrefix(got, want) {
			t.Errorf("size %d: got %q", size, got)
		}
	}
}

func TestReadyConditionReportsPendingRestore(t *testing.T) {
	for paused, want := range map[bool]string{false: "Restoring: Restoring from latest", true: "Restoring: The restore waits until spec.paused is false"} {
		f := newHealthyFixture(3)
		f.wipeVolumes(0, 1, 2)
		f.Spec.Paused, f.Spec.Restore = paused, &v1alpha1.Restore{Backup: "latest"}
		if got := f.describeCondition(v1alpha1.ConditionReady); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestBackupConditionReportsBackupState(t *testing.T) {
	f, last := newHealthyFixture(3), &cluster.Backup{Name: "etcd/one"}
	f.Spec.Backup = &v1alpha1.Backup{URL: "s3://bucket"}
	if got := f.describeCondition(v1alpha1.ConditionBackedUp); !strings.HasPrefix(got, "Unknown") {
		t.Errorf("before any Pod has the store: %q", got)
	}
	for want, backups := range map[string]cluster.Backups{
		"NoneYet: The first backup is taken once the cluster serves": {},
		"Stale: The first backup is overdue":                         {Stale: true},
		"Stale: The last backup is over two intervals old: etcd/one": {Last: last, Stale: true},
		"Failing: 192.0.2.1 cannot write":                            {Last: last, Error: "cannot write"},
		"Recent: The last backup is etcd/one":                        {Last: last},
	} {
		for _, report := range f.agentReports {
			report.Settings.BacksUp, report.Backups = true, backups
		}
		if got := f.describeCondition(v1alpha1.ConditionBackedUp); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	f.Spec.Backup = nil
	if got := f.describeCondition(v1alpha1.ConditionBackedUp); got != "" {
		t.Errorf("without spec.backup: %q", got)
	}
}

func TestStatusListsCurrentAgentWarnings(t *testing.T) {
	f := newHealthyFixture(3)
	f.agentReports[0].Trust = &cluster.Trust{Problem: "ca.crt is empty"}
	if f.Status = f.buildObservation().computeStatus(nil); len(f.Status.Warnings) != 1 || !strings.Contains(f.Status.Warnings[0], "ca.crt is empty") {
		t.Errorf("got %q", f.Status.Warnings)
	}
	f.agentReports[0].Trust = nil
	if warnings := f.buildObservation().computeStatus(nil).Warnings; len(warnings) > 0 {
		t.Errorf("got %q", warnings)
	}
}

func TestStatusKeepsMembersAfterError(t *testing.T) {
	f, blocker := newHealthyFixture(3), errors.New("forbidden")
	if f.Status = f.buildObservation().computeStatus(blocker); len(f.Status.Members) != 3 || !meta.IsStatusConditionTrue(f.Status.Conditions, v1alpha1.ConditionQuorum) {
		t.Errorf("after a failed write, the status is %+v", f.Status)
	}
	f.pods, f.agentReports, f.isIncomplete, f.queryErr = nil, nil, true, blocker
	status := f.buildObservation().computeStatus(blocker)
	if len(status.Members) != 3 || status.Voters != 3 || meta.IsStatusConditionFalse(status.Conditions, v1alpha1.ConditionQuorum) {
		t.Errorf("after a failed read, the status is %+v", status)
	}
}
