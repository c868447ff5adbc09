package operator

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/plan/rollout"
)

// Agents send no events, so the operator polls them. A Pod that becomes unready triggers a reconcile sooner.
const (
	readyPollInterval    = 15 * time.Second
	changingPollInterval = 500 * time.Millisecond
	stalledPollInterval  = 5 * time.Second
	// A cluster that has not been ready for stallTimeout is assumed to need manual intervention.
	stallTimeout = 2 * time.Minute
	// cacheSyncDelay is long enough for the cache to show the write that caused a conflict.
	cacheSyncDelay = 100 * time.Millisecond
)

type reconciler struct {
	client   client.Client
	uncached client.Reader
	events   events.EventRecorder
	defaults Defaults
	restores restoreAttempts
}

// Reconcile observes the cluster, decides, applies the decisions, and reports the observation in the status. It reads the
// agents before its first write, so a failed write does not hide their state.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	resource := &v1alpha1.EtcdCluster{}
	if err := r.client.Get(ctx, request.NamespacedName, resource); err != nil || resource.DeletionTimestamp != nil {
		r.restores.cancelAndDelete(request.NamespacedName)
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	o, blocker := r.observeCluster(ctx, resource)
	if o.agents != nil {
		defer o.agents.Close()
	}
	if blocker == nil {
		blocker = r.applyChanges(ctx, o, o.decideChanges())
	}
	err := blocker
	if !isWriteConflict(blocker) {
		err = r.setStatus(ctx, o, o.computeStatus(blocker))
	}
	switch ready := meta.FindStatusCondition(o.Status.Conditions, v1alpha1.ConditionReady); {
	case isWriteConflict(err):
		return reconcile.Result{RequeueAfter: cacheSyncDelay}, nil
	case err != nil:
		return reconcile.Result{}, client.IgnoreNotFound(err)
	case ready.Status == metav1.ConditionTrue:
		return reconcile.Result{RequeueAfter: readyPollInterval}, nil
	case blocker != nil, o.reportSet == nil && o.queryErr == nil, time.Since(ready.LastTransitionTime.Time) > stallTimeout:
		return reconcile.Result{RequeueAfter: stalledPollInterval}, nil
	}
	return reconcile.Result{RequeueAfter: changingPollInterval}, nil
}

func isWriteConflict(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
}

// changes are the decisions of one reconcile.
type changes struct {
	replicas int
	rollout  rollout.Decision
}

func (o *observation) decideChanges() changes {
	return changes{replicas: o.computeReplicas(), rollout: o.buildRolloutState().Decide()}
}

// applyChanges writes each object before those that depend on it.
func (r *reconciler) applyChanges(ctx context.Context, o *observation, c changes) error {
	if err := r.reconcileClaims(ctx, o); err != nil {
		return err
	}
	if err := r.applyObjects(ctx, o.resolvedCluster, slices.Concat(o.buildServices(), o.buildRBACObjects())...); err != nil {
		return err
	}
	if err := r.reconcileRecords(ctx, o); err != nil {
		return err
	}
	if err := r.reconcileCertificates(ctx, o); err != nil {
		return err
	}
	statefulSet := o.buildStatefulSet(c.replicas)
	if o.statefulSet != nil {
		statefulSet.ResourceVersion = o.statefulSet.ResourceVersion
	}
	if err := r.applyObjects(ctx, o.resolvedCluster, o.buildDisruptionBudget(c.replicas)); err != nil {
		return err
	}
	if changed, err := r.applyObject(ctx, o.resolvedCluster, statefulSet); changed || err != nil {
		// The Pods' revisions cannot be compared until the StatefulSet controller has observed the change.
		o.revisionPending = true
		return err
	}
	if c.rollout.Action != rollout.Wait {
		return r.applyRollout(ctx, o, c.rollout)
	}
	return r.reconcileRestore(ctx, o)
}

// setStatus fails if the resource has changed since it was read.
func (r *reconciler) setStatus(ctx context.Context, o *observation, status v1alpha1.Status) error {
	before := o.Status
	if equality.Semantic.DeepEqual(before, status) {
		return nil
	}
	updated := o.DeepCopy()
	updated.Status = status
	if err := r.client.Status().Update(ctx, updated); err != nil {
		return err
	}
	o.EtcdCluster = updated
	r.emitStatusEvents(o, before, status)
	return nil
}
