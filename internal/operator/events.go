package operator

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/quorate-io/quorate/api/v1alpha1"
)

// emitStatusEvents emits an event for each change from before to status that a user should be notified of.
func (r *reconciler) emitStatusEvents(o *observation, before, status v1alpha1.Status) {
	if current := findChangedCondition(before, status, v1alpha1.ConditionReady); current != nil {
		eventType := corev1.EventTypeNormal
		if slices.Contains([]string{reasonDegraded, reasonBlocked, reasonUnreachable, reasonQuorumLost, reasonVolumesLost}, current.Reason) {
			eventType = corev1.EventTypeWarning
		}
		r.emitEvent(o, eventType, current.Reason, current.Message)
	}
	if current := findChangedCondition(before, status, v1alpha1.ConditionBackedUp); current != nil && (current.Reason == reasonBackupFailing || current.Reason == reasonBackupStale) {
		r.emitEvent(o, corev1.EventTypeWarning, "Backups"+current.Reason, current.Message)
	}
	if restore := status.Restore; restore != nil && restore.Phase == v1alpha1.RestoreSkipped && !equality.Semantic.DeepEqual(restore, before.Restore) {
		r.emitEvent(o, corev1.EventTypeWarning, "RestoreSkipped", "spec.restore is ignored because a Pod has data. To replace that data, run `quorate restore` in a Pod")
	}
}

// findChangedCondition returns the condition of conditionType in after if its reason differs from that in before, and
// otherwise nil.
func findChangedCondition(before, after v1alpha1.Status, conditionType string) *metav1.Condition {
	previous, current := meta.FindStatusCondition(before.Conditions, conditionType), meta.FindStatusCondition(after.Conditions, conditionType)
	if previous != nil && current != nil && previous.Reason == current.Reason {
		return nil
	}
	return current
}

func (r *reconciler) emitEvent(o *observation, eventType, reason, message string) {
	log.Log.Info(message, "cluster", client.ObjectKeyFromObject(o).String(), "reason", reason)
	r.events.Eventf(o.EtcdCluster, nil, eventType, reason, "Reconcile", "%s", truncateMessage(message))
}
