package etcd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quorate-io/quorate/internal/subprocess"
)

// ReplayWAL creates, in the empty directory workDir, a database with every write in the WAL of the stopped member in
// from. That includes writes the member did not know to be committed, because the leader may have acknowledged them. It
// does not modify from.
func ReplayWAL(ctx context.Context, b Binary, from DataDir, workDir string) (dbPath string, err error) {
	source, requests, err := from.findUnappliedRequests(b)
	if err != nil {
		return "", err
	}
	dbPath = filepath.Join(workDir, "db")
	if err := errors.Join(copyFile(source, dbPath), ctx.Err()); err != nil {
		return "", err
	}
	if len(requests) == 0 {
		return dbPath, nil
	}
	if err := CheckDatabase(ctx, dbPath); err != nil {
		return "", err
	}
	return dbPath, replayRequests(ctx, b, dbPath, requests)
}

// findUnappliedRequests returns the path of the member's newest database, and the WAL requests not yet applied to it.
func (d DataDir) findUnappliedRequests(b Binary) (dbPath string, requests [][]byte, err error) {
	dbPath = d.DatabasePath()
	db, err := InspectDatabase(dbPath)
	if err != nil {
		return "", nil, err
	}
	entries, snapshot, err := d.readEntriesAfter(db.appliedIndex)
	if err != nil {
		return "", nil, err
	}
	if snapshot.Index > db.appliedIndex {
		// The member stopped after it received the leader's database and before it installed it.
		dbPath = filepath.Join(datadir.ToSnapDir(string(d)), fmt.Sprintf("%016x.snap.db", snapshot.Index))
		if db, err = InspectDatabase(dbPath); err != nil {
			return "", nil, fmt.Errorf("the database in %s is older than the start of its log: %w", d, err)
		}
	}
	entries = slices.DeleteFunc(entries, func(e *raftpb.Entry) bool { return e.GetIndex() <= db.appliedIndex || e.GetTerm() < snapshot.Term })
	if db.appliedIndex == 0 && len(entries) == 0 {
		return "", nil, fmt.Errorf("the member in %s never received any data", d)
	}
	for i, e := range entries {
		if expectedIndex := db.appliedIndex + 1 + uint64(i); e.GetIndex() != expectedIndex {
			return "", nil, fmt.Errorf("the log in %s lacks entry %d", d, expectedIndex)
		}
		if isDataChange(e) {
			requests = append(requests, e.GetData())
		}
	}
	return dbPath, requests, b.CheckCompatibility(db)
}

// isDataChange returns false for entries about members, which no longer exist, and for the v2 requests in which etcd
// 3.5 publishes members. It reads only field numbers, so requests of any etcd version can be parsed.
func isDataChange(e *raftpb.Entry) bool {
	const headerField, memberAttributesField = 100, 1301 // of InternalRaftRequest
	var fields []protowire.Number
	for rest := e.GetData(); len(rest) > 0; {
		field, _, length := protowire.ConsumeField(rest)
		if length < 0 {
			break
		}
		fields, rest = append(fields, field), rest[length:]
	}
	return e.GetType() == raftpb.EntryNormal && slices.Contains(fields, headerField) && !slices.Contains(fields, memberAttributesField)
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

// replayRequests has etcd apply requests to the database at dbPath, as one of two voters. The other voter does not
// exist, so there is no leader: no lease expires and nothing else is written.
func replayRequests(ctx context.Context, b Binary, dbPath string, requests [][]byte) error {
	config, err := newBootstrapConfig("replay", "replay=unix://peers:0,absent=unix://absent:0", "replay")
	if err != nil {
		return err
	}
	dir := filepath.Join(filepath.Dir(dbPath), "replay")
	defer os.RemoveAll(dir)
	if err := updateDatabase(dbPath, config.writeMembers); err != nil {
		return err
	}
	// etcd commits its database and writes a snapshot once it is two entries past the last one.
	if err := config.writeDataDir(DataDir(dir), dbPath, append(requests, nil, nil)); err != nil {
		return err
	}
	last := firstIndex + uint64(len(requests))
	if err := b.runUntilSnapshot(ctx, dir, last); err != nil {
		return err
	}
	if err := os.Rename(datadir.ToBackendFileName(dir), dbPath); err != nil {
		return err
	}
	db, err := InspectDatabase(dbPath)
	if err == nil && db.appliedIndex < last {
		err = fmt.Errorf("etcd replayed only %d of the %d last writes", db.appliedIndex-firstIndex, len(requests))
	}
	return err
}

// runUntilSnapshot runs etcd in dir until it writes a snapshot at or after index. etcd listens only on Unix sockets in
// dir.
func (b Binary) runUntilSnapshot(ctx context.Context, dir string, index uint64) (err error) {
	runCtx, kill := context.WithCancel(ctx)
	defer kill()
	cmd := b.newCommand(runCtx, UnmanagedCommand, []string{
		"--name=replay", "--data-dir=.", "--listen-peer-urls=unix://peers:0", "--initial-advertise-peer-urls=unix://peers:0",
		"--listen-client-urls=unix://clients:0", "--advertise-client-urls=unix://clients:0",
		"--snapshot-count=1", "--quota-backend-bytes=-1", "--unsafe-no-fsync", "--log-level=error",
	})
	var output bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &output
	if cmd.Path, err = filepath.Abs(cmd.Path); err != nil {
		return err
	}
	exited, err := subprocess.Start(cmd)
	if err != nil {
		return err
	}
	for tick := time.Tick(5 * time.Millisecond); !hasSnapshot(dir, index); {
		select {
		case <-tick:
		case <-exited: //nolint:errcheck // ProcessState has the same information
			var last exitLog
			for line := range bytes.Lines(output.Bytes()) {
				last.recordLine(parseLogLine(bytes.TrimSpace(line)))
			}
			return errors.Join(ctx.Err(), fmt.Errorf("etcd could not replay the log: %s", last.buildExit(cmd.ProcessState.String()).Failure))
		}
	}
	kill()
	<-exited //nolint:errcheck // it was killed
	return nil
}

func hasSnapshot(dir string, index uint64) bool {
	entries, _ := os.ReadDir(datadir.ToSnapDir(dir))
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		return strings.HasSuffix(entry.Name(), ".snap") && entry.Name() >= fmt.Sprintf("%016x-%016x.snap", firstTerm, index)
	})
}
