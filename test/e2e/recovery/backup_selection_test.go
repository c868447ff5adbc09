package recovery_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/test/lab"
)

func TestRestoreLatestSelectsOwnBackupInSharedStore(t *testing.T) {
	c := startLoopbackCluster(t, false, lab.ClusterOptions{Size: 1})
	store, snapshot := t.TempDir(), []byte(readFile(t, saveSnapshot(t, c)))
	addBackup := func(domain, suffix string) string {
		name := domain + "/20270104T120000.000Z_g1_k3xq7m2p_6cf20ce84b4e0068_r1_scheduled" + suffix
		lab.NoError(t, os.MkdirAll(filepath.Join(store, domain), 0o700))
		lab.NoError(t, os.WriteFile(filepath.Join(store, name), snapshot, 0o600))
		return name
	}
	runDryRun := func(args ...string) lab.Result {
		return c.RunCLI(append([]string{"restore", "latest", "--backup", "file://" + store, "--force", "--dry-run"}, args...)...)
	}
	checkSelected := func(result lab.Result, name string) {
		t.Helper()
		if result.Code != 0 || !strings.Contains(result.Stdout, "from "+name) {
			t.Errorf("want a plan to restore %s, got %s", name, result)
		}
	}

	other := addBackup("staging.test", ".db.zst")
	lab.RequireFailure(t, runDryRun(), "no backups of "+c.Naming.Domain, "only of staging.test")
	checkSelected(runDryRun("--domain", "staging.test"), other)
	own := addBackup(c.Naming.Domain, ".db.zst")
	checkSelected(runDryRun(), own)

	// A dry run reads the backup.
	snapshot[9000] ^= 1
	addBackup("damaged.test", ".db.zst")
	lab.RequireFailure(t, runDryRun("--domain", "damaged.test"), "truncated or altered")

	addBackup("locked.test", ".db.zst.age")
	lab.RequireFailure(t, runDryRun("--domain", "locked.test"), "is encrypted", "--identity")
}
