// Package spares decides which machines can take which slots, and which members should leave or lead.
package spares

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/version"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// The backoff of a machine whose learner was evicted.
const firstJoinBackoff, maxJoinBackoff = 5 * time.Second, 5 * time.Minute

type joinBackoff struct {
	evictions int
	until     time.Time
}

// Pool is the machines that are not members. Its methods require State.ClusterState.
type Pool struct {
	v        *view.View
	detector *observe.Detector
	merger   *observe.Merger
	backoffs map[cluster.DiskID]joinBackoff
}

// NewPool returns a Pool that reads v.
func NewPool(v *view.View, detector *observe.Detector, merger *observe.Merger) *Pool {
	return &Pool{v: v, detector: detector, merger: merger, backoffs: map[cluster.DiskID]joinBackoff{}}
}

// RecordEviction delays the next join of disk.
func (p *Pool) RecordEviction(disk cluster.DiskID) {
	evictions := p.backoffs[disk].evictions + 1
	p.backoffs[disk] = joinBackoff{evictions, p.v.Now.Add(view.Backoff(firstJoinBackoff, maxJoinBackoff, evictions))}
}

// List returns the machines that could accept an assignment now. It excludes a machine at a member's location,
// because that machine's empty disk is the evidence for the member's removal.
func (p *Pool) List() cluster.Reports {
	v := p.v
	return v.SameCluster.Filter(func(r *cluster.Report) bool {
		if !r.CanJoin() || v.Now.Before(p.backoffs[r.State.ID].until) {
			return false
		}
		for _, location := range v.State.ClusterState.Locations {
			if location.Machine.Agent == r.Machine.Agent || location.IsOn(r) {
				return false
			}
		}
		return !version.CheckSpare(v, cluster.NoSlot, r).IsSet() && (r.OnlySlot == nil || int(*r.OnlySlot) < v.Size())
	})
}

// ListForSlot returns the spares that could take slot.
func (p *Pool) ListForSlot(slot cluster.Slot) cluster.Reports {
	return p.List().Filter(func(r *cluster.Report) bool {
		return r.CanHoldSlot(slot) && !p.v.Desired().IsSlotRevoked(r.State.ID, slot) && !version.CheckSpare(p.v, slot, r).IsSet()
	})
}

// HasSuccessor reports whether a machine is waiting for the slot of m. Slots that are already vacant come first,
// unless etcd accepts no learner until m is removed.
func (p *Pool) HasSuccessor(m cluster.Member) bool {
	v := p.v
	// An outdated copy of the member's disk becomes a spare once the member is removed, as does a new machine at its address.
	location := v.Location(m.ID)
	freed := v.SameCluster.Filter(func(r *cluster.Report) bool {
		isNewMachine := r.Machine.Agent == location.Machine.Agent && !location.IsOn(r) && r.CanJoin()
		isOutdatedCopy := r.State.Member() == m.ID && r.HasDataLoss()
		return (isNewMachine || isOutdatedCopy) && r.CanHoldSlot(m.Slot) && !r.Terminating && !version.CheckSpare(v, m.Slot, r).IsSet()
	})
	// So does a voter beyond the size, if there is still one voter too many after the removal.
	if voters := v.ManagedVoters(); len(voters) > v.Size()+1 && int(m.Slot) < v.Size() {
		last := voters[len(voters)-1]
		if r := v.MemberReport(last.ID); r != nil && !p.detector.FindProblem(last).IsSet() && r.CanHoldSlot(m.Slot) && !r.Terminating {
			return true
		}
	}
	neededElsewhere := 0
	if p.CanAddLearner() {
		neededElsewhere = len(view.Filter(v.VacantSlots(), func(slot cluster.Slot) bool { return len(p.ListForSlot(slot)) > 0 }))
	}
	return len(p.ListForSlot(m.Slot))+len(freed) > neededElsewhere
}

// CanRetire reports whether a member that should leave has a successor. A Pod is its own, after its data is quarantined.
func (p *Pool) CanRetire(m cluster.Member) bool {
	r := p.v.MemberReport(m.ID)
	isOwnSuccessor := r != nil && r.OnlySlot != nil && !version.CheckSpare(p.v, m.Slot, r).IsSet()
	return isOwnSuccessor || p.HasSuccessor(m)
}

// CanAddLearner is etcd's own rule: the live voters must be a majority of a cluster with one more voter.
func (p *Pool) CanAddLearner() bool {
	voters := p.v.Membership().Voters()
	live := view.Filter(voters, func(m cluster.Member) bool { return !p.v.IsManaged(m) || !p.detector.HasFailedProbe(m) })
	return len(voters) == 1 || len(live) >= cluster.Majority(len(voters)+1)
}

// WouldStopAtTwo reports whether growth from one voter would end at two, which fail twice as often as one.
func (p *Pool) WouldStopAtTwo() bool {
	list := p.v.Membership()
	return len(list.Voters()) == 1 && len(list.Members)+len(p.List()) < 3
}

// SelectJoin pairs a vacant slot with a spare, or returns nil. It ranks last the spares that failed to join or that an
// operator replaced. It prefers the zone with the fewest members, then the machine that the slot's name points to or that held it last.
func (p *Pool) SelectJoin() (cluster.Slot, *cluster.Report) {
	v := p.v
	var best *cluster.Report
	var bestCost []int
	bestSlot := cluster.NoSlot
	for _, slot := range v.VacantSlots() {
		for _, r := range p.ListForSlot(slot) {
			cost := []int{
				cluster.BoolToInt(p.backoffs[r.State.ID].evictions > 0), cluster.BoolToInt(v.Desired().IsAnySlotRevoked(r.State.ID)),
				p.countMembersInZone(r.Placement.Zone), cluster.BoolToInt(!v.IsPublishedAt(slot, r) && p.merger.LastAddr(slot) != r.Machine.Agent),
			}
			if best == nil || slices.Compare(cost, bestCost) < 0 {
				best, bestSlot, bestCost = r, slot, cost
			}
		}
	}
	return bestSlot, best
}

func (p *Pool) countMembersInZone(zone string) int {
	return len(view.Filter(p.v.Membership().Members, func(m cluster.Member) bool { return zone != "" && p.v.Location(m.ID).Placement.Zone == zone }))
}

// FindUnfit names a machine that could take slot but for its etcd version. It returns the zero Reason if there is none.
func (p *Pool) FindUnfit(slot cluster.Slot) reason.Reason {
	for _, r := range p.v.SameCluster.Filter((*cluster.Report).CanJoin) {
		if why := reason.First(version.CheckSpare(p.v, slot, r), version.CheckSpare(p.v, cluster.NoSlot, r)); why.IsSet() {
			return reason.CannotJoin.With(reason.Args{Machine: r.Machine.String()}, why)
		}
	}
	return reason.None
}

// AdviseOnSpare returns how to get a spare for slot, and why an existing machine cannot take it.
func (p *Pool) AdviseOnSpare(slot cluster.Slot) reason.Reason {
	v := p.v
	name, advice := v.Config.Naming.SlotName(slot), reason.StartSpare.New()
	switch {
	case v.Config.IsPod():
		return reason.RecreatePod.With(reason.Args{Member: name})
	case v.Config.Placement.Volume != "":
		advice = reason.StartSpareWithVolume.New()
	}
	if unfit := p.FindUnfit(slot); unfit.IsSet() {
		return reason.Join(advice, unfit)
	}
	if r := p.List().Find(func(r *cluster.Report) bool { return v.Desired().IsSlotRevoked(r.State.ID, slot) }); r != nil {
		return reason.EmptyRevokedSpare.With(reason.Args{Machine: r.Machine.String(), Member: name}, advice)
	}
	return advice
}
