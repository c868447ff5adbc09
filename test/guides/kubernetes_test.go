//go:build lab

package guides

import (
	"strings"
	"testing"

	"github.com/quorate-io/quorate/test/e2e/kubernetes/kubeenv"
	"github.com/quorate-io/quorate/test/lab"
)

const coreOSCRD = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: etcdclusters.etcd.database.coreos.com}
spec:
  group: etcd.database.coreos.com
  scope: Namespaced
  names: {kind: EtcdCluster, plural: etcdclusters}
  versions: [{name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

func TestKubernetesGuideRuns(t *testing.T) {
	t.Parallel()
	p := kubeenv.Start(t)
	m := newMachine(t, p.ClientHost)
	m.installPrograms(lab.CondaBinaryPath(t, "kubectl", "kubectl"), lab.CondaBinaryPath(t, "helm", "helm"), lab.BuildOperator(t))
	// The machine resolves names as a Pod does.
	m.SetResolvConf("nameserver " + p.Lab.DNS().IP.String() + "\nsearch default.svc.cluster.local svc.cluster.local\noptions ndots:5\n")

	m.runCommand("install.md: helm install")
	m.runScript("helm uninstall quorate -n quorate --wait")
	m.runCommand("kubernetes.md: helm install")
	m.runCommand("kubernetes.md: kubectl apply")
	m.runCommand("kubernetes.md: kubectl wait")
	c := p.NewCluster(t, "default", "etcd")
	m.execInPod(c, "kubernetes.md: kubectl exec")

	m.runScript(`cp "$1"/* .`, c.SaveSecret("etcd-client"))
	lab.RequireContains(t, m.retryCommand("kubernetes.md: member list"), "started, etcd-2")
	m.retryCommand("kubernetes.md: put key value")

	m.copyTo(c.SaveSecret("etcd-pki"), "pki", m)
	m.retryScript("quorate rotate-ca trust --yes --pki pki --endpoints srv://etcd.default.svc.cluster.local")
	m.runCommand("kubernetes.md: create secret")
	m.runCommand("kubernetes.md: patch secret")
	m.runScript(`cmp pki/ca.crt "$1/ca.crt"`, c.SaveSecret("etcd-pki"))
	c.RunKubectl("delete", "etcdcluster", "etcd")

	spec := FindBlockText(t, "kubernetes.md", "whenDeleted") + FindBlockText(t, "kubernetes.md", "restore:")
	spec = strings.Replace(spec, "age1...", strings.TrimSpace(m.runScript("age-keygen | age-keygen -y")), 1)
	m.writeFile("spec.yaml", "apiVersion: quorate.io/v1alpha1\nkind: EtcdCluster\nmetadata: {name: full}\n"+spec)
	m.runScript("kubectl create --dry-run=server --validate=strict -f spec.yaml")

	m.migrateFromCoreOS(p)
}

// execInPod emulates the kubelet for a documented `kubectl exec POD -- COMMAND`.
func (m *machine) execInPod(c *kubeenv.Cluster, reference string) {
	args := strings.Fields(FindCommand(m.t, reference).Text)
	lab.WaitUntil(m.t, reference, func() error { return c.Node.Pod(c.Namespace, args[2]).Exec(args[4:]...).Err() })
}

// migrateFromCoreOS converts a resource, creates two clusters from the result, and mirrors one to the other.
func (m *machine) migrateFromCoreOS(p *kubeenv.Env) {
	m.writeFile("kind.yaml", coreOSCRD)
	m.writeFile("old.yaml", "{apiVersion: etcd.database.coreos.com/v1beta2, kind: EtcdCluster, metadata: {name: example}, spec: {size: 1}}")
	m.retryScript("kubectl apply -f kind.yaml && kubectl apply -f old.yaml")
	m.runCommand("kubernetes.md: convert")
	for _, namespace := range []string{"old", "new"} {
		c := p.NewCluster(m.t, namespace, "example")
		m.runScript(`sed "s/namespace: default/namespace: $1/" example.yaml | kubectl apply -n "$1" -f -`, namespace)
		c.AwaitReady()
		m.retryScript("etcdctl --endpoints http://example-client." + namespace + ":2379 put " + namespace + " here")
	}
	m.startCommand("kubernetes.md: make-mirror")
	m.retryScript("etcdctl --endpoints http://example-client.new:2379 get old | grep -x here")
}
