package host

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

const metadataTimeout = 5 * time.Second

// findInstance sets Placement from the platform. If the platform fails, a member uses its stored location.
func (h *Host) findInstance(ctx context.Context) (cluster.Instance, error) {
	if h.Config.Machines == nil {
		return cluster.Instance{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	instance, err := h.Config.Machines.DescribeSelf(ctx)
	if err != nil {
		disk := h.DataDir.Stored
		if disk == nil || disk.Assignment == nil || !slices.Contains(LocalAddrs(), disk.ClusterState.Locations[disk.Member()].Machine.Agent.Addr()) {
			return instance, fmt.Errorf("--peers: %w", err)
		}
		h.Log.Warn("The platform cannot say which machine this is, so the agent goes by its disk", "error", err)
		location := disk.ClusterState.Locations[disk.Member()]
		instance = cluster.Instance{ID: location.Placement.Instance, Zone: location.Placement.Zone, Addr: location.Machine.Agent.Addr()}
	}
	h.Placement.Instance, h.Placement.Zone, h.OnlySlot = instance.ID, instance.Zone, instance.Slot
	return instance, nil
}
