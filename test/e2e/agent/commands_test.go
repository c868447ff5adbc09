package agent_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

func TestBootstrapWithoutDNSRequiresCommand(t *testing.T) {
	t.Parallel()
	c := lab.NewLoopback(t).PlanCluster(lab.ClusterOptions{Insecure: true})
	c.Agents[0].Start()
	c.Agents[1].Start()
	c.WaitForStatus("only the third machine to be missing", func(s admin.Status) bool {
		return lab.CountCauses(s.Cause, reason.AbsentMachine, reason.Args{}) == 1 && lab.CountCauses(s.Cause, reason.ExternalError, reason.Args{Detail: "no agent is running there"}) == 1 &&
			s.Cause.Find(reason.AbsentMachine).Args.Machine == c.Agents[2].Host.IP.String()
	})
	lab.RequireFailure(t, c.RunCLI("found", "--yes", "--timeout", "1s"), "every machine in --peers must answer")

	c.Agents[2].Start()
	c.WaitForCause(reason.NoDurableRecord)
	lab.RequireExitCode(t, c.RunCLI("found"), 2, "add --yes")
	c.MustRunOperation("found")
	c.StartWriter().WaitAndVerify()
	lab.RequireFailure(t, c.RunCLI("found", "--yes"), "already exists")

	for _, a := range c.Agents {
		a.WipeDisk()
	}
	for _, a := range c.Agents {
		a.Start()
	}
	c.WaitForCause(reason.NoDurableRecord)
}

func TestPauseBlocksChangesAndSurvivesRestart(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{})
	c.Start(c.Agents...)
	w, before := c.StartWriter(), c.WaitHealthy()

	if result := c.RunCLI("pause", "--dry-run"); result.Code != 0 || c.WaitHealthy().Paused {
		t.Fatalf("a dry run paused: %s", result)
	}
	c.MustRunOperation("pause")
	for _, a := range c.Agents {
		a.Process.Kill()
	}
	c.FindAgent(before.Members[2]).WipeDisk()
	for _, a := range c.Agents {
		a.Start()
	}
	if paused := c.WaitForCause(reason.PausedBefore, reason.ResumeByCommand, reason.Removing); paused.Cause.Find(reason.Removing).Args.Member != "etcd-2" || !slices.Equal(memberIDs(paused), memberIDs(before)) {
		t.Fatalf("the members changed:\n%s", paused.Text())
	}
	lab.RequireFailure(t, c.RunCLI("scale", "5", "--yes"), "run `quorate resume` first")

	c.MustRunOperation("resume")
	waitForReplacement(t, c, before, 2)
	w.WaitAndVerify()
}

func TestAdminRequestRejectionsGiveReason(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{})
	c.Start(c.Agents...)
	lab.RequireExitCode(t, c.RunCLI("scale", "4", "--yes"), 2, "choose 3 or 5")
	lab.RequireFailure(t, c.RunCLI("scale", "1", "--yes"), "cannot shrink to 1")
	lab.RequireFailure(t, c.RunCLI("replace", "etcd-7", "--yes"), "the members are etcd-0, etcd-1, etcd-2")
	lab.RequireFailure(t, c.RunCLI("replace", "ETCD-1.etcd.localhost.", "--yes"), "no spare is waiting to take over etcd-1")
	lab.RequireFailure(t, c.RunCLI("replace", "etcd-1", "--cancel", "--yes"), "no replacement of etcd-1 is pending")
	lab.RequireFailure(t, c.RunCLI("reset", "--yes"), "add --force")

	// A request that cannot complete stays pending, and can be canceled.
	lab.RequireFailure(t, c.RunCLI("scale", "5", "--yes", "--timeout", "1s"), "stopped waiting")
	c.WaitForCauseWith(reason.AwaitingSpare, reason.Args{Member: "etcd-3"})
	c.MustRunOperation("scale", "3")
	if result := c.RunCLI("status"); result.Code != 0 || !strings.Contains(result.Stdout, "Healthy: 3 voters and 0 spares.") {
		t.Fatal(result)
	}
}

func TestReplaceRefusedAtSizeOne(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{Size: 1, Machines: 2})
	c.Start(c.Agents...)
	lab.RequireFailure(t, c.RunCLI("replace", "etcd-0", "--yes"), "run `quorate scale 3` first")
}

func TestSevenMemberClusterPublishesCustomNames(t *testing.T) {
	c, dnsServer := planLoopbackCluster(t, lab.ClusterOptions{Size: 7, Flags: []string{"--slot-name", "prod-etcd-%d", "--pool-name", "prod", "--discovery-srv-name", "prod"}})
	c.Start(c.Agents...)
	for name, recordType := range map[string]cluster.RecordType{
		"_etcd-server-ssl-prod._tcp": cluster.TypeSRV, "_etcd-client-ssl-prod._tcp": cluster.TypeSRV, "_quorate-prod._tcp": cluster.TypeSRV, "prod": cluster.TypeA,
	} {
		if values := dnsServer.Lookup(name+".etcd.localhost", recordType); len(values) != 7 {
			t.Errorf("%s holds %v", name, values)
		}
	}
	if values := dnsServer.Lookup("prod-etcd-6.etcd.localhost", cluster.TypeA); len(values) != 1 {
		t.Errorf("prod-etcd-6 holds %v", values)
	}
	c.StartWriter().WaitAndVerify()
}

func TestStatusWatchFollowsChanges(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{})
	watch := c.Operator.Start("watch", lab.BuildQuorate(t), "status", "--watch", "--pki", c.PKI, "--endpoints", c.Agents[0].Host.IP.String())
	watch.WaitForOutput("no agent answers")
	c.Start(c.Agents...)
	watch.WaitForOutput("Healthy: 3 voters")

	// The watch continues through the agents that it has discovered.
	c.Agents[0].Process.Kill()
	watch.WaitForOutput("on " + c.Agents[0].Host.IP.String() + " does not answer")
	if code := watch.Stop(); code != 0 {
		t.Fatalf("exit status %d", code)
	}
}

func TestSIGTERMTransfersLeadership(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{Machines: 4})
	c.Start(c.Agents...)
	w, before := c.StartWriter(), c.WaitHealthy()
	leader, _ := c.WaitForRoles()
	// An open watch must not delay the stop.
	watch := c.Operator.NewEtcdClient(c.TLS, "https://"+leader.Host.Addr(2379)).Watch(t.Context(), w.Prefix, clientv3.WithPrefix())
	<-watch

	if code := leader.Process.Stop(); code != 0 || !strings.Contains(leader.Process.Output(), "Stopping: handing leadership to") {
		t.Fatalf("exit status %d", code)
	}
	c.WaitForStatus("the long timeout for an announced stop", func(s admin.Status) bool {
		return s.Cause.Has(reason.MemberStopped) && s.Cause.Find(reason.SpareTakesOverAfter).Args.Duration == 10*time.Minute
	})
	leader.Start()
	c.WaitSameMembers(before)
	w.WaitAndVerify()
}
