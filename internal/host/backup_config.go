package host

import (
	"time"

	"github.com/quorate-io/quorate/internal/backup"
)

// BackupConfig is the settings that go with --backup.
type BackupConfig struct {
	Every      time.Duration
	Recipients backup.Recipients
	// Keep is nil if no backup is ever deleted.
	Keep *backup.Retention
}
