// Package volume keeps a cloud volume mounted on the data directory. Each cloud supplies a Store.
package volume

import (
	"context"
	"errors"
	"fmt"

	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cluster"
)

// UsedTag marks a volume that has been mounted, on clouds that do not record this themselves.
const UsedTag = "quorate-used"

// ErrNotAttached marks an error of Attach after which that request is certain to have no effect.
var ErrNotAttached = errors.New("refused")

// ClassifyAttachError returns the error for Attach to return: wrappedErr, marked with ErrNotAttached if sdkErr proves
// that the request had no effect. It returns nil if sdkErr is nil.
func ClassifyAttachError(sdkErr, wrappedErr error) error {
	if sdkErr == nil {
		return nil
	}
	if f := sdk.ParseError(sdkErr); f.IsThrottled() || !f.IsTransient() {
		return fmt.Errorf("%w: %w", ErrNotAttached, wrappedErr)
	}
	return wrappedErr
}

// Volume is one of the cluster's volumes, as this machine sees it.
type Volume struct {
	cluster.Volume
	// Name identifies the volume in the cloud's API.
	Name string
	// Device is the link under /dev/disk/by-id that this machine has while the volume is attached.
	Device string
	// AttachedHere means attached or attaching to this machine or, if Detaching is set, detaching from it.
	AttachedHere, Detaching bool
	// Shared means that the cloud would attach it to several machines at once.
	Shared bool
	// MayReadAsRandom means that the volume's creator declared that it was never written, on a cloud where such a
	// volume may read as random bytes.
	MayReadAsRandom bool
}

// Store manages one cloud's volumes that have the cluster's tag. Its listings are complete, but may be stale.
type Store interface {
	// ListAll returns the volumes in every zone. It need not set AttachedHere.
	ListAll(ctx context.Context) ([]Volume, error)
	// ListInZone returns the volumes in this machine's zone. It works while other zones are down.
	ListInZone(ctx context.Context) ([]Volume, error)
	// Attach sends one request, never two, to attach the volume to this machine.
	Attach(ctx context.Context, v Volume) error
	// Detach requests that v be detached from this machine only. It never forces the detach.
	Detach(ctx context.Context, v Volume) error
	MarkUsed(ctx context.Context, v Volume) error
}

// Host is this machine's devices and mounts.
type Host interface {
	HasDevice(device string) bool
	// IsMounted reports whether dir is on device.
	IsMounted(device, dir string) bool
	// ReadFileSystemUUID returns the UUID of the file system on device, or "" if there is none that can be read.
	ReadFileSystemUUID(ctx context.Context, device string) string
	// PrepareFileSystem creates a file system on a blank volume, or checks the existing one. It rejects any other
	// content.
	PrepareFileSystem(ctx context.Context, v Volume) error
	Mount(ctx context.Context, device, dir string) error
	Unmount(ctx context.Context, dir string) error
}
