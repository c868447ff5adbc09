package datadir

import (
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
)

// Candidate is etcd data with a readable raft log. Package recovery decides whether it may be recovered from.
type Candidate struct {
	cluster.RecoveryCandidate
	Etcd   etcd.DataDir
	Record cluster.Record
}

// ListCandidates returns the data of the current member, whose state is current, and the quarantined data.
// Of each cluster's quarantined data it returns the latest that has log entries.
func (d *Dir) ListCandidates(current cluster.PersistentState) []Candidate {
	var candidates []Candidate
	if c, isReadable := readCandidate(d.Etcd(), current); isReadable {
		candidates = append(candidates, c)
	}
	isListed := map[cluster.Identity]bool{}
	for _, path := range slices.Backward(d.listAllQuarantined()) {
		quarantined := &Dir{Path: path, naming: d.naming}
		if quarantined.load() != nil || quarantined.Stored == nil || isListed[quarantined.Stored.Identity()] {
			continue
		}
		if c, isReadable := readCandidate(quarantined.Etcd(), *quarantined.Stored); isReadable && c.Position.Index > 0 {
			c.QuarantinePath, isListed[c.Identity] = path, true
			candidates = append(candidates, c)
		}
	}
	return candidates
}

func readCandidate(data etcd.DataDir, state cluster.PersistentState) (c Candidate, isReadable bool) {
	if state.Assignment == nil || data.ReadState() != cluster.DataWritten {
		return c, false
	}
	position, err := data.ReadLogPosition()
	return Candidate{Etcd: data, Record: state.ClusterState.Record, RecoveryCandidate: cluster.RecoveryCandidate{
		Identity: state.Identity(), Member: state.Member(), Slot: state.Assignment.Slot, Position: position,
		HasCorruptAlarm: data.HasCorruptAlarm(state.Member()), DatabaseBytes: data.ReadDatabaseSize(),
	}}, err == nil
}
