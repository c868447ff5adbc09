//go:build lab

package kubernetes_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/test/e2e/kubernetes/kubeenv"
	"github.com/quorate-io/quorate/test/lab"
)

func awaitClaimOwners(t *testing.T, c *kubeenv.Cluster, kinds string) {
	t.Helper()
	lab.WaitUntil(t, "the claims' owners to be "+kinds, func() error {
		if owners := c.RunKubectl("get", "pvc", "-o", "jsonpath={..ownerReferences[*].kind}"); owners != kinds {
			return fmt.Errorf("the owners are %q", owners)
		}
		return nil
	})
}

// testStatefulSetDeleted deletes the StatefulSet, as the status advises for a lost Secret, while storage.whenDeleted is
// Delete. The claim must not be deleted.
func testStatefulSetDeleted(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "unset", "etcd")
	c.Apply("{size: 1, storage: {whenDeleted: Delete}}")
	c.AwaitReady()
	getClaimState := func() string {
		return c.RunKubectl("get", "pvc", "-o", "jsonpath={.items[*].metadata['uid','deletionTimestamp']}")
	}
	before, pod := getClaimState(), c.Pod(0)
	c.RunKubectl("delete", "statefulset", "etcd", "--cascade=foreground", "--wait=false")
	lab.WaitUntil(t, "a new Pod", func() error {
		replaced := c.Pod(0) != pod
		if current := getClaimState(); current != before {
			t.Fatalf("the claim %s became %s", before, current)
		}
		if !replaced {
			return errors.New("the Pod has not been replaced")
		}
		return nil
	})
	awaitHealthy(t, c)
	awaitClaimOwners(t, c, v1alpha1.Kind)
	c.Apply("{size: 1}")
	awaitClaimOwners(t, c, "")
	deleteCluster(c)
}

// testManuallyCreatedClaim simulates a user who has lost the namespace and binds an existing volume again.
func testManuallyCreatedClaim(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "rebound", "etcd")
	c.RunKubectl("apply", "-f", env.WriteManifest(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data-etcd-2},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 8Gi}}}}`))
	c.Apply("{size: 1, storage: {whenDeleted: Delete}}")
	lab.WaitUntil(t, "the agent to wait for a bootstrap request", func() error {
		if record := c.Get().Status.Record; record != "" {
			t.Fatalf("an empty cluster was bootstrapped although a claim exists: %s", record)
		}
		return checkReadyMessage(c, "quorate found")
	})
	lab.RequireSuccess(t, "running the command that the status suggests", c.Pod(0).Exec("quorate", "found", "--yes").Err())
	c.AwaitReady()
	awaitClaimOwners(t, c, v1alpha1.Kind) // one owner: the manually created claim has none
	deleteCluster(c)
}

// testCopiedRecords simulates a namespace that was restored under another name.
func testCopiedRecords(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "staging", "etcd")
	c.RunKubectl("apply", "-f", env.WriteManifest(`{apiVersion: v1, kind: ConfigMap,
  metadata: {name: etcd-records, labels: {quorate.io/cluster: etcd, app.kubernetes.io/managed-by: quorate-operator}},
  data: {records.json: '{"format": 1, "domain": "etcd.production.svc.cluster.local"}'}}`))
	c.Apply("{size: 1}")
	lab.WaitUntil(t, "the copied records to be rejected", func() error {
		if domain := c.Get().Status.Domain; domain == "etcd.production.svc.cluster.local" {
			t.Fatalf("status.domain is %s", domain)
		}
		return checkReadyMessage(c, "is a copy")
	})
	c.RunKubectl("delete", "configmap", "etcd-records")
	if domain := c.AwaitReady().Status.Domain; domain != "etcd.staging.svc."+kubeenv.Domain {
		t.Errorf("status.domain is %s", domain)
	}
	deleteCluster(c)
}

// testRolloutDuringDrain changes the spec while the disruption budget has admitted a drain's eviction of a Pod that is
// not yet deleted.
func testRolloutDuringDrain(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "drained", "etcd")
	c.Apply("{size: 3, paused: true, storage: {ephemeral: true}}")
	c.AwaitReady()
	pods := []*kubeenv.Pod{c.Pod(0), c.Pod(1), c.Pod(2)}
	setDisruptedPods := func(pods string) {
		c.RunKubectl("patch", "pdb", "etcd", "--subresource=status", "--type=merge", "-p", `{"status":{"disruptionsAllowed":0,"disruptedPods":`+pods+`}}`)
	}
	setDisruptedPods(fmt.Sprintf(`{"etcd-0":%q}`, time.Now().Add(time.Hour).Format(time.RFC3339)))
	c.Apply("{size: 3, storage: {ephemeral: true}, pod: {labels: {changed: now}}}")
	lab.WaitUntil(t, "the disruption budget to reject the operator's eviction", func() error {
		if slices.ContainsFunc(pods, (*kubeenv.Pod).IsDeleted) {
			t.Fatal("the operator deleted a Pod although the drain has used the disruption budget")
		}
		if !slices.ContainsFunc(listOperatorWrites(env, c.Namespace), func(w kubeenv.WriteRequest) bool { return w.ResponseStatus.Code == http.StatusTooManyRequests }) {
			return errors.New("no eviction has been rejected")
		}
		return nil
	})
	setDisruptedPods("null")
	awaitEvent(t, c, "ReplacingPod")
	deleteCluster(c)
}

// TestOperatorWithOwnerReferenceEnforcement configures the API server as OpenShift does: changing an object's owners
// requires permission to delete it.
func TestOperatorWithOwnerReferenceEnforcement(t *testing.T) {
	t.Parallel()
	env := kubeenv.Start(t, "--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
	env.InstallChart()
	c := env.NewCluster(t, "default", "etcd")
	c.Apply("{size: 1, storage: {whenDeleted: Delete}}")
	awaitMessage(t, c, "ownerReferencesEnforced")
	env.RunHelm("upgrade", "quorate", kubeenv.DeployPath("chart"), "--set", "ownerReferencesEnforced=true")
	c.AwaitReady()
	awaitClaimOwners(t, c, v1alpha1.Kind)
}
