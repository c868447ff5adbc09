//go:build lab

package kubernetes_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/test/e2e/kubernetes/kubeenv"
	"github.com/quorate-io/quorate/test/lab"
)

// testRestore deletes every volume, restores through spec.restore, recovers and resets from a Pod, and then starts
// another cluster from the same backup.
func testRestore(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "lost", "etcd")
	store := env.AddHost("store").StartS3()
	credentials := []string{"create", "secret", "generic", "store"}
	for _, variable := range lab.S3Env {
		credentials = append(credentials, "--from-literal="+variable)
	}
	c.RunKubectl(credentials...)
	key, err := age.GenerateHybridIdentity()
	lab.RequireSuccess(t, "generating a key", err)
	c.RunKubectl("create", "secret", "generic", "age", "--from-literal=key="+key.String())
	buildSpec := func(size int, backup string) string {
		text := fmt.Sprintf("size: %d, backup: {url: %q, recipients: [%v], keep: {all: true}}, pod: {envFrom: [{secretRef: {name: store}}]}", size, store.URL, key.Recipient())
		if backup != "" {
			text += fmt.Sprintf(", restore: {backup: %q, identity: {secretName: age, key: key}}", backup)
		}
		return "{" + text + "}"
	}
	c.Apply(buildSpec(3, ""))
	first := c.AwaitReady()
	writer := startWriter(t, c)
	writer.Stop()
	backupResult := c.Pod(1).Exec("quorate", "backup", "now", "-o", "json")
	lab.RequireSuccess(t, "taking a backup", backupResult.Err())
	var backup cluster.Backup
	lab.RequireSuccess(t, backupResult.Stdout, json.Unmarshal([]byte(backupResult.Stdout), &backup))

	c.AwaitCondition(v1alpha1.ConditionBackedUp, "Recent")

	deleteVolumes(t, c, 0, 1, 2)
	checkDataLossPersists(t, c, first)

	c.Apply(buildSpec(3, "latest"))
	restored := c.AwaitReady()
	if restored.Status.Restore.Phase != v1alpha1.RestoreDone || restored.Status.Record == first.Status.Record {
		t.Errorf("ready after a restore with %+v", restored.Status)
	}
	writer.Verify()

	deleteVolumes(t, c, 0, 1)
	c.AwaitCondition(v1alpha1.ConditionQuorum, "QuorumLost")
	lab.WaitUntil(t, "a recovery from a Pod", func() error { return c.Pod(0).Exec("quorate", "recover", "--yes").Err() })
	recovered := c.AwaitReady()
	writer.Verify()

	// Delete the ConfigMap too, so that only the resource's status has the cluster record.
	c.RunKubectl("delete", "configmap", "etcd-records")
	deleteVolumes(t, c, 0, 1, 2)
	checkDataLossPersists(t, c, recovered)
	awaitMessage(t, c, "spec.restore, which has already been used")
	lab.RequireSuccess(t, "running the reset that the condition suggests", c.Pod(0).Exec("quorate", "reset", "--yes").Err())
	c.AwaitCondition(v1alpha1.ConditionDataLost, "NoLossKnown")
	deleteCluster(c)

	clone := env.NewCluster(t, "lost", "clone")
	clone.Apply(buildSpec(1, "etcd.lost.svc.cluster.local/no-such-backup"))
	awaitMessage(t, clone, "cannot restore")
	clone.Apply(strings.Replace(buildSpec(1, backup.Name), ", identity: {secretName: age, key: key}", "", 1))
	awaitMessage(t, clone, "reference it in spec.restore.identity")
	clone.Apply(strings.Replace(buildSpec(1, backup.Name), "key: key", "key: key.txt", 1))
	awaitMessage(t, clone, `its keys are ["key"]`)
	clone.Apply(buildSpec(1, backup.Name))
	cloned := clone.AwaitReady()
	client := env.ClientHost.NewEtcdClient(clone.LoadClientConfig())
	defer client.Close()
	lab.WaitUntil(t, "the first cluster's keys in the second", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		got, err := client.Get(ctx, writer.Acknowledged()[0].Key)
		if err == nil && got.Count != 1 {
			t.Fatalf("the clone lacks the backup's keys")
		}
		return err
	})

	clone.Apply(buildSpec(1, "latest"))
	awaitEvent(t, clone, "RestoreSkipped")
	if current := clone.AwaitReady().Status; current.Record != cloned.Status.Record {
		t.Errorf("spec.restore replaced a cluster that had data: %+v", current)
	}

	clone.Apply(strings.Replace(buildSpec(1, "latest"), "s3://", "s3://no-such-", 1))
	clone.AwaitCondition(v1alpha1.ConditionBackedUp, "Failing")
	awaitEvent(t, clone, "BackupsFailing")
	clone.AwaitReady()
	lab.RequireContains(t, clone.RunKubectl("get", "ec", "clone"), "BACKUPS", "Failing")
	deleteCluster(clone)
}

// checkDataLossPersists waits until every agent has logged that it does not bootstrap, and checks that the record is
// unchanged from before.
func checkDataLossPersists(t *testing.T, c *kubeenv.Cluster, before *v1alpha1.EtcdCluster) {
	t.Helper()
	c.AwaitCondition(v1alpha1.ConditionDataLost, "AllVolumesLost")
	awaitEvent(t, c, "AllVolumesLost")
	for i := range 3 {
		c.Pod(i).Process().WaitForOutput("`quorate restore")
	}
	if current := c.AwaitCondition(v1alpha1.ConditionQuorum, "AllVolumesLost").Status; current.Record != before.Status.Record || current.Serving != 0 {
		t.Errorf("with every volume lost, the status is %+v", current)
	}
}
