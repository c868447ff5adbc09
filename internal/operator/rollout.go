package operator

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/plan/rollout"
)

// buildRolloutState converts o to the input of package rollout.
func (o *observation) buildRolloutState() rollout.State {
	state := rollout.State{
		Size: o.size(), IsConverged: o.agentStatus.Healthy, HasRecord: o.committedRecord() != "",
		IsPaused: o.Spec.Paused, IsEphemeral: o.Spec.Storage.Ephemeral,
	}
	if o.reportSet != nil {
		state.Authoritative = o.reportSet.AuthoritativeReport()
	}
	if o.statefulSet != nil {
		state.Replicas = int(*o.statefulSet.Spec.Replicas)
	}
	for i := range o.pods {
		pod := &o.pods[i]
		state.Pods = append(state.Pods, rollout.Pod{
			Name: pod.Name, Report: o.findReport(pod),
			IsOutdated: o.isOutdated(pod), IsReady: isReady(pod), IsRunning: isRunning(pod), IsTerminating: pod.DeletionTimestamp != nil,
		})
	}
	return state
}

func (o *observation) computeReplicas() int {
	var publishedSlots []cluster.Slot
	for host := range o.records.Targets(o.naming.PeerSRV()) {
		publishedSlots = append(publishedSlots, o.naming.SlotOfHost(host))
	}
	return o.buildRolloutState().ComputeReplicas(publishedSlots, len(o.records) > 0)
}

// hasUpdateRevision reports whether the StatefulSet's status.updateRevision reflects its current spec.
func (o *observation) hasUpdateRevision() bool {
	return o.statefulSet != nil && !o.revisionPending && o.statefulSet.Status.ObservedGeneration == o.statefulSet.Generation
}

// isOutdated reports whether pod is known to have been created from an earlier spec.
func (o *observation) isOutdated(pod *corev1.Pod) bool {
	return o.hasUpdateRevision() && pod.Labels[appsv1.StatefulSetRevisionLabel] != o.statefulSet.Status.UpdateRevision
}

func (o *observation) countOutdatedPods() (count int) {
	for i := range o.pods {
		if o.isOutdated(&o.pods[i]) {
			count++
		}
	}
	return count
}

func (o *observation) isFullyHealthy() bool {
	return o.agentStatus.Healthy && o.buildRolloutState().AreAllVotersServing()
}

func isRunning(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.Name == containerName && c.State.Running != nil
	})
}

// applyRollout executes d, unless o is older than rollout.DecisionLifetime.
func (r *reconciler) applyRollout(ctx context.Context, o *observation, d rollout.Decision) error {
	ctx, cancel := context.WithDeadline(ctx, o.observedAt.Add(rollout.DecisionLifetime))
	defer cancel()
	pod := &o.pods[d.PodIndex]
	if d.Action == rollout.RequestPermit {
		return o.requestPermit(ctx, pod)
	}
	currentPods, err := listPods(ctx, r.uncached, o.resolvedCluster)
	if err != nil || !slices.EqualFunc(currentPods, o.pods, func(a, b corev1.Pod) bool {
		return a.UID == b.UID && a.DeletionTimestamp.Equal(b.DeletionTimestamp) && isReady(&a) == isReady(&b)
	}) {
		return err
	}
	if preconditions := metav1.NewUIDPreconditions(string(pod.UID)); d.Action == rollout.Evict {
		err = r.client.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: preconditions}})
	} else {
		err = r.client.Delete(ctx, pod, client.Preconditions(*preconditions))
	}
	if apierrors.IsTooManyRequests(err) {
		// The disruption budget is in use. The next reconcile tries again.
		return nil
	} else if err != nil {
		return client.IgnoreNotFound(fmt.Errorf("cannot replace Pod %s: %w", pod.Name, err))
	}
	r.emitEvent(o, corev1.EventTypeNormal, "ReplacingPod", messages.Render(d.Reason))
	return nil
}

// requestPermit makes the agent in pod ask the leader's agent for a disruption permit.
func (o *observation) requestPermit(ctx context.Context, pod *corev1.Pod) error {
	agent := api.NewClient(o.tlsConfig)
	defer agent.Close()
	report := o.findReport(pod)
	request := cluster.AdminRequest{Kind: cluster.RequestEviction, Generation: report.State.Generation, ClusterID: report.State.Identity().ClusterID}
	if err := agent.SendRequest(ctx, report.Machine.Agent.String(), request); err != nil {
		return fmt.Errorf("cannot request a disruption permit for Pod %s: %w", pod.Name, err)
	}
	return nil
}
