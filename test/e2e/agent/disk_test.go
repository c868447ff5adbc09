package agent_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

func overwriteFile(t *testing.T, pattern string, offset int64, length int) {
	t.Helper()
	paths, _ := filepath.Glob(pattern)
	if len(paths) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	file, err := os.OpenFile(paths[0], os.O_WRONLY, 0)
	if err == nil {
		defer file.Close()
		_, err = file.WriteAt(bytes.Repeat([]byte{0x5a}, length), offset)
	}
	lab.NoError(t, err)
}

func TestDamagedDiskIsReplacedAndQuarantined(t *testing.T) {
	for name, damage := range map[string]func(*testing.T, string){
		"corrupt WAL":        func(t *testing.T, member string) { overwriteFile(t, member+"/wal/*.wal", 700, 16) },
		"corrupt database":   func(t *testing.T, member string) { overwriteFile(t, member+"/snap/db", 0, 8192) },
		"corrupt WAL header": func(t *testing.T, member string) { overwriteFile(t, member+"/wal/*.wal", 0, 4096) },
		"truncated database": func(t *testing.T, member string) { lab.NoError(t, os.Truncate(member+"/snap/db", 20480)) },
		"deleted WAL": func(t *testing.T, member string) {
			lab.NoError(t, os.RemoveAll(member+"/wal"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, _ := planLoopbackCluster(t, lab.ClusterOptions{})
			c.Start(c.Agents...)
			w := c.StartWriter()
			w.WaitForWrites(200) // so that the database has pages to lose
			_, followers := c.WaitForRoles()
			target, before := followers[0], c.WaitHealthy()

			target.Process.Kill()
			damage(t, filepath.Join(target.EtcdDir(), "member"))
			target.Start()

			after := waitForReplacement(t, c, before, findSlot(t, before, target))
			if len(after.Quarantined) != 1 {
				t.Fatalf("status does not list the quarantined data:\n%s", after.Text())
			}
			if _, err := os.Stat(filepath.Join(after.Quarantined[0].Path, "etcd/member/snap/db")); err != nil {
				t.Fatal(err)
			}
			w.WaitAndVerify()
		})
	}
}

func TestAgentExitsWhenDataDirIsEmptied(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{})
	c.Start(c.Agents...)
	w := c.StartWriter()
	_, followers := c.WaitForRoles()
	target, before := followers[0], c.WaitHealthy()

	lab.NoError(t, os.Rename(target.DataDir, target.DataDir+".gone"))
	if code := target.Process.Wait(); code != 1 || !strings.Contains(target.Process.Output(), "emptied or unmounted") {
		t.Fatalf("exit status %d", code)
	}
	target.Start()
	waitForReplacement(t, c, before, findSlot(t, before, target))
	w.WaitAndVerify()
}

func TestClonedDiskDoesNotStartEtcd(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{Machines: 4})
	c.Start(c.Agents[:3]...)
	w, before, clone := c.StartWriter(), c.WaitHealthy(), c.Agents[3]

	original := c.FindAgent(before.Members[1])
	original.Process.Freeze()
	err := os.CopyFS(clone.DataDir, os.DirFS(original.DataDir))
	original.Process.Unfreeze()
	lab.NoError(t, err)
	clone.Start()

	clone.Process.WaitForLoggedCause(reason.DiskIsCopy)
	if strings.Contains(clone.Process.Output(), "step=start-etcd") {
		t.Fatal("the clone started etcd")
	}
	if after := c.WaitSameMembers(before); after.Members[1].Machine != before.Members[1].Machine {
		t.Fatalf("the slot moved to the clone:\n%s", after.Text())
	}
	w.WaitAndVerify()
}

func TestEtcdIsRestartedAndExitsWithAgent(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{Size: 1})
	c.Start(c.Agents...)
	w, before, a := c.StartWriter(), c.WaitHealthy(), c.Agents[0]

	a.Process.SignalChildren(syscall.SIGKILL)
	a.Process.WaitForOutput("etcd exited")
	w.WaitForWrites(5)

	a.Process.Signal(syscall.SIGKILL)
	a.Process.Wait()
	a.Start() // fails if the old etcd still has its ports open
	c.WaitSameMembers(before)
	w.WaitAndVerify()
}

// The flag parses, so only etcd itself rejects it, on every machine at once.
func TestInvalidEtcdFlagIsNotTreatedAsCorruption(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{Machines: 4, Flags: []string{"--replace-after", "2s"}})
	c.Start(c.Agents[:3]...)
	w, before := c.StartWriter(), c.WaitHealthy()

	for _, a := range c.Agents[:3] {
		a.Process.Kill()
	}
	for _, a := range c.Agents[:3] {
		validArgv := a.Argv
		a.Argv = slices.Concat(validArgv, []string{"--", "--heartbeat-interval=900"})
		a.Start()
		a.Argv = validArgv
	}
	c.WaitForStatus("every member to say why it exits", func(s admin.Status) bool { return strings.Count(s.Summary, "--election-timeout") == 3 })
	for _, a := range c.Agents[:3] {
		a.Process.Stop()
		a.Start()
	}
	if after := c.WaitSameMembers(before); len(after.Quarantined) > 0 {
		t.Fatalf("data was quarantined:\n%s", after.Text())
	}
	w.WaitAndVerify()
}

// The state that an agent stored in format 1 must load in every later release.
func TestPersistentStateFormat1Loads(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{Insecure: true})
	a := c.Agents[0]
	lab.NoError(t, os.CopyFS(a.DataDir, os.DirFS("testdata/format-1")))
	// The member locations must use this test's addresses.
	text, err := os.ReadFile(filepath.Join(a.DataDir, "agent.json"))
	lab.NoError(t, err)
	addressReplacer := strings.NewReplacer("192.0.2.1:", c.Agents[0].Host.IP.String()+":", "192.0.2.2:", c.Agents[1].Host.IP.String()+":", "192.0.2.3:", c.Agents[2].Host.IP.String()+":")
	a.Host.WriteFile("data/agent.json", addressReplacer.Replace(string(text)))
	a.Start()

	status := c.WaitForStatus("no quorum", func(s admin.Status) bool { return s.Cause.Has(reason.NoQuorum, reason.QuorumLost) })
	if got := strings.Join(memberIDs(status), " "); got != "a1 b2 c3" || status.Generation != 4 || !status.Paused || status.ClusterID != 0xc1d || status.Members[0].Problem != "has lost its data" {
		t.Fatalf("members %s in\n%s", got, status.Text())
	}
}
