//go:build lab

package recovery_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

func TestRecoverRefusedOnPartitionedFollowerWithUnmountedStore(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	c := l.PlanCluster(lab.ClusterOptions{})
	share := t.TempDir()
	for _, a := range c.Agents {
		lab.NoError(t, os.Symlink(share, a.Host.Path("mnt")))
		a.Argv = append(a.Argv, "--backup", "file://"+a.Host.Path("mnt/etcd"))
	}
	c.Start(c.Agents...)
	putKey(t, c, "before")
	takeBackup(t, c)
	leader, followers := c.WaitForRoles()
	minority, majority := *c, *c
	minority.Operator, minority.Agents, majority.Agents = l.AddHost("second-operator"), followers[:1], []*lab.Agent{leader, followers[1]}
	a := followers[0]
	a.Host.Kill()
	// A dangling symlink rejects mkdir, as a mount point that root owns does for another user.
	lab.NoError(t, errors.Join(os.Remove(a.Host.Path("mnt")), os.Symlink(a.Host.Path("unmounted/share"), a.Host.Path("mnt"))))
	l.Partition(minority.Hosts(), majority.Hosts())
	a.Start()
	putKey(t, &majority, "acknowledged")
	lab.WaitUntil(t, "the follower's agent to plan a recovery", func() error { return minority.RunCLI("recover", "--dry-run").Err() })
	lab.RequireFailure(t, minority.RunCLI("recover", "--yes"), "cannot be checked whether the cluster is alive")
	l.ClearFaults()
	requireKeys(t, c, "before", "acknowledged")
}

func TestRestoreOutranksGenerationThatHasNoBackup(t *testing.T) {
	t.Parallel()
	store := t.TempDir()
	c := lab.NewLoopback(t).PlanCluster(lab.ClusterOptions{Flags: []string{"--backup", "file://" + store}})
	wipeAndStart(c.Agents...)
	c.WaitHealthy()
	putKey(t, c, "backed up")
	takeBackup(t, c)
	c.MustRunOperation("restore", "latest", "--force")
	c.MustRunOperation("restore", "latest", "--force")
	takeBackup(t, c)
	for _, a := range c.Agents {
		a.Host.Kill()
	}
	// The machines were lost before the first uploads of generations 2 and 3 had finished.
	unfinished, err := filepath.Glob(store + "/*/*_g[23]_*")
	lab.NoError(t, err)
	for _, path := range unfinished {
		lab.NoError(t, os.Remove(path))
	}
	wipeAndStart(c.Agents...)
	c.WaitForCause(reason.BackupsExist)
	lab.RequireFailure(t, c.RunCLI("restore", "latest", "--yes"), "generation 2 has been taken")
	lab.RequireContains(t, c.MustRunOperation("restore", "latest"), "Generation 4 is serving")
	requireKeys(t, c, "backed up")
}
