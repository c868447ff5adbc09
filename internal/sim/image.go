package sim

import (
	"fmt"
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/reason"
)

// revisionBump is added to the revision of every restored database.
const revisionBump = 1_000_000_000

// image is a staged restore image.
type image struct {
	cluster.RestoreImage
	record        cluster.Record
	member        cluster.ID
	firstRevision int64
	// logEnd is the last entry of the live log that a recovery replayed, or nil.
	logEnd *entry
}

// quarantinedData is one directory under aside/.
type quarantinedData struct {
	*data
	slot cluster.Slot
}

func (w *simulator) quarantineData(m *machine, s step.QuarantineData) {
	if m.full {
		return
	}
	w.checkQuarantine(m, s)
	if assignment := s.Old.Assignment; assignment != nil {
		w.invariants.lost[assignment.Member] = true
		if m.disk.data != nil {
			m.disk.quarantined = append(m.disk.quarantined, quarantinedData{m.disk.data, assignment.Slot})
		}
	}
	m.disk.prepared, m.disk.data = false, nil
}

// listCandidates returns the readable logs on d, and the last entry of each.
func (d *disk) listCandidates() (candidates []cluster.RecoveryCandidate, logEnds []*entry) {
	add := func(log *data, slot cluster.Slot, path string) {
		if !log.corrupt {
			position := cluster.LogPosition{Term: log.last.term, Index: log.last.index}
			candidates = append(candidates, cluster.RecoveryCandidate{Identity: log.identity, Member: log.member, Slot: slot, Position: position, QuarantinePath: path})
			logEnds = append(logEnds, log.last)
		}
	}
	if d.data != nil && d.state.Assignment != nil {
		add(d.data, d.state.Assignment.Slot, "")
	}
	for i, old := range d.quarantined {
		add(old.data, old.slot, fmt.Sprint("aside/", i))
	}
	return candidates, logEnds
}

// stageImage builds an image on m from the source of request. backup is the content of a SourceBackup.
func (w *simulator) stageImage(m *machine, request cluster.StageRequest, backup cluster.Backup) (cluster.RestoreImage, reason.Reason) {
	next := request.Change.Next
	members, _ := next.InitialMembers(naming)
	initial, _ := members.InSlot(request.Slot)
	staged := image{RestoreImage: cluster.RestoreImage{Token: next.Token, Slot: request.Slot}, record: next, member: initial.ID}
	switch {
	case m.full:
		return cluster.RestoreImage{}, reason.External(noSpace)
	case request.CopyFrom.IsValid():
		from := w.machineAt(request.CopyFrom)
		if w.fetchReport(from) == nil || w.blocked[m.index][from.index] || from.disk.image == nil || from.disk.image.Token != next.Token {
			return cluster.RestoreImage{}, reason.External("cannot copy the image")
		}
		staged.Revision = from.disk.image.Revision
	case request.Change.Source == cluster.SourceLocalData:
		candidates, logEnds := m.disk.listCandidates()
		index := slices.IndexFunc(candidates, func(c cluster.RecoveryCandidate) bool {
			return c.Member == request.Candidate.Member && c.QuarantinePath == request.Candidate.QuarantinePath
		})
		if index < 0 {
			return cluster.RestoreImage{}, reason.External("cannot read the log")
		}
		if staged.Revision = logEnds[index].revision; request.Candidate.QuarantinePath == "" {
			staged.logEnd = logEnds[index]
		}
	case request.Backup != "" && w.store.down:
		return cluster.RestoreImage{}, reason.External(noAnswer)
	default:
		staged.Revision = backup.Revision
	}
	staged.firstRevision = max(staged.Revision, request.MinRevision) + revisionBump
	if old := m.disk.image; old != nil && old.Token != next.Token {
		w.invariants.lost[old.member] = true
	}
	m.disk.image = &staged
	w.tracef(m, "has staged an image for slot %d", request.Slot)
	return staged.RestoreImage, reason.None
}

func (w *simulator) installImage(m *machine, s step.InstallImage) step.Outcome {
	staged, id := m.disk.image, m.agent.state.Member()
	switch {
	case staged == nil || staged.Token != s.Token:
		return step.Outcome{Failure: "the image does not exist"}
	case m.full || w.chance(w.failureRate/10):
		return step.Outcome{Failure: noSpace}
	}
	record := staged.record
	if w.dns != nil && !record.Isolated && !w.dns.committed[record.Token] {
		w.recordViolation(1, "%s installs a cluster that the record never committed", m.name)
	}
	if staged.member != id {
		w.recordViolation(2, "%s installs the image of %s as %s", m.name, staged.member, id)
	}
	w.checkRevision(m, staged)
	members, _ := record.InitialMembers(naming)
	first := w.firstEntry(step.StartEtcd{Record: record, Members: members.Members})
	first.revision = staged.firstRevision
	// A disk that was copied before its first start is checked like any other copy.
	isCopy := (w.invariants.logged[id] && w.invariants.inQuorumAt[id] > 0) ||
		slices.ContainsFunc(w.machines, func(other *machine) bool { return other.disk.data != nil && other.disk.data.member == id })
	m.disk.data = &data{cluster: record.ClusterID, member: id, identity: record.Identity(), term: first.term, last: first, applied: first, copied: isCopy}
	w.invariants.logged[id] = true
	return step.Outcome{}
}
