package member

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/diagnose"
	"github.com/quorate-io/quorate/internal/plan/dnssync"
	"github.com/quorate-io/quorate/internal/plan/generation"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

const lookupBackoff = 250 * time.Millisecond

// start runs etcd once enough other agents confirm that this disk is the member. That keeps a copied or rolled-back
// disk from voting under an ID that another disk has used since.
func (p *Planner) start() step.Decision {
	v := p.v
	if d, isHeld := p.Upgrade.HoldStart(p.name()); isHeld {
		return d
	}
	if why := p.findStartBlocker(); why.IsSet() {
		return step.Wait(why)
	}
	assignment, record, args := *v.State.Assignment, v.Record(), reason.Args{Member: p.name(), ID: v.Record().ClusterID.String()}
	start := step.StartEtcd{Assignment: assignment, Record: record}
	switch isInitial := v.IsInitialMember(assignment.Member); {
	case p.needsNames():
		return p.awaitNames()
	case v.Data != cluster.DataPrepared:
		// With no other member to ask, etcd fails if its log has vanished, instead of joining again.
		start.Members = []cluster.Member{{ID: assignment.Member, Slot: assignment.Slot, PeerURLs: []string{v.Config.Naming.PeerURL(assignment.Slot)}}}
		start.Defragment = p.Permits.ShouldDefragment()
		return step.Do(start, reason.StartingFromDisk.With(args))
	case isInitial && record.FirstSlot != nil:
		return p.installImage()
	case isInitial:
		start.Bootstrap, start.FirstOfAll, start.Members = true, !v.HasLeader() && v.Membership().Index == 0, v.InitialMembers().Members
		return step.Do(start, reason.StartingInitialMember.With(args))
	}
	start.Members = v.Membership().Members
	return step.Do(start, reason.StartingLearner.With(args))
}

func (p *Planner) findStartBlocker() reason.Reason {
	v := p.v
	isFirstStart, location := v.Data == cluster.DataPrepared, v.Location(v.State.Member())
	// A single member has nobody to confirm it, and only the listing leads to the spares that could contradict it.
	needsListing := v.Config.HasPlatform() && v.Platform.DoneAt.IsZero() && len(v.Membership().Members) == 1
	mayRunElsewhere := v.IsLocated(v.State.Member()) && location.Machine != v.Config.Machine && v.MemberReport(v.State.Member()) == nil
	isConfirmed := !mayRunElsewhere && observe.CountConfirmations(v, v.Self)+p.countHungAgents() >= p.countNeededConfirmations(isFirstStart)
	outdated := v.SameCluster.Find(func(r *cluster.Report) bool {
		return r.Etcd.State != cluster.EtcdStopped && r.IsAssigned() && r.State.Assignment.Counter < v.Location(r.State.Member()).Counter
	})
	switch isBackingOff := p.process.isBackingOff(v.Now); {
	case isBackingOff && !v.HasLeader():
		return diagnose.ExplainNoQuorum(v, p.Detector)
	case isBackingOff:
		return reason.RestartBackoff.With(p.args(), reason.External(p.process.failure))
	case v.Data == cluster.DataUnreadable:
		return reason.NotStarting.With(p.args(), reason.DataUnreadable.New())
	case !v.HasAskedAll(), needsListing, generation.IsConfirmationPending(v):
		return reason.AskingBeforeStart.With(p.args())
	case !isConfirmed && !v.HasLeader():
		return diagnose.ExplainNoQuorum(v, p.Detector)
	case !isConfirmed && location.Machine != v.Config.Machine:
		return reason.MayRunElsewhere.With(reason.Args{Member: p.name(), Machine: location.Machine.String()})
	case !isConfirmed:
		return reason.AwaitingConfirmation.With(p.args())
	case outdated != nil:
		return reason.PeerRolledBack.With(reason.Args{Member: p.name(), Machine: outdated.Machine.String()})
	case isFirstStart && dnssync.IsRecordPending(v):
		return reason.AwaitingRecord.With(p.args(), reason.First(v.Self.DNS.Blocker, reason.PublishingIt.New()))
	}
	return reason.None
}

// countNeededConfirmations returns a majority, without which etcd would be of no use anyway. For a restart, a list of
// even length needs one fewer: it is a change that is half done, and may be one removal out of date.
func (p *Planner) countNeededConfirmations(isFirstStart bool) int {
	if isFirstStart {
		return cluster.Majority(len(p.v.ManagedVoters()))
	}
	return (len(view.Filter(p.v.Membership().Members, p.v.IsManaged)) + 1) / 2
}

// countHungAgents counts the members whose agent cannot confirm anything, and must not block a restart.
func (p *Planner) countHungAgents() int {
	return len(view.Filter(p.v.Membership().Members, func(m cluster.Member) bool { return m.ID != p.v.State.Member() && p.Detector.IsAgentHung(m.ID) }))
}

func (p *Planner) needsNames() bool {
	v := p.v
	return v.Config.SystemDNS && v.State.Assignment != nil && v.Data == cluster.DataPrepared && !p.lookup.isResolved
}

// awaitNames looks up no name before it is published, because a resolver would cache it as missing.
func (p *Planner) awaitNames() step.Decision {
	v := p.v
	isPublished := v.SameCluster.Any(func(r *cluster.Report) bool {
		state := r.State.ClusterState
		hasWrongName := slices.ContainsFunc(r.DNS.Wrong, func(key cluster.RecordKey) bool { return v.Config.Naming.SlotOfHost(key.Name) != cluster.NoSlot })
		return r.DNS.Checked && !hasWrongName && len(state.Locations) == len(v.Membership().Members) && state.Membership.HasSameMembers(v.Membership())
	})
	if v.ShouldPublish() && !isPublished {
		return step.Wait(reason.AwaitingPublication.With(p.args()))
	}
	d := step.Wait(reason.AwaitingResolution.With(p.args(), reason.First(reason.External(p.lookup.failure), reason.LookingItUp.New())))
	if !v.Now.Before(p.lookup.retryAt) {
		d.Step = step.Resolve{}
	}
	return d
}

// installImage is the first start of an initial member of a restored generation. That member must never start empty.
func (p *Planner) installImage() step.Decision {
	v := p.v
	switch hasImage := v.HasImageFor(v.Record()); {
	case !hasImage && v.HasLeader():
		// With a new disk ID, the others see that the member's disk is lost, and replace it.
		return step.Do(step.QuarantineData{Old: v.State, State: v.State.Reinitialize(v.NewDiskID(), v.State.ClusterState)}, reason.RejoiningWithoutImage.With(p.args()))
	case !hasImage:
		return step.Wait(reason.ImageLost.With(p.args()))
	case !v.CanSave():
		return step.Wait(reason.CannotInstallImage.With(p.args(), reason.External(v.DiskError)))
	}
	return step.Do(step.InstallImage{Token: v.Image.Token}, reason.InstallingImage.With(reason.Args{Member: p.name(), ID: v.Record().ClusterID.String(), Revision: v.Image.Revision}))
}
