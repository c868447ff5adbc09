// Package step defines the actions that the planner decides on, and their outcomes.
package step

import (
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// Step is one action for the caller to execute.
type Step interface {
	// Name is the step's label in logs and in quorate_steps_total.
	Name() string
}

// Steps on the data directory.
type (
	// Save stores State.
	Save struct{ State cluster.PersistentState }
	// SaveCounter stores State, in which only the assignment's counter has risen.
	SaveCounter struct{ State cluster.PersistentState }
	// AcceptAssignment prepares etcd's data directory, then stores State.
	AcceptAssignment struct{ State cluster.PersistentState }
	// QuarantineData moves etcd's data, if there is any, to a quarantine directory together with Old, then stores State.
	QuarantineData struct{ Old, State cluster.PersistentState }
	// InstallImage makes the staged image with Token etcd's data.
	InstallImage struct{ Token string }
	// DiscardImage deletes what is left of the staged image with Token.
	DiscardImage struct{ Token string }
	// Exit stores State if it can, and ends the agent's work on this data directory.
	Exit struct {
		State cluster.PersistentState
		// ForVolume, if set, is the volume to claim and continue with.
		ForVolume cluster.VolumeID
	}
)

// Steps on the local etcd process.
type (
	// StartEtcd starts the assigned member. It must not run under any other ID than Assignment.Member.
	StartEtcd struct {
		Assignment cluster.Assignment
		Record     cluster.Record
		// Bootstrap selects etcd's initial cluster state "new". It is set only for an initial member's first start.
		Bootstrap bool
		// FirstOfAll means that no initial member is known to have served.
		FirstOfAll bool
		// Members is etcd's initial cluster.
		Members []cluster.Member
		// Defragment makes etcd defragment its database before it serves.
		Defragment bool
	}
	// StopEtcd ends the etcd process.
	StopEtcd struct {
		// Kill skips the graceful shutdown. A leader whose followers stop at the same time would spend the whole drain
		// timeout on a leadership transfer that cannot succeed.
		Kill bool
	}
	// StopForMaintenance ends the etcd process under Permit.
	StopForMaintenance struct{ Permit cluster.DisruptionPermit }
	// AcceptPermit needs no I/O. It activates a Permit under which something other than the agent stops etcd.
	AcceptPermit struct{ Permit cluster.DisruptionPermit }
	// Resolve succeeds if the system's DNS has every member's name, and this member's name has this machine's address.
	Resolve struct{}
)

// Steps that call etcd's API.
type (
	// MoveLeader asks the etcd of From to transfer leadership.
	MoveLeader struct{ From, To cluster.ID }
	// Check reads the member list linearizably, then asks each member of Ask to show that it is up to date:
	// a voter by a linearizable read, a learner by its applied index.
	Check struct {
		Ask []cluster.ID
		// Without is the member that was out of service when the check was planned.
		Without cluster.ID
	}
	// Reconfigure is one membership change. It must not be sent after Deadline.
	Reconfigure struct {
		Kind ReconfigureKind
		// Member is the member to promote, remove or update, and PeerURLs are its new URLs.
		Member   cluster.ID
		PeerURLs []string
		// Slot and Spare are the slot and the disk of the learner to add.
		Slot     cluster.Slot
		Spare    cluster.MemberLocation
		Deadline time.Time
	}
	// DisarmAlarm clears Alarm.
	DisarmAlarm struct{ Alarm cluster.Alarm }
	// RaiseAlarm activates Alarm.
	RaiseAlarm struct{ Alarm cluster.Alarm }
	// Compact drops the history before Revision.
	Compact struct{ Revision int64 }
)

// Steps that run in the background. Each ends with its own event.
type (
	// CompareData hashes the data of Members, and ends with a DataCompared.
	CompareData struct{ Members []cluster.ID }
	// BackUpForUpgrade takes a backup from the best source, and ends with an UpgradeBackupEnded.
	BackUpForUpgrade struct{}
	// BackUp takes a scheduled backup from the local etcd, and ends with a BackupEnded.
	BackUp struct{}
	// ListBackups lists the store, and ends with a BackupsListed.
	ListBackups struct{}
	// ListMachines lists the platform's machines and volumes, including Watched, and ends with a MachinesListed.
	ListMachines struct{ Watched []cluster.InstanceID }
	// ReadZone reads every key of the naming, and ends with a ZoneRead.
	ReadZone struct{}
	// WriteZone replaces Sets if the cluster record still equals Guard, then acts as ReadZone.
	WriteZone struct {
		Guard cluster.RecordSet
		Sets  []cluster.RecordSet
	}
	// SyncChannel stores Text as the document Write, if Write is set. It then reads the documents in Read,
	// and ends with a ChannelSynced.
	SyncChannel struct {
		Channel cluster.Channel
		Write   cluster.Document
		Text    string
		Read    []cluster.Document
	}
)

// ReconfigureKind is the type of a membership change.
type ReconfigureKind string

// The membership changes. No voter is ever added directly.
const (
	AddLearner ReconfigureKind = "add-learner"
	Promote    ReconfigureKind = "promote"
	Remove     ReconfigureKind = "remove"
	// Evict removes a learner that made no progress. Its machine then backs off before it joins again.
	Evict ReconfigureKind = "evict"
	// UpdatePeerURLs changes the peer URLs of an adopted member.
	UpdatePeerURLs ReconfigureKind = "rename"
)

// IsExpired reports whether the change must be planned again instead of sent.
// It also compares wall-clock times, because the monotonic clock stops while a machine is suspended.
func (r Reconfigure) IsExpired(now time.Time) bool {
	return now.After(r.Deadline) || now.Round(0).After(r.Deadline.Round(0))
}

// StoredState returns the state that s stores, if it stores one. Exit is excluded, because its save may fail.
func StoredState(s Step) (cluster.PersistentState, bool) {
	switch s := s.(type) {
	case Save:
		return s.State, true
	case SaveCounter:
		return s.State, true
	case AcceptAssignment:
		return s.State, true
	case QuarantineData:
		return s.State, true
	}
	return cluster.PersistentState{}, false
}

// Outcome is the result of a step.
type Outcome struct {
	// Failure is the text of the error, or empty if the step succeeded.
	Failure string
	// MayCommit means that a failed Reconfigure may still take effect.
	MayCommit bool
	// Membership is the list that a Check read, or the list just after a Reconfigure.
	Membership cluster.Membership
	// Confirmed are the members that passed a Check.
	Confirmed []cluster.ID
	// Added is the ID of the new learner.
	Added cluster.ID
}

// HasFailed reports whether the step failed.
func (o Outcome) HasFailed() bool { return o.Failure != "" }
