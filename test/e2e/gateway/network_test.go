//go:build lab

package gateway_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

func (f *fixture) isolateHost(h *lab.Host) {
	f.lab.Partition([]*lab.Host{h}, slices.DeleteFunc(slices.Clone(f.hosts), func(other *lab.Host) bool { return other == h }))
}

func TestClientsFailOverFromDisconnectedOrIsolatedMember(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lab.New(t), withMutualTLS)
	g := f.startReadyGateway()
	leader, followers := f.unmanaged.WaitForRoles()
	f.checkWatchFailover(g, followers[0], leader, followers[0].Host.Disconnect)
	f.lab.ClearFaults()
	g.WaitForState("serving", f.hosts...)
	f.checkWatchFailover(g, followers[1], leader, func() { f.isolateHost(followers[1].Host) })
	f.lab.ClearFaults()
	g.WaitForState("serving", f.hosts...)
	f.checkWatchFailover(g, leader, followers[0], func() { f.isolateHost(leader.Host) })
}

// --force-new-cluster keeps the cluster ID, and the other two members, which are partitioned from it, keep their
// quorum.
func TestGatewayDropsStaleMembersWithSameClusterID(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lab.New(t))
	knot := f.lab.StartKnot(domain)
	for _, h := range f.hosts {
		knot.SetRecordsWithTTL(hostName(h), "A", 1, h.IP.String())
	}
	knot.SetRecordsWithTTL(plainService+"."+domain, "SRV", 1, formatSRVValues(0, f.hosts...)...)
	g := f.startGateway("--insecure", "--endpoints=srv://"+domain, longCutAfterFlag)
	g.WaitForState("serving", f.hosts...)
	_, followers := f.unmanaged.WaitForRoles()
	recovered := followers[0]
	client := f.connectToMember(g, followers[1])

	f.isolateHost(recovered.Host)
	recovered.Process.Kill()
	recovered.Argv = append(recovered.Argv, "--force-new-cluster")
	recovered.Start()
	_, want := gatewayenv.ReadIDs(t, f.newDirectClient(recovered))
	knot.SetRecordsWithTTL(plainService+"."+domain, "SRV", 1, formatSRVValues(0, recovered.Host)...)
	g.WaitForMetric(1, "member_state")
	if _, got := gatewayenv.ReadIDs(t, client); got != want {
		t.Errorf("the client is on member %x, not on the recovered one", got)
	}
}

func TestGatewaySupportsOldestEtcd(t *testing.T) {
	withOldestEtcd := func(f *fixture) { f.etcd = lab.CondaBinaryPath(f.t, "etcd", "etcd") }
	t.Run("isolation", func(t *testing.T) {
		t.Parallel()
		f := newFixture(t, lab.New(t), withOldestEtcd, withMutualTLS)
		g := f.startReadyGateway()
		leader, followers := f.unmanaged.WaitForRoles()
		f.checkWatchFailover(g, followers[0], leader, func() { f.isolateHost(followers[0].Host) })
	})
	t.Run("auth", func(t *testing.T) {
		t.Parallel()
		checkAuth(newFixture(t, lab.NewLoopback(t), withOldestEtcd))
	})
	t.Run("discovery", func(t *testing.T) {
		t.Parallel()
		checkMemberDiscovery(newFixture(t, lab.NewLoopback(t), withOldestEtcd))
	})
}

// The gateway is the only Quorate component in this test. It uses the system resolver.
func TestGatewayFollowsManualMemberReplacement(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lab.New(t))
	knot := f.lab.StartKnot(domain)
	listed := slices.Clone(f.hosts)
	publish := func() {
		for _, h := range listed {
			knot.SetRecordsWithTTL(hostName(h), "A", 1, h.IP.String())
		}
		knot.SetRecordsWithTTL(plainService+"."+domain, "SRV", 1, formatSRVValues(0, listed...)...)
	}
	publish()
	g := f.startGateway("--insecure", "--endpoints=srv://"+domain, longCutAfterFlag)
	writer := f.app.StartWriter(lab.WriterOptions{Endpoints: []string{"http://" + g.Addr}})
	client := g.ConnectClient(nil)
	watch := client.Watch(t.Context(), "step", clientv3.WithRev(1))

	for i, old := range f.unmanaged.Members {
		_, id := gatewayenv.ReadIDs(t, f.newDirectClient(old))
		replacement, promote := f.addLearner(client, f.lab.AddHost(fmt.Sprint("n", i)))
		promote()
		listed[i] = replacement.Host
		publish()
		knot.DeleteRecords(hostName(old.Host), "A")
		g.WaitForMetric(1, "member_state", hostName(replacement.Host), "serving")
		old.Process.Kill()
		lab.WaitUntil(t, "removing "+old.Name, func() error {
			// etcd never times out a membership change that was lost with its leader.
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			defer cancel()
			if _, err := client.MemberRemove(ctx, id); err != nil && !strings.Contains(err.Error(), "member not found") {
				return err
			}
			return nil
		})
		writer.WaitForWrites(5)
		lab.PutWithRetry(t, client, "step", old.Name)
		for response := range watch {
			if lab.RequireSuccess(t, "the watch", response.Err()); string(response.Events[0].Kv.Value) == old.Name {
				break
			}
		}
	}
	writer.Verify()
	g.WaitForState("serving", listed...)
	g.WaitForMetric(3, "member_state")

	want := "http://n0.example.test:2379,http://n1.example.test:2379,http://n2.example.test:2379\n"
	if got := f.app.MustRun(lab.BuildQuorate(t), "endpoints", "--wait", "--insecure", "srv://EXAMPLE.test."); got != want {
		t.Errorf("quorate endpoints prints %q", got)
	}
}
