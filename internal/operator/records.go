package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/quorate-io/quorate/internal/cloud/kubernetes"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/rollout"
)

// observeRecords computes the records that the ConfigMap must have: the initial records if it has none, and the
// cluster record from the status if it has lost that.
func (r *reconciler) observeRecords(ctx context.Context, o *observation) error {
	stored := o.configMap
	records, err := kubernetes.ParseRecords(stored.Data[kubernetes.RecordsKey])
	if errors.Is(err, kubernetes.ErrNoRecords) {
		claimExists, err := r.hasAnyClaim(ctx, o.resolvedCluster)
		if err != nil {
			return err
		}
		records = o.buildInitialRecords(claimExists)
	} else if err != nil {
		return fmt.Errorf("ConfigMap %s: %w", stored.Name, err)
	}
	key := o.naming.RecordKey()
	if o.isRecordRestored = len(records.Sets[key].Values) == 0 && o.Status.Record != ""; o.isRecordRestored {
		records.Sets.Add(key, o.Status.Record)
	}
	if o.isRecordRestored || err != nil {
		o.repairedRecords = records.String()
	}
	o.records = records.Sets
	return nil
}

// reconcileRecords writes the ConfigMap in which agents store the cluster record.
func (r *reconciler) reconcileRecords(ctx context.Context, o *observation) error {
	desired := o.configMap.DeepCopy()
	if o.repairedRecords != "" {
		desired.Data = map[string]string{kubernetes.RecordsKey: o.repairedRecords}
	}
	if err := r.writeOwnedByClaims(ctx, o, o.configMap, desired); err != nil {
		return err
	}
	if o.isRecordRestored {
		r.emitEvent(o, corev1.EventTypeWarning, "RecordPutBack", "ConfigMap "+desired.Name+" had lost the cluster record, which was restored from the status")
	}
	return nil
}

// buildInitialRecords returns empty records, which allow a bootstrap, only if no Pod can have run yet. Otherwise the
// records list a member, and agents do not bootstrap until a user runs `quorate found`.
func (o *observation) buildInitialRecords(claimExists bool) kubernetes.Records {
	records := kubernetes.Records{Domain: o.naming.Domain, Sets: cluster.RecordSets{}}
	if objects := (rollout.Objects{HasStatefulSet: o.statefulSet != nil, HasClaim: claimExists, PodCount: len(o.pods)}); !objects.MayBootstrap() {
		records.Sets.Add(o.peersKey(), fmt.Sprintf("0 1 %d %s", o.naming.PeerPort, o.naming.SlotHost(0)))
	}
	return records
}

func (rc resolvedCluster) peersKey() cluster.RecordKey {
	return cluster.RecordKey{Name: rc.naming.PeerSRV(), Type: cluster.TypeSRV}
}

// writeOwnedByClaims writes an object that must live as long as the data. The EtcdCluster and every claim own it, so
// Kubernetes deletes it only when all of them are deleted.
func (r *reconciler) writeOwnedByClaims(ctx context.Context, o *observation, stored, desired client.Object) error {
	owners := o.newObjectMeta("").OwnerReferences
	for _, claim := range o.claims {
		owners = append(owners, metav1.OwnerReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Name: claim.Name, UID: claim.UID})
	}
	if slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool {
		return !slices.ContainsFunc(stored.GetOwnerReferences(), func(existing metav1.OwnerReference) bool { return existing.UID == owner.UID })
	}) {
		desired.SetOwnerReferences(owners)
	}
	return r.createOrPatch(ctx, o.resolvedCluster, stored, desired)
}
