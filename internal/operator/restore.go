package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/backup/backupname"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/plan/rollout"
	"github.com/quorate-io/quorate/internal/recovery"
)

// restoreRetryDelay is the delay after an attempt that failed and changed nothing.
const restoreRetryDelay = 10 * time.Second

// computeRestoreStatus returns nil until the restore in spec.restore has been requested or skipped.
func (o *observation) computeRestoreStatus() *v1alpha1.RestoreStatus {
	if o.Spec.Restore == nil {
		return nil
	}
	restore, status := o.observeRestore()
	switch restore.NextPhase() {
	case rollout.RestoreUnstarted:
		return nil
	case rollout.RestoreRequested:
	case rollout.RestoreDone:
		status.Phase = v1alpha1.RestoreDone
	case rollout.RestoreSkipped:
		status.Phase = v1alpha1.RestoreSkipped
	}
	return status
}

var restorePhases = map[v1alpha1.RestorePhase]rollout.RestorePhase{
	v1alpha1.RestoreOrdered: rollout.RestoreRequested, v1alpha1.RestoreDone: rollout.RestoreDone, v1alpha1.RestoreSkipped: rollout.RestoreSkipped,
}

// observeRestore returns the facts about spec.restore, which must be set, and a copy of its stored status.
func (o *observation) observeRestore() (rollout.Restore, *v1alpha1.RestoreStatus) {
	status := o.Status.Restore.DeepCopy()
	if status == nil || status.Backup != o.Spec.Restore.Backup {
		status = &v1alpha1.RestoreStatus{Backup: o.Spec.Restore.Backup}
	}
	restore := rollout.Restore{
		Phase: restorePhases[status.Phase], Reports: o.reports(), ReadyPodCount: o.countReadyPods(), Replaces: status.Replaces, Committed: o.committedRecord(),
	}
	if o.agentStatus.Quorum {
		restore.Serving = &o.reportSet.AuthoritativeReport().State.ClusterState.Record
	}
	return restore, status
}

// isRestorePending reports whether spec.restore may still take effect.
func (o *observation) isRestorePending() bool {
	if o.Spec.Restore == nil {
		return false
	}
	restore, _ := o.observeRestore()
	return restore.IsPending()
}

// canRestore reports whether the pending restore may start now. Every Pod must have reported an empty disk.
func (o *observation) canRestore() bool {
	return o.isRestorePending() && !o.Spec.Paused && o.areAllPodsEmpty() && o.hasUpdateRevision() && o.countOutdatedPods() == 0
}

// restoreAttempt is one restore request. It runs in the background, because a large backup takes minutes.
type restoreAttempt struct {
	owner   types.UID
	backup  string
	cancel  func()
	done    chan struct{}
	endedAt time.Time
	err     error
}

// isCurrent returns false once the resource was recreated, spec.restore has changed, or the cluster has a leader again.
func (a *restoreAttempt) isCurrent(o *observation) bool {
	return a.owner == o.UID && o.Spec.Restore != nil && a.backup == o.Spec.Restore.Backup && !o.agentStatus.Quorum
}

// restoreAttempts holds the latest attempt of each cluster. Only the reconcile of that cluster accesses its entry.
type restoreAttempts struct{ byCluster sync.Map }

func (a *restoreAttempts) get(key client.ObjectKey) *restoreAttempt {
	value, _ := a.byCluster.Load(key)
	found, _ := value.(*restoreAttempt)
	return found
}

// isRunning reports whether a current attempt for the cluster of o has not ended.
func (a *restoreAttempts) isRunning(o *observation) bool {
	last := a.get(client.ObjectKeyFromObject(o))
	if last == nil || !last.isCurrent(o) {
		return false
	}
	select {
	case <-last.done:
		return false
	default:
		return true
	}
}

func (a *restoreAttempts) cancelAndDelete(key client.ObjectKey) {
	if found := a.get(key); found != nil {
		found.cancel()
		a.byCluster.Delete(key)
	}
}

// reconcileRestore sends the restore request for spec.restore, after it has recorded the request in the status.
func (r *reconciler) reconcileRestore(ctx context.Context, o *observation) error {
	if o.restoring {
		return nil
	}
	key, agents := client.ObjectKeyFromObject(o), o.agents
	if last := r.restores.get(key); last != nil && last.isCurrent(o) && o.isRestorePending() && time.Since(last.endedAt) < restoreRetryDelay {
		return last.err
	}
	r.restores.cancelAndDelete(key)
	if !o.canRestore() {
		return nil
	}
	source, err := r.findBackup(ctx, o, agents)
	if err != nil {
		return fmt.Errorf("cannot restore: %w", err)
	}
	if path.Ext(source.Backup.Name) == ".age" && source.Identities == "" {
		return fmt.Errorf("cannot restore: %s is encrypted: store its secret key in a Secret, and reference it in spec.restore.identity", source.Backup.Name)
	}
	op, err := o.reportSet.Restore(source, false)
	if blocker, _ := errors.AsType[messages.Error](err); recovery.IsRetryable(blocker.Reason) {
		o.restoreBlocker = blocker.Reason
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot restore: %w", err)
	}
	status := *o.Status.DeepCopy()
	status.Restore = &v1alpha1.RestoreStatus{Backup: o.Spec.Restore.Backup, Phase: v1alpha1.RestoreOrdered, Replaces: o.committedRecord()}
	if err := r.setStatus(ctx, o, status); err != nil {
		return err
	}
	r.emitEvent(o, corev1.EventTypeNormal, "RestoreOrdered", "Restoring from "+source.Backup.Name)
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	next, reportSet := &restoreAttempt{owner: o.UID, backup: o.Spec.Restore.Backup, cancel: cancel, done: make(chan struct{})}, *o.reportSet
	r.restores.byCluster.Store(key, next)
	go func() {
		defer close(next.done)
		defer agents.Close()
		if err := agents.Run(ctx, reportSet, op, func(string) {}); err != nil {
			next.err = fmt.Errorf("cannot restore: %w", err)
		}
		next.endedAt = time.Now()
	}()
	return nil
}

func (r *reconciler) findBackup(ctx context.Context, o *observation, agents *admin.Client) (admin.Source, error) {
	spec := o.Spec.Restore
	source := admin.Source{Backup: cluster.Backup{Name: spec.Backup}}
	if ref := spec.Identity; ref != nil {
		secret, err := r.readSecret(ctx, o.resolvedCluster, ref.SecretName, "restore.identity references this Secret")
		if source.Identities = string(secret[ref.Key]); err != nil || source.Identities == "" {
			return source, cmp.Or(err, fmt.Errorf("restore.identity.key is %q, but the Secret %s has no value for that key: its keys are %q", ref.Key, ref.SecretName, slices.Sorted(maps.Keys(secret))))
		}
	}
	// A full name may refer to another cluster's backup, which the listing omits.
	if path.Base(spec.Backup) != spec.Backup {
		return source, nil
	}
	store, err := agents.Store(*o.reportSet)
	if err != nil {
		return source, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	stored, err := store.List(ctx)
	if err != nil {
		return source, err
	}
	found, err := backupname.Resolve(stored, spec.Backup)
	if errors.Is(err, backupname.ErrNoBackups) || errors.Is(err, backupname.ErrUnknownName) {
		return source, fmt.Errorf("the store has no backup %q of %s; for another cluster's backup, give its full name", spec.Backup, o.naming.Domain)
	}
	source.Backup = found
	return source, err
}
