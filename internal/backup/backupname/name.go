// Package backupname formats, parses and resolves the names of backups. It is separate from package backup so that the
// operator links no cloud SDK.
package backupname

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

const (
	timeLayout        = "20060102T150405.000Z"
	clusterPrefixExpr = `[a-z0-9][a-z0-9._-]*`
)

// A backup's name holds all its metadata, so that a listing needs neither a key nor a download:
// PREFIX/TIME_gGENERATION_LINEAGE_CLUSTERID_rREVISION_REASON.db.zst, plus .age if it is encrypted.
var (
	clusterPrefixPattern = regexp.MustCompile(`^` + clusterPrefixExpr + `$`)
	namePattern          = regexp.MustCompile(`^` + clusterPrefixExpr + `/(\d{8}T\d{6}\.\d{3}Z)_g(\d+)_([A-Za-z0-9-]*)_([0-9a-f]+)_r(\d+)_([a-z]+)\.db\.zst(\.age)?$`)
)

// IsClusterPrefix reports whether text may be the part of a name before the slash.
func IsClusterPrefix(text string) bool { return clusterPrefixPattern.MatchString(text) }

// Format returns the name of b under clusterPrefix.
func Format(clusterPrefix string, b cluster.Backup) string {
	name := fmt.Sprintf("%s/%s_g%d_%s_%s_r%d_%s.db.zst", clusterPrefix, b.TakenAt.UTC().Format(timeLayout), b.Generation, b.Lineage, b.ClusterID, b.Revision, b.Reason)
	if b.Encrypted {
		name += ".age"
	}
	return name
}

// Parse returns the metadata in name, which must have a cluster prefix.
func Parse(name string) (b cluster.Backup, ok bool) {
	parts := namePattern.FindStringSubmatch(name)
	if parts == nil {
		return b, false
	}
	takenAt, timeErr := time.Parse(timeLayout, parts[1])
	generation, generationErr := strconv.ParseUint(parts[2], 10, 64)
	revision, revisionErr := strconv.ParseInt(parts[5], 10, 64)
	b = cluster.Backup{
		Name: name, TakenAt: takenAt, Generation: cluster.Generation(generation), Lineage: parts[3],
		Revision: revision, Reason: cluster.BackupReason(parts[6]), Encrypted: parts[7] != "",
	}
	idErr := b.ClusterID.UnmarshalText([]byte(parts[4]))
	return b, errors.Join(timeErr, generationErr, revisionErr, idErr) == nil
}

// IsName reports whether text has the syntax of a backup name, with or without its cluster prefix.
func IsName(text string) bool {
	return namePattern.MatchString(text) || namePattern.MatchString("prefix/"+text)
}
