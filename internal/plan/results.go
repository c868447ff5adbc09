package plan

import (
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
)

// recordOutcome records a step that was decided at began.
func (n *Node) recordOutcome(s step.Step, outcome step.Outcome, began time.Time) {
	v := n.v
	n.permits.RecordStep(s)
	n.member.RecordOutcome(s, outcome)
	n.alarms.RecordOutcome(s, outcome)
	if state, stores := step.StoredState(s); stores {
		n.recordSave(state, outcome)
	}
	switch s := s.(type) {
	case step.InstallImage, step.DiscardImage:
		if outcome.HasFailed() {
			v.DiskError, v.SaveRetryAt = outcome.Failure, v.Now.Add(saveBackoff)
		}
	case step.StartEtcd:
		if s.Defragment && !outcome.HasFailed() {
			n.space.RecordDefragmentation()
		}
	case step.MoveLeader:
		n.verifier.RecordLeaderMove()
	case step.WriteZone:
		n.isZoneBusy = true
	case step.BackUpForUpgrade:
		n.upgrade.RecordBackupStart()
	case step.Check:
		outcome.Membership = v.Desired().Adoption.AssignSlots(outcome.Membership)
		if !outcome.HasFailed() {
			n.merger.RecordMembership(outcome.Membership)
		}
		if !n.verifier.RecordCheck(s, outcome, began) {
			n.reconfig.RecordFailedCheck()
		}
	case step.Reconfigure:
		n.verifier.RecordChange(outcome)
		if !outcome.HasFailed() {
			n.merger.RecordMembership(outcome.Membership)
			n.reconfig.RecordChange(s, outcome)
		}
	}
}

// recordSave makes state current if it is durable.
func (n *Node) recordSave(state cluster.PersistentState, outcome step.Outcome) {
	v := n.v
	v.DiskError = outcome.Failure
	if outcome.HasFailed() {
		v.SaveRetryAt = v.Now.Add(saveBackoff)
		return
	}
	before := v.State
	v.State = state
	if state.Member() == before.Member() && state.Generation == before.Generation {
		return
	}
	if before.Assignment != nil {
		n.unassignedAt = v.Now
	}
	if state.Assignment != nil && v.IsInitialMember(state.Member()) {
		n.takeover.RecordCreation(state.Identity())
	}
	// Nothing that was observed under one assignment holds under the next.
	n.parts = newParts(v, n.detector, n.unassignedAt)
	v.Members, v.Probes = nil, nil
}

// recordResult records an event from the background.
func (n *Node) recordResult(event Event) {
	switch v := n.v; event := event.(type) {
	case EtcdExited:
		n.member.RecordExit(event.Failure, event.Corrupt)
	case ZoneRead:
		n.isZoneBusy, v.Zone.DoneAt, v.Zone.Failure, v.Zone.Pages = false, v.Now, event.Failure, max(event.Pages, 1)
		if event.Sets != nil {
			record, err := event.Sets.Record(v.Config.Naming)
			v.Zone.Sets, v.Zone.ReadAt, v.Zone.Record, v.Zone.RecordError = event.Sets, event.ReadAt, record, ""
			if err != nil {
				v.Zone.RecordError = err.Error()
			}
		}
	case MachinesListed:
		n.lister.RecordEnd()
		v.Platform.DoneAt, v.Platform.Failure = v.Now, event.Failure
		if event.Failure == "" {
			v.Platform.Listing, v.Platform.Volumes, v.Platform.ListedAt = event.Listing, event.Volumes, event.Began
		}
	case BackupsListed:
		n.backups.RecordListing(event.Stored, event.Began, event.IsMissing, event.Failure)
	case BackupStarted:
		n.backups.SetTaking(true)
	case BackupCanceled:
		n.backups.SetTaking(false)
	case BackupEnded:
		n.backups.RecordBackup(event.Taken, event.Failure)
	case UpgradeBackupEnded:
		n.upgrade.RecordBackupEnd(event.Failure)
	case DataCompared:
		for id, hash := range event.Repeated {
			// The alarm stops writes, but someone may have cleared it during the comparison.
			if hash != event.Hashes[id] {
				event.Hashes = nil
			}
		}
		n.alarms.RecordComparison(event.Hashes)
	case ChannelSynced:
		n.takeover.RecordResult(event.Result)
	}
}
