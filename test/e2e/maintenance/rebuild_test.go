//go:build lab

package maintenance_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/test/lab"
)

// An older etcd cannot join a cluster that a newer etcd has started, so the choice of the first member must take
// versions into account.
func TestRestoreAndRecoverSucceedDuringUpgrade(t *testing.T) {
	older, newer := lab.OlderEtcdPath(t, "3.5"), lab.OlderEtcdPath(t, "3.6")
	c := planClusterWithEtcdSymlinks(t, older, lab.ClusterOptions{Flags: []string{"--backup", "file://" + t.TempDir()}})
	c.Start(c.Agents...)
	enableAuth(t, c)
	var lease clientv3.LeaseID
	callEtcd(t, c, func(ctx context.Context, client *clientv3.Client) error {
		granted, err := client.Grant(ctx, 3600)
		if err == nil {
			lease = granted.ID
			_, err = client.Put(ctx, "key", "", clientv3.WithLease(lease))
		}
		return err
	})
	requireLeaseAndAuth := func() {
		t.Helper()
		callEtcd(t, c, func(ctx context.Context, client *clientv3.Client) error {
			leaseTTL, err := client.TimeToLive(ctx, lease, clientv3.WithAttachedKeys())
			if err != nil {
				return err
			}
			auth, err := client.AuthStatus(ctx)
			if err == nil && (!auth.Enabled || leaseTTL.TTL <= 0 || len(leaseTTL.Keys) != 1) {
				return fmt.Errorf("auth is %v, and the lease %+v", auth, leaseTTL)
			}
			return err
		})
	}
	lab.WaitUntil(t, "a backup", func() error { return c.RunCLI("backup", "now").Err() })

	upgraded := c.FindAgent(c.WaitHealthy().Members[0])
	notUpgraded := slices.DeleteFunc(slices.Clone(c.Agents), func(a *lab.Agent) bool { return a == upgraded })
	wipeDisks := func(agents ...*lab.Agent) {
		for _, a := range agents {
			a.WipeDisk()
		}
		for _, a := range agents {
			a.Start()
		}
		c.WaitForStatus("the loss to be known", func(s admin.Status) bool { return !s.Quorum && len(s.Spares) == len(agents) && len(s.Unreachable) == 0 })
	}
	installEtcd(t, newer, upgraded)
	wipeDisks(c.Agents...)
	c.MustRunOperation("restore", "latest", "--timeout=90s")
	c.WaitHealthy()
	requireLeaseAndAuth()

	// A recovery cannot choose its first member, and lists the machines that must be upgraded.
	wipeDisks(notUpgraded...)
	if output := c.MustRunOperation("recover", "--timeout=90s"); strings.Count(output, "cannot join") < 2 || !strings.Contains(output, "with 1 of 3 voters") {
		t.Errorf("the older machines are not named:\n%s", output)
	}
	installEtcd(t, newer, notUpgraded...)
	c.WaitForStatus("3.6", hasVersion("3.6"))
	requireLeaseAndAuth()
}
