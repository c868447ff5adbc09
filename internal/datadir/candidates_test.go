package datadir

import (
	"errors"
	"testing"
	"time"

	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/quorate-io/quorate/internal/cluster"
)

// The first members of generations 2 and 3 were lost while they sent this machine their database.
func TestListCandidatesIncludesQuarantinedData(t *testing.T) {
	f := &Dir{Path: t.TempDir(), naming: cluster.DefaultNaming("example.test")}
	createMember := func(generation cluster.Generation, entries ...*raftpb.Entry) cluster.PersistentState {
		log, err := wal.Create(zap.NewNop(), datadir.ToWALDir(string(f.Etcd())), nil)
		if err == nil {
			err = errors.Join(log.Save(&raftpb.HardState{Term: new(uint64(2))}, entries), log.Close())
		}
		if err != nil {
			t.Fatal(err)
		}
		record := cluster.Record{Generation: generation, Lineage: "ours", Token: "token", FirstSlot: new(cluster.Slot(0))}
		return cluster.PersistentState{ID: "disk", Generation: generation, Assignment: &cluster.Assignment{Member: 1}, ClusterState: &cluster.State{Record: record, Desired: cluster.DesiredState{Size: 3}}}
	}
	if err := errors.Join(
		f.Quarantine(createMember(1, &raftpb.Entry{Term: new(uint64(2)), Index: new(uint64(1))}), time.Unix(1, 0)),
		f.Quarantine(createMember(2), time.Unix(2, 0)),
	); err != nil {
		t.Fatal(err)
	}
	candidates := f.ListCandidates(createMember(3))
	expected := cluster.RecoveryCandidate{
		Identity: cluster.Identity{Lineage: "ours", Generation: 1}, Member: 1, Position: cluster.LogPosition{Term: 2, Index: 1}, QuarantinePath: f.ListQuarantined()[0],
	}
	if len(candidates) != 2 || candidates[0].Position.Index != 0 || candidates[1].RecoveryCandidate != expected {
		t.Errorf("got %+v, expected the empty learner and %+v", candidates, expected)
	}
}
