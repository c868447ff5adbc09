package etcd

import (
	"math"
	"strings"
	"testing"
)

func TestMaintenanceArgsRespectVersionAndUserFlags(t *testing.T) {
	const compact, gate = "--auto-compaction-retention=1h", "--feature-gates=CompactHashCheck=true"
	for _, c := range []struct{ version, userFlags, want string }{
		{"3.7.4", "", compact + " " + gate},
		{"3.6.17", "--feature-gates=LeaseCheckpoint=true", compact + " " + gate},
		{"3.5.36", "", compact + " --experimental-compact-hash-check-enabled"},
		{"3.5.4", "", compact},
		{"3.7.4", "--auto-compaction-retention 0", gate},
		{"3.7.4", "-auto-compaction-mode=revision", gate},
		{"3.7.4", "--feature-gates CompactHashCheck=false", compact},
		{"3.6.17", "--experimental-compact-hash-check-enabled=false", compact},
	} {
		launch := LaunchConfig{Binary: Binary{Version: c.version}, Flags: strings.Fields(c.userFlags)}
		if got := strings.Join(launch.buildMaintenanceArgs(), " "); got != c.want {
			t.Errorf("version %s with flags %q: got %q, want %q", c.version, c.userFlags, got, c.want)
		}
	}
}

func TestParseQuotaMatchesEtcd(t *testing.T) {
	for flags, want := range map[string]int64{
		"": 2 << 30, "--quota-backend-bytes=0": 2 << 30, "--quota-backend-bytes -1": math.MaxInt64,
		"-quota-backend-bytes 0x100": 256, "--quota-backend-bytes=1 --snapshot-count 5 --quota-backend-bytes=2": 2,
	} {
		if got := ParseQuota(strings.Fields(flags)); got != want {
			t.Errorf("ParseQuota(%q) = %d, want %d", flags, got, want)
		}
	}
}
