package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cluster"
)

const (
	listTimeout = 20 * time.Second
	// attachmentTimeout bounds a request to attach or detach, with the wait for its outcome.
	attachmentTimeout = 2 * time.Minute
	// markTimeout is short because a member's start waits for it.
	markTimeout = 3 * time.Second
	// The poll interval grows with the time waited, since a spare may wait for days.
	minPollInterval, maxPollInterval = 100 * time.Millisecond, 5 * time.Second
)

// Manager implements cloud.VolumeManager for every cloud.
type Manager struct {
	Store Store
	Host  Host
	// SettleTimeout is how long a request with an unknown outcome may take to become visible, on this machine or in a
	// listing.
	SettleTimeout time.Duration
}

// NewManager returns a Manager that mounts the volumes of store on this machine.
func NewManager(store Store) *Manager {
	return &Manager{Store: store, Host: Linux{}, SettleTimeout: time.Minute}
}

// List implements cloud.VolumeManager.
func (m *Manager) List(ctx context.Context) ([]cluster.Volume, error) {
	all, err := m.Store.ListAll(ctx)
	if err != nil {
		return nil, err
	}
	volumes := make([]cluster.Volume, len(all))
	for i, v := range all {
		volumes[i] = v.Volume
		volumes[i].Free = v.Free && !v.Shared
	}
	return volumes, nil
}

// Claim implements cloud.VolumeManager. It fails before ctx is done only for problems that an operator must fix on this
// machine or its volume.
func (m *Manager) Claim(ctx context.Context, dir string, preferred cluster.VolumeID, log *slog.Logger) (cluster.VolumeID, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	c := &claimOperation{
		Manager: m, dir: dir, preferred: preferred, log: log,
		file: readClaimFile(dir), lastRequestAt: time.Now(), rejectionCounts: map[cluster.VolumeID]int{},
	}
	err := pollUntilDone(ctx, c.tryClaim, func(reason string) { log.Info("Waiting for a volume", "reason", reason) })
	if err != nil {
		return "", err
	}
	return c.file.ID, nil
}

// Release implements cloud.VolumeManager.
func (m *Manager) Release(ctx context.Context, dir string) error {
	claimed := readClaimFile(dir)
	if claimed.ID == "" {
		return nil
	}
	return pollUntilDone(ctx, func(ctx context.Context) error {
		if m.Host.IsMounted(claimed.Device, dir) {
			if err := m.Host.Unmount(ctx, dir); err != nil {
				return retryableError(err.Error())
			}
		}
		// Clear the file system UUID: after a crash from here on, the device may disappear at any moment, so Claim must
		// query the cloud.
		if err := newClaimFile(claimed.toVolume()).write(dir); err != nil {
			return err
		}
		if err := m.detachVolume(ctx, claimed); err != nil {
			return retryableError(err.Error())
		}
		return removeClaimFile(dir)
	}, func(string) {})
}

// detachVolume returns nil once both this machine and the cloud report that the volume is detached.
func (m *Manager) detachVolume(ctx context.Context, claimed claimFile) error {
	ctx, cancel := context.WithTimeout(ctx, attachmentTimeout)
	defer cancel()
	if m.Host.HasDevice(claimed.Device) {
		if err := m.Store.Detach(ctx, claimed.toVolume()); err != nil {
			return err
		}
	}
	inZone, err := m.Store.ListInZone(ctx)
	if err != nil {
		return err
	}
	v := findVolume(inZone, claimed.ID)
	if v.AttachedHere && !v.Detaching && !m.Host.HasDevice(claimed.Device) {
		// Either the listing is stale and this request is rejected, or the device never appeared.
		_ = m.Store.Detach(ctx, v)
	}
	if v.AttachedHere || m.Host.HasDevice(claimed.Device) {
		return fmt.Errorf("volume %s is still attached", claimed.ID)
	}
	return nil
}

// findVolume returns the volume with id, or the zero Volume if there is none.
func findVolume(volumes []Volume, id cluster.VolumeID) Volume {
	i := slices.IndexFunc(volumes, func(v Volume) bool { return v.ID == id })
	if i < 0 {
		return Volume{}
	}
	return volumes[i]
}

// retryableError is the reason why a step must be retried.
type retryableError string

func (e retryableError) Error() string { return string(e) }

// pollUntilDone repeats step while it returns a retryableError, and calls report once for each distinct reason.
func pollUntilDone(ctx context.Context, step func(context.Context) error, report func(reason string)) error {
	var lastSector retryableError
	reported := map[retryableError]bool{}
	for since := time.Now(); ; {
		err := step(ctx)
		reason, retryable := errors.AsType[retryableError](err)
		if !retryable {
			return err
		}
		if ctx.Err() == nil {
			lastSector = reason
		}
		if !reported[lastSector] && lastSector != "" {
			reported[lastSector], since = true, time.Now()
			report(string(lastSector))
		}
		if err := cloud.Sleep(ctx, min(minPollInterval+time.Since(since)/8, maxPollInterval)); err != nil {
			return fmt.Errorf("%w: %w", cmp.Or(lastSector, reason), err)
		}
	}
}
