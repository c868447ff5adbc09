package observe

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
)

const (
	// minListInterval is the interval between listings at the start of a problem.
	minListInterval = time.Second
	// followerListFactor is how many times longer the interval is on an agent that does not lead.
	followerListFactor = 6
)

// Lister schedules the listings of the platform's machines.
type Lister struct {
	v        *view.View
	detector *Detector
	isBusy   bool
	// neededSince is when a listing last became able to change a decision.
	neededSince time.Time
}

// NewLister returns a Lister that reads v.
func NewLister(v *view.View, detector *Detector) *Lister { return &Lister{v: v, detector: detector} }

// UpdateTimers follows whether a listing could change a decision.
func (l *Lister) UpdateTimers() {
	l.v.UpdateTimer(&l.neededSince, l.v.Config.HasPlatform() && l.isListingNeeded())
}

// RecordEnd records that the listing has ended.
func (l *Lister) RecordEnd() { l.isBusy = false }

// NextStep returns a ListMachines step if one is due, or nil.
func (l *Lister) NextStep() step.Step {
	v := l.v
	interval, leadingSince := v.Config.ListInterval, l.detector.LeadingSince()
	switch {
	case interval == 0 || l.isBusy || v.Stopping:
		return nil
	case !l.neededSince.IsZero():
		// Most problems end soon. One that lasts must not use up the account's rate limit.
		interval = min(interval, max(minListInterval, v.Since(l.neededSince)/4))
	case leadingSince.IsZero():
		interval *= followerListFactor
	}
	if doneAt := v.Platform.DoneAt; !doneAt.IsZero() && v.Since(doneAt) < interval && !doneAt.Before(leadingSince) {
		return nil
	}
	var list step.ListMachines
	if v.State.ClusterState != nil {
		for _, m := range v.Membership().Members {
			if id := v.Location(m.ID).Placement.Instance; id != "" {
				list.Watched = append(list.Watched, id)
			}
		}
	}
	l.isBusy = true
	return list
}

func (l *Lister) isListingNeeded() bool {
	switch v := l.v; {
	case !v.HasLeader():
		return true
	case v.Self.IsLeader():
		return len(v.VacantSlots()) > 0 || slices.ContainsFunc(v.Membership().Members, l.detector.HasFailedProbe)
	default:
		return v.Self.CanJoin() && len(ListUnheldVolumes(v)) > 0
	}
}

// ListUnheldVolumes returns the volumes of the members in this machine's zone for which no agent answers.
func ListUnheldVolumes(v *view.View) []cluster.VolumeID {
	var unheld []cluster.VolumeID
	own := v.Config.Placement
	for _, m := range v.Membership().Members {
		if placement := v.Location(m.ID).Placement; placement.Volume != "" && own.Volume != "" && placement.Zone == own.Zone && v.MemberReport(m.ID) == nil {
			unheld = append(unheld, placement.Volume)
		}
	}
	return unheld
}

// SizeForCapacity returns the largest cluster size that machineCount machines can hold, or zero for none.
func SizeForCapacity(machineCount int) int {
	return max(0, min(machineCount-1+machineCount%2, cluster.MaxSize))
}
