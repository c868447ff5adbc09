package cluster

import (
	"net/netip"
	"slices"
)

// InstanceID is a platform's ID of a machine. A cloud never reuses one. On Kubernetes it is the Pod's name, which each
// replacement Pod reuses.
type InstanceID string

// VolumeID is a cloud's ID of a volume.
type VolumeID string

// InstanceState is the state of a machine, as its platform reports it.
type InstanceState string

const (
	// InstanceRunning is a machine that runs or is about to, and so may have an agent.
	InstanceRunning InstanceState = "running"
	// InstanceStopped is a machine that does not run, and may again.
	InstanceStopped InstanceState = "stopped"
	// InstanceTerminated is a machine that the platform has reported will never run again. Absence from a listing does
	// not imply this.
	InstanceTerminated InstanceState = "terminated"
)

// Instance is a machine as its platform knows it.
type Instance struct {
	ID InstanceID
	// Zone is unique across regions.
	Zone string
	// Addr is the address at which the other machines reach it. It is the zero value while the machine has none.
	Addr  netip.Addr
	State InstanceState
	// Slot is the only slot that the machine may hold, such as a Pod's ordinal. Nil allows any.
	Slot *Slot
}

// Volume is a cloud volume that carries the cluster's tag.
type Volume struct {
	ID   VolumeID
	Zone string
	// Free means that it can be attached now.
	Free bool
	// Used means that it may hold data, as far as the cloud can tell.
	Used bool
}

// Listing is one complete list of the cluster's machines from a platform. It may be stale.
type Listing struct {
	Instances []Instance
	// Desired is the group's desired capacity, or zero if it has none.
	Desired int
	// Paused is nil unless the platform, instead of `quorate pause`, controls the pause.
	Paused *bool
}

// Has reports whether the listing shows a machine, in any state.
func (l Listing) Has(id InstanceID) bool {
	return slices.ContainsFunc(l.Instances, func(i Instance) bool { return i.ID == id })
}

// Placement is the location of a disk on its platform. Unknown fields are empty.
type Placement struct {
	Instance InstanceID `json:"instance,omitempty"`
	Zone     string     `json:"zone,omitempty"`
	Volume   VolumeID   `json:"volume,omitempty"`
}
