package cluster

import (
	"slices"

	"github.com/quorate-io/quorate/internal/reason"
)

// RunID is the random ID of one run of a member's etcd process, from start to exit.
type RunID string

// Run identifies one run of one member's etcd process.
type Run struct {
	Member ID    `json:"member"`
	ID     RunID `json:"id"`
}

// RollingRestart is an operator's request to restart each member in sequence.
type RollingRestart struct {
	Defragment bool `json:"defragment,omitempty"`
	// Runs are the runs that must end. It is empty once the rolling restart is over.
	Runs []Run `json:"runs,omitempty"`
	// Halted is not empty if the rolling restart was aborted. HaltCause is why.
	Halted    string        `json:"halted,omitempty"`
	HaltCause reason.Reason `json:"haltCause,omitzero"`
}

// Includes reports whether the rolling restart must end run.
func (r RollingRestart) Includes(run Run) bool { return slices.Contains(r.Runs, run) }

// Maintenance is an agent's state for upgrades, restarts and defragmentation.
type Maintenance struct {
	// Run is the ID of the latest run, whether or not it has ended.
	Run RunID `json:"run,omitempty"`
	// Next is the version that etcd would start as, which differs from Etcd.Version after its binary was replaced.
	Next string `json:"next,omitempty"`
	// StartBlocker is why the agent would not start that version, and StartBlockerCause is the same as a typed reason.
	StartBlocker      string        `json:"refusal,omitempty"`
	StartBlockerCause reason.Reason `json:"refusalCause,omitzero"`
	// FreeBytes is the free space on the file system of the data directory.
	FreeBytes int64 `json:"freeBytes,omitempty"`
	// RequestedPermit is the purpose for which the agent asks the leader's agent for a permit, apart from NeedsDefrag.
	RequestedPermit Purpose `json:"requested,omitempty"`
	// Quota is etcd's limit on the size of its database, in bytes.
	Quota int64 `json:"quota,omitempty"`
	// NeedsDefrag requests a permit to defragment.
	NeedsDefrag bool `json:"sparse,omitempty"`
	// LacksDefragSpace means that the disk has no space for the second copy of the database that defragmentation
	// writes.
	LacksDefragSpace bool `json:"cramped,omitempty"`
	// HasCorruptAlarm means that a CORRUPT alarm names this member. Unlike Etcd.Alarms, it is known while etcd does not
	// serve.
	HasCorruptAlarm bool `json:"blamed,omitempty"`
	// ActivePermit is set from just before etcd stops under a permit, until etcd serves again or fails to.
	ActivePermit *DisruptionPermit `json:"out,omitempty"`
	// GrantedPermit is set by the leader's agent.
	GrantedPermit *DisruptionPermit `json:"offer,omitempty"`
}

// Blocker returns why the agent would not start its etcd binary, or the zero Reason.
func (m Maintenance) Blocker() reason.Reason {
	return reason.First(m.StartBlockerCause, reason.External(m.StartBlocker))
}

// Run returns the agent's latest run.
func (r *Report) Run() Run { return Run{r.State.Member(), r.Maintenance.Run} }
