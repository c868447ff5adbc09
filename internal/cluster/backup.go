package cluster

import (
	"cmp"
	"slices"
	"time"
)

// Backup describes one snapshot in a store. For a plain snapshot file, only Revision and Bytes are set.
type Backup struct {
	Name       string     `json:"name"`
	TakenAt    time.Time  `json:"takenAt"`
	Generation Generation `json:"generation"`
	Lineage    string     `json:"lineage"`
	ClusterID  ID         `json:"clusterID"`
	Revision   int64      `json:"revision"`
	// Bytes is the stored size.
	Bytes     int64        `json:"bytes"`
	Encrypted bool         `json:"encrypted,omitempty"`
	Reason    BackupReason `json:"reason,omitempty"`
}

// BackupReason is why a backup was taken: one word in lower case.
type BackupReason string

// The backup reasons. Retention keeps a backup longer if its reason is not BackupScheduled.
const (
	BackupScheduled BackupReason = "scheduled"
	BackupManual    BackupReason = "manual"
	BackupUpgrade   BackupReason = "upgrade"
	BackupRecovery  BackupReason = "recovery"
)

// Backups is an agent's latest observation of the --backup store.
type Backups struct {
	// Listed is set once a listing has succeeded. Until then, empty fields do not show that the store is empty.
	Listed bool `json:"listed,omitempty"`
	// Missing means that the store's directory does not exist, which may be caused by a late mount.
	Missing bool `json:"missing,omitempty"`
	// ListError is why the last listing failed.
	ListError string `json:"listError,omitempty"`
	// Latest is the LatestBackup, or nil if the store holds none.
	Latest *Backup `json:"latest,omitempty"`

	// Seen is this generation's newest backup in this agent's listing. Last is the newest Seen of all the cluster's
	// agents.
	Seen *Backup `json:"seen,omitempty"`
	Last *Backup `json:"last,omitempty"`
	// Stale means that Last is too old, or has been nil for too long.
	Stale bool `json:"stale,omitempty"`
	// Taking is set while this agent takes a backup.
	Taking bool `json:"taking,omitempty"`
	// Error is why the last backup, or the pruning after it, failed. Failures counts the failed backups since Last.
	Error    string `json:"error,omitempty"`
	Failures int    `json:"failures,omitempty"`
}

// Problem returns ListError, else Error. It is empty if the store works.
func (b Backups) Problem() string { return cmp.Or(b.ListError, b.Error) }

// LatestBackup returns the backup to restore, or nil if there is none. It compares generations within a lineage and
// revisions within a cluster. Clocks can be wrong, so TakenAt only chooses the lineage and breaks ties.
func LatestBackup(backups []Backup) *Backup {
	latest := NewestBackup(backups)
	for _, b := range backups {
		relation := b.Identity().RelationTo(latest.Identity())
		if relation == Newer || (relation == Conflicting && b.TakenAt.After(latest.TakenAt)) {
			latest = &b
		}
	}
	for _, b := range backups {
		if b.Identity().Is(latest.Identity()) && cmp.Or(cmp.Compare(b.Revision, latest.Revision), b.TakenAt.Compare(latest.TakenAt)) > 0 {
			latest = &b
		}
	}
	return latest
}

// NewestBackup returns the backup with the latest TakenAt, or nil if there is none.
func NewestBackup(backups []Backup) *Backup {
	if len(backups) == 0 {
		return nil
	}
	return new(slices.MaxFunc(backups, func(a, b Backup) int { return a.TakenAt.Compare(b.TakenAt) }))
}

// HasLaterDataThan reports whether b is of a later generation than other, or of the same cluster with a higher revision.
func (b Backup) HasLaterDataThan(other Backup) bool {
	relation := b.Identity().RelationTo(other.Identity())
	return relation == Newer || (relation == Same && b.Revision > other.Revision)
}

// LogPosition is the end of a member's raft log, whether or not it is committed.
type LogPosition struct {
	// Term and Index are those of the last entry in its log.
	Term  uint64 `json:"term"`
	Index uint64 `json:"index"`
}
