//go:build lab

package kubernetes_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/test/e2e/kubernetes/kubeenv"
	"github.com/quorate-io/quorate/test/lab"
)

func startWriter(t *testing.T, c *kubeenv.Cluster) *lab.Writer {
	config, endpoint := c.LoadClientConfig()
	writer := c.ClientHost.StartWriter(lab.WriterOptions{Endpoints: []string{endpoint}, TLS: config, Interval: 25 * time.Millisecond})
	t.Cleanup(writer.Close)
	writer.WaitForWrites(5)
	return writer
}

func listMembers(t *testing.T, client *clientv3.Client) (map[string]*etcdserverpb.Member, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	list, err := client.MemberList(ctx)
	if err != nil {
		return nil, err
	}
	members := map[string]*etcdserverpb.Member{}
	for _, m := range list.Members {
		members[m.Name] = m
	}
	return members, nil
}

// deletePods deletes the Pods with the given ordinals, and waits until each replacement has started.
func deletePods(t *testing.T, c *kubeenv.Cluster, ordinals ...int) {
	old, args := map[int]*kubeenv.Pod{}, []string{"delete", "pod", "--wait=false"}
	for _, i := range ordinals {
		old[i], args = c.Pod(i), append(args, fmt.Sprint(c.Name, "-", i))
	}
	c.RunKubectl(args...)
	lab.WaitUntil(t, "new Pods", func() error {
		for i, pod := range old {
			if c.Pod(i) == pod {
				return fmt.Errorf("there is no new Pod %d", i)
			}
		}
		return nil
	})
}

func deleteVolumes(t *testing.T, c *kubeenv.Cluster, ordinals ...int) {
	args := []string{"delete", "pvc", "--wait=false"}
	for _, i := range ordinals {
		args = append(args, fmt.Sprint("data-", c.Name, "-", i))
	}
	c.RunKubectl(args...)
	deletePods(t, c, ordinals...)
}

// checkMemberIDs returns an error unless member i has the same ID in before and after exactly when kept[i] is true.
func checkMemberIDs(before, after *v1alpha1.EtcdCluster, kept ...bool) error {
	for i, same := range kept {
		if (before.Status.Members[i].ID == after.Status.Members[i].ID) != same {
			return fmt.Errorf("the members changed from %+v to %+v", before.Status.Members, after.Status.Members)
		}
	}
	return nil
}

// awaitHealthy waits until the current Pods form a healthy cluster. The resource's status alone may still describe
// earlier Pods.
func awaitHealthy(t *testing.T, c *kubeenv.Cluster) *v1alpha1.EtcdCluster {
	lab.WaitUntil(t, "`quorate status` in a Pod", func() error { return c.Pod(0).Exec("quorate", "status").Err() })
	return c.AwaitReady()
}

func awaitEvent(t *testing.T, c *kubeenv.Cluster, reason string) {
	lab.WaitUntil(t, "the event "+reason, func() error {
		list, err := c.API.CoreV1().Events(c.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.kind=EtcdCluster,reason=" + reason})
		if err == nil && len(list.Items) == 0 {
			err = errors.New("no such event")
		}
		return err
	})
}

// deleteCluster deletes the resource, to free the CPU for the other cases.
func deleteCluster(c *kubeenv.Cluster) {
	c.RunKubectl("delete", "etcdcluster", c.Name, "--cascade=foreground")
}

// checkDiscovery discovers a three-member cluster through CoreDNS, by each Service, with upstream etcdctl and with
// Quorate's commands.
func checkDiscovery(t *testing.T, c *kubeenv.Cluster, clusterDomain string) {
	t.Helper()
	etcdctlFlags, quorateFlags := []string{}, []string{"--insecure"}
	config, _ := c.LoadClientConfig()
	if config != nil {
		files := c.SaveClientFiles()
		quorateFlags = []string{"--cacert=" + files.CA, "--cert=" + files.Cert, "--key=" + files.Key}
		etcdctlFlags = append(slices.Clone(quorateFlags), "--insecure-discovery=false")
	}
	suffix := "." + c.Namespace + ".svc." + clusterDomain
	for _, domain := range []string{c.Name + suffix, c.Name + "-client" + suffix} {
		list := c.ClientHost.Run(slices.Concat([]string{lab.BuildEtcdctl(t), "--discovery-srv", domain, "member", "list"}, etcdctlFlags)...)
		lab.RequireSuccess(t, "etcdctl --discovery-srv "+domain, list.Err())
		for i := range 3 {
			lab.RequireContains(t, list.Stdout, fmt.Sprintf("://%s-%d.%[1]s%[3]s:2379, false", c.Name, i, suffix))
		}
		flags := append([]string{"--endpoints=srv://" + domain}, quorateFlags...)
		traffic := c.ClientHost.StartTraffic(config, flags...)
		traffic.Verify()
		traffic.Close()
		lab.WaitUntil(t, "doctor to report no findings for "+domain, func() error {
			report := c.ClientHost.Run(append([]string{lab.BuildQuorate(t), "doctor", "-o", "json"}, flags...)...)
			if strings.Contains(report.Stdout, `"warning"`) {
				return fmt.Errorf("%v", report)
			}
			return report.Err()
		})
	}
}
