//go:build lab

package kubernetes_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/test/e2e/kubernetes/kubeenv"
	"github.com/quorate-io/quorate/test/lab"
)

// testSelfHealing runs the example manifest through its lifecycle, with one writer that must lose no write.
func testSelfHealing(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "default", "etcd")
	c.RunKubectl("apply", "-f", kubeenv.DeployPath("example.yaml"))
	previous := c.AwaitReady()
	lab.RequireContains(t, strings.Join(strings.Fields(c.RunKubectl("get", "ec")), " "), "NAME SIZE SERVING QUORUM LEADER STATUS BACKUPS AGE etcd 3 3 True etcd-")
	process, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.Pod(0).PID()))
	lab.RequireSuccess(t, "reading the agent's process", err)
	lab.RequireContains(t, string(process), "Name:\tquorate", "Uid:\t65532", fmt.Sprintf("NSpid:\t%d\t1\n", c.Pod(0).PID()))
	checkDiscovery(t, c, kubeenv.Domain)
	writer := startWriter(t, c)
	verifyStep := func(name string, kept ...bool) {
		t.Helper()
		var current *v1alpha1.EtcdCluster
		lab.WaitUntil(t, "the members after "+name, func() error {
			current = awaitHealthy(t, c)
			return checkMemberIDs(previous, current, kept...)
		})
		previous = current
		writer.WaitForWrites(5)
	}

	old := c.Pod(1).Process()
	deletePods(t, c, 1)
	if code := old.Wait(); code != 0 {
		t.Errorf("the agent, as PID 1, exited with status %d on SIGTERM", code)
	}
	verifyStep("a Pod was deleted", true, true, true)
	deleteVolumes(t, c, 2)
	verifyStep("a Pod and its volume were deleted", true, true, false)
	deletePods(t, c, 0, 1, 2)
	verifyStep("all Pods were deleted", true, true, true)

	checkRollingUpdate(t, c)
	verifyStep("a spec change", true, true, true)

	deleteCluster(c)
	c.Apply("{size: 3}")
	c.AwaitReady()
	verifyStep("the resource was created again", true, true, true)
	writer.Verify()

	c.Apply("{size: 3, storage: {whenDeleted: Delete}}")
	c.AwaitReady()
	awaitClaimOwners(t, c, "EtcdCluster EtcdCluster EtcdCluster")
	c.RunKubectl("delete", "etcdcluster", "etcd")
	lab.WaitUntil(t, "all objects to be deleted", func() error {
		if remaining := c.RunKubectl("get", "pvc,secrets,configmaps,pods,services,roles", "-l", "quorate.io/cluster", "-o", "name"); remaining != "" {
			return fmt.Errorf("remaining objects: %s", remaining)
		}
		return nil
	})
}

// checkRollingUpdate changes an etcd option, and verifies from the Pods' timestamps and logs that they were replaced
// one at a time, the leader last.
func checkRollingUpdate(t *testing.T, c *kubeenv.Cluster) {
	old := []*kubeenv.Pod{c.Pod(0), c.Pod(1), c.Pod(2)}
	const option = "--host-whitelist=*,$(POD_NAME)"
	c.Apply(`{size: 3, etcdOptions: ["` + option + `"]}`)
	c.AwaitReady()
	order := []int{0, 1, 2}
	slices.SortFunc(order, func(a, b int) int { return old[a].Deleted.Compare(old[b].Deleted) })
	for position, i := range order {
		command, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", c.Pod(i).PID()))
		lab.RequireSuccess(t, "reading the agent's command", err)
		lab.RequireContains(t, string(command), option)
		if position < 2 && !c.Pod(i).AwaitFirstReady().Before(old[order[position+1]].Deleted) {
			t.Errorf("Pod %d was deleted before the new Pod %d was ready", order[position+1], i)
		}
		if movedLeader := strings.Contains(old[i].Process().Output(), "step=move-leader"); movedLeader && position < 2 {
			t.Errorf("Pod %d was the leader, but was not replaced last:\n%s", i, old[i].Process().Output())
		}
	}
	awaitEvent(t, c, "ReplacingPod")
}
