package cluster

import (
	"net/netip"

	"github.com/quorate-io/quorate/internal/reason"
)

// Protocol is the version of the agents' API in this release. Version 0 has no Change, takeover check or permit request.
const Protocol = 1

// Report is an agent's state, as it serves it to other agents and to operators.
type Report struct {
	Protocol  int       `json:"protocol,omitempty"`
	Machine   Machine   `json:"machine"`
	Placement Placement `json:"place,omitzero"`
	// OnlySlot is set on a machine that may hold no other slot.
	OnlySlot *Slot           `json:"onlySlot,omitempty"`
	Settings Settings        `json:"settings"`
	State    PersistentState `json:"disk"`
	Data     DataState       `json:"data"`
	// DiskError is why State could not be saved. State.ClusterState is then newer than the stored one.
	DiskError string `json:"diskError,omitempty"`
	// Quarantined lists the directories to which old data was moved.
	Quarantined []string    `json:"aside,omitempty"`
	Etcd        Etcd        `json:"etcd"`
	DNS         DNS         `json:"dns"`
	Backups     Backups     `json:"backups,omitzero"`
	Maintenance Maintenance `json:"upkeep,omitzero"`
	Takeover    Takeover    `json:"takeover,omitzero"`
	// Trust is nil without TLS.
	Trust *Trust `json:"trust,omitempty"`
	// PlatformError is why the machines could not be listed.
	PlatformError string `json:"platformError,omitempty"`

	Lifecycle
	Connectivity
	Directives
	Progress
}

// Lifecycle is the part of a Report about starting and stopping.
type Lifecycle struct {
	// Stopping announces that the agent was told to stop.
	Stopping bool `json:"stopping,omitempty"`
	// Terminating announces that the platform is about to terminate the machine.
	Terminating bool `json:"leaving,omitempty"`
	// StoppedForRecovery means that etcd is kept stopped while a Change with SourceLocalData is prepared.
	StoppedForRecovery bool `json:"held,omitempty"`
	// PreferredSlot is the slot that the machine should have as an initial member of a new generation.
	PreferredSlot Slot `json:"homeSlot,omitempty"`
	// MayBootstrap is set for a short time after an operator's `quorate found`.
	MayBootstrap bool `json:"mayFound,omitempty"`
}

// Connectivity is the part of a Report about the other machines.
type Connectivity struct {
	// ReachablePeers lists the agents that answer this one, and UnreachablePeers those that do not.
	ReachablePeers   []netip.AddrPort `json:"hears,omitempty"`
	UnreachablePeers []netip.AddrPort `json:"misses,omitempty"`
	// Unresponsive lists the members whose etcd has failed this agent's probes for longer than the failure timeout.
	Unresponsive []ID `json:"silent,omitempty"`
}

// Directives are set by the leader's agent.
type Directives struct {
	LearnerAssignment *LearnerAssignment `json:"grant,omitempty"`
	// StopMember is the encoding of a permit with PurposeRemove. Use Report.Permit.
	StopMember ID `json:"dismiss,omitempty"`
}

// Progress is the part of a Report about the agent's current decision.
type Progress struct {
	// Cause is what the agent is doing or waiting for, and why. Reason is the same as one sentence.
	Cause  reason.Reason `json:"cause,omitzero"`
	Reason string        `json:"reason"`
	// Converged means that the agent has nothing left to do or to wait for.
	Converged bool `json:"settled,omitempty"`
}

// Settings are the flags on which all machines must agree for a bootstrap.
type Settings struct {
	Naming Naming `json:"naming"`
	// Size is zero with --size auto, until the machines have been listed.
	Size     int  `json:"size"`
	AutoSize bool `json:"autoSize,omitempty"`
	// Expect is --expect.
	Expect int `json:"expect,omitempty"`
	// Publishes is set with --dns.
	Publishes bool `json:"publishes,omitempty"`
	// NoSwap is set if that provider has no compare-and-swap, and NoSRV with --dns-srv=false.
	NoSwap bool `json:"noSwap,omitempty"`
	NoSRV  bool `json:"noSRV,omitempty"`
	// BacksUp is set with --backup, and Encrypts with --backup-recipients.
	BacksUp  bool `json:"backsUp,omitempty"`
	Encrypts bool `json:"encrypts,omitempty"`
	// Serves is set with --dns-listen.
	Serves bool `json:"serves,omitempty"`
	// Listed is the sorted addresses of --peers and of the agent itself.
	Listed []netip.AddrPort `json:"listed"`
}

// HasCompareAndSwap reports whether a conditional write of the cluster record can decide between two clusters.
func (s Settings) HasCompareAndSwap() bool { return s.Publishes && !s.NoSwap }

// DataState classifies the content of etcd's data directory.
type DataState string

const (
	// DataNone is an empty or missing directory.
	DataNone DataState = "none"
	// DataPrepared is a directory that was prepared for an assignment, and to which etcd has not written yet.
	DataPrepared DataState = "prepared"
	// DataWritten holds a raft log.
	DataWritten DataState = "written"
	// DataForeign holds the raft log of a member other than the assigned one.
	DataForeign DataState = "foreign"
	// DataUnreadable is a directory that could not be read, so its content is unknown.
	DataUnreadable DataState = "unreadable"
)

// IsEmpty reports whether the directory is known to hold no raft log.
func (d DataState) IsEmpty() bool { return d == DataNone || d == DataPrepared }

// DNS is an agent's latest observation of the domain's records.
type DNS struct {
	// Error is why the records cannot be read or written, and Blocker is the same as a typed reason.
	Error   string        `json:"error,omitempty"`
	Blocker reason.Reason `json:"blocker,omitzero"`
	// Checked is set if Wrong is based on a read of the records.
	Checked bool        `json:"checked,omitempty"`
	Wrong   []RecordKey `json:"wrong,omitempty"`
	// Record is the cluster record as last read from the --dns provider.
	Record *Record `json:"record,omitempty"`
}

// HasError reports whether the records cannot be read or written.
func (d DNS) HasError() bool { return d.Error != "" || d.Blocker.IsSet() }

// LearnerAssignment gives a new learner's ID to one disk on one machine. Only the agent that added
// the learner issues it, and only once.
type LearnerAssignment struct {
	Assignment Assignment `json:"seat"`
	Disk       DiskID     `json:"disk"`
	Machine    Machine    `json:"machine"`
}

// DataLoss returns why the disk can never again run its assigned member, or "" if it can.
func (r *Report) DataLoss() reason.Code {
	assignment := r.State.Assignment
	switch {
	case assignment == nil:
		return ""
	case assignment.RolledBack:
		return reason.DiskRolledBack
	case r.Etcd.Corrupt:
		return reason.DataCorrupt
	case r.Data == DataForeign:
		return reason.DataForeign
	case r.Data == DataNone, r.Data == DataPrepared && assignment.Written:
		return reason.DataLost
	}
	return ""
}

// HasDataLoss reports whether the disk can never again run its assigned member.
func (r *Report) HasDataLoss() bool { return r.DataLoss() != "" }

// HoldsMember reports whether the agent has the disk of member, with no known data loss.
func (r *Report) HoldsMember(member ID) bool {
	return r.State.Assignment != nil && r.State.Assignment.Member == member && !r.HasDataLoss()
}

// IsLeader reports whether the agent's etcd considers itself the leader.
func (r *Report) IsLeader() bool { return r.HasLeader() && r.Etcd.Leader == r.State.Member() }

// HasLeader reports whether the agent's etcd leads, or follows a leader.
func (r *Report) HasLeader() bool { return r.Etcd.Leader != 0 }

// IsAssigned reports whether the agent's disk is bound to a member.
func (r *Report) IsAssigned() bool { return r.State.Assignment != nil }

// IsAvailable reports whether the agent can save its state, and is not about to stop.
func (r *Report) IsAvailable() bool { return r.DiskError == "" && !r.Stopping && !r.Terminating }

// CanJoin reports whether the machine could accept an assignment now.
func (r *Report) CanJoin() bool { return !r.IsAssigned() && r.Data.IsEmpty() && r.IsAvailable() }

// CanHoldSlot reports whether the platform allows the machine to hold slot.
func (r *Report) CanHoldSlot(slot Slot) bool { return r.OnlySlot == nil || *r.OnlySlot == slot }

// AsLocation returns the agent's disk, machine and placement as a MemberLocation.
func (r *Report) AsLocation() MemberLocation {
	return MemberLocation{Disk: r.State.ID, Machine: r.Machine, Placement: r.Placement}
}
