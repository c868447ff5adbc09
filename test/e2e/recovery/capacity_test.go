//go:build lab

package recovery_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/test/lab"
)

func TestW8OversizedBackupRefusedBeforeAnyChange(t *testing.T) {
	t.Parallel()
	store := t.TempDir()
	source := lab.NewLoopback(t).PlanCluster(lab.ClusterOptions{Size: 1, Flags: []string{"--backup", "file://" + store}})
	wipeAndStart(source.Agents...)
	client := source.Operator.NewEtcdClient(source.TLS, source.Endpoints()...)
	for i := range 20 {
		lab.PutWithRetry(t, client, fmt.Sprint("/big/", i), strings.Repeat("x", 1<<20))
	}
	takeBackup(t, source)
	file := slices.Max(listBackupFiles(t, store))

	// The compressed file is a few KiB, and the database 20 MiB. Two WAL files take 122 MiB of the disk.
	for name, limit := range map[string]struct{ diskSize, quota, message string }{
		"free space": {"262m", "2147483648", "does not fit"},
		"quota":      {"1g", "8388608", "larger than the quota"},
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			c := l.PlanCluster(lab.ClusterOptions{Size: 1, Flags: []string{"--", "--quota-backend-bytes=" + limit.quota}})
			a := c.Agents[0]
			lab.NoError(t, os.Mkdir(a.DataDir, 0o700))
			a.Host.MustRun("mount", "-t", "tmpfs", "-o", "size="+limit.diskSize, "disk", a.DataDir)
			c.Start(a)
			before, w := c.WaitHealthy(), c.StartWriter()
			c.WaitForReport(a, "its quota, and the space that is left beside the WAL", func(r *cluster.Report) bool {
				return r.Maintenance.Quota > 0 && (r.Maintenance.Quota < 20<<20 || r.Maintenance.FreeBytes < 145<<20)
			})
			for _, mode := range []string{"--dry-run", "--yes"} {
				lab.RequireFailure(t, c.RunCLI("restore", file, "--force", mode), limit.message, a.Host.IP.String())
			}
			c.WaitSameMembers(before)
			w.WaitAndVerify()
		})
	}
}
