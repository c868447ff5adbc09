package operator

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/quorate-io/quorate/internal/cloud/kubernetes"
)

// appliedAnnotation holds a digest of the last applied fields, so that the removal of a field from the spec is
// detected.
const appliedAnnotation = "quorate.io/applied"

// getOwnedObject reads the object with the namespace and name of object into it. It returns an error if the object
// exists but is not labeled with clusterName.
func (r *reconciler) getOwnedObject(ctx context.Context, clusterName string, object client.Object) (found bool, _ error) {
	key := client.ObjectKeyFromObject(object)
	err := r.client.Get(ctx, key, object)
	if apierrors.IsNotFound(err) {
		// The cache may be stale, and holds only objects that the operator manages.
		err = r.uncached.Get(ctx, key, object)
	}
	if err != nil {
		return false, client.IgnoreNotFound(err)
	}
	if object.GetLabels()[kubernetes.ClusterLabel] != clusterName {
		kind, _ := r.client.GroupVersionKindFor(object) // cannot fail: object has just been read
		return false, newNameConflictError(kind.Kind, object, clusterName)
	}
	return true, nil
}

// newNameConflictError never advises deleting object: it may be in use elsewhere, or hold the only copy of this
// cluster's keys.
func newNameConflictError(kind string, object client.Object, clusterName string) error {
	conflict := fmt.Sprintf("%s %s exists and does not belong to this cluster", kind, object.GetName())
	if owner := object.GetLabels()[kubernetes.ClusterLabel]; owner != "" {
		return fmt.Errorf("%s; it belongs to the EtcdCluster %s: %s", conflict, owner, nameConflictAdvice)
	}
	return fmt.Errorf("%s: %s. If you created it for this cluster, run `kubectl label -n %s %s %s %s=%s %s=%s --overwrite`", conflict, nameConflictAdvice,
		object.GetNamespace(), strings.ToLower(kind), object.GetName(), kubernetes.ClusterLabel, clusterName, managedByLabel, operatorName)
}

const nameConflictAdvice = "create this EtcdCluster under another name or in another namespace"

func (r *reconciler) applyObjects(ctx context.Context, rc resolvedCluster, objects ...client.Object) error {
	for _, object := range objects {
		if _, err := r.applyObject(ctx, rc, object); err != nil {
			return err
		}
	}
	return nil
}

// applyObject server-side applies object only if the stored object is missing or differs in one of its fields. Fields
// that other managers added are preserved.
func (r *reconciler) applyObject(ctx context.Context, rc resolvedCluster, object client.Object) (changed bool, _ error) {
	kind, err := r.client.GroupVersionKindFor(object)
	if err != nil {
		return false, err
	}
	desired, err := buildApplyConfiguration(object)
	if err != nil {
		return false, err
	}
	actual := reflect.New(reflect.TypeOf(object).Elem()).Interface().(client.Object)
	actual.GetObjectKind().SetGroupVersionKind(kind)
	actual.SetNamespace(object.GetNamespace())
	actual.SetName(object.GetName())
	found, err := r.getOwnedObject(ctx, rc.Name, actual)
	if err != nil {
		return false, err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(actual)
	if err != nil || found && containsJSON(fields, desired.Object) {
		return false, err
	}
	desired.SetGroupVersionKind(kind)
	// Pass the resource version, so that a decision based on a stale object cannot overwrite a newer one.
	desired.SetResourceVersion(object.GetResourceVersion())
	if err := r.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(desired), client.FieldOwner(operatorName), client.ForceOwnership); err != nil {
		return false, fmt.Errorf("cannot write %s %s: %w", kind.Kind, object.GetName(), explainOwnerRefError(err))
	}
	return true, nil
}

// buildApplyConfiguration returns the fields that the operator sets in object, annotated with their digest.
func buildApplyConfiguration(object client.Object) (*unstructured.Unstructured, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object.DeepCopyObject())
	if err != nil {
		return nil, err
	}
	delete(fields, "status")
	desired := &unstructured.Unstructured{Object: fields}
	desired.SetResourceVersion("")
	encoded, err := json.Marshal(fields)
	desired.SetAnnotations(map[string]string{appliedAnnotation: fmt.Sprintf("%.8x", sha256.Sum256(encoded))})
	return desired, err
}

// containsJSON reports whether the JSON value actual contains desired. Extra fields in actual, such as API server
// defaults, are ignored.
func containsJSON(actual, desired any) bool {
	switch desired := desired.(type) {
	case map[string]any:
		fields, _ := actual.(map[string]any)
		for name, value := range desired {
			if !containsJSON(fields[name], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := actual.([]any)
		return slices.EqualFunc(items, desired, containsJSON)
	}
	return desired == nil || actual == desired
}

// createOrPatch creates desired if stored does not exist. Otherwise it patches stored, and fails if the object has
// changed since it was read.
func (r *reconciler) createOrPatch(ctx context.Context, rc resolvedCluster, stored, desired client.Object) error {
	switch {
	case stored.GetResourceVersion() == "":
		desired.SetLabels(rc.labels())
		return r.client.Create(ctx, desired)
	case equality.Semantic.DeepEqual(stored, desired):
		return nil
	}
	return explainOwnerRefError(r.client.Patch(ctx, desired, client.MergeFromWithOptions(stored, client.MergeFromWithOptimisticLock{})))
}

// explainOwnerRefError adds the fix to err if it is a rejection by the admission plugin
// OwnerReferencesPermissionEnforcement.
func explainOwnerRefError(err error) error {
	if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "cannot set an ownerRef") {
		return fmt.Errorf("this Kubernetes cluster requires the chart value ownerReferencesEnforced=true: %w", err)
	}
	return err
}
