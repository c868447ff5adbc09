// Package etcd runs etcd as a child process, inspects its data directory, and makes the admin calls that the agent
// needs. It contains no decision logic.
package etcd

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/quorate-io/quorate/internal/atomicfile"
	"github.com/quorate-io/quorate/internal/cluster"
)

// DataDir is the path of etcd's data directory.
type DataDir string

// Identity holds the cluster ID and member ID of the Raft log in a data directory.
type Identity struct {
	Cluster cluster.ID `json:"cluster"`
	Member  cluster.ID `json:"member"`
}

func (d DataDir) memberDir() string { return datadir.ToMemberDir(string(d)) }

// DatabasePath returns the path of the database file.
func (d DataDir) DatabasePath() string { return datadir.ToBackendFileName(string(d)) }

// ReadDatabaseSize returns the size in bytes of the database file, or zero if it cannot be read.
func (d DataDir) ReadDatabaseSize() int64 {
	info, err := os.Stat(d.DatabasePath())
	if err != nil {
		return 0
	}
	return info.Size()
}

// markerPath returns the path of a file next to the WAL, so that whatever deletes the WAL deletes it too. The file
// distinguishes a directory that etcd has not yet written from one that was emptied later.
func (d DataDir) markerPath() string { return filepath.Join(d.memberDir(), "prepared") }

// Prepare creates the member directory and the marker file for a member's first start.
func (d DataDir) Prepare() error {
	if err := atomicfile.MkdirAll(d.memberDir(), 0o700); err != nil {
		return err
	}
	return atomicfile.WriteFile(d.markerPath(), nil, 0o600)
}

// MoveDataFrom moves the data in from into d, which must be prepared. It moves the WAL last, and can be called again
// after a crash.
func (d DataDir) MoveDataFrom(from DataDir) error {
	for _, subdir := range []func(string) string{datadir.ToSnapDir, datadir.ToWALDir} {
		if _, err := os.Stat(subdir(string(d))); err == nil {
			continue
		}
		if err := atomicfile.Rename(subdir(string(from)), subdir(string(d))); err != nil {
			return err
		}
	}
	return nil
}

// ReadState classifies the contents of d. Only a WAL proves that etcd has started, because etcd creates the other files
// before it validates its flags.
func (d DataDir) ReadState() cluster.DataState {
	switch files, err := d.listWALFiles(); {
	case len(files) > 0:
		return cluster.DataWritten
	case !errors.Is(err, fs.ErrNotExist):
		return cluster.DataUnreadable
	}
	switch _, err := os.Stat(d.markerPath()); {
	case err == nil:
		return cluster.DataPrepared
	case errors.Is(err, fs.ErrNotExist):
		return cluster.DataNone
	}
	return cluster.DataUnreadable
}

// detectCorruption describes provable corruption in the files of a stopped etcd, or returns "". An unreadable file is
// not proof.
func (d DataDir) detectCorruption() string {
	if _, err := d.ReadIdentity(); err != nil && d.ReadState() == cluster.DataWritten {
		if _, unreadable := errors.AsType[*fs.PathError](err); !unreadable {
			return "its WAL header is damaged"
		}
	}
	if _, err := InspectDatabase(d.DatabasePath()); errors.Is(err, errTruncated) {
		return "its database is truncated"
	}
	return ""
}

// measureDatabaseSize returns the size in bytes of the database, plus any copy that is being received or rewritten.
func (d DataDir) measureDatabaseSize() int64 {
	entries, _ := os.ReadDir(datadir.ToSnapDir(string(d)))
	var total int64
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			total += info.Size()
		}
	}
	return total
}

// ReadStorageMinorVersion returns the etcd minor version of a stopped member's data. It returns zero if the database
// records none, which leaves the version check to etcd.
func (d DataDir) ReadStorageMinorVersion() (minor int) {
	db, _ := InspectDatabase(d.DatabasePath())
	return db.minor
}

// HasCorruptAlarm reports whether the database of a stopped etcd holds a CORRUPT alarm for member.
func (d DataDir) HasCorruptAlarm(member cluster.ID) bool {
	db, _ := InspectDatabase(d.DatabasePath())
	return slices.Contains(db.corruptMembers, member)
}
