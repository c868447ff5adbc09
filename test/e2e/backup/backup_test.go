// Package backup_test runs real agents and real etcd with a backup store. The tests in files with
// the build tag "lab" use moto and the standard tools; the others need only Go.
package backup_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

func TestBackupRunsOnFollowerAndBlocksEmptyBootstrap(t *testing.T) {
	t.Parallel()
	l := lab.NewLoopback(t)
	dir := filepath.Join(l.Dir, "store")
	// The directory is missing, so the bootstrap waits for the command that Start runs.
	c := l.StartCluster(lab.ClusterOptions{Flags: []string{"--backup", "file://" + dir}})
	first := *waitForBackups(c, "the first backup", func(b *admin.BackupStatus) bool { return b.Last != nil }).Last
	if status := c.WaitHealthy(); first.ClusterID != status.ClusterID || first.Generation != 1 || first.Lineage == "" || first.Reason != cluster.BackupScheduled {
		t.Errorf("the first backup is %+v", first)
	}

	leader, _ := c.WaitForRoles()
	revision := putKey(t, c, "key")
	manual := decodeOutput[cluster.Backup](t, c.RunCLI("backup", "now", "-o", "json"))
	if stillLeader, _ := c.WaitForRoles(); manual.Revision < revision || stillLeader == leader && strings.Contains(leader.Process.Output(), manual.Name) {
		t.Errorf("%+v lacks revision %d, or was taken by the leader", manual, revision)
	}
	listed := decodeOutput[[]cluster.Backup](t, c.RunCLI("backup", "list", "-o", "json"))
	if !slices.Contains(listed, manual) || !slices.Contains(listed, first) {
		t.Errorf("the agents list %+v", listed)
	}
	checkOutput(t, c.RunCLI("backup", "verify", manual.Name), 0, fmt.Sprintf("%s is intact: revision %d", manual.Name, revision))
	checkOutput(t, c.RunCLI("backup", "verify", "other.test/"+path.Base(first.Name)), 1, "not the name of one of this cluster's")
	checkOutput(t, c.RunCLI("doctor"), 0, "the last backup is recent")

	machine, err := pki.OpenMachine(c.PKI, c.Operator.Path("tls"), c.Naming, []netip.Addr{c.Operator.IP}, time.Hour)
	lab.NoError(t, err)
	_, err = api.NewClient(machine.PeerClientConfig()).ReadBackup(t.Context(), leader.Host.Addr(cluster.DefaultPorts.Agent), manual.Name)
	if err == nil || !strings.Contains(err.Error(), "only an admin certificate") {
		t.Errorf("an agent's certificate gets %v", err)
	}

	for _, a := range c.Agents {
		a.WipeDisk()
	}
	runOnStore := func(args ...string) lab.Result {
		return c.Operator.Run(slices.Concat([]string{lab.BuildQuorate(t), "backup"}, args, []string{"--backup", "file://" + dir})...)
	}
	checkOutput(t, runOnStore("list"), 0, manual.Name)
	checkOutput(t, runOnStore("list", "--domain", "other.test"), 0, "There are no backups")
	checkOutput(t, runOnStore("verify", path.Base(first.Name)), 0, first.Name+" is intact")
	latest := cluster.LatestBackup(decodeOutput[[]cluster.Backup](t, runOnStore("list", "-o", "json")))
	lab.NoError(t, os.Truncate(filepath.Join(dir, latest.Name), latest.Bytes-1))
	checkOutput(t, runOnStore("verify", "latest"), 1, "truncated or altered")

	for _, a := range c.Agents {
		a.Start()
	}
	c.WaitForCauseWith(reason.BackupsExist, reason.Args{Name: latest.Name})
	c.MustRunOperation("reset", "--force")
	waitForBackups(c, "the new generation's first backup", func(b *admin.BackupStatus) bool { return b.Last != nil && b.Last.Generation == 2 })
	checkOutput(t, runOnStore("list"), 0, manual.Name)
}

func TestBackupStoreFailureIsReportedAndDoesNotBlockRepair(t *testing.T) {
	t.Parallel()
	l := lab.NewLoopback(t)
	dir := filepath.Join(l.Dir, "store")
	c := l.StartCluster(lab.ClusterOptions{Insecure: true, Flags: []string{"--backup", "file://" + dir, "--backup-interval", "1s"}})
	first := waitForBackups(c, "the first backup", func(b *admin.BackupStatus) bool { return b.Last != nil }).Last
	waitForBackups(c, "a second backup", func(b *admin.BackupStatus) bool { return b.Last != nil && b.Last.TakenAt.After(first.TakenAt) })

	lab.WaitUntil(t, "a file to replace the directory", func() error { return errors.Join(os.RemoveAll(dir), os.WriteFile(dir, nil, 0o600)) })
	waitForBackups(c, "the failure to be reported", func(b *admin.BackupStatus) bool { return b.Stale && strings.Contains(b.Error, "not a directory") })
	checkOutput(t, c.RunCLI("backup", "now"), 1, "cannot write to file://"+dir)
	waitForOutput(t, "status", func() string { return c.RunCLI("status").String() }, "Backups: STALE", "FAILING")
	waitForOutput(t, "doctor", func() string { return c.RunCLI("doctor").String() }, "warning [backup-stale]", "warning [backup-failing]")
	waitForOutput(t, "metrics", func() string {
		return c.Operator.FetchURL(nil, "http://"+c.Agents[0].Host.Addr(cluster.DefaultPorts.Metrics)+"/metrics")
	}, "quorate_backup_stale 1", "quorate_backup_failing 1")

	before := c.WaitHealthy()
	c.Agents[2].WipeDisk()
	c.Agents[2].Start()
	c.WaitForStatus("a new member", func(s admin.Status) bool {
		return s.Healthy && !slices.EqualFunc(s.Members, before.Members, func(a, b admin.MemberStatus) bool { return a.ID == b.ID })
	})

	lab.NoError(t, os.Remove(dir))
	waitForBackups(c, "backups to resume", func(b *admin.BackupStatus) bool { return b.Last != nil && !b.Stale && b.Error == "" })
}

func waitForBackups(c *lab.Cluster, description string, condition func(*admin.BackupStatus) bool) *admin.BackupStatus {
	return c.WaitForStatus(description, func(s admin.Status) bool { return s.Backups != nil && condition(s.Backups) }).Backups
}

func putKey(t *testing.T, c *lab.Cluster, key string) (revision int64) {
	t.Helper()
	return lab.PutWithRetry(t, c.Operator.NewEtcdClient(c.TLS, c.Endpoints()...), key, "value")
}

func waitForOutput(t *testing.T, description string, fetchOutput func() string, phrases ...string) {
	t.Helper()
	lab.WaitUntil(t, description+" to contain the expected phrases", func() error {
		if text := fetchOutput(); slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(text, phrase) }) {
			return errors.New(text)
		}
		return nil
	})
}

func decodeOutput[T any](t *testing.T, r lab.Result) (value T) {
	t.Helper()
	lab.NoError(t, r.Err())
	lab.NoError(t, json.Unmarshal([]byte(r.Stdout), &value))
	return value
}

func checkOutput(t *testing.T, r lab.Result, status int, text string) {
	t.Helper()
	if r.Code != status || !strings.Contains(r.Stdout+r.Stderr, text) {
		t.Errorf("want status %d and %q, got %s", status, text, r)
	}
}
