package recovery_test

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

func saveSnapshot(t *testing.T, c *lab.Cluster) string {
	t.Helper()
	return c.Operator.WriteFile("snapshot.db", string(callEtcd(t, c, func(ctx context.Context, client *clientv3.Client) ([]byte, error) {
		stream, err := client.Snapshot(ctx)
		if err != nil {
			return nil, err
		}
		defer stream.Close()
		return io.ReadAll(stream)
	})))
}

func TestRestoreSnapshotOverServingClusterRequiresForce(t *testing.T) {
	c := startLoopbackCluster(t, false, lab.ClusterOptions{})
	putKey(t, c, "kept")
	file := saveSnapshot(t, c)
	lastRevision := putKey(t, c, "later")
	before := c.WaitHealthy()

	lab.RequireFailure(t, c.RunCLI("restore", file, "--yes"), "is serving", "--force")
	lab.RequireFailure(t, c.RunCLI("recover", "--yes"), "is serving", "--force")
	intact := readFile(t, file)
	for name, text := range map[string]string{"cut": intact[:len(intact)-4096], "altered": intact[:9000] + string([]byte{intact[9000] ^ 1}) + intact[9001:], "empty": ""} {
		lab.RequireFailure(t, c.RunCLI("restore", c.Operator.WriteFile(name, text), "--force", "--yes"), "no data was changed")
	}
	if output := c.MustRunOperation("restore", file, "--force", "--dry-run"); !strings.Contains(output, "Every write since that backup is LOST") {
		t.Errorf("the plan does not say what is lost:\n%s", output)
	}
	if current := c.WaitHealthy(); current.ClusterID != before.ClusterID || len(current.Quarantined) > 0 {
		t.Fatalf("a refused restore changed the cluster:\n%s", current.Text())
	}
	requireKeys(t, c, "kept", "later")

	// At the second restore, the highest revision after the first restore is not recorded anywhere.
	for generation := 2; generation <= 3; generation++ {
		c.MustRunOperation("restore", file, "--force")
		after := c.WaitHealthy()
		if int(after.Generation) != generation || after.ClusterID == before.ClusterID || len(after.Quarantined) != 3*(generation-1) {
			t.Fatalf("after restore %d:\n%s", generation-1, after.Text())
		}
		requireKeys(t, c, "kept")
		watched := callEtcd(t, c, func(ctx context.Context, client *clientv3.Client) (clientv3.WatchResponse, error) {
			return <-client.Watch(ctx, "/k/", clientv3.WithPrefix(), clientv3.WithRev(lastRevision+1)), ctx.Err()
		})
		if !errors.Is(watched.Err(), rpctypes.ErrCompacted) {
			t.Errorf("a watcher from before the restore got %v, and would not list again", watched)
		}
		revision := putKey(t, c, "later")
		if revision <= lastRevision {
			t.Errorf("the revision went back from %d to %d", lastRevision, revision)
		}
		lastRevision = revision
	}
}

func TestBackupStoreBlocksBootstrapUntilRestoreOrReset(t *testing.T) {
	t.Parallel()
	c := lab.NewLoopback(t).PlanCluster(lab.ClusterOptions{Flags: newBackupFlags(t)})
	wipeAndStart(c.Agents...)
	c.WaitHealthy() // with no `quorate found`
	putKey(t, c, "kept")
	takeBackup(t, c)

	wipeAndStart(c.Agents...)
	c.WaitForCause(reason.BackupsExist)
	lab.RequireFailure(t, c.RunCLI("recover", "--yes"), "no machine that answers has intact data")
	if output := c.MustRunOperation("restore", "latest"); !strings.Contains(output, "3 machines have the data ready") {
		t.Errorf("the machines share the store, and did not start together:\n%s", output)
	}
	for _, a := range c.Agents {
		if strings.Contains(a.Process.Output(), "learner") {
			t.Errorf("%s joined as a learner, or added one", a.Host.Name)
		}
	}
	requireKeys(t, c, "kept")
	takeBackup(t, c)

	// Only the agent that took this backup has listed it.
	lab.RequireContains(t, c.MustRunOperation("restore", "latest", "--force"), "3 machines have the data ready")
	requireKeys(t, c, "kept")
	takeBackup(t, c)

	// Empty machines start in generation 1, and the store is in 3.
	wipeAndStart(c.Agents...)
	c.WaitForCause(reason.BackupsExist)
	c.MustRunOperation("reset")
	if status := c.WaitHealthy(); status.Generation != 4 {
		t.Errorf("the reset created generation %d, want 4, which is higher than that of the backups", status.Generation)
	}
	requireKeys(t, c)
}

func TestAwaitRestoreBlocksBootstrap(t *testing.T) {
	source := startLoopbackCluster(t, true, lab.ClusterOptions{Size: 1})
	putKey(t, source, "moved")
	file := saveSnapshot(t, source)

	c := lab.NewLoopback(t).PlanCluster(lab.ClusterOptions{Size: 1, Flags: append(newBackupFlags(t), "--await-restore")})
	wipeAndStart(c.Agents...)
	c.WaitForCause(reason.AwaitingRestore)
	c.MustRunOperation("restore", file)
	requireKeys(t, c, "moved")
	lab.WaitUntil(t, "the staging directory to be removed", func() error {
		if _, err := os.Stat(filepath.Join(c.Agents[0].DataDir, "quorate-seed")); err == nil {
			return errors.New("the staging directory still exists")
		}
		return nil
	})
}
