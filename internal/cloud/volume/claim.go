package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// claimOperation is the state of one call to Claim. A machine never attaches two volumes, because the requested volume
// is first written to the claim file, and no other volume is requested until that request is known to have failed.
type claimOperation struct {
	*Manager
	dir       string
	preferred cluster.VolumeID
	log       *slog.Logger

	file claimFile
	// lastRequestAt is the last time at which an attach request for the claimed volume may have reached the cloud.
	lastRequestAt time.Time
	// accepted is the claimed volume, once the cloud has accepted the attach request.
	accepted        *Volume
	rejectionCounts map[cluster.VolumeID]int
}

// tryClaim returns nil once the claimed volume is mounted.
func (c *claimOperation) tryClaim(ctx context.Context) error {
	if c.file.ID != "" && c.Host.HasDevice(c.file.Device) {
		switch {
		case c.accepted != nil:
			return c.adoptVolume(ctx, *c.accepted)
		case c.file.FileSystem != "" && c.file.FileSystem == c.Host.ReadFileSystemUUID(ctx, c.file.Device):
			return c.mountVolume(ctx, c.file.toVolume())
		}
	}
	listCtx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	inZone, err := c.Store.ListInZone(listCtx)
	if err != nil {
		return retryableError(err.Error())
	}
	attachedHere := slices.DeleteFunc(slices.Clone(inZone), func(v Volume) bool { return !v.AttachedHere })
	claimed := findVolume(inZone, c.file.ID)
	present := c.file.ID != "" && c.Host.HasDevice(c.file.Device)
	switch {
	case claimed.AttachedHere:
		return c.adoptVolume(ctx, claimed)
	case len(attachedHere) == 1:
		return c.adoptVolume(ctx, attachedHere[0])
	case len(attachedHere) > 1:
		return fmt.Errorf("volumes %s and %s are both attached to this machine: detach all but one", attachedHere[0].ID, attachedHere[1].ID)
	case present, c.accepted != nil && time.Since(c.lastRequestAt) < c.SettleTimeout:
		return retryableError(fmt.Sprintf("volume %s is being attached", c.file.ID))
	}
	if err := checkMountPointEmpty(c.dir); err != nil {
		return err
	}
	return c.requestVolume(ctx, inZone)
}

// requestVolume requests the claimed volume again or, once that request is known to have failed, the best free volume.
func (c *claimOperation) requestVolume(ctx context.Context, inZone []Volume) error {
	if c.file.ID != "" && time.Since(c.lastRequestAt) < c.SettleTimeout {
		if claimed := findVolume(inZone, c.file.ID); claimed.Free && !claimed.Shared {
			return c.attachVolume(ctx, claimed)
		}
		return retryableError(fmt.Sprintf("an earlier request may yet attach volume %s", c.file.ID))
	}
	v, ok := chooseVolume(inZone, c.preferred, c.rejectionCounts)
	if !ok {
		return explainNoFreeVolume(inZone)
	}
	c.file, c.accepted = newClaimFile(v), nil
	if err := c.file.write(c.dir); err != nil {
		return err
	}
	err := c.attachVolume(ctx, v)
	if errors.Is(err, ErrNotAttached) {
		c.file = claimFile{}
		c.rejectionCounts[v.ID]++
		return cmp.Or(removeClaimFile(c.dir), err)
	}
	return err
}

func (c *claimOperation) attachVolume(ctx context.Context, v Volume) error {
	ctx, cancel := context.WithTimeout(ctx, attachmentTimeout)
	defer cancel()
	err := c.Store.Attach(ctx, v)
	if !errors.Is(err, ErrNotAttached) {
		c.lastRequestAt = time.Now()
	}
	if err != nil {
		return errors.Join(retryableError(fmt.Sprintf("attaching volume %s: %v", v.ID, err)), err)
	}
	c.accepted = &v
	return retryableError(fmt.Sprintf("volume %s is being attached", v.ID))
}

// chooseVolume returns the preferred volume, otherwise a used one, otherwise a blank one. One rejection does not make a
// machine skip a member's volume, but several do. Ties are broken randomly, so that concurrent machines rarely pick the
// same volume.
func chooseVolume(inZone []Volume, preferred cluster.VolumeID, rejectionCounts map[cluster.VolumeID]int) (Volume, bool) {
	free := slices.DeleteFunc(slices.Clone(inZone), func(v Volume) bool { return !v.Free || v.Shared })
	if len(free) == 0 {
		return Volume{}, false
	}
	rand.Shuffle(len(free), func(i, j int) { free[i], free[j] = free[j], free[i] })
	const rankInterval = 10
	rank := func(v Volume) int {
		switch {
		case v.ID == preferred:
			return rejectionCounts[v.ID]
		case v.Used:
			return rejectionCounts[v.ID] + rankInterval
		}
		return rejectionCounts[v.ID] + 2*rankInterval
	}
	return slices.MinFunc(free, func(a, b Volume) int { return cmp.Compare(rank(a), rank(b)) }), true
}

func explainNoFreeVolume(inZone []Volume) error {
	if i := slices.IndexFunc(inZone, func(v Volume) bool { return v.Shared }); i >= 0 {
		return retryableError(newMultiAttachError(inZone[i]).Error())
	}
	if len(inZone) == 0 {
		return retryableError("no volume in this machine's zone has the tag that --volumes names")
	}
	return retryableError("every volume in this machine's zone is in use")
}

func newMultiAttachError(v Volume) error {
	return fmt.Errorf("volume %s can be attached to several machines at once, which would destroy its data: turn multi-attach off", v.ID)
}

// adoptVolume mounts v, which the cloud reports as attached to this machine, once its device exists.
func (c *claimOperation) adoptVolume(ctx context.Context, v Volume) error {
	if v.Shared {
		return newMultiAttachError(v)
	}
	if v.Detaching {
		return retryableError(fmt.Sprintf("volume %s is being detached from this machine", v.ID))
	}
	if !c.Host.HasDevice(v.Device) {
		return retryableError(fmt.Sprintf("volume %s is attached, but %s has not appeared", v.ID, v.Device))
	}
	if err := c.mountVolume(ctx, v); err != nil || v.Used {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	if err := c.Store.MarkUsed(ctx, v); err != nil {
		c.log.Warn("The volume is not marked as used, so a later machine may take a blank one first", "volume", v.ID, "error", err)
	}
	return nil
}

func (c *claimOperation) mountVolume(ctx context.Context, v Volume) error {
	mounted := c.Host.IsMounted(v.Device, c.dir)
	if !mounted {
		if err := checkMountPointEmpty(c.dir); err != nil {
			return err
		}
		if err := c.Host.PrepareFileSystem(ctx, v); err != nil {
			return fmt.Errorf("volume %s: %w", v.ID, err)
		}
	}
	c.file = newClaimFile(v)
	c.file.FileSystem = c.Host.ReadFileSystemUUID(ctx, v.Device)
	if !mounted {
		if err := c.file.write(c.dir); err != nil {
			return err
		}
		if err := c.Host.Mount(ctx, v.Device, c.dir); err != nil {
			return fmt.Errorf("volume %s: %w", v.ID, err)
		}
		c.log.Info("Mounted a volume", "volume", v.ID, "folder", c.dir)
	}
	if readClaimFile(c.dir) == c.file {
		return nil // skip the write, so that a full volume still mounts
	}
	return c.file.write(c.dir)
}
