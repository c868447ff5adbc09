package cluster

import (
	"errors"
	"fmt"
)

// PersistentState is the content of agent.json: all that an agent stores beside etcd's data. The values that its fields
// point to are immutable, so a shallow copy may be shared between goroutines.
type PersistentState struct {
	ID DiskID `json:"id"`
	// Generation is the generation of ClusterState. Without one it is 1, or higher if a cluster is known to have existed.
	Generation Generation `json:"generation"`
	// Reserved is the highest generation that a Change has reserved on this disk.
	Reserved Generation `json:"reserved,omitempty"`
	// Expected is the cluster of the last Change that was reserved on this disk. It has no effect unless that cluster is committed.
	Expected Identity `json:"expected,omitzero"`
	// Successor is the record of the next generation, from when this disk commits it until the disk enters it.
	Successor    *Record           `json:"successor,omitempty"`
	Promise      *BootstrapPromise `json:"promise,omitempty"`
	Assignment   *Assignment       `json:"seat,omitempty"`
	ClusterState *State            `json:"memory,omitempty"`
}

// BootstrapPromise binds a disk to the bootstrap in Record, and excludes any other.
type BootstrapPromise struct {
	Record Record `json:"record"`
	// Ballot and Acceptors are used in a bootstrap without compare-and-swap: a higher Ballot replaces a lower one, and
	// every disk in Acceptors must promise.
	Ballot    uint64   `json:"ballot,omitempty"`
	Acceptors []DiskID `json:"electorate,omitempty"`
}

// Assignment permanently binds a disk to one slot and etcd member ID.
type Assignment struct {
	Slot   Slot `json:"slot"`
	Member ID   `json:"member"`
	// Since is a raft index by which the member had been added. A later list without
	// the member proves that it was removed.
	Since uint64 `json:"since"`
	// Counter rises while the member takes part in the cluster. Peers store it, and detect a rolled-back disk by its
	// lower value.
	Counter uint64 `json:"counter"`
	// Written is set once etcd has created its log. From then on, a missing log means data loss.
	Written    bool `json:"written,omitempty"`
	RolledBack bool `json:"rolledBack,omitempty"`
}

// State is the cluster metadata that agents replicate, for one generation. Spares have it too.
type State struct {
	Record     Record                `json:"record"`
	Desired    DesiredState          `json:"intent"`
	Membership Membership            `json:"membership"`
	Locations  map[ID]MemberLocation `json:"holders"`
	// Versions is the etcd version with which each member last served.
	Versions map[ID]string `json:"versions,omitempty"`
}

// MemberLocation is a member's disk, and the machine on which that disk was last seen.
type MemberLocation struct {
	Disk      DiskID    `json:"disk"`
	Machine   Machine   `json:"machine"`
	Placement Placement `json:"place,omitzero"`
	Counter   uint64    `json:"counter"`
	// Terminated means that the platform has reported that the machine will never run again.
	Terminated bool `json:"terminated,omitempty"`
	// Stopped means that the member's agent announced a stop, and has not answered since.
	Stopped bool `json:"stopped,omitempty"`
	// Presumed means that the member is presumed stopped: it was running when this agent stopped, and has not answered
	// since.
	Presumed bool `json:"presumed,omitempty"`
}

// Liveness is what is known of a machine whose member does not answer.
type Liveness int

const (
	// NoNotice means that nothing is known, so the machine may have failed.
	NoNotice Liveness = iota
	// StopAnnounced means that the machine was stopped on purpose, or is presumed to have been.
	StopAnnounced
	// MachineTerminated means that the machine will never run again.
	MachineTerminated
)

// Liveness derives the state from the stored flags.
func (h MemberLocation) Liveness() Liveness {
	switch {
	case h.Terminated:
		return MachineTerminated
	case h.Stopped, h.Presumed:
		return StopAnnounced
	}
	return NoNotice
}

// IsOn reports whether the agent of r is at this location. It compares volumes, else instances, else addresses.
func (h MemberLocation) IsOn(r *Report) bool {
	switch {
	case h.Placement.Volume != "":
		return h.Placement.Volume == r.Placement.Volume
	case h.Placement.Instance != "" && r.Placement.Instance != "":
		return h.Placement.Instance == r.Placement.Instance
	}
	return h.Machine.Agent == r.Machine.Agent
}

// Size returns the desired number of voters. With two or more voters it is at least 3, because removing one of two
// voters would stop the other.
func (m *State) Size() int {
	if m.Desired.Size == 1 && len(m.Membership.Voters()) > 1 {
		return 3
	}
	return m.Desired.Size
}

// Phase is the state of a machine in its life cycle. docs/safety.md has the transitions.
type Phase int

const (
	// Uninitialized is a disk that knows of no cluster.
	Uninitialized Phase = iota
	// Bootstrapping is a disk that has promised to take part in a first bootstrap.
	Bootstrapping
	// Spare is a disk that knows of a cluster, and is not a member of it.
	Spare
	// Assigned is a disk that is bound to a member.
	Assigned
)

// Phase derives the life-cycle state from the stored fields.
func (d PersistentState) Phase() Phase {
	switch {
	case d.Assignment != nil:
		return Assigned
	case d.ClusterState != nil:
		return Spare
	case d.Promise != nil:
		return Bootstrapping
	}
	return Uninitialized
}

// IsIsolated reports whether the disk belongs to a cluster that `restore --isolated` created.
func (d PersistentState) IsIsolated() bool {
	return d.ClusterState != nil && d.ClusterState.Record.Isolated
}

// WithAssignment returns a copy of d with assignment.
func (d PersistentState) WithAssignment(assignment Assignment) PersistentState {
	d.Assignment = &assignment
	return d
}

// WithDesired returns a copy of d, which must have a ClusterState, with desired.
func (d PersistentState) WithDesired(desired DesiredState) PersistentState {
	state := *d.ClusterState
	state.Desired, d.ClusterState = desired, &state
	return d
}

// Reinitialize returns the state of an unassigned disk with ID id in the cluster of state, which may be nil.
// Of d it keeps only the reservation.
func (d PersistentState) Reinitialize(id DiskID, state *State) PersistentState {
	fresh := PersistentState{ID: id, Generation: d.Generation, Reserved: d.Reserved, Expected: d.Expected, ClusterState: state}
	if state != nil {
		fresh.Generation = state.Record.Generation
	}
	if fresh.Expected.Is(fresh.Identity()) {
		fresh.Expected = Identity{}
	}
	if d.Generation > fresh.Generation {
		fresh.Reserved = max(fresh.Reserved, d.Generation)
	}
	return fresh
}

// NewState returns the state of the cluster of record before any member has started.
func NewState(n Naming, record Record) *State {
	record.State = RecordCommitted
	members, _ := record.InitialMembers(n)
	return &State{Record: record, Desired: DesiredState{Size: record.Size}, Membership: members, Locations: map[ID]MemberLocation{}}
}

// Member returns the assigned member ID, or zero if there is no Assignment.
func (d PersistentState) Member() ID {
	if d.Assignment == nil {
		return 0
	}
	return d.Assignment.Member
}

// Validate checks the invariants on which the planner relies. Call it on each state that is read from disk or received
// from a peer.
func (d PersistentState) Validate() error {
	switch state := d.ClusterState; {
	case d.ID == "":
		return errors.New("id is empty")
	case d.Generation == 0:
		return errors.New("generation is 0")
	case state == nil && d.Assignment != nil:
		return errors.New("seat is set, but memory is missing")
	case state == nil:
		return nil
	case state.Record.Generation != d.Generation:
		return fmt.Errorf("generation is %d, but memory.record.generation is %d", d.Generation, state.Record.Generation)
	case CheckSize(state.Desired.Size) != nil:
		return fmt.Errorf("invalid memory.intent.size %d: must be 1, 3, 5 or 7", state.Desired.Size)
	case state.Record.Token == "":
		return errors.New("memory.record.token is empty")
	case len(state.Record.InitialDisks) > MaxSize:
		return fmt.Errorf("memory.record.founders has %d entries: must have at most %d", len(state.Record.InitialDisks), MaxSize)
	}
	return nil
}
