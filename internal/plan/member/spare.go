package member

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/bootstrap"
	"github.com/quorate-io/quorate/internal/plan/diagnose"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/version"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	// leaveServiceDelay covers two failed readiness probes, and their propagation to every node. It is within the learner timeout.
	leaveServiceDelay = 5 * time.Second
	// unclaimedVolumeDelay is how long a member's volume may be free before a spare gives up its own volume for it.
	unclaimedVolumeDelay = 5 * time.Second
)

// Spare is the state of an agent that knows of a cluster and is not a member of it.
type Spare struct {
	v        *view.View
	detector *observe.Detector
	// unassignedAt is when this disk last gave up an assignment.
	unassignedAt time.Time
	// unclaimedSince is when a member's volume that this spare could take became free.
	unclaimedSince time.Time
}

// NewSpare returns a Spare that reads v. unassignedAt is when the disk last gave up an assignment, or the zero time.
func NewSpare(v *view.View, detector *observe.Detector, unassignedAt time.Time) *Spare {
	return &Spare{v: v, detector: detector, unassignedAt: unassignedAt}
}

// ResetTimers restarts the wait for a free volume.
func (s *Spare) ResetTimers() { s.unclaimedSince = time.Time{} }

// UpdateTimers follows the free volumes. It requires State.ClusterState.
func (s *Spare) UpdateTimers() { s.v.UpdateTimer(&s.unclaimedSince, s.findUnclaimedVolume() != "") }

// Decide accepts an assignment if one is offered.
func (s *Spare) Decide() step.Decision {
	v := s.v
	state := v.State.ClusterState
	if why := s.findNeedForNewID(); why.IsSet() {
		return step.Do(step.Save{State: v.State.Reinitialize(v.NewDiskID(), state)}, why)
	}
	if assignment, isOffered := s.findOffer(); isOffered {
		if v.Config.IsPod() && v.Now.Before(s.unassignedAt.Add(leaveServiceDelay)) && !v.IsInitialMember(assignment.Member) {
			return step.Wait(reason.LeavingService.New())
		}
		assignment.Counter = 1
		accepted := v.State.WithAssignment(assignment)
		accepted.Promise, accepted.Expected = nil, cluster.Identity{}
		args := reason.Args{Member: v.Config.Naming.SlotName(assignment.Slot), Other: assignment.Member.String(), ID: state.Record.ClusterID.String()}
		return step.Do(step.AcceptAssignment{State: accepted}, reason.AcceptingAssignment.With(args))
	}
	// The delay lets a machine that has no volume at all take it first.
	if volume := s.findUnclaimedVolume(); volume != "" && !s.unclaimedSince.IsZero() && v.Platform.ListedAt.Sub(s.unclaimedSince) >= unclaimedVolumeDelay {
		return step.Do(step.Exit{State: v.State, ForVolume: volume}, reason.SwappingVolume.With(reason.Args{Other: string(v.Config.Placement.Volume), Name: string(volume)}))
	}
	switch unfit := version.CheckSpare(v, cluster.NoSlot, v.Self); {
	case !v.HasLeader():
		return step.Wait(diagnose.ExplainNoQuorum(v, s.detector))
	case v.Self.Terminating:
		return step.Wait(reason.AboutToTerminate.New())
	case v.DiskError != "":
		return step.Wait(reason.SpareCannotSave.New(reason.External(v.DiskError)))
	case unfit.IsSet():
		return step.Wait(reason.CannotBeSpare.New(unfit))
	}
	return step.Idle(reason.WaitingAsSpare.With(reason.Args{ID: state.Record.ClusterID.String()}))
}

// findNeedForNewID returns why this disk must not keep its ID. With a new one, the others see that the member's disk is lost.
func (s *Spare) findNeedForNewID() reason.Reason {
	v := s.v
	for _, m := range v.Membership().Members {
		if location := v.Location(m.ID); location.Disk == v.State.ID && location.Counter > 0 {
			return reason.NewIDForEarlierCopy.With(reason.Args{Member: v.Name(m)})
		}
	}
	record := v.Record()
	if index := slices.Index(record.InitialDisks, v.State.ID); index >= 0 && record.FirstSlot != nil && !v.HasImageFor(record) {
		if _, isListed := v.Membership().Find(v.InitialMembers().Members[index].ID); isListed {
			return reason.NewIDForLostImage.New()
		}
	}
	return reason.None
}

// findOffer returns the assignment of an initial member that this disk promised or has the image for, or that of a
// learner that the leader's agent added for it. A member that has a name has run, and is never offered again.
func (s *Spare) findOffer() (cluster.Assignment, bool) {
	v := s.v
	isUnused := func(id cluster.ID) bool {
		m, isListed := v.Membership().Find(id)
		return isListed && m.Name == ""
	}
	record := v.Record()
	if hasImage := v.HasImageFor(record); hasImage || bootstrap.HasPromised(v.Self, record) {
		for index, m := range v.InitialMembers().Members {
			// A disk that knew of no cluster takes a new ID at each start, so the image's slot identifies it.
			isOwn := (hasImage && m.Slot == v.Image.Slot) || (!hasImage && record.InitialDisks[index] == v.State.ID)
			if isOwn && isUnused(m.ID) {
				return cluster.Assignment{Slot: m.Slot, Member: m.ID}, true
			}
		}
	}
	for _, r := range v.SameCluster {
		if offer := r.LearnerAssignment; offer != nil && offer.Disk == v.State.ID && offer.Machine == v.Config.Machine && isUnused(offer.Assignment.Member) {
			return offer.Assignment, true
		}
	}
	return cluster.Assignment{}, false
}

// findUnclaimedVolume returns a member's free volume that this spare could take in place of its own, or "".
func (s *Spare) findUnclaimedVolume() cluster.VolumeID {
	v := s.v
	first := v.SameCluster.Find(func(r *cluster.Report) bool { return r.CanJoin() && r.Placement.Zone == v.Config.Placement.Zone })
	if first != v.Self || v.Platform.Failure != "" {
		return ""
	}
	for _, volume := range v.Platform.Volumes {
		if volume.Free && slices.Contains(observe.ListUnheldVolumes(v), volume.ID) {
			return volume.ID
		}
	}
	return ""
}

// SelectPreferredSlot returns the slot that this machine should have as an initial member of a new generation.
func SelectPreferredSlot(v *view.View) cluster.Slot {
	if v.Config.IsPod() {
		return *v.Config.OnlySlot
	}
	if v.State.Assignment != nil {
		return v.State.Assignment.Slot
	}
	for slot := range cluster.Slot(cluster.MaxSize) {
		if v.IsPublishedAt(slot, v.Self) {
			return slot
		}
	}
	return 0
}
