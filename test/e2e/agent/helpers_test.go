// Package agent_test runs real agents and real etcd. The tests in files with the build tag
// "lab" use network namespaces and Knot; the others need only Go.
package agent_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/dns/dnstest"
	"github.com/quorate-io/quorate/test/lab"
)

// planLoopbackCluster plans a cluster that publishes to the in-process DNS server.
func planLoopbackCluster(t *testing.T, o lab.ClusterOptions) (*lab.Cluster, *dnstest.Server) {
	t.Helper()
	t.Parallel()
	dnsServer := dnstest.NewServer(t, "127.0.0.1:0", "localhost")
	o.DNS = dnsServer.URL
	return lab.NewLoopback(t).PlanCluster(o), dnsServer
}

// callEtcd sends a request to the etcd of a, as an operator with etcdctl would, and retries until it succeeds.
func callEtcd(t *testing.T, c *lab.Cluster, a *lab.Agent, call func(context.Context, *clientv3.Client) error) {
	t.Helper()
	lab.CallWithRetry(t, c.Operator.NewEtcdClient(c.TLS, c.Endpoint(a)), call)
}

func replaceFlagValue(argv []string, flag, value string) []string {
	argv = slices.Clone(argv)
	argv[slices.Index(argv, flag)+1] = value
	return argv
}

func memberIDs(s admin.Status) []string {
	var memberIDs []string
	for _, m := range s.Members {
		memberIDs = append(memberIDs, m.ID.String())
	}
	return memberIDs
}

func findSlot(t *testing.T, s admin.Status, a *lab.Agent) int {
	t.Helper()
	slot := slices.IndexFunc(s.Members, func(m admin.MemberStatus) bool { return m.Machine == a.Host.IP.String() })
	if slot < 0 {
		t.Fatalf("%s is not a member:\n%s", a.Host.Name, s.Text())
	}
	return slot
}

// waitForReplacement waits for a new member in slot, and fails the test if any other member changed.
func waitForReplacement(t *testing.T, c *lab.Cluster, before admin.Status, slot int) admin.Status {
	t.Helper()
	after := c.WaitForStatus("a new member in the slot", func(s admin.Status) bool {
		return lab.IsFullyHealthy(s) && s.Members[slot].ID != before.Members[slot].ID
	})
	for i, m := range after.Members {
		if old := before.Members[i]; after.ClusterID != before.ClusterID || i != slot && (m.ID != old.ID || m.Machine != old.Machine) {
			t.Fatalf("more than slot %d changed, from\n%s\nto\n%s", slot, before.Text(), after.Text())
		}
	}
	return after
}

func waitForResponse(t *testing.T, c *lab.Cluster, a *lab.Agent, path, want string) {
	t.Helper()
	lab.WaitUntil(t, path+" to contain "+want, func() error {
		if got := c.Operator.FetchURL(nil, "http://"+a.Host.Addr(2381)+path); !strings.Contains(got, want) {
			return fmt.Errorf("%.600s", got)
		}
		return nil
	})
}
