package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan"
)

const listingTimeout = 15 * time.Second

// checkPlatform refuses credentials that the platform rejects, on the same terms as checkProvider.
func (a *agent) checkPlatform(ctx context.Context) error {
	if a.Config.Machines == nil || a.DataDir.Stored != nil && a.DataDir.Stored.ClusterState != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	listed, err := a.fetchListing(ctx, nil)
	if errors.Is(err, cloud.ErrRejected) {
		return fmt.Errorf("--peers: %w", err)
	}
	if err == nil {
		a.queueEvent(listed)
	}
	return nil
}

func (a *agent) listMachines(ctx context.Context, watched []cluster.InstanceID) plan.MachinesListed {
	ctx, cancel := context.WithTimeout(ctx, listingTimeout)
	defer cancel()
	listed, err := a.fetchListing(ctx, watched)
	if err != nil && a.published.Load().report.PlatformError == "" {
		a.Log.Warn("The machines cannot be listed; a running cluster does not need that", "error", err)
	}
	return listed
}

func (a *agent) fetchListing(ctx context.Context, watched []cluster.InstanceID) (listed plan.MachinesListed, err error) {
	listed.Began = time.Now()
	listed.Listing, err = a.Config.Machines.List(ctx, watched)
	if err == nil && a.Config.Volumes != nil {
		listed.Volumes, err = a.Config.Volumes.List(ctx)
	}
	listed.Failure = errorText(err)
	return listed, err
}
