package permit

import (
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// activeTimeout is how long a member under a permit may show no progress before it counts as missing.
const activeTimeout = 30 * time.Second

// User is a member's side of the protocol.
type User struct {
	v *view.View
	// run is the ID of the latest run of the local etcd.
	run    cluster.RunID
	active *cluster.DisruptionPermit
	// progressAt is when active was accepted, or when the member last showed progress under it.
	progressAt time.Time
	// evictionUntil is when the operator's request to evict this Pod expires.
	evictionUntil time.Time
}

// NewUser returns a User that reads v.
func NewUser(v *view.View) *User { return &User{v: v} }

// Active returns the permit under which this member is out of service, or nil.
func (u *User) Active() *cluster.DisruptionPermit { return u.active }

// RequestEviction makes this member ask for a permit with PurposeEvictPod, or keep the one that it has.
func (u *User) RequestEviction() { u.evictionUntil = u.v.Now.Add(view.RequestLifetime) }

// UpdateTimers ends the active permit once etcd is back, or after activeTimeout without progress.
func (u *User) UpdateTimers(isLoading bool) {
	v := u.v
	if isLoading || v.Now.Before(u.evictionUntil) {
		u.progressAt = v.Now
	}
	isBack := u.active != nil && u.active.ID != u.run && v.Self.HasLeader()
	if isBack || v.Since(u.progressAt) > activeTimeout {
		u.active = nil
	}
}

// Describe adds the member's permit state to its report.
func (u *User) Describe(r *cluster.Report) {
	r.Maintenance.Run, r.Maintenance.ActivePermit = u.run, u.active
	switch {
	case r.Terminating && r.Placement.Volume != "":
		r.Maintenance.RequestedPermit = cluster.PurposeMoveVolume
	case u.v.Now.Before(u.evictionUntil):
		r.Maintenance.RequestedPermit = cluster.PurposeEvictPod
	}
}

// RecordStep records an executed step.
func (u *User) RecordStep(s step.Step) {
	if permit := UsedBy(s); permit != nil {
		u.active, u.progressAt = permit, u.v.Now
	}
	if _, isStart := s.(step.StartEtcd); isStart {
		u.run = cluster.RunID(u.v.Nonce[:12])
	}
}

// RecordExit records that etcd exited by itself, which ends the permit.
func (u *User) RecordExit() { u.active = nil }

// UsedBy returns the permit that s uses, or nil.
func UsedBy(s step.Step) *cluster.DisruptionPermit {
	switch s := s.(type) {
	case step.StopForMaintenance:
		return &s.Permit
	case step.AcceptPermit:
		return &s.Permit
	}
	return nil
}

// ShouldDefragment reports whether the next start is the one that belongs to a permit with PurposeDefragment.
func (u *User) ShouldDefragment() bool {
	return u.active != nil && u.active.Purpose == cluster.PurposeDefragment && u.active.ID == u.run
}

// FindGranted returns the permit that the leader's agent grants to this run, if this agent sees no blocker either.
func (u *User) FindGranted() *cluster.DisruptionPermit {
	v := u.v
	r := v.MemberReport(v.Etcd.Leader)
	if r == nil || !r.IsLeader() {
		return nil
	}
	if granted := r.Permit(); granted != nil && granted.Run == v.Self.Run() && !FindBlocker(v, granted.Purpose).IsSet() {
		return granted
	}
	return nil
}

// MustStopForRemoval reports whether a leader's agent currently grants a permit to remove this member.
func (u *User) MustStopForRemoval() bool {
	v := u.v
	return !v.Self.IsLeader() && v.SameCluster.Any(func(r *cluster.Report) bool { return r.StopMember == v.State.Member() && r.IsLeader() })
}
