package recovery_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/test/lab"
)

func TestRestoreGivesMembersSameDataWhenStoresDiffer(t *testing.T) {
	t.Parallel()
	sharedDir, separateDir := t.TempDir(), t.TempDir()
	c := lab.NewLoopback(t).PlanCluster(lab.ClusterOptions{Flags: []string{"--backup", "file://" + sharedDir}})
	wipeAndStart(c.Agents...)
	c.WaitHealthy()
	c.WaitForStatus("the first backup", func(s admin.Status) bool { return s.Backups != nil && s.Backups.Last != nil })
	// A lease does not raise the revision.
	callEtcd(t, c, func(ctx context.Context, client *clientv3.Client) (*clientv3.LeaseGrantResponse, error) {
		return client.Grant(ctx, 3600)
	})
	takeBackup(t, c)
	for _, a := range c.Agents {
		a.WipeDisk()
	}

	// One machine has a separate store, which holds the first backup under the name of the last backup.
	backups, err := filepath.Glob(filepath.Join(sharedDir, c.Naming.Domain, "*.zst"))
	lab.NoError(t, err)
	lab.NoError(t, os.Mkdir(filepath.Join(separateDir, c.Naming.Domain), 0o700))
	lab.NoError(t, os.Link(backups[0], filepath.Join(separateDir, c.Naming.Domain, filepath.Base(backups[len(backups)-1]))))
	misconfigured := c.Agents[2]
	misconfigured.Argv[slices.Index(misconfigured.Argv, "file://"+sharedDir)] = "file://" + separateDir
	wipeAndStart(c.Agents...)
	lab.WaitUntil(t, "every machine to have listed its store", func() error {
		for _, a := range c.Agents {
			if err := checkBackupListed(t, c, a); err != nil {
				return err
			}
		}
		return nil
	})

	c.MustRunOperation("restore", "latest")
	for _, a := range c.Agents {
		// A member lists the leases in its own database.
		response, err := c.Operator.NewEtcdClient(c.TLS, c.Endpoint(a)).Leases(lab.NewContext(t))
		lab.NoError(t, err)
		if len(response.Leases) != 1 {
			t.Errorf("%s has %d leases, want the 1 in the backup that the first machine read", a.Host.Name, len(response.Leases))
		}
	}
}

func checkBackupListed(t *testing.T, c *lab.Cluster, a *lab.Agent) error {
	client := api.NewClient(pki.NewAgentClientConfig(c.TLS))
	defer client.Close()
	report, _, err := client.FetchReport(lab.NewContext(t), a.Host.Addr(2382), nil)
	if err == nil && (report.Backups.Latest == nil || len(report.ReachablePeers) < len(c.Agents)-1) {
		err = errors.New(report.Reason)
	}
	return err
}
