package agent

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/host"
	"github.com/quorate-io/quorate/internal/plan/backups"
)

func TestOpenBackupOfOtherClusterRequiresAccess(t *testing.T) {
	const name = "other.test/20270104T120000.000Z_g1_k3xq7m2p_6cf20ce84b4e0068_r1_scheduled.db.zst"
	dir := t.TempDir()
	store, err := backup.Open("file://" + dir)
	if err := errors.Join(err, os.Mkdir(filepath.Join(dir, "other.test"), 0o700), os.WriteFile(filepath.Join(dir, name), nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	for _, isAllowed := range []bool{true, false} {
		a := newAgent(host.Config{Naming: cluster.DefaultNaming("own.test"), Backup: store}, slog.New(slog.DiscardHandler))
		a.published.Store(&publication{backupAccess: backups.Access{MayReadOtherClusters: isAllowed}})
		content, err := a.openBackup(t.Context(), name)
		if err == nil {
			content.Close()
		}
		if (err == nil) != isAllowed {
			t.Errorf("MayReadOtherClusters %t: %v", isAllowed, err)
		}
	}
}
