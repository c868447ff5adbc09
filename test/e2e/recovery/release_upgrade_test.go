//go:build lab

package recovery_test

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

// releasedCommit is the earliest release whose clusters, PKI directories and backups must keep working.
const releasedCommit = "41a5ee1"

func TestReleasedClusterSurvivesRollingUpgradeAndRestores(t *testing.T) {
	t.Parallel()
	released, l := lab.BuildQuorateAt(t, releasedCommit), lab.New(t)
	knot := l.StartKnot("example.test")
	c := l.PlanCluster(lab.ClusterOptions{DNS: knot.URL, Machines: 4, Flags: newBackupFlags(t)})
	lab.NoError(t, os.RemoveAll(c.PKI))
	c.Operator.MustRun(released, "init", "--pki", c.PKI)
	var err error
	c.TLS, err = pki.AdminFiles(c.PKI).Load()
	lab.NoError(t, err)
	for _, a := range c.Agents[:3] {
		a.Argv[0] = released
		a.Start()
	}
	leader, followers := c.WaitForRoles()
	before, spare := c.WaitHealthy(), c.Agents[3]
	putKey(t, c, "before")
	var releasedBackup cluster.Backup
	lab.WaitUntil(t, "a backup by the released agents", func() error {
		result := c.Operator.Run(released, "backup", "now", "-o", "json", "--pki", c.PKI, "--endpoints", c.Endpoint(leader))
		return json.Unmarshal([]byte(result.Stdout), &releasedBackup)
	})

	w := c.StartWriter()
	upgradeAgent := func(a *lab.Agent) {
		a.Process.Stop()
		a.Argv[0] = lab.BuildQuorate(t)
		a.Start()
		c.WaitForReport(a, "a leader", func(r *cluster.Report) bool { return r.Protocol == cluster.Protocol && r.HasLeader() })
		c.WaitHealthy()
		w.WaitForWrites(5)
	}
	upgradeAgent(followers[0])
	c.WaitSameMembers(before)

	// One voter of each release is left to replace the third.
	spare.Start()
	followers[1].Host.PowerOff()
	healed := c.WaitForStatus("the spare to become a voter", func(s admin.Status) bool {
		return lab.IsFullyHealthy(s) && slices.ContainsFunc(s.Members, func(m admin.MemberStatus) bool { return m.Machine == spare.Host.IP.String() })
	})
	upgradeAgent(leader)
	if after := c.WaitSameMembers(healed); after.ClusterID != before.ClusterID {
		t.Fatalf("the cluster ID changed from %s:\n%s", before.ClusterID, after.Text())
	}
	w.WaitAndVerify()
	c.CheckDNSRecords(knot)

	putKey(t, c, "after")
	takeBackup(t, c)
	wipeAndStart(leader, followers[0], spare)
	c.WaitForCause(reason.AdviseRestore)
	c.MustRunOperation("restore", "latest")
	requireKeys(t, c, "before", "after")
	c.MustRunOperation("restore", releasedBackup.Name, "--force")
	requireKeys(t, c, "before")
}
