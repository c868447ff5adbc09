//go:build lab

package kubernetes_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/test/e2e/kubernetes/kubeenv"
	"github.com/quorate-io/quorate/test/lab"
)

// testScaling scales from 1 to 3 to 5 to 3 members, without TLS.
func testScaling(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "plain", "etcd")
	c.Apply("{size: 1, tls: {disabled: true}}")
	c.AwaitReady()
	firstPod, writer := c.Pod(0), startWriter(t, c)
	stopWatching := watchForLearners(t, c)
	scale := func(size int) {
		t.Helper()
		c.RunKubectl("scale", "etcdcluster/etcd", fmt.Sprint("--replicas=", size))
		if status := c.AwaitReady().Status; len(status.Members) != size || int(status.Voters) != size {
			t.Fatalf("ready at size %d with %+v", size, status)
		}
		if minAvailable := c.RunKubectl("get", "pdb", "etcd", "-o", "jsonpath={.spec.minAvailable}"); minAvailable != fmt.Sprint(size/2+1) {
			t.Errorf("minAvailable is %s for %d Pods", minAvailable, size)
		}
		writer.WaitForWrites(5)
	}
	scale(3)
	checkDiscovery(t, c, kubeenv.Domain)
	scale(5)
	stopWatching()

	c.RunKubectl("patch", "etcdcluster/etcd", "--type=merge", "-p", `{"spec":{"paused":true,"size":3}}`)
	lab.WaitUntil(t, "the agents to pause", func() error {
		if status := c.Pod(0).Exec("quorate", "status", "-o", "json"); !strings.Contains(status.Stdout, `"paused": true`) {
			return fmt.Errorf("%v", status)
		}
		return nil
	})
	if status := c.AwaitCondition(v1alpha1.ConditionReady, "Paused").Status; status.Voters != 5 {
		t.Errorf("a paused cluster shrank to %+v", status)
	}
	c.RunKubectl("patch", "etcdcluster/etcd", "--type=merge", "-p", `{"spec":{"paused":false}}`)
	_, endpoint := c.LoadClientConfig()
	client := c.ClientHost.NewEtcdClient(nil, endpoint)
	defer client.Close()
	lab.WaitUntil(t, "the members to be removed", func() error {
		deleted := map[string]bool{"etcd-3": c.Pod(3).IsDeleted(), "etcd-4": c.Pod(4).IsDeleted()}
		members, err := listMembers(t, client)
		for name := range members {
			if deleted[name] {
				t.Fatalf("Pod %s was deleted while it was a member", name)
			}
		}
		if len(members) != 3 {
			return fmt.Errorf("the members are %v: %w", members, err)
		}
		return nil
	})
	scale(3)
	writer.Verify()
	if c.Pod(0) != firstPod {
		t.Error("scaling or pausing replaced a Pod")
	}
	checkDisruptionBudget(t, c)
	deleteCluster(c)
}

// watchForLearners fails the test if an endpoint of the client Service is a learner. It polls until stop is called.
func watchForLearners(t *testing.T, c *kubeenv.Cluster) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	service := &corev1.Service{Namespace: c.Namespace, Name: c.Name + "-client"}
	client, queried := c.ClientHost.NewEtcdClient(nil, "http://"+c.Pod(0).Host.Addr(lab.ClientPort)), map[string]bool{}
	var watcher sync.WaitGroup
	t.Cleanup(watcher.Wait)
	watcher.Go(func() {
		defer client.Close()
		for last := false; !last; time.Sleep(50 * time.Millisecond) {
			last = ctx.Err() != nil
			for _, addr := range c.ListReadyEndpoints(service) {
				attemptCtx, cancel := context.WithTimeout(context.Background(), time.Second)
				status, err := client.Status(attemptCtx, "http://"+addr)
				cancel()
				if err == nil {
					if queried[addr] = true; status.IsLearner {
						t.Errorf("the client Service routes to the learner at %s", addr)
					}
				}
			}
		}
	})
	return func() {
		cancel()
		if watcher.Wait(); len(queried) < 3 {
			t.Errorf("only the endpoints %v were queried", queried)
		}
	}
}

// checkDisruptionBudget evicts two of three Pods, as two concurrent drains would. A finalizer prevents the first from
// being recreated.
func checkDisruptionBudget(t *testing.T, c *kubeenv.Cluster) {
	evict := func(pod string) error {
		return c.Server.SendRequest(t.Context(), http.MethodPost, "/api/v1/namespaces/"+c.Namespace+"/pods/"+pod+"/eviction",
			"{apiVersion: policy/v1, kind: Eviction, metadata: {name: "+pod+"}}")
	}
	c.RunKubectl("patch", "pod", "etcd-1", "--type=merge", "-p", `{"metadata":{"finalizers":["lab.test/hold"]}}`)
	lab.WaitUntil(t, "one eviction to be allowed", func() error { return evict("etcd-1") })
	lab.RequireContains(t, fmt.Sprint(evict("etcd-2")), "disruption budget")
	c.AwaitCondition(v1alpha1.ConditionReady, "Degraded")

	c.RunKubectl("patch", "pod", "etcd-2", "--type=merge", "-p", `{"metadata":{"finalizers":["lab.test/hold"]}}`)
	c.RunKubectl("delete", "pod", "etcd-2", "--wait=false")
	c.AwaitCondition(v1alpha1.ConditionQuorum, "QuorumLost")
	awaitEvent(t, c, "QuorumLost")
	for _, pod := range []string{"etcd-1", "etcd-2"} {
		c.RunKubectl("patch", "pod", pod, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	}
	c.AwaitReady()
}
