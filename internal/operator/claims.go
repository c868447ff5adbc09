package operator

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/cluster"
)

// claimNames returns the names of the claims that the StatefulSet would mount, regardless of who created them.
func (rc resolvedCluster) claimNames() (names []string) {
	for slot := range cluster.Slot(cluster.MaxSize) {
		names = append(names, dataVolume+"-"+rc.naming.SlotName(slot))
	}
	return names
}

// hasAnyClaim queries the API server, because a claim that was created manually for an existing volume is not in the
// cache.
func (r *reconciler) hasAnyClaim(ctx context.Context, rc resolvedCluster) (bool, error) {
	for _, name := range rc.claimNames() {
		err := r.uncached.Get(ctx, client.ObjectKey{Namespace: rc.Namespace, Name: name}, &corev1.PersistentVolumeClaim{})
		if !apierrors.IsNotFound(err) {
			return err == nil, err
		}
	}
	return false, nil
}

// reconcileClaims makes the EtcdCluster an owner of the claims if, and only if, storage.whenDeleted is Delete. The
// StatefulSet's retention policy would also delete them when only the StatefulSet is deleted.
func (r *reconciler) reconcileClaims(ctx context.Context, o *observation) error {
	for i := range o.claims {
		stored := &o.claims[i]
		desired := stored.DeepCopy()
		desired.OwnerReferences = slices.DeleteFunc(desired.OwnerReferences, func(owner metav1.OwnerReference) bool {
			return owner.Kind == v1alpha1.Kind && strings.HasPrefix(owner.APIVersion, v1alpha1.GroupVersion.Group+"/")
		})
		if o.Spec.Storage.WhenDeleted == "Delete" {
			desired.OwnerReferences = append(desired.OwnerReferences, o.ownerReference())
		}
		if err := r.createOrPatch(ctx, o.resolvedCluster, stored, desired); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("cannot apply storage.whenDeleted: %w", err)
		}
	}
	return nil
}
