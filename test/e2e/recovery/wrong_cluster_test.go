package recovery_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

func TestW1FlippedGenerationStopsNoOtherMember(t *testing.T) {
	c := startLoopbackCluster(t, true, lab.ClusterOptions{})
	leader, followers := c.WaitForRoles()
	before, w, damaged := c.WaitHealthy(), c.StartWriter(), followers[0]
	healthy := []*lab.Agent{leader, followers[1]}
	etcdPIDs := slices.Concat(healthy[0].Process.ChildPIDs(), healthy[1].Process.ChildPIDs())

	damaged.Process.Stop()
	path := filepath.Join(damaged.DataDir, "agent.json")
	text := []byte(readFile(t, path))
	text[regexp.MustCompile(`"generation": ?1`).FindIndex(text)[1]-1] ^= 2
	lab.NoError(t, os.WriteFile(path, text, 0o600))
	damaged.Start()

	after := c.WaitHealthy()
	isOnHealthyMachine := func(q admin.QuarantinedData) bool { return q.Machine != damaged.Host.IP.String() }
	if after.ClusterID != before.ClusterID || after.Generation != 1 || slices.ContainsFunc(after.Quarantined, isOnHealthyMachine) {
		t.Fatalf("the damaged agent.json changed the cluster:\n%s", after.Text())
	}
	if got := slices.Concat(healthy[0].Process.ChildPIDs(), healthy[1].Process.ChildPIDs()); !slices.Equal(got, etcdPIDs) {
		t.Errorf("the etcd PIDs of the healthy members changed from %v to %v", etcdPIDs, got)
	}
	w.WaitAndVerify()
}

func TestW3DrillNeverOutranksOrPrunesBackups(t *testing.T) {
	t.Parallel()
	store := t.TempDir()
	options := lab.ClusterOptions{Size: 1, Flags: []string{"--backup", "file://" + store}}
	production, drill := lab.NewLoopback(t).PlanCluster(options), lab.NewLoopback(t).PlanCluster(options)
	wipeAndStart(production.Agents...)
	production.WaitHealthy()
	putKey(t, production, "before the drill")
	takeBackup(t, production)
	backups := listBackupFiles(t, store)

	wipeAndStart(drill.Agents...)
	drill.WaitForCause(reason.BackupsExist)
	lab.RequireFailure(t, drill.RunCLI("restore", "latest", "--yes"), "is alive", "--isolated")
	drill.MustRunOperation("restore", "latest", "--isolated")
	drill.WaitForCause(reason.Healthy, reason.Isolated)
	requireKeys(t, drill, "before the drill")
	putKey(t, drill, "only in the drill")
	lab.RequireFailure(t, drill.RunCLI("backup", "now"), "isolated")
	if got := listBackupFiles(t, store); !slices.Equal(got, backups) {
		t.Fatalf("the drill changed the backups from %v to %v", backups, got)
	}

	putKey(t, production, "after the drill")
	takeBackup(t, production)
	wipeAndStart(production.Agents...)
	production.WaitForCause(reason.BackupsExist)
	production.MustRunOperation("restore", "latest")
	requireKeys(t, production, "before the drill", "after the drill")
}

func listBackupFiles(t *testing.T, store string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(store, "*", "*.zst"))
	lab.NoError(t, err)
	return paths
}

func TestW5ResetRaisesRevisionAndCancelsWatchers(t *testing.T) {
	c := startLoopbackCluster(t, true, lab.ClusterOptions{})
	events := c.Operator.NewEtcdClient(c.TLS, c.Endpoints()...).Watch(lab.NewContext(t), "/k/", clientv3.WithPrefix(), clientv3.WithRev(1))
	lastRevision := putKey(t, c, "old")
	lab.NoError(t, new(<-events).Err())

	result := c.RunCLI("reset", "--force", "--yes")
	if result.Code != 0 || strings.Contains(result.Stdout+result.Stderr, "`quorate reset`") {
		t.Fatalf("want success with no advice to run the command again, got %s", result)
	}
	requireKeys(t, c)
	if revision := putKey(t, c, "new"); revision <= lastRevision {
		t.Errorf("the revision decreased from %d to %d", lastRevision, revision)
	}
	if response := <-events; !errors.Is(response.Err(), rpctypes.ErrCompacted) {
		t.Errorf("the watcher got %v, and would not list again", response)
	}

	c.MustRunOperation("recover", "--force", "--from", c.WaitHealthy().Quarantined[0].Path)
	requireKeys(t, c, "old")
}

func TestW6SupersededRequestFailsImmediately(t *testing.T) {
	c := startLoopbackCluster(t, true, lab.ClusterOptions{Size: 1})
	// The default --timeout is longer than lab.WaitTimeout.
	first := c.StartCLI("scale", "3", "--yes")
	c.WaitForCauseWith(reason.AwaitingTwoSpares, reason.Args{Total: 3})
	c.StartCLI("scale", "5", "--yes")
	lab.RequireFailure(t, lab.Result{Code: first.Wait(), Stderr: first.Output()}, "another", " 5")
}

func TestW7CommandActsOnlyOnClusterOfEndpoint(t *testing.T) {
	mainCluster := startLoopbackCluster(t, true, lab.ClusterOptions{Size: 1, Flags: newBackupFlags(t)})
	takeBackup(t, mainCluster)
	putKey(t, mainCluster, "newer than the backup")
	before, a := mainCluster.WaitHealthy(), mainCluster.Agents[0]

	a.Host.Start("events", slices.Concat(a.Argv, newBackupFlags(t), []string{
		"--domain", "events.localhost", "--data-dir", a.Host.Path("events"),
		"--client-port", "4002", "--peer-port", "4003", "--metrics-port", "4004", "--agent-port", "4005",
	})...)
	runOnEvents := func(args ...string) lab.Result {
		return mainCluster.Operator.Run(slices.Concat([]string{lab.BuildQuorate(t)}, args, []string{"--pki", mainCluster.PKI, "--endpoints", "https://" + a.Host.Addr(4002)})...)
	}
	lab.WaitUntil(t, "a backup of the second cluster", func() error { return runOnEvents("backup", "now", "--agent-port", "4005").Err() })
	eventsID := callEtcd(t, mainCluster, func(ctx context.Context, _ *clientv3.Client) (*clientv3.GetResponse, error) {
		return mainCluster.Operator.NewEtcdClient(mainCluster.TLS, "https://"+a.Host.Addr(4002)).Get(ctx, "key")
	}).Header.ClusterId

	plan := runOnEvents("reset", "--force", "--dry-run", "--agent-port", "4005")
	lab.RequireContains(t, plan.Stdout, fmt.Sprintf("%x", eventsID), a.Host.IP.String())
	lab.RequireContains(t, mainCluster.MustRunOperation("reset", "--force", "--dry-run"), before.ClusterID.String(), a.Host.IP.String())
	lab.RequireFailure(t, mainCluster.RunCLI("reset", "--force", "--yes", "--cluster-id", fmt.Sprintf("%x", eventsID)), "--cluster-id")

	for _, args := range [][]string{{"restore", "latest", "--force", "--yes"}, {"pause", "--yes"}} {
		if result := runOnEvents(args...); result.Code != 0 {
			lab.RequireFailure(t, result, "--agent-port")
		}
	}
	if after := mainCluster.WaitSameMembers(before); after.Paused {
		t.Errorf("the main cluster was paused:\n%s", after.Text())
	}
	requireKeys(t, mainCluster, "newer than the backup")
}
