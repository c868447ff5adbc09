package backup_test

import (
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/test/lab"
)

func TestBackupSkipsAgentWithoutRecipients(t *testing.T) {
	t.Parallel()
	key, err := age.GenerateHybridIdentity()
	lab.NoError(t, err)
	c := lab.NewLoopback(t).PlanCluster(lab.ClusterOptions{Flags: []string{"--backup", "file://" + t.TempDir()}})
	// Only the last slot encrypts, so an agent that does not is asked first.
	c.Agents[2].Argv = append(c.Agents[2].Argv, "--backup-recipients", key.Recipient().String())
	for _, a := range c.Agents {
		a.Start()
	}
	warnings := c.WaitHealthy().Warnings
	if len(warnings) != 2 || !strings.Contains(warnings[0], c.Agents[0].Host.IP.String()+" takes no backups") {
		t.Errorf("got %q", warnings)
	}
	lab.WaitUntil(t, "a backup", func() error { return c.RunCLI("backup", "now").Err() })
	for _, b := range decodeOutput[[]cluster.Backup](t, c.RunCLI("backup", "list", "-o", "json")) {
		if !b.Encrypted {
			t.Errorf("%s is not encrypted", b.Name)
		}
	}
}
