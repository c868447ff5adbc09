//go:build lab

package adopt_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

func TestAdoptPlainTextClusterAndRollBack(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	knot := l.StartKnot("example.test")
	c := l.PlanCluster(lab.ClusterOptions{Insecure: true, DNS: knot.URL, Machines: 5, Flags: []string{"--replace-after=2s"}})
	hosts := []*lab.Host{c.Agents[0].Host, c.Agents[1].Host, c.Agents[2].Host}
	s := &fixture{Cluster: c, t: t, unmanaged: l.StartUnmanaged(hosts, lab.UnmanagedOptions{}).Members}
	ids, urls := s.fetchIdentity()
	traffic := c.Operator.StartTraffic(nil, "--insecure", "--endpoints", strings.Join(c.Endpoints()[:3], ","))

	t.Log("Two empty machines are a majority, but do not bootstrap a cluster next to the unmanaged cluster.")
	c.Agents[3].Start()
	c.Agents[4].Start()
	c.WaitForCause(reason.UnmanagedEtcdListening)
	c.Agents[4].Process.Stop()

	t.Log("Rejected commands and a dry run write nothing.")
	lab.RequireFailure(t, s.runAdoptCommand(0, "member", "--yes", "--etcd-binary", lab.OlderEtcdPath(t, "3.6")), "give --etcd-binary an etcd 3.7")
	lab.RequireFailure(t, s.runAdoptCommand(0, "member", "--yes", "--", "--quota-backend-bytes=1000000"), "--quota-backend-bytes=2147483648")
	lab.RequireFailure(t, s.runAdoptCommand(0, "member", "--yes", "--peer-port=2390"), "all members need one --peer-port")
	lab.RequireExitCode(t, s.runAdoptCommand(0, "member"), 2, "add --yes")
	lab.NoError(t, s.runAdoptCommand(0, "member", "--dry-run").Err())
	if _, err := os.Stat(c.Agents[0].DataDir); err == nil {
		t.Fatal("the data directory was created")
	}

	t.Log("While unmanaged etcd runs, its data is not moved, and no agent starts.")
	lab.RequireContains(t, s.mustRunAdoptCommand(0, "member"), "Stop this machine's unmanaged etcd")
	lab.NoError(t, os.Remove(filepath.Join(c.Agents[0].DataDir, "agent.json"))) // As after a crash before the last write.
	lab.RequireFailure(t, c.Agents[0].Host.Run(c.Agents[0].Argv...), "is with unmanaged etcd")
	lab.RequireContains(t, s.mustRunAdoptCommand(0, "member"), "Stop this machine's unmanaged etcd")
	lab.RequireFailure(t, c.Agents[0].Host.Run(c.Agents[0].Argv...), "is with unmanaged etcd")
	s.adoptMember(0, 1)
	s.adoptMember(1, 2)
	lab.RequireFailure(t, c.RunCLI("adopt", "finish", "--yes"), "is not adopted yet")
	lab.RequireFailure(t, c.RunCLI("scale", "5", "--yes"), "being adopted")
	if records := knot.Lookup(c.Naming.ClientSRV(), "SRV"); len(records) > 0 {
		t.Errorf("the client SRV records list only some of the members: %v", records)
	}

	t.Log("Roll back a partial adoption. The spare replaces no member meanwhile.")
	lab.RequireFailure(t, s.runAdoptCommand(1, "undo", "--yes"), "another agent is using")
	c.Agents[1].Process.Stop()
	lab.RequireFailure(t, s.runAdoptCommand(2, "member", "--yes"), "every member must be healthy")
	s.undoAdoption(1)
	s.undoAdoption(0)
	s.requireIdentity(ids, urls)
	traffic.WaitForWrites(5)

	t.Log("Complete the adoption, with one machine starting from an empty data directory.")
	lab.NoError(t, os.RemoveAll(c.Agents[1].DataDir))
	for n, i := range []int{0, 1, 2} {
		s.adoptMember(i, n+1)
	}
	s.requireIdentity(ids, urls)
	c.MustRunOperation("adopt", "finish")
	c.WaitForSpares(3, 1)
	s.requireIdentity(ids, s.slotURLs())
	if records := knot.Lookup(c.Naming.ClientSRV(), "SRV"); len(records) != 3 {
		t.Errorf("the clients' SRV records are %v", records)
	}

	t.Log("Roll back a finished adoption.")
	_, followers := c.WaitForRoles()
	followerIndex := slices.Index(c.Agents, followers[0])
	followers[0].Process.Stop()
	lab.RequireFailure(t, s.runAdoptCommand(followerIndex, "undo", "--yes"), "run `quorate adopt reopen` first")
	followers[0].Start()
	c.WaitForRoles()
	c.MustRunOperation("adopt", "reopen")
	s.undoAdoption(0)
	s.undoAdoption(1)
	c.WaitForStatus("one adopted member, and no problem", func(s admin.Status) bool {
		return lab.CountCauses(s.Cause, reason.BeingAdopted, reason.Args{Count: 1, Total: 3}) == 1 && s.Cause.Has(reason.NextAdoptMember)
	})
	s.undoAdoption(2)
	lab.RequireContains(t, c.Agents[2].Process.Output(), "Stopping: handing leadership")
	s.requireIdentity(ids, urls)
	if _, err := os.Stat(filepath.Join(s.unmanaged[0].DataDir, "member", "wal")); err != nil {
		t.Error(err)
	}
	traffic.Verify()
}
