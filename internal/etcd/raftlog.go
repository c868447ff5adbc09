package etcd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate-io/quorate/internal/cluster"
)

// ReadIdentity reads the cluster ID and member ID from the WAL's metadata record. It works while etcd runs.
func (d DataDir) ReadIdentity() (Identity, error) {
	files, err := d.listWALFiles()
	if err != nil {
		return Identity{}, err
	}
	var meta etcdserverpb.Metadata
	errFound := errors.New("metadata record found")
	_, err = readRecords(files[0], 0, func(record *walpb.Record) error {
		if record.GetType() != wal.MetadataType {
			return nil
		}
		return cmp.Or(proto.Unmarshal(record.GetData(), &meta), errFound)
	})
	if !errors.Is(err, errFound) {
		return Identity{}, cmp.Or(err, fmt.Errorf("%s has no metadata record with the cluster and member IDs", files[0]))
	}
	return Identity{Cluster: cluster.ID(meta.GetClusterID()), Member: cluster.ID(meta.GetNodeID())}, nil
}

// ReadLogPosition returns the term and index of the last log entry, committed or not. It is read-only, and works while
// etcd runs.
func (d DataDir) ReadLogPosition() (cluster.LogPosition, error) {
	files, err := d.listWALFiles()
	if err != nil {
		return cluster.LogPosition{}, err
	}
	var last cluster.LogPosition
	// The newest file may have no entries yet.
	snapshot, err := scanWAL(files[max(0, len(files)-2):], func(e *raftpb.Entry) {
		last = cluster.LogPosition{Term: e.GetTerm(), Index: e.GetIndex()}
	})
	if snapshot.Term > last.Term || snapshot.Index > last.Index {
		last = snapshot
	}
	return last, err
}

// readEntriesAfter returns the log entries after index, and the position of the latest snapshot.
func (d DataDir) readEntriesAfter(index uint64) ([]*raftpb.Entry, cluster.LogPosition, error) {
	files, err := d.listWALFiles()
	if err != nil {
		return nil, cluster.LogPosition{}, err
	}
	firstFileIndex := 0
	for i, path := range files {
		var sequence, first uint64
		if _, err := fmt.Sscanf(filepath.Base(path), "%016x-%016x.wal", &sequence, &first); err == nil && first <= index {
			firstFileIndex = i
		}
	}
	var entries []*raftpb.Entry
	snapshot, err := scanWAL(files[firstFileIndex:], func(e *raftpb.Entry) {
		// A new leader overwrites a tail by appending its indexes again.
		for len(entries) > 0 && entries[len(entries)-1].GetIndex() >= e.GetIndex() {
			entries = entries[:len(entries)-1]
		}
		if e.GetIndex() > index {
			entries = append(entries, e)
		}
	})
	return entries, snapshot, err
}

// listWALFiles returns the paths of the WAL files, oldest first.
func (d DataDir) listWALFiles() ([]string, error) {
	dir := datadir.ToWALDir(string(d))
	entries, err := os.ReadDir(dir)
	var files []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".wal") {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("the log in %s: %w", dir, fs.ErrNotExist)
	}
	return files, err
}

// scanWAL calls visit for each entry in files in write order, and returns the position of the latest snapshot. Unlike
// etcd's reader, it keeps no entries in memory.
func scanWAL(files []string, visit func(*raftpb.Entry)) (snapshot cluster.LogPosition, err error) {
	read := func(record *walpb.Record) error {
		switch record.GetType() {
		case wal.EntryType:
			entry := new(raftpb.Entry)
			if err := proto.Unmarshal(record.GetData(), entry); err != nil {
				return err
			}
			visit(entry)
		case wal.SnapshotType:
			var s walpb.Snapshot
			if err := proto.Unmarshal(record.GetData(), &s); err != nil {
				return err
			}
			if s.GetIndex() > snapshot.Index {
				snapshot = cluster.LogPosition{Term: s.GetTerm(), Index: s.GetIndex()}
			}
		}
		return nil
	}
	var crc uint32
	for i, path := range files {
		crc, err = readRecords(path, crc, read)
		// A torn tail was never acknowledged. Earlier files were fully synced, so in them the same error means
		// corruption.
		if torn := errors.Is(err, io.ErrUnexpectedEOF) && i == len(files)-1; err != nil && !torn {
			return snapshot, err
		}
	}
	return snapshot, nil
}

// readRecords calls visit for each record in the file at path, until visit fails. crc is the final checksum of the
// previous file, or zero. It returns this file's final checksum.
func readRecords(path string, crc uint32, visit func(*walpb.Record) error) (uint32, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	decoder := wal.NewDecoder(fileutil.NewFileReader(file))
	decoder.UpdateCRC(crc)
	for err == nil {
		var record walpb.Record
		switch err = decoder.Decode(&record); {
		case errors.Is(err, io.EOF):
			return decoder.LastCRC(), nil
		case err != nil:
		case record.GetType() != wal.CrcType:
			err = visit(&record)
		case decoder.LastCRC() != 0:
			err = record.Validate(decoder.LastCRC())
		default:
			decoder.UpdateCRC(record.GetCrc())
		}
	}
	return 0, fmt.Errorf("reading %s: %w", path, err)
}
