// Package maintenance decides upgrades, rolling restarts, defragmentation and the handling of etcd's alarms.
package maintenance

import (
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/permit"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/version"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// backupFailureLifetime lets the leader's agent see a failed backup, and abort the rolling restart, before it is forgotten.
const backupFailureLifetime = 6 * time.Second

// Upgrade decides whether the local etcd may start from the binary that is there now.
type Upgrade struct {
	v       *view.View
	permits *permit.User
	blocker reason.Reason
	// backedUpFor is the version before whose first start a backup was attempted.
	backedUpFor    string
	isBackingUp    bool
	backupFailure  string
	backupFailedAt time.Time
}

// NewUpgrade returns an Upgrade that reads v.
func NewUpgrade(v *view.View, permits *permit.User) *Upgrade { return &Upgrade{v: v, permits: permits} }

// Blocker returns why etcd must not start from the current binary, or the zero Reason.
func (u *Upgrade) Blocker() reason.Reason { return u.blocker }

// IsBackingUp reports whether the backup before an upgrade is running.
func (u *Upgrade) IsBackingUp() bool { return u.isBackingUp }

// RecordBackupStart records a BackUpForUpgrade step.
func (u *Upgrade) RecordBackupStart() { u.isBackingUp, u.backedUpFor = true, u.v.Binary.Version }

// RecordBackupEnd records the end of that step. failure is empty if it succeeded.
func (u *Upgrade) RecordBackupEnd(failure string) { u.isBackingUp, u.backupFailure = false, failure }

// Update recomputes Blocker. It makes a backup valid for one rolling restart only, and lets a running member try again
// once its failure has aborted the rolling restart.
func (u *Upgrade) Update() {
	v := u.v
	v.UpdateTimer(&u.backupFailedAt, u.backupFailure != "")
	isIdle := v.Self.HasLeader() && u.permits.Active() == nil && !u.isBackingUp && v.State.ClusterState != nil && len(v.Desired().RollingRestart.Runs) == 0
	if isIdle && (u.backupFailure == "" || v.Since(u.backupFailedAt) >= backupFailureLifetime) {
		u.backedUpFor, u.backupFailure = "", ""
	}
	switch next := cluster.ParseVersion(v.Binary.Version); {
	case v.Binary.Problem != "" || v.State.Assignment == nil || !next.IsKnown():
		u.blocker = reason.External(v.Binary.Problem)
	case u.backupFailure != "" && v.IsRunning():
		// An upgrade can wait for the store. A member that is down cannot.
		u.blocker = reason.UpgradeBackupFailed.With(reason.Args{Version: next.String()}, reason.External(u.backupFailure))
	default:
		u.blocker = version.CheckOwnBinary(v, next)
	}
}

// HoldStart returns true, and the decision to make instead, if the member called name must not start yet.
func (u *Upgrade) HoldStart(name string) (step.Decision, bool) {
	v := u.v
	args := reason.Args{Member: name, Version: v.Binary.Version}
	switch {
	case v.Binary.Checking:
		return step.Wait(reason.CheckingBinary.With(args)), true
	case u.blocker.IsSet():
		return step.Wait(reason.NotStarting.With(args, u.blocker)), true
	case !v.HasLeader():
		// The cluster needs this member now, and no other could provide a backup.
		return step.Decision{}, false
	case u.isBackingUp:
		return step.Wait(reason.BackingUpBeforeUpgrade.With(args)), true
	case v.Config.BacksUp && !v.State.IsIsolated() && u.backedUpFor != v.Binary.Version && version.IsFirstToUpgrade(v):
		return step.Do(step.BackUpForUpgrade{}, reason.BackingUpBeforeUpgrade.With(args)), true
	}
	return step.Decision{}, false
}
