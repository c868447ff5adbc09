// Package cloud defines the interfaces that Quorate requires of the platform that its machines run on. Each platform is
// implemented in a subpackage.
package cloud

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// ErrRejected marks a permanent error, which a retry cannot fix: no credentials, a missing permission, a group that
// does not exist.
var ErrRejected = errors.New("the platform rejected the request")

// Machines is one machine's view of the group that --peers names. It is safe for concurrent use.
type Machines interface {
	// DescribeSelf returns this machine's instance. It does not use the platform's API, so it works while the API is
	// down.
	DescribeSelf(ctx context.Context) (cluster.Instance, error)
	// List returns a complete listing or an error. The listing includes each instance in watched that the platform
	// reports as terminated, whether or not it is still in the group.
	List(ctx context.Context, watched []cluster.InstanceID) (cluster.Listing, error)
	// HasCapacity reports whether a listing includes the desired number of machines. A listing by tag does not.
	HasCapacity() bool
	// ReadTerminationDeadline returns the time by which this machine must have left the cluster, or zero if there is no
	// termination notice. It is called every second or two, and does not use the platform's API.
	ReadTerminationDeadline(ctx context.Context) (time.Time, error)
	// CompleteTermination allows the platform to terminate this machine now, if the platform is waiting for that.
	CompleteTermination(ctx context.Context) error
}

// VolumeManager keeps one of the cluster's volumes mounted on this machine's data directory.
type VolumeManager interface {
	// Claim returns once a volume is mounted on dir. It uses the volume that is already attached, which needs no API
	// call; otherwise preferred, if it is free; otherwise any free volume in this machine's zone. It waits until ctx is
	// done, and logs the reason for waiting.
	Claim(ctx context.Context, dir string, preferred cluster.VolumeID, log *slog.Logger) (cluster.VolumeID, error)
	// Release unmounts the volume and returns once it is free for another machine.
	Release(ctx context.Context, dir string) error
	// List returns every existing volume of the cluster, in any zone, or an error.
	List(ctx context.Context) ([]cluster.Volume, error)
}
