//go:build lab

package maintenance_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

// planClusterWithEtcdSymlinks plans a cluster in which each machine runs binary through its own symlink.
func planClusterWithEtcdSymlinks(t *testing.T, binary string, o lab.ClusterOptions, etcdFlags ...string) *lab.Cluster {
	t.Helper()
	t.Parallel()
	l := lab.New(t)
	o.DNS = l.StartKnot("example.test").URL
	c := l.PlanCluster(o)
	for _, a := range c.Agents {
		a.Argv = slices.Concat(a.Argv, []string{"--etcd-binary", a.Host.Path("etcd"), "--"}, etcdFlags)
		installEtcd(t, binary, a)
	}
	return c
}

// installEtcd atomically replaces the etcd binary of agents, as a package manager does.
func installEtcd(t *testing.T, binary string, agents ...*lab.Agent) {
	t.Helper()
	for _, a := range agents {
		lab.NoError(t, os.Symlink(binary, a.Host.Path("etcd.new")))
		lab.NoError(t, os.Rename(a.Host.Path("etcd.new"), a.Host.Path("etcd")))
	}
}

// writeFakeEtcd writes a script that simulates an etcd build that the lab does not have. The script prints version for
// --version, and otherwise runs command.
func writeFakeEtcd(t *testing.T, version, command string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "etcd")
	text := fmt.Sprintf("#!/bin/sh\ncase \"$*\" in *--version) echo 'etcd Version: %s'; exit;; esac\nexec %s \"$@\"\n", version, command)
	// A file that this process wrote itself could be open in a child that it is forking, and then cannot be run.
	lab.NoError(t, os.WriteFile(path+".text", []byte(text), 0o600))
	lab.NoError(t, exec.CommandContext(t.Context(), "install", path+".text", path).Run())
	return path
}

// waitForVersionAllowed returns when three members have detected the binary of version, and would start it.
func waitForVersionAllowed(t *testing.T, c *lab.Cluster, version string) {
	t.Helper()
	lab.WaitUntil(t, "a plan to move to "+version, func() error {
		if result := c.RunCLI("restart", "--dry-run"); result.Code != 0 || strings.Count(result.Stdout, " to "+version) != 3 {
			return errors.New(result.String())
		}
		return nil
	})
}

func waitForVersionRejected(t *testing.T, c *lab.Cluster, code reason.Code, text string) {
	t.Helper()
	lab.RequireContains(t, c.WaitForCause(code).Summary, text)
	lab.RequireFailure(t, c.RunCLI("restart", "--yes"), text)
}

func hasVersion(version string) func(admin.Status) bool {
	return func(s admin.Status) bool {
		return isHealthyAndAllMatch(s, func(m admin.MemberStatus) bool { return strings.HasPrefix(m.Version, version) })
	}
}

func hashDir(t *testing.T, dir string) string {
	t.Helper()
	sum := sha256.New()
	lab.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		_, _ = sum.Write(append(data, path...))
		return err
	}))
	return string(sum.Sum(nil))
}

func TestUpgradeThroughEachMinorVersionDoesNotDisruptClients(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "backups")
	lab.NoError(t, os.Mkdir(dir, 0o700))
	store := "file://" + dir
	c := planClusterWithEtcdSymlinks(t, lab.OlderEtcdPath(t, "3.5"), lab.ClusterOptions{Flags: []string{"--backup", store}}, longElectionTimeout...)
	c.Start(c.Agents...)
	enableAuth(t, c)
	before, traffic := c.WaitHealthy(), c.StartTraffic()

	installEtcd(t, lab.BuildEtcd(t), c.Agents...)
	waitForVersionRejected(t, c, reason.VersionSkipsMinor, "would skip a minor version")

	installEtcd(t, lab.OlderEtcdPath(t, "3.6"), c.Agents...)
	waitForVersionAllowed(t, c, "3.6")
	lab.NoError(t, os.Rename(dir, dir+".away"))
	lab.NoError(t, os.WriteFile(dir, nil, 0o600))
	lab.RequireFailure(t, c.RunCLI("restart", "--yes"), "no backup could be taken")
	lab.NoError(t, os.Remove(dir))
	lab.NoError(t, os.Rename(dir+".away", dir))
	waitForVersionAllowed(t, c, "3.6")
	c.MustRunOperation("restart")
	c.WaitForStatus("3.6", hasVersion("3.6"))

	// The last step is to the built-in etcd, by restarting each agent. The leader's goes last.
	leader, followers := c.WaitForRoles()
	installEtcd(t, lab.BuildEtcd(t), c.Agents...)
	waitForVersionAllowed(t, c, "3.7")
	for _, a := range append(followers, leader) {
		a.Process.Stop()
		a.Argv = slices.Delete(a.Argv, slices.Index(a.Argv, "--etcd-binary"), slices.Index(a.Argv, "--"))
		a.Start()
		c.WaitHealthy()
		traffic.WaitForWrites(5)
	}
	c.WaitForStatus("3.7", hasVersion("3.7"))
	c.WaitSameMembers(before)
	traffic.Verify()
	if list := c.Operator.MustRun(lab.BuildQuorate(t), "backup", "list", "--backup", store); strings.Count(list, string(cluster.BackupUpgrade)) < 2 {
		t.Errorf("want a backup from before each of the two upgrades, got:\n%s", list)
	}
}

func TestUpgradeRejectsUnsafeVersionsBeforeChangingData(t *testing.T) {
	c := planClusterWithEtcdSymlinks(t, lab.OlderEtcdPath(t, "3.6"), lab.ClusterOptions{Machines: 4})
	members, spare := c.Agents[:3], c.Agents[3]
	installEtcd(t, writeFakeEtcd(t, "3.6.5", lab.OlderEtcdPath(t, "3.6")), members[2])
	c.Start(members...)
	before := c.WaitHealthy()

	installEtcd(t, lab.OlderEtcdPath(t, "3.5"), spare)
	spare.Start()
	const outdatedMessage = "is older than the cluster's 3.6: give this machine an image with etcd 3.6"
	if s := c.WaitForCause(reason.VersionOlderThanCluster); !lab.HasSpares(s, 0) {
		t.Fatal(s.Text())
	}
	lab.RequireFailure(t, c.RunCLI("replace", "etcd-1", "--yes"), outdatedMessage)

	lab.WaitUntil(t, "etcd to decide the cluster's version", func() error {
		if metrics := c.Operator.FetchURL(nil, "http://"+members[0].Host.Addr(2381)+"/metrics"); !strings.Contains(metrics, `cluster_version="3.6"} 1`) {
			return errors.New("the cluster version is not yet 3.6")
		}
		return nil
	})
	// With no other agent running, the first agent relies on the state on its disk.
	for _, a := range c.Agents {
		a.Process.Stop()
	}
	first := members[0]
	dataHash := hashDir(t, first.EtcdDir())
	if format := etcd.DataDir(first.EtcdDir()).ReadStorageMinorVersion(); format != 6 {
		t.Errorf("the data format is 3.%d, want 3.6", format)
	}
	first.Start()
	for _, rejected := range []struct {
		etcd string
		code reason.Code
		text string
	}{
		{lab.BuildEtcd(t), reason.VersionPatchTooOld, "has 3.6.5: first run 3.6.11 or a later patch on every member"},
		{lab.OlderEtcdPath(t, "3.5"), reason.VersionOlderThanData, "is older than this member's data, which is of 3.6"},
		{writeFakeEtcd(t, "3.4.45", "false"), reason.ExternalError, "Quorate runs 3.5 to 3.7"},
	} {
		installEtcd(t, rejected.etcd, first)
		lab.RequireContains(t, c.WaitForCause(rejected.code).Summary, rejected.text)
	}
	if len(findStepTimes(first, "start-etcd")) > 0 || hashDir(t, first.EtcdDir()) != dataHash {
		t.Fatal("etcd was started, or its data changed")
	}

	installEtcd(t, lab.OlderEtcdPath(t, "3.6"), first)
	members[1].Start()
	members[2].Start()
	c.WaitSameMembers(before)

	// A build that reports a valid version but cannot run stops only one member.
	installEtcd(t, writeFakeEtcd(t, "3.6.99", "false"), members...)
	waitForVersionAllowed(t, c, "3.6.99")
	lab.RequireFailure(t, c.RunCLI("restart", "--yes"), "did not come back")
	installEtcd(t, lab.OlderEtcdPath(t, "3.6"), members...)
	c.WaitSameMembers(before)
	if restartCount := countSteps(c, "step-out"); restartCount != 1 {
		t.Errorf("%d members were stopped", restartCount)
	}
}

func TestDowngradeAllowedAfterEtcdEnablesIt(t *testing.T) {
	c := planClusterWithEtcdSymlinks(t, lab.BuildEtcd(t), lab.ClusterOptions{}, longElectionTimeout...)
	c.Start(c.Agents...)
	traffic := c.StartTraffic()
	installEtcd(t, lab.OlderEtcdPath(t, "3.6"), c.Agents...)
	waitForVersionRejected(t, c, reason.VersionOlderThanData, "first run `etcdctl downgrade enable 3.6`")
	lab.WaitUntil(t, "etcd to allow a downgrade", func() error { return runEtcdctl(t, c, "downgrade enable 3.6").Err() })
	waitForVersionAllowed(t, c, "3.6")
	c.MustRunOperation("restart")
	c.WaitForStatus("3.6", hasVersion("3.6"))
	traffic.Verify()
}

func TestMaintenanceWorksOnEtcd35(t *testing.T) {
	c := planClusterWithEtcdSymlinks(t, lab.OlderEtcdPath(t, "3.5"), lab.ClusterOptions{Machines: 4}, "--experimental-compact-hash-check-time=1s")
	c.Start(c.Agents...)
	writeLargeValues(t, c, 8)
	deleteLargeValues(t, c)
	c.MustRunOperation("defrag")
	c.WaitForStatus("small files", func(s admin.Status) bool {
		return isHealthyAndAllMatch(s, func(m admin.MemberStatus) bool { return m.DBSize < 4*mebibyte })
	})
	provokeCorruptAlarm(t, c)
}
