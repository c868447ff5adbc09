package admin

import (
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
)

func TestStatusSaysWhetherTheLastBackupIsEncrypted(t *testing.T) {
	for want, encrypted := range map[string]bool{", encrypted)": true, ", not encrypted)": false} {
		if got := (BackupStatus{Last: &cluster.Backup{Encrypted: encrypted}}).describe(); !strings.HasSuffix(got, want) {
			t.Errorf("got %q, want it to end in %q", got, want)
		}
	}
}
