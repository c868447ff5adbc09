package etcd

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/quorate-io/quorate/internal/atomicfile"
	"github.com/quorate-io/quorate/internal/cluster"
)

// RevisionBump keeps revisions increasing across a restore. It covers a week of lost writes at 1,500 per second.
const RevisionBump = 1_000_000_000

// A generated WAL begins with a snapshot at this index and term. No earlier entry exists, so every joining member is
// sent the database.
const firstIndex, firstTerm uint64 = 1, 1

// ImageSpec names one initial member of a new cluster.
type ImageSpec struct {
	Naming cluster.Naming
	Record cluster.Record
	Slot   cluster.Slot
}

// checkImageSource returns the membership for spec, and the metadata of the database at dbPath, if b can open it.
func checkImageSource(b Binary, dbPath string, target DataDir, spec ImageSpec) (config bootstrapConfig, db Database, err error) {
	if state := target.ReadState(); state == cluster.DataWritten || state == cluster.DataUnreadable {
		return config, db, fmt.Errorf("%s is not empty", target)
	}
	if db, err = InspectDatabase(dbPath); err != nil {
		return config, db, err
	}
	if err := b.CheckCompatibility(db); err != nil {
		return config, db, err
	}
	var initialMembers []string
	for _, slot := range spec.Record.ListImageSlots() {
		initialMembers = append(initialMembers, spec.Naming.SlotName(slot)+"="+spec.Naming.PeerURL(slot))
	}
	config, err = newBootstrapConfig(spec.Naming.SlotName(spec.Slot), strings.Join(initialMembers, ","), spec.Record.Token)
	return config, db, err
}

// CreateRestoreImage turns the database at dbPath into the data directory target of one initial member of a new
// cluster, whose revision is RevisionBump above both the database's and minRevision. It returns the database's revision
// before that. It moves dbPath, which must be on the same file system. The WAL is created last, so target counts as
// written only when it is complete.
func CreateRestoreImage(ctx context.Context, b Binary, dbPath string, target DataDir, spec ImageSpec, minRevision int64) (int64, error) {
	config, db, err := checkImageSource(b, dbPath, target, spec)
	if err != nil {
		return 0, err
	}
	if err := CheckDatabase(ctx, dbPath); err != nil {
		return 0, err
	}
	err = updateDatabase(dbPath, func(tx *bbolt.Tx) error {
		return errors.Join(config.writeMembers(tx), resetBucket(tx, schema.Alarm), compactAt(tx, max(db.Revision, minRevision)+RevisionBump))
	})
	if err != nil {
		return 0, err
	}
	return db.Revision, config.writeDataDir(target, dbPath, nil)
}

// CreateImageFromCopy is CreateRestoreImage for a verified copy of the database in another initial member's image.
func CreateImageFromCopy(b Binary, dbPath string, target DataDir, spec ImageSpec) error {
	config, _, err := checkImageSource(b, dbPath, target, spec)
	if err != nil {
		return err
	}
	if err := updateDatabase(dbPath, config.writeMembers); err != nil {
		return err
	}
	return config.writeDataDir(target, dbPath, nil)
}

// CreateEmptyDatabase creates a database with no keys at path, in the storage format of b.
func CreateEmptyDatabase(b Binary, path string) error {
	return updateDatabase(path, func(tx *bbolt.Tx) error {
		err := errors.Join(resetBucket(tx, schema.Key), resetBucket(tx, schema.Meta), resetBucket(tx, schema.Cluster))
		// etcd 3.5 records no storage version.
		if err != nil || b.minor < 6 {
			return err
		}
		return tx.Bucket(schema.Meta.Name()).Put(schema.MetaStorageVersionName, fmt.Appendf(nil, "3.%d.0", b.minor))
	})
}

// compactAt does what etcdutl's --bump-revision and --mark-compacted do.
func compactAt(tx *bbolt.Tx, revision int64) error {
	key := mvcc.RevToBytes(mvcc.Revision{Main: revision}, mvcc.NewRevBytes())
	return errors.Join(
		tx.Bucket(schema.Key.Name()).Put(key, []byte{}),
		tx.Bucket(schema.Meta.Name()).Put(schema.ScheduledCompactKeyName, key),
	)
}

// updateDatabase calls change in a write transaction. The commit syncs the whole file.
func updateDatabase(path string, change func(*bbolt.Tx) error) error {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType})
	if err != nil {
		return err
	}
	return errors.Join(db.Update(change), db.Close())
}

func resetBucket(tx *bbolt.Tx, bucket backend.Bucket) error {
	if err := tx.DeleteBucket(bucket.Name()); err != nil && !errors.Is(err, bolterrors.ErrBucketNotFound) {
		return err
	}
	_, err := tx.CreateBucket(bucket.Name())
	return err
}

// bootstrapConfig is the membership of a new cluster, and the local member in it.
type bootstrapConfig struct {
	cluster *membership.RaftCluster
	self    *membership.Member
	voters  *raftpb.ConfState
}

// newBootstrapConfig takes the values of etcd's --name, --initial-cluster and --initial-cluster-token.
func newBootstrapConfig(name, initialCluster, token string) (bootstrapConfig, error) {
	urls, err := types.NewURLsMap(initialCluster)
	if err != nil {
		return bootstrapConfig{}, err
	}
	c, err := membership.NewClusterFromURLsMap(zap.NewNop(), token, urls)
	if err != nil {
		return bootstrapConfig{}, err
	}
	config := bootstrapConfig{cluster: c, self: c.MemberByName(name), voters: new(raftpb.ConfState)}
	for _, id := range c.MemberIDs() {
		config.voters.Voters = append(config.voters.Voters, uint64(id))
	}
	return config, nil
}

// writeMembers replaces the membership and Raft position in a database with those of the new cluster.
func (config bootstrapConfig) writeMembers(tx *bbolt.Tx) error {
	if err := errors.Join(resetBucket(tx, schema.Members), resetBucket(tx, schema.MembersRemoved)); err != nil {
		return err
	}
	var errs []error
	for _, m := range config.cluster.Members() {
		stored, err := json.Marshal(m)
		errs = append(errs, err, tx.Bucket(schema.Members.Name()).Put([]byte(m.ID.String()), stored))
	}
	if bucket := tx.Bucket(schema.Cluster.Name()); bucket != nil {
		errs = append(errs, bucket.Delete(schema.ClusterDowngradeKeyName))
	}
	meta := tx.Bucket(schema.Meta.Name())
	voters, err := json.Marshal(config.voters)
	return errors.Join(errors.Join(errs...), err,
		meta.Put(schema.MetaConfStateName, voters),
		meta.Put(schema.MetaConsistentIndexKeyName, binary.BigEndian.AppendUint64(nil, firstIndex)),
		meta.Put(schema.MetaTermKeyName, binary.BigEndian.AppendUint64(nil, firstTerm)),
	)
}

// writeDataDir moves dbPath into target, and creates a WAL in which requests are committed.
func (config bootstrapConfig) writeDataDir(target DataDir, dbPath string, requests [][]byte) error {
	snapDir := datadir.ToSnapDir(string(target))
	if err := atomicfile.MkdirAll(snapDir, 0o700); err != nil {
		return err
	}
	// etcd 3.5 reads its members from here, not from the database.
	err := snap.New(zap.NewNop(), snapDir).SaveSnap(&raftpb.Snapshot{
		Data:     etcdserver.GetMembershipInfoInV2Format(zap.NewNop(), config.cluster),
		Metadata: &raftpb.SnapshotMetadata{Index: new(firstIndex), Term: new(firstTerm), ConfState: config.voters},
	})
	if err != nil {
		return err
	}
	if err := atomicfile.Rename(dbPath, target.DatabasePath()); err != nil {
		return err
	}
	tempDir := filepath.Join(target.memberDir(), "wal.new")
	if err := errors.Join(os.RemoveAll(tempDir), config.writeWAL(tempDir, requests)); err != nil {
		return err
	}
	return atomicfile.Rename(tempDir, datadir.ToWALDir(string(target)))
}

func (config bootstrapConfig) writeWAL(dir string, requests [][]byte) error {
	identity, err := proto.Marshal(&etcdserverpb.Metadata{NodeID: new(uint64(config.self.ID)), ClusterID: new(uint64(config.cluster.ID()))})
	if err != nil {
		return err
	}
	log, err := wal.Create(zap.NewNop(), dir, identity)
	if err != nil {
		return err
	}
	index, entries := firstIndex, make([]*raftpb.Entry, len(requests))
	for i, request := range requests {
		index++
		entries[i] = &raftpb.Entry{Type: raftpb.EntryNormal.Enum(), Term: new(firstTerm), Index: new(index), Data: request}
	}
	return errors.Join(
		log.SaveSnapshot(&walpb.Snapshot{Index: new(firstIndex), Term: new(firstTerm), ConfState: config.voters}),
		log.Save(&raftpb.HardState{Term: new(firstTerm), Vote: new(uint64(config.self.ID)), Commit: new(index)}, entries),
		log.Close(),
	)
}
