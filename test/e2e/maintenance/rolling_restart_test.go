package maintenance_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/test/lab"
)

func TestRollingRestartAndDefragDoNotDisruptClients(t *testing.T) {
	t.Parallel()
	// A spare is waiting, and would replace a member that was unresponsive for 2 s.
	c := lab.NewLoopback(t).StartCluster(lab.ClusterOptions{Machines: 4, Flags: append([]string{"--replace-after=2s", "--"}, longElectionTimeout...)})
	before := c.WaitHealthy()
	leader, followers := c.WaitForRoles()
	traffic := c.StartTraffic()

	c.MustRunOperation("pause")
	lab.RequireFailure(t, c.RunCLI("restart", "--yes"), "quorate resume")
	c.MustRunOperation("resume")

	etcdPIDs := map[*lab.Agent][]int{}
	for _, a := range append(followers, leader) {
		etcdPIDs[a] = a.Process.ChildPIDs()
	}
	c.MustRunOperation("restart")
	var stopTimes []string
	for _, a := range append(followers, leader) {
		if currentPIDs := a.Process.ChildPIDs(); len(currentPIDs) != 1 || slices.Equal(currentPIDs, etcdPIDs[a]) {
			t.Fatalf("%s has etcd PIDs %v, and had %v before the restart", a.Host.Name, currentPIDs, etcdPIDs[a])
		}
		stopTimes = append(stopTimes, findStepTimes(a, "step-out")...)
	}
	if len(stopTimes) != 3 || !slices.IsSorted(stopTimes) || countSteps(c, "move-leader") != 1 {
		t.Fatalf("want one restart per member, the leader's last and after one leadership transfer; got restarts at %v and %d transfers", stopTimes, countSteps(c, "move-leader"))
	}

	writeLargeValues(t, c, 12)
	deleteLargeValues(t, c)
	c.WaitForStatus("large files", func(s admin.Status) bool {
		return isHealthyAndAllMatch(s, func(m admin.MemberStatus) bool { return m.DBSize > 12*mebibyte })
	})
	c.MustRunOperation("defrag")
	c.WaitForStatus("small files", func(s admin.Status) bool {
		return isHealthyAndAllMatch(s, func(m admin.MemberStatus) bool { return m.DBSize < 4*mebibyte })
	})
	c.WaitSameMembers(before)
	traffic.Verify()

	c.MustRunOperation("pause")
	followers[0].Process.Stop()
	c.MustRunOperation("resume")
	lab.RequireFailure(t, c.RunCLI("restart", "--yes"), "is not in service")
}

func TestDefragPlanReportsReplacingPendingRestart(t *testing.T) {
	t.Parallel()
	c := lab.NewLoopback(t).StartCluster(lab.ClusterOptions{})
	lab.WaitUntil(t, "a plan made during a restart", func() error {
		c.RunCLI("restart", "--yes", "--timeout=1s")
		if plan := c.RunCLI("defrag", "--dry-run"); !strings.Contains(plan.Stdout, "takes the place of the restart") {
			return fmt.Errorf("the plan is %s%s", plan.Stdout, plan.Stderr)
		}
		return nil
	})
}

func TestDefragRunsAutomaticallyOnFragmentedDatabase(t *testing.T) {
	t.Parallel()
	c := lab.NewLoopback(t).StartCluster(lab.ClusterOptions{Flags: []string{"--defrag-after=1s"}})
	writeLargeValues(t, c, 104)
	c.MustRunOperation("pause")
	traffic := c.StartTraffic()
	deleteLargeValues(t, c)
	for _, a := range c.Agents {
		waitForMetric(t, c, a, "quorate_defrag_due 1")
	}
	if restartCount := countSteps(c, "step-out"); restartCount > 0 {
		t.Fatalf("%d members were restarted during a pause", restartCount)
	}
	c.MustRunOperation("resume")
	c.WaitForStatus("small files", func(s admin.Status) bool {
		return isHealthyAndAllMatch(s, func(m admin.MemberStatus) bool { return m.DBSize < 20*mebibyte })
	})
	traffic.Verify()
	if restartCount := countSteps(c, "step-out"); restartCount != 3 {
		t.Errorf("want one restart per member, got %d in total", restartCount)
	}
}

func TestRestartOfSingleVoterWarnsOfDowntime(t *testing.T) {
	t.Parallel()
	c := lab.NewLoopback(t).StartCluster(lab.ClusterOptions{Size: 1})
	if output := c.MustRunOperation("restart"); !strings.Contains(output, "NO SERVICE") || countSteps(c, "step-out") != 1 {
		t.Fatal(output)
	}
	c.WaitHealthy()
	lab.RequireFailure(t, c.RunCLI("restart", "--cancel", "--yes"), "no round is under way")
}
