package etcd

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/quorate-io/quorate/internal/cluster"
)

// lockTimeout is short, because an etcd that has a database open holds its lock until it exits.
const lockTimeout = 100 * time.Millisecond

// Database is the metadata of an etcd database file.
type Database struct {
	Revision int64
	// appliedIndex is the index of the last Raft entry applied to the database.
	appliedIndex uint64
	// minor is the minor version of the etcd that wrote the database, or zero if none is recorded.
	minor int
	// corruptMembers are the members named by the database's CORRUPT alarms.
	corruptMembers []cluster.ID
}

// InspectDatabase reads the metadata of the database at path, which no etcd may have open. It does not check every
// page.
func InspectDatabase(path string) (Database, error) {
	var db Database
	err := viewDatabase(path, func(tx *bbolt.Tx) error {
		keys, meta := tx.Bucket(schema.Key.Name()), tx.Bucket(schema.Meta.Name())
		if keys == nil || meta == nil {
			return errors.New("it has none of etcd's buckets")
		}
		newest, _ := keys.Cursor().Last()
		db.Revision = int64(max(1, decodeUint64(newest), decodeUint64(meta.Get(schema.ScheduledCompactKeyName)), decodeUint64(meta.Get(schema.FinishedCompactKeyName))))
		db.appliedIndex = decodeUint64(meta.Get(schema.MetaConsistentIndexKeyName))
		db.minor = parseMinorVersion(meta.Get(schema.MetaStorageVersionName))
		// In a downgrade the cluster's version drops first, and the storage follows.
		if bucket := tx.Bucket(schema.Cluster.Name()); bucket != nil {
			db.minor = max(db.minor, parseMinorVersion(bucket.Get(schema.ClusterClusterVersionKeyName)))
		}
		if alarms := tx.Bucket(schema.Alarm.Name()); alarms != nil {
			return alarms.ForEach(db.recordAlarm)
		}
		return nil
	})
	return db, err
}

func (db *Database) recordAlarm(key, _ []byte) error {
	var alarm pb.AlarmMember
	err := proto.Unmarshal(key, &alarm)
	if alarm.GetAlarm() == pb.AlarmType_CORRUPT {
		db.corruptMembers = append(db.corruptMembers, cluster.ID(alarm.GetMemberID()))
	}
	return err
}

// decodeUint64 decodes an index, or the main part of a revision. It returns 0 if stored is shorter than 8 bytes.
func decodeUint64(stored []byte) uint64 {
	if len(stored) < 8 {
		return 0
	}
	return binary.BigEndian.Uint64(stored)
}

func parseMinorVersion(stored []byte) int { return cluster.ParseVersion(string(stored)).Minor }

// CheckCompatibility returns an error if b cannot open db because of its version.
func (b Binary) CheckCompatibility(db Database) error {
	switch {
	case db.minor > b.minor:
		return fmt.Errorf("the data is from etcd 3.%d, which etcd %s cannot open: run the agents with etcd 3.%[1]d", db.minor, b.Version)
	case db.minor != 0 && db.minor < 4:
		return fmt.Errorf("the data is from etcd 3.%d, and no etcd that Quorate runs can open it: upgrade its cluster to 3.4 and take another snapshot, "+
			"or copy the keys with `etcdctl make-mirror`", db.minor)
	case db.minor != 0 && db.minor < b.minor-1:
		return fmt.Errorf("the data is from etcd 3.%d, and etcd upgrades one minor version at a time, so %s cannot open it: "+
			"run the agents with an --etcd-binary of 3.%d first, and upgrade afterwards", db.minor, b.Version, db.minor+1)
	}
	return nil
}

var errTruncated = errors.New("the file is truncated")

// viewDatabase calls read in a read-only transaction. It converts bbolt's panics and memory faults on corrupt data into
// errors.
func viewDatabase(path string, read func(*bbolt.Tx) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recovered := recover(); recovered != nil {
			err = fmt.Errorf("%v", recovered)
		}
		switch _, unreadable := errors.AsType[*fs.PathError](err); {
		case errors.Is(err, bolterrors.ErrTimeout):
			err = fmt.Errorf("an etcd still has %s open", path)
		case err != nil && !unreadable:
			err = fmt.Errorf("the database is damaged: %w", err)
		}
	}()
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: lockTimeout})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		if info.Size() < tx.Size() {
			return errTruncated
		}
		return read(tx)
	})
}
