package recovery

import (
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/maintenance"
	"github.com/quorate-io/quorate/internal/reason"
)

// Capacity is the largest database that every initial member can take.
type Capacity struct {
	MaxBytes int64
	// Blocker names the machine and the limit that set MaxBytes.
	Blocker reason.Reason
}

// Check returns Blocker if a database of databaseBytes exceeds the capacity, or the zero Reason.
func (c Capacity) Check(databaseBytes int64) reason.Reason {
	if databaseBytes > c.MaxBytes {
		return c.Blocker
	}
	return reason.None
}

// measureCapacity leaves maintenance.DiskReserve free, so that staging never fills the disk of a member that serves.
// A recovery is not limited by the quota: the cluster already ran with that data, and the agents defragment it.
func measureCapacity(members cluster.Reports, source cluster.Source) Capacity {
	capacity := Capacity{MaxBytes: 1<<63 - 1}
	for _, r := range members {
		if usable := max(0, r.Maintenance.FreeBytes-maintenance.DiskReserve); usable < capacity.MaxBytes {
			args := reason.Args{Machine: r.Machine.String(), Count: int(r.Maintenance.FreeBytes >> 20), Needed: maintenance.DiskReserve >> 20}
			capacity = Capacity{usable, reason.NotEnoughSpace.With(args)}
		}
		if quota := r.Maintenance.Quota; source != cluster.SourceLocalData && quota > 0 && quota < capacity.MaxBytes {
			capacity = Capacity{quota, reason.ExceedsQuota.With(reason.Args{Machine: r.Machine.String(), Count: int(quota >> 20)})}
		}
	}
	return capacity
}
