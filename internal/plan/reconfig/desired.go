package reconfig

import (
	"slices"
	"strconv"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// maxReplacements bounds the size of the desired state, and is enough to replace every member twice.
const maxReplacements = 2 * cluster.MaxSize

// FollowPlatform sets the size and the pause to what the platform requests. Only the leader's agent does so, and only
// from a listing of its own term, so that agents with listings of different ages do not alternate.
func (p *Planner) FollowPlatform() (step.Decision, bool) {
	v := p.v
	if v.Platform.ListedAt.Before(p.detector.LeadingSince()) || v.DiskError != "" {
		return step.Decision{}, false
	}
	listing, desired := v.Platform.Listing, v.Desired()
	size := observe.SizeForCapacity(listing.Desired)
	if v.Size() >= 3 {
		size = max(size, 3)
	}
	var why reason.Reason
	switch {
	case listing.Paused != nil && *listing.Paused != desired.Paused:
		desired.Paused, desired.PauseVersion = *listing.Paused, desired.PauseVersion.Next(v.State.ID)
		why = reason.PlatformSetsPause.With(reason.Args{Name: strconv.FormatBool(desired.Paused)})
	case v.Config.AutoSize && listing.Desired > 0 && size != desired.Size:
		desired.Size, desired.SizeVersion = size, desired.SizeVersion.Next(v.State.ID)
		why = reason.PlatformSetsSize.With(reason.Args{Needed: size, Count: listing.Desired})
	default:
		return step.Decision{}, false
	}
	return step.Do(step.Save{State: v.State.WithDesired(desired)}, why), true
}

// SetPaused returns the desired state after a pause or resume request, or why the request is rejected.
func (p *Planner) SetPaused(paused bool) (cluster.DesiredState, reason.Reason) {
	desired := p.v.Desired()
	if p.v.Platform.Listing.Paused != nil {
		return desired, reason.PauseSetBySpec.New()
	}
	desired.Paused, desired.PauseVersion = paused, desired.PauseVersion.Next(p.v.State.ID)
	return desired, reason.None
}

// SetSize returns the desired state after a scale request, or why the request is rejected.
func (p *Planner) SetSize(size int) (cluster.DesiredState, reason.Reason) {
	v := p.v
	desired := v.Desired()
	switch err := cluster.CheckSize(size); {
	case v.Config.AutoSize:
		return desired, reason.SizeSetByPlatform.New()
	case size == 1 && len(v.Membership().Voters()) > 1:
		return desired, reason.CannotShrinkToOne.New()
	case err != nil:
		return desired, reason.External(err.Error())
	}
	desired.Size, desired.SizeVersion = size, desired.SizeVersion.Next(v.State.ID)
	return desired, reason.None
}

// CancelReplacement returns the desired state without the replacement request for member id.
func (p *Planner) CancelReplacement(id cluster.ID) cluster.DesiredState {
	desired := p.v.Desired()
	desired.Replacements = view.Filter(desired.Replacements, func(r cluster.Replacement) bool { return r.Member != id })
	desired.ReplaceVersion = desired.ReplaceVersion.Next(p.v.State.ID)
	return desired
}

// RequestReplacement returns the desired state with a replacement request for member id, or why it is rejected.
func (p *Planner) RequestReplacement(id cluster.ID) (cluster.DesiredState, reason.Reason) {
	v := p.v
	desired := p.CancelReplacement(id)
	m, isListed := v.Membership().Find(id)
	switch voterCount := len(v.Membership().Voters()); {
	case !isListed:
		return desired, reason.NotAMember.With(reason.Args{ID: id.String()})
	case !m.Learner && voterCount < 3:
		return desired, reason.TooFewVoters.With(reason.Args{Count: voterCount})
	case !m.Learner && v.IsManaged(m) && !p.pool.CanRetire(m):
		return desired, reason.NoSuccessor.With(reason.Args{Member: v.Name(m)}, p.pool.AdviseOnSpare(m.Slot))
	}
	request := cluster.Replacement{Member: m.ID, Slot: m.Slot}
	if !v.Config.IsPod() {
		request.Disk = v.Location(m.ID).Disk
	}
	kept := desired.Replacements[max(0, len(desired.Replacements)+1-maxReplacements):]
	desired.Replacements = slices.Concat(kept, []cluster.Replacement{request})
	return desired, reason.None
}
