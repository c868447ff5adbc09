package recovery_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

// raiseCorruptAlarm raises the CORRUPT alarm that etcd raises for a member whose data differs, for the member of a.
func raiseCorruptAlarm(t *testing.T, c *lab.Cluster, a *lab.Agent) {
	t.Helper()
	isOnAgent := func(m admin.MemberStatus) bool { return m.Machine == a.Host.IP.String() }
	members := c.WaitHealthy().Members
	client, err := etcd.Dial(c.Naming, a.Host.IP, c.TLS)
	lab.NoError(t, err)
	defer client.Close()
	lab.WaitUntil(t, "an alarm", func() error {
		return client.RaiseAlarm(t.Context(), cluster.Alarm{Member: members[slices.IndexFunc(members, isOnAgent)].ID, Corrupt: true})
	})
	c.WaitForStatus("the alarm, with a healthy leader", func(s admin.Status) bool {
		m := s.Members[slices.IndexFunc(s.Members, isOnAgent)]
		return strings.Contains(m.Problem, "CORRUPT") && m.Role == admin.RoleFollower
	})
}

// Among candidates with equal log positions, the lowest address would be chosen.
func TestRecoverUsesCorruptMemberOnlyWithFromFlag(t *testing.T) {
	c := startLoopbackCluster(t, true, lab.ClusterOptions{})
	corrupt := slices.MinFunc(c.Agents, func(a, b *lab.Agent) int { return a.Host.IP.Compare(b.Host.IP) })
	putKey(t, c, "kept")
	raiseCorruptAlarm(t, c, corrupt)
	for _, a := range c.Agents {
		a.Process.Stop()
	}
	wipeAndStart(slices.DeleteFunc(slices.Clone(c.Agents), func(a *lab.Agent) bool { return a == corrupt })...)
	corrupt.Start()
	c.WaitForCause(reason.QuorumLost)

	lab.RequireFailure(t, c.RunCLI("recover", "--yes"), "CORRUPT", "--from "+corrupt.Host.IP.String())
	if output := c.MustRunOperation("recover", "--from", corrupt.Host.IP.String()); !strings.Contains(output, "CORRUPT") {
		t.Errorf("the plan does not warn:\n%s", output)
	}
	requireKeys(t, c, "kept")
}

// The restored generation must be higher than the backup's. Otherwise a returning disk of the old cluster would
// supersede the restored cluster.
func TestRestoreFromFileExceedsSourceGeneration(t *testing.T) {
	dir := t.TempDir()
	c := startLoopbackCluster(t, true, lab.ClusterOptions{Size: 1, Flags: []string{"--backup", "file://" + dir}})
	c.MustRunOperation("reset", "--force")
	putKey(t, c, "kept")
	var backup cluster.Backup
	lab.WaitUntil(t, "a backup", func() error {
		return json.Unmarshal([]byte(c.RunCLI("backup", "now", "-o", "json").Stdout), &backup)
	})
	file := c.Operator.WriteFile("renamed", readFile(t, filepath.Join(dir, backup.Name)))

	// At first the store cannot be listed, and then it is empty.
	store := filepath.Join(t.TempDir(), "store")
	lab.NoError(t, os.WriteFile(store, nil, 0o600))
	fresh := lab.NewLoopback(t).PlanCluster(lab.ClusterOptions{Size: 1, Flags: []string{"--backup", "file://" + store}})
	wipeAndStart(fresh.Agents...)
	fresh.WaitForCause(reason.StoreUnreadable)
	lab.RequireFailure(t, fresh.RunCLI("restore", file, "--yes"), "which generations have been used", "--force")
	lab.NoError(t, os.Remove(store))
	fresh.WaitForCause(reason.BackupDirMissing)
	fresh.MustRunOperation("restore", file)
	if status := fresh.WaitHealthy(); status.Generation <= backup.Generation {
		t.Errorf("a backup of generation %d became generation %d", backup.Generation, status.Generation)
	}
	requireKeys(t, fresh, "kept")
}

func TestRestoreLatestAvoidsCorruptMemberData(t *testing.T) {
	c := startLoopbackCluster(t, true, lab.ClusterOptions{Flags: newBackupFlags(t)})
	_, followers := c.WaitForRoles()
	first := c.WaitForStatus("the first backup", func(s admin.Status) bool { return s.Backups.Last != nil }).Backups.Last
	putKey(t, c, "kept")
	raiseCorruptAlarm(t, c, followers[0])
	c.WaitForStatus("another backup", func(s admin.Status) bool { return s.Backups.Last.Revision > first.Revision })
	c.MustRunOperation("restore", "latest", "--force")
	requireKeys(t, c, "kept")
	putKey(t, c, "the alarm has gone")
}

func TestPendingCommandReportsConcurrentRestore(t *testing.T) {
	c := startLoopbackCluster(t, true, lab.ClusterOptions{Size: 1})
	file := saveSnapshot(t, c)
	scaleCommand := c.StartCLI("scale", "3", "--yes")
	scaleCommand.WaitForOutput("Waiting for machines")
	c.MustRunOperation("restore", file, "--force")
	scaleCommand.WaitForOutput("another command has replaced the cluster")
}

func TestBackupAndRestoreSucceedWithNoSpaceAlarm(t *testing.T) {
	c := startLoopbackCluster(t, true, lab.ClusterOptions{Flags: append(newBackupFlags(t), "--", "--quota-backend-bytes=8388608")})
	putKey(t, c, "kept")
	callEtcd(t, c, func(ctx context.Context, client *clientv3.Client) (full bool, err error) {
		for i := 0; err == nil; i++ {
			_, err = client.Put(ctx, fmt.Sprint("/big/", i), strings.Repeat("x", 1<<19))
		}
		if errors.Is(err, rpctypes.ErrNoSpace) {
			return true, nil
		}
		return false, err
	})
	c.WaitForCause(reason.OutOfSpace)
	takeBackup(t, c)
	// The database may have exceeded the old quota, in which case a restore is refused.
	for _, a := range c.Agents {
		a.Argv[len(a.Argv)-1] = "--quota-backend-bytes=33554432"
	}
	wipeAndStart(c.Agents...)
	c.WaitForStatus("every agent", func(s admin.Status) bool { return len(s.Spares) == len(c.Agents) && s.Cause.Has(reason.AdviseRestore) })
	c.MustRunOperation("restore", "latest")
	requireKeys(t, c, "kept")

	callEtcd(t, c, func(ctx context.Context, client *clientv3.Client) (*clientv3.CompactResponse, error) {
		deleted, err := client.Delete(ctx, "/big/", clientv3.WithPrefix())
		if err != nil {
			return nil, err
		}
		return client.Compact(ctx, deleted.Header.Revision)
	})
	putKey(t, c, "later")
}
