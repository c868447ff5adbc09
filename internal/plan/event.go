package plan

import (
	"net/netip"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/backups"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/takeover"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// Event is an input of Node.Step.
type Event interface{ isEvent() }

type (
	// Tick starts one decision. The caller sends it whenever no effect is left to execute.
	Tick struct{ view.Observation }
	// AdminRequest is a Tick that handles an operator's request in place of a decision. It ends with a Reply.
	AdminRequest struct {
		view.Observation
		Request cluster.AdminRequest
		// LocalFailure is why this machine could not serve the request, such as certificates that do not cover a new size.
		LocalFailure string
	}
	// StepEnded answers an Execute.
	StepEnded struct{ step.Outcome }

	// EtcdExited reports that etcd ended without a StopEtcd. Corrupt is set only for errors that mean damaged data.
	EtcdExited struct {
		Failure string
		Corrupt bool
	}
	// ZoneRead ends a ReadZone or a WriteZone. Sets is nil if the zone could not be read. ReadAt is when the read began.
	ZoneRead struct {
		Sets    cluster.RecordSets
		ReadAt  time.Time
		Pages   int
		Failure string
	}
	// MachinesListed ends a ListMachines that began at Began.
	MachinesListed struct {
		Listing cluster.Listing
		Volumes []cluster.Volume
		Began   time.Time
		Failure string
	}
	// BackupsListed ends a ListBackups that began at Began.
	BackupsListed struct {
		Stored    []cluster.Backup
		Began     time.Time
		IsMissing bool
		Failure   string
	}
	// BackupStarted reports that a backup has started for any reason, and BackupCanceled that it ended with no result.
	BackupStarted  struct{}
	BackupCanceled struct{}
	// BackupEnded reports the end of any backup. If Taken is set, Failure is that of the pruning.
	BackupEnded struct {
		Taken   *cluster.Backup
		Failure string
	}
	// UpgradeBackupEnded ends a BackUpForUpgrade.
	UpgradeBackupEnded struct{ Failure string }
	// DataCompared ends a CompareData. Hashes are equal for members with the same data, and empty for one that did not answer.
	// Repeated has a second hash of the first member that answered, taken after all the others.
	DataCompared struct{ Hashes, Repeated map[cluster.ID]string }
	// ChannelSynced ends a SyncChannel.
	ChannelSynced struct{ takeover.Result }
)

func (Tick) isEvent()               {}
func (AdminRequest) isEvent()       {}
func (StepEnded) isEvent()          {}
func (EtcdExited) isEvent()         {}
func (ZoneRead) isEvent()           {}
func (MachinesListed) isEvent()     {}
func (BackupsListed) isEvent()      {}
func (BackupStarted) isEvent()      {}
func (BackupCanceled) isEvent()     {}
func (BackupEnded) isEvent()        {}
func (UpgradeBackupEnded) isEvent() {}
func (DataCompared) isEvent()       {}
func (ChannelSynced) isEvent()      {}

// Effect is an output of Node.Step.
type Effect interface{ isEffect() }

type (
	// Poll sets the agents whose reports the caller fetches, and the peer ports that it probes.
	Poll struct {
		Peers  []netip.AddrPort
		Probes []observe.ProbeTarget
	}
	// Publish sets the report that the caller serves. Step is the step that it announces, or nil.
	Publish struct {
		Report *cluster.Report
		Step   step.Step
		// BackupAccess holds until the next Publish.
		BackupAccess backups.Access
	}
	// Execute is always the last effect. The caller executes Step, and then sends StepEnded before any other event.
	// A step that stores a state must have made it durable by then. Reason is the zero Reason for a routine save.
	Execute struct {
		Step   step.Step
		Reason reason.Reason
	}
	// Start makes the caller run Step in the background, and send its event when it ends.
	Start struct {
		Step   step.Step
		Reason reason.Reason
	}
	// Reply answers an AdminRequest. Rejection is the zero Reason if the request was accepted.
	Reply struct{ Rejection reason.Reason }
	// Sleep lets the caller wait for a change before the next Tick. It may wait longer if Converged is set.
	Sleep struct{ Converged bool }
)

func (Poll) isEffect()    {}
func (Publish) isEffect() {}
func (Execute) isEffect() {}
func (Start) isEffect()   {}
func (Reply) isEffect()   {}
func (Sleep) isEffect()   {}
