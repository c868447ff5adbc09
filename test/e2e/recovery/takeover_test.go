//go:build lab

package recovery_test

import (
	"os"
	"slices"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

// takeoverFixture is a running cluster, and three stopped machines with the same settings that cannot reach it.
type takeoverFixture struct {
	production, firewalled *lab.Cluster
	knot                   *lab.Knot
	store                  string
	before                 admin.Status
}

func startTakeoverFixture(t *testing.T) takeoverFixture {
	t.Helper()
	t.Parallel()
	l := lab.New(t)
	f := takeoverFixture{knot: l.StartKnot("example.test"), store: t.TempDir()}
	all := l.PlanCluster(lab.ClusterOptions{DNS: f.knot.URL, Machines: 6, Flags: []string{"--backup", "file://" + f.store}})
	f.production, f.firewalled = all.Split(all.Operator, all.Agents[:3]...), all.Split(l.AddHost("second-operator"), all.Agents[3:]...)
	l.Partition(f.production.Hosts(), f.firewalled.Hosts())
	f.production.Start(f.production.Agents...)
	putKey(t, f.production, "backed up")
	takeBackup(t, f.production)
	f.before = f.production.WaitHealthy()
	return f
}

// requireProductionUnchanged also requires that production reports the takeover that it rejected.
func (f takeoverFixture) requireProductionUnchanged(t *testing.T) {
	t.Helper()
	leader, _ := f.production.WaitForRoles()
	f.production.WaitForReport(leader, "the rejected takeover", func(r *cluster.Report) bool { return r.Takeover.Warning.Has(reason.RejectedTakeover) })
	after := f.production.WaitSameMembers(f.before)
	lab.RequireContains(t, after.Text(), "asked to take over")
	if len(after.Quarantined) > 0 {
		t.Fatalf("production quarantined data:\n%s", after.Text())
	}
	f.production.CheckDNSRecords(f.knot)
}

func TestW2DrillIsRejectedUnlessIsolated(t *testing.T) {
	f := startTakeoverFixture(t)
	drill, w, backups := f.firewalled, f.production.StartWriter(), listBackupFiles(t, f.store)
	wipeAndStart(drill.Agents...)
	drill.WaitForCause(reason.NoDiskReachable)

	lab.RequireFailure(t, drill.RunCLI("restore", "latest", "--yes"), "is alive", "--isolated", "no data was changed")
	lab.RequireFailure(t, drill.RunCLI("restore", "latest", "--yes", "--force"), "is alive")
	drill.MustRunOperation("restore", "latest", "--isolated")
	drill.WaitForCause(reason.Healthy, reason.Isolated)
	requireKeys(t, drill, "backed up")

	f.requireProductionUnchanged(t)
	w.WaitAndVerify()
	if got := listBackupFiles(t, f.store); !slices.Equal(got, backups) {
		t.Errorf("the drill changed the backups from %v to %v", backups, got)
	}
}

func TestW4ClonesLeaveNamesWithLiveCluster(t *testing.T) {
	f := startTakeoverFixture(t)
	clones, addresses := f.firewalled, f.knot.Lookup("etcd-server."+f.production.Naming.Domain, "A")
	for _, a := range f.production.Agents {
		a.Host.Freeze()
	}
	for i, a := range f.production.Agents {
		lab.NoError(t, os.CopyFS(clones.Agents[i].DataDir, os.DirFS(a.DataDir)))
	}
	for _, a := range f.production.Agents {
		a.Host.Unfreeze()
	}
	f.production.WaitHealthy()
	for _, a := range clones.Agents {
		a.Start()
	}

	status := clones.WaitForStatus("the clones to report the rejection", func(s admin.Status) bool {
		if got := f.knot.Lookup("etcd-server."+f.production.Naming.Domain, "A"); !slices.Equal(got, addresses) {
			t.Fatalf("the clones changed the addresses from %v to %v", addresses, got)
		}
		return s.Cause.Has(reason.TakeoverRejected)
	})
	if status.Healthy {
		t.Errorf("the clones are reported as healthy:\n%s", status.Text())
	}
	lab.RequireFailure(t, clones.RunCLI("backup", "now"), "belong to other machines")
	f.requireProductionUnchanged(t)
}
