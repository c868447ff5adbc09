package etcd

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/server/v3/storage"

	"github.com/quorate-io/quorate/internal/cluster"
)

// buildMaintenanceArgs returns the default maintenance flags. Each is omitted if l.Flags configures the same setting.
func (l LaunchConfig) buildMaintenanceArgs() []string {
	var args []string
	addDefault := func(arg string, substrings ...string) {
		if !containsAnySubstring(l.Flags, substrings...) {
			args = append(args, arg)
		}
	}
	// kube-apiserver keeps 5 to 10 minutes of history, so it always compacts before this does.
	addDefault("--auto-compaction-retention=1h", compactionFlagPrefix)

	// Of etcd's three corruption checks, only this one never raises an alarm on a healthy member. The others assume
	// that the requesting member's data is correct. Early patches of 3.5 lack it, or raise false alarms.
	version := cluster.ParseVersion(l.Binary.Version)
	hashCheck, prefix := "--feature-gates=CompactHashCheck=true", "--"
	if version.Minor == 5 {
		hashCheck, prefix = "--experimental-compact-hash-check-enabled", "--experimental-"
	}
	if version.Compare(cluster.MinUpgradeVersion(5)) >= 0 {
		addDefault(hashCheck, "compact-hash-check-enabled", "CompactHashCheck")
	}
	if l.Defragment {
		// etcd then defragments its database before it serves.
		addDefault(prefix+"bootstrap-defrag-threshold-megabytes=1", "bootstrap-defrag-threshold")
	}
	return args
}

const compactionFlagPrefix = "auto-compaction-"

func containsAnySubstring(flags []string, substrings ...string) bool {
	return slices.ContainsFunc(substrings, func(substring string) bool { return strings.Contains(strings.Join(flags, " "), substring) })
}

// HasCompactionFlag reports whether flags configure auto-compaction.
func HasCompactionFlag(flags []string) bool { return containsAnySubstring(flags, compactionFlagPrefix) }

// ParseQuota returns the database size limit in bytes under flags, which etcd has already validated.
func ParseQuota(flags []string) int64 {
	var quota int64
	for i, flag := range flags {
		if name, value, hasValue := strings.Cut(strings.TrimLeft(flag, "-"), "="); name == "quota-backend-bytes" {
			if !hasValue && i+1 < len(flags) {
				value = flags[i+1]
			}
			quota, _ = strconv.ParseInt(value, 0, 64)
		}
	}
	switch {
	case quota < 0:
		return math.MaxInt64
	case quota == 0:
		return storage.DefaultQuotaBytes
	}
	return quota
}
