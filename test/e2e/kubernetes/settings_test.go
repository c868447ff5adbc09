//go:build lab

package kubernetes_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/test/e2e/kubernetes/kubeenv"
	"github.com/quorate-io/quorate/test/lab"
)

func awaitMessage(t *testing.T, c *kubeenv.Cluster, phrase string) {
	t.Helper()
	lab.WaitUntil(t, "the Ready message to contain "+phrase, func() error { return checkReadyMessage(c, phrase) })
}

func checkReadyMessage(c *kubeenv.Cluster, phrase string) error {
	ready := meta.FindStatusCondition(c.Get().Status.Conditions, v1alpha1.ConditionReady)
	if ready == nil || !strings.Contains(ready.Message, phrase) {
		return fmt.Errorf("the Ready condition is %+v", ready)
	}
	return nil
}

// testEphemeralStorage starts from a converted CoreOS manifest, with another cluster domain, and sets an invalid etcd
// option twice.
func testEphemeralStorage(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "moved", "store")
	old := env.WriteManifest(`{apiVersion: etcd.database.coreos.com/v1beta2, kind: EtcdCluster, metadata: {name: store},
  spec: {size: 3, version: 3.2.13, pod: {ClusterDomain: .` + kubeenv.OtherDomain + `, etcdEnv: [{name: ETCD_SNAPSHOT_COUNT, value: many}]}}}`)
	converted := env.ClientHost.Run(lab.BuildOperator(t), "convert", old)
	lab.RequireSuccess(t, "converting", converted.Err())
	lab.RequireContains(t, converted.Stderr, "spec.version is not carried over")
	c.RunKubectl("apply", "-f", env.WriteManifest(converted.Stdout))
	setOption := func(option string) {
		c.RunKubectl("patch", "etcdcluster/store", "--type=merge", "-p", `{"spec":{"etcdOptions":["`+option+`"]}}`)
	}

	awaitMessage(t, c, "snapshot-count")
	setOption("--snapshot-count=5000")
	c.AwaitReady()
	checkDiscovery(t, c, kubeenv.OtherDomain)
	checkDataMigration(t, c)
	writer, pods := startWriter(t, c), []*kubeenv.Pod{c.Pod(0), c.Pod(1), c.Pod(2)}

	setOption("--force-new-cluster")
	awaitMessage(t, c, "take --force-new-cluster out")
	writer.WaitForWrites(20)
	replaced := 0
	for _, pod := range pods {
		if pod.IsDeleted() {
			replaced++
		}
	}
	if replaced != 1 {
		t.Errorf("a bad option reached %d Pods", replaced)
	}
	setOption("--snapshot-count=5000")
	c.AwaitReady()
	writer.Verify()
	deleteCluster(c)
}

// checkDataMigration copies keys as the docs describe, from etcd 3.2, which the CoreOS operator ran by default.
func checkDataMigration(t *testing.T, c *kubeenv.Cluster) {
	h := c.AddHost("coreos")
	old := h.Start("etcd", lab.CondaBinaryPath(t, "etcdctl", "etcd"))
	defer old.Kill()
	lab.WaitUntil(t, "the old etcd", func() error { return h.Run(lab.BuildEtcdctl(t), "put", "from", "coreos").Err() })
	_, endpoint := c.LoadClientConfig()
	mirror := h.Start("mirror", lab.BuildEtcdctl(t), "--endpoints", "127.0.0.1:2379", "make-mirror", endpoint)
	defer mirror.Kill()
	lab.WaitUntil(t, "the old key", func() error {
		if got := h.Run(lab.BuildEtcdctl(t), "--endpoints", endpoint, "get", "from"); got.Stdout != "from\ncoreos\n" {
			return fmt.Errorf("%v", got)
		}
		return nil
	})
}

func testNameConflict(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "taken", "etcd")
	c.RunKubectl("create", "service", "clusterip", "etcd-client", "--tcp=80")
	existing := c.RunKubectl("get", "service", "etcd-client", "-o", "yaml")
	c.Apply("{size: 1}")
	c.AwaitCondition(v1alpha1.ConditionReady, "Blocked")
	awaitMessage(t, c, "Service etcd-client exists and does not belong to this cluster")
	if current := c.RunKubectl("get", "service", "etcd-client", "-o", "yaml"); current != existing {
		t.Errorf("the existing Service was modified:\n%s", current)
	}
	c.RunKubectl("delete", "service", "etcd-client")
	c.AwaitReady()

	c.RunKubectl("patch", "service", "etcd", "--type=merge", "-p", `{"spec":{"publishNotReadyAddresses":false}}`)
	c.RunKubectl("wait", "service/etcd", "--for=jsonpath={.spec.publishNotReadyAddresses}=true", "--timeout="+lab.WaitTimeout.String())
	keys := c.SaveSecret("etcd-pki")
	c.RunKubectl("delete", "secret", "etcd-pki")
	c.RunKubectl("create", "secret", "generic", "etcd-pki", "--from-file="+keys)
	const label = "label -n taken secret etcd-pki quorate.io/cluster=etcd app.kubernetes.io/managed-by=quorate-operator --overwrite"
	awaitMessage(t, c, "`kubectl "+label+"`")
	env.MustRunKubectl(strings.Fields(label)...)
	c.AwaitReady()

	c.RunKubectl("delete", "secret", "etcd-pki")
	awaitMessage(t, c, "the Secret etcd-pki is missing")
	c.RunKubectl("delete", "statefulset", "etcd")
	c.AwaitReady()
	startWriter(t, c).Verify()
	deleteCluster(c)
}

func testSchemaValidation(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "schema", "etcd")
	checkDryRun := func(c *kubeenv.Cluster, spec, want string) {
		t.Helper()
		result := env.TryKubectl("apply", "--dry-run=server", "-f", env.WriteManifest(c.RenderManifest(spec)))
		if (result.Code == 0) != (want == "") || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: want %q, got %v", spec, want, result)
		}
	}
	checkDryRun(env.NewCluster(t, "schema", "a.b"), "{size: 3}", "the name must start with a letter")
	checkDryRun(env.NewCluster(t, "schema", strings.Repeat("a", 53)), "{size: 3}", "at most 52")
	for spec, want := range map[string]string{
		"{size: 4}":                                       "choose 1, 3, 5 or 7",
		"{size: 3, version: v1, image: x}":                "not both",
		"{size: 3, restore: {backup: latest}}":            "backup.url",
		"{size: 3, storage: {size: 8}}":                   "is the unit missing?",
		"{size: 3, tls: {disabled: true, secretName: x}}": "only one of",
		"{size: 3, etcdOptions: [quota]}":                 "spec.etcdOptions[0]",
	} {
		checkDryRun(c, spec, want)
	}
	// The nodeSelector matches no node, so no Pod is scheduled.
	const unschedulable = "pod: {nodeSelector: {node: none}}}"
	c.Apply("{size: 3, storage: {size: 1Gi}, " + unschedulable)
	for spec, want := range map[string]string{
		"{size: 5, storage: {size: 1024Mi, whenDeleted: Delete}, ":    "",
		"{size: 1, storage: {size: 1Gi}, ":                            "cannot shrink to 1",
		"{size: 3, ":                                                  "size cannot change here",
		"{size: 3, storage: {size: 1Gi, storageClassName: fast}, ":    "cannot change",
		"{size: 3, storage: {size: 1Gi}, tls: {disabled: true}, ":     "cannot change",
		"{size: 3, storage: {size: 1Gi}, clusterDomain: other.test, ": "cannot change",
	} {
		checkDryRun(c, spec+unschedulable, want)
	}
	c.AwaitCondition(v1alpha1.ConditionQuorum, "Starting")
	for domain, want := range map[string]string{kubeenv.Domain: "", "Cluster.Local.": "", "local": "cannot change", "other.test": "cannot change"} {
		checkDryRun(c, "{size: 3, storage: {size: 1Gi}, clusterDomain: "+domain+", "+unschedulable, want)
	}
	withSecret := env.NewCluster(t, "schema", "own")
	withSecret.Apply("{size: 3, tls: {secretName: a}, " + unschedulable)
	checkDryRun(withSecret, "{size: 5, tls: {secretName: a}, "+unschedulable, "")
	checkDryRun(withSecret, "{size: 3, tls: {secretName: b}, "+unschedulable, "cannot change")
	deleteCluster(withSecret)
	lab.RequireContains(t, env.TryKubectl("-n", c.Namespace, "scale", "etcdcluster/etcd", "--replicas=2").Stderr, "choose 1, 3, 5 or 7")
	deleteCluster(c)
}
