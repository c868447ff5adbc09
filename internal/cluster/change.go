package cluster

import "net/netip"

// Source is the data from which a new generation starts.
type Source string

// The sources of `reset`, `restore` and `recover`.
const (
	SourceEmpty     Source = "empty"
	SourceBackup    Source = "backup"
	SourceLocalData Source = "local-data"
)

// Change is one attempt to replace a cluster with a new generation. Package recovery has the protocol.
type Change struct {
	// Next is the complete record of the new cluster.
	Next Record `json:"next"`
	// Replaces is the cluster that the participating agents belong to. It is zero if they know of none.
	Replaces Identity `json:"replaces,omitzero"`
	Source   Source   `json:"source"`
	// Committer is the agent that runs the takeover check and commits Next.
	Committer netip.AddrPort `json:"committer"`
	// Force allows replacing a cluster that serves or can regain quorum, and a takeover that cannot be checked.
	Force bool `json:"force,omitempty"`
	// Abandons is the ID of a cluster whose rejection of the takeover is ignored.
	Abandons ID `json:"abandons,omitempty"`
}

// RestoreImage describes etcd data that an agent has staged as one initial member of a new generation.
// It has no effect until that generation is committed.
type RestoreImage struct {
	// Token is the new cluster's token.
	Token string `json:"token"`
	Slot  Slot   `json:"slot"`
	// Revision is the source's last revision, before the bump.
	Revision int64 `json:"revision"`
	// DatabaseBytes is the size of the database file.
	DatabaseBytes int64 `json:"databaseBytes,omitempty"`
}

// StageRequest asks an agent to stage a RestoreImage for a Change that it has prepared.
type StageRequest struct {
	Change Change `json:"change"`
	Slot   Slot   `json:"slot"`
	// CopyFrom is an agent whose staged image is to be copied. If it is not valid, the agent reads Change.Source.
	CopyFrom netip.AddrPort `json:"copyFrom,omitzero"`
	// Backup is a name in the agent's store. If it is empty with SourceBackup, the backup's content follows the request.
	Backup string `json:"backup,omitempty"`
	// Identities is the text of an age identity file. It is never stored.
	Identities string `json:"identities,omitempty"`
	// Candidate is the data to read with SourceLocalData.
	Candidate RecoveryCandidate `json:"candidate,omitzero"`
	// MinRevision is the highest revision that any client may have seen.
	MinRevision int64 `json:"minRevision"`
	// MaxDatabaseBytes is the largest database that every initial member can take. Staging stops beyond it.
	MaxDatabaseBytes int64 `json:"maxDatabaseBytes"`
}

// RecoveryCandidate describes one etcd data directory from which a cluster could be recovered.
type RecoveryCandidate struct {
	Identity Identity    `json:"identity"`
	Member   ID          `json:"member"`
	Slot     Slot        `json:"slot"`
	Position LogPosition `json:"position"`
	// QuarantinePath is empty for the data of the agent's current member.
	QuarantinePath string `json:"aside,omitempty"`
	// HasCorruptAlarm is set if a CORRUPT alarm names Member.
	HasCorruptAlarm bool `json:"blamed,omitempty"`
	// DatabaseBytes is the size of the database file.
	DatabaseBytes int64 `json:"databaseBytes,omitempty"`
}
