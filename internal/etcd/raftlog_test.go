package etcd

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/quorate-io/quorate/internal/cluster"
)

// The test builds WAL states at which a real etcd cannot be stopped deliberately.
func TestWALReadersHandleOverwrittenFollowerLog(t *testing.T) {
	dir := t.TempDir()
	requireNoError := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	createDatabase := func(name string, applied uint64) {
		requireNoError(updateDatabase(filepath.Join(datadir.ToSnapDir(dir), name), func(tx *bbolt.Tx) error {
			return errors.Join(resetBucket(tx, schema.Key), resetBucket(tx, schema.Meta),
				tx.Bucket(schema.Meta.Name()).Put(schema.MetaConsistentIndexKeyName, binary.BigEndian.AppendUint64(nil, applied)))
		}))
	}
	requireNoError(os.MkdirAll(datadir.ToSnapDir(dir), 0o700))
	log, err := wal.Create(zap.NewNop(), datadir.ToWALDir(dir), nil)
	requireNoError(err)
	defer log.Close()
	// Each request's ID is its term and index, as in 103.
	appendEntries := func(term uint64, indexes ...uint64) {
		for _, index := range indexes {
			request, err := proto.Marshal(&pb.InternalRaftRequest{Header: &pb.RequestHeader{ID: 100*term + index}})
			requireNoError(errors.Join(err, log.Save(&raftpb.HardState{Term: &term}, []*raftpb.Entry{{Term: &term, Index: &index, Data: request}})))
		}
	}
	expectLog := func(term, index uint64, file string, ids ...uint64) {
		t.Helper()
		position, err := DataDir(dir).ReadLogPosition()
		requireNoError(err)
		path, requests, err := DataDir(dir).findUnappliedRequests(Binary{})
		requireNoError(err)
		var got []uint64
		for _, data := range requests {
			var request pb.InternalRaftRequest
			requireNoError(proto.Unmarshal(data, &request))
			got = append(got, request.GetHeader().GetID())
		}
		if position != (cluster.LogPosition{Term: term, Index: index}) || filepath.Base(path) != file || !slices.Equal(got, ids) {
			t.Errorf("got position %v, database %s and request IDs %v", position, filepath.Base(path), got)
		}
	}

	createDatabase("db", 1)
	appendEntries(1, 1, 2, 3, 4, 5, 6, 7, 8, 9)
	appendEntries(2, 3, 4, 5, 6, 7)
	expectLog(2, 7, "db", 102, 203, 204, 205, 206, 207)

	// The leader's database has been received but not installed. The entries after it belong to a superseded term.
	requireNoError(log.SaveSnapshot(&walpb.Snapshot{Index: new(uint64(5)), Term: new(uint64(3)), ConfState: &raftpb.ConfState{}}))
	if _, _, err := DataDir(dir).findUnappliedRequests(Binary{}); err == nil {
		t.Error("a database that is older than the log was accepted")
	}
	received := fmt.Sprintf("%016x.snap.db", 5)
	createDatabase(received, 5)
	expectLog(3, 5, received)
	appendEntries(3, 6)
	expectLog(3, 6, received, 306)

	appendEntries(3, 8)
	if _, _, err := DataDir(dir).findUnappliedRequests(Binary{}); err == nil {
		t.Error("a log with a gap was accepted")
	}
}

// writeWALFiles writes a WAL of entryCount entries for member 2 of cluster 1, in files of about 4 KiB.
func writeWALFiles(tb testing.TB, entryCount uint64) (DataDir, []string) {
	tb.Helper()
	defer func(original int64) { wal.SegmentSizeBytes = original }(wal.SegmentSizeBytes)
	wal.SegmentSizeBytes = 4 << 10
	dir := DataDir(tb.TempDir())
	identity, _ := proto.Marshal(&pb.Metadata{ClusterID: new(uint64(1)), NodeID: new(uint64(2))})
	log, err := wal.Create(zap.NewNop(), datadir.ToWALDir(string(dir)), identity)
	for index := uint64(1); err == nil && index <= entryCount; index++ {
		err = log.Save(&raftpb.HardState{Term: new(uint64(1))}, []*raftpb.Entry{{Term: new(uint64(1)), Index: &index, Data: bytes.Repeat([]byte("x"), 1000)}})
	}
	if err == nil {
		err = log.Close()
	}
	files, _ := dir.listWALFiles()
	if err != nil {
		tb.Fatal(err)
	}
	return dir, files
}

// Otherwise a recovery would silently drop every write in the later files.
func TestWALReadersAllowTornTailOnlyInLastFile(t *testing.T) {
	dir, files := writeWALFiles(t, 6)
	if entries, _, err := dir.readEntriesAfter(0); len(files) != 2 || len(entries) != 6 || err != nil {
		t.Fatalf("%d entries in %v: %v", len(entries), files, err)
	}
	truncateFile := func(file string) {
		if err := os.Truncate(file, 500); err != nil {
			t.Fatal(err)
		}
	}
	truncateFile(files[1])
	if position, err := dir.ReadLogPosition(); position.Index != 5 || err != nil {
		t.Errorf("with a torn tail, the log ends at %v: %v", position, err)
	}
	truncateFile(files[0])
	if entries, _, err := dir.readEntriesAfter(0); err == nil {
		t.Errorf("a log with a gap returned %d entries and no error", len(entries))
	}
}
