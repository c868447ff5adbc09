//go:build lab

package kubernetes_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cloud/kubernetes"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/dnstest"
	"github.com/quorate-io/quorate/test/e2e/kubernetes/kubeenv"
	"github.com/quorate-io/quorate/test/lab"
)

// testAgentAPI uses the API server as an agent does, with the Role that the operator creates for agents.
func testAgentAPI(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "api", "etcd")
	c.Apply("{size: 5, paused: true, pod: {nodeSelector: {node: none}}}")
	domain := c.AwaitCondition(v1alpha1.ConditionReady, "Starting").Status.Domain
	c.RunKubectl("wait", "--for=create", "pod/etcd-4", "pod/etcd-0", "--timeout=90s")
	dir := t.TempDir()
	lab.RequireSuccess(t, "linking the CA", os.Symlink(env.Server.CAFile, filepath.Join(dir, "ca.crt")))
	useToken := func(token string) {
		lab.RequireSuccess(t, "writing the token", os.WriteFile(filepath.Join(dir, "token"), []byte(token), 0o600))
	}
	connect := func(name string) *kubernetes.Cluster {
		api, err := kubernetes.Connect(c.Namespace, name, env.Server.Addr, dir, env.ClientHost.Dial)
		lab.RequireSuccess(t, "connecting", err)
		return api
	}
	ownCluster, otherCluster := connect("etcd"), connect("other")

	useToken("expired")
	if _, err := (kubernetes.Machines{Cluster: ownCluster}).List(t.Context(), nil); err == nil || errors.Is(err, cloud.ErrRejected) {
		t.Errorf("List with an expired token returned %v, want a retryable error", err)
	}
	useToken(c.RunKubectl("create", "token", "etcd-agent") + "\n")
	listing, err := kubernetes.Machines{Cluster: ownCluster}.List(t.Context(), []cluster.InstanceID{"etcd-6"})
	if err != nil || listing.Desired != 5 || !*listing.Paused || len(listing.Instances) == 0 {
		t.Fatalf("listed %+v: %v", listing, err)
	}
	for _, pod := range listing.Instances {
		if pod.State != cluster.InstanceStopped || string(pod.ID) != cluster.DefaultNaming(domain).SlotName(*pod.Slot) {
			t.Errorf("a Pod with no address is listed as %+v, in slot %d", pod, *pod.Slot)
		}
	}
	dnstest.RunSuite(t, kubernetes.Provider{Cluster: ownCluster}, domain)

	if _, err := (kubernetes.Machines{Cluster: otherCluster}).List(t.Context(), nil); !errors.Is(err, cloud.ErrRejected) {
		t.Errorf("reading another cluster's spec returned %v, want cloud.ErrRejected", err)
	}
	if _, err := (kubernetes.Provider{Cluster: otherCluster}).Read(t.Context(), nil); !errors.Is(err, dns.ErrRejected) {
		t.Errorf("reading another cluster's records returned %v, want dns.ErrRejected", err)
	}
	deleteCluster(c)
}
