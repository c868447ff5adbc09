// Package bootstrap decides the first start of a cluster (safety rule 1).
//
// It creates only generation 1, and only where nothing shows that a cluster has existed. It never replaces a committed
// record: every later generation comes from package recovery, at an operator's request.
package bootstrap

import (
	"net/netip"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// Planner is the state of an agent that knows of no cluster.
type Planner struct {
	v *view.View
	// allowedUntil is when an operator's `quorate found` expires. allowedDisks were present when it was given.
	allowedUntil time.Time
	allowedDisks []cluster.DiskID
	// candidatesSince is when a majority of the machines became candidates.
	candidatesSince time.Time
	// proposal is the token in the cluster record, which has been there since proposalSince.
	proposal      string
	proposalSince time.Time
	promisesSeen  []string
}

// NewPlanner returns a Planner that reads v.
func NewPlanner(v *view.View) *Planner { return &Planner{v: v} }

// ResetTimers restarts the waits.
func (p *Planner) ResetTimers() {
	p.candidatesSince, p.proposal, p.proposalSince = time.Time{}, "", time.Time{}
}

// UpdateTimers follows the candidates and the proposal. It reports whether a promise shows that the record has changed.
func (p *Planner) UpdateTimers() (isRecordStale bool) {
	v := p.v
	v.UpdateTimer(&p.candidatesSince, len(p.listCandidates()) >= cluster.Majority(v.Config.Size))
	if v.Zone.Record == nil || v.Zone.Record.Token != p.proposal {
		p.proposalSince = v.Now
	}
	if v.Zone.Record != nil {
		p.proposal = v.Zone.Record.Token
	}
	var promises []string
	for _, r := range v.Reports {
		if promise := r.State.Promise; promise != nil && v.Config.HasCompareAndSwap() {
			token := promise.Record.Token
			isRecordStale = isRecordStale || (token != p.proposal && !slices.Contains(p.promisesSeen, token))
			promises = append(promises, token)
		}
	}
	p.promisesSeen = promises
	return isRecordStale
}

// Allow records an operator's `quorate found`.
func (p *Planner) Allow() {
	p.allowedUntil, p.allowedDisks = p.v.Now.Add(view.RequestLifetime), p.v.Reports.DiskIDs()
}

// IsAllowed reports whether an operator's `quorate found` is in force. It ends when a new disk appears, because that
// may be a wiped disk of a cluster that the same request has already created.
func (p *Planner) IsAllowed() bool {
	v := p.v
	return v.State.ClusterState == nil && v.Now.Before(p.allowedUntil) && !slices.ContainsFunc(v.Peers, func(peer view.Peer) bool {
		return v.IsFresh(peer) && peer.Report.Settings.Naming == v.Config.Naming && !slices.Contains(p.allowedDisks, peer.Report.State.ID)
	})
}

// Decide is for an empty agent with no ClusterState. If any reachable agent or the provider's record knew of a
// cluster, observe.SelectCluster would have adopted it.
func (p *Planner) Decide() step.Decision {
	v := p.v
	if !v.HasAskedAll() || v.Zone.DoneAt.IsZero() {
		return step.Wait(reason.LookingForCluster.With(reason.Args{Name: v.Config.Naming.Domain}))
	}
	if blocker := reason.First(p.checkPlatform(), p.checkPeers(), p.checkHistory()); blocker.IsSet() {
		return refuse(blocker)
	}
	// A machine image of an agent that has run gives several machines one disk ID.
	if twin := v.Reports.Find(func(r *cluster.Report) bool { return r.State.ID == v.State.ID }); twin != v.Self {
		return step.Do(step.Save{State: v.State.Reinitialize(v.NewDiskID(), nil)}, reason.NewIDForClone.With(reason.Args{Machine: twin.Machine.String()}))
	}
	switch {
	case v.Config.Publishes && v.Zone.Failure != "":
		return refuse(reason.RecordUnreadable.New(reason.External(v.Zone.Failure)))
	case v.Config.HasCompareAndSwap():
		return p.decideByRecord()
	}
	return p.decideByAllMachines()
}

func refuse(blocker reason.Reason) step.Decision {
	return step.Wait(reason.NotBootstrapping.New(blocker))
}

// listCandidates returns the machines that could be initial members now, in address order.
func (p *Planner) listCandidates() cluster.Reports {
	v := p.v
	ready := v.Reports.Filter(func(r *cluster.Report) bool {
		canReadRecord := !r.DNS.HasError() || !v.Config.Publishes
		return r.State.Generation == 1 && r.CanJoin() && canReadRecord
	})
	if !v.Config.IsPod() {
		return ready
	}
	// Initial members hold the lowest slots, with no gap.
	var lowest cluster.Reports
	for slot := range cluster.Slot(v.Config.Size) {
		r := ready.Find(func(r *cluster.Report) bool { return r.OnlySlot != nil && r.CanHoldSlot(slot) })
		if r == nil {
			break
		}
		lowest = append(lowest, r)
	}
	return ready.Filter(func(r *cluster.Report) bool { return slices.Contains(lowest, r) })
}

// draftRecord plans a bootstrap by the first candidates, spread over zones. A machine whose address a slot's name
// already has gets that slot, so that manually kept names are correct from the start.
func (p *Planner) draftRecord(candidates cluster.Reports) cluster.Record {
	v := p.v
	record := cluster.Record{Generation: 1, Lineage: v.Nonce[:8], State: cluster.RecordProposed, Token: v.Nonce, Size: v.Config.Size}
	// Competing proposals share a lineage, so that a `restore` that races them outranks whichever commits.
	if promised := v.Reports.Find(func(r *cluster.Report) bool { return r.State.Promise != nil }); v.Config.Publishes && v.Zone.Record != nil {
		record.Lineage = v.Zone.Record.Lineage
	} else if promised != nil {
		record.Lineage = promised.State.Promise.Record.Lineage
	}
	record.InitialDisks = make([]cluster.DiskID, min(len(candidates), v.Config.Size))
	candidates = candidates.SpreadOverZones()
	for _, fits := range []func(cluster.Slot, *cluster.Report) bool{v.IsPublishedAt, func(cluster.Slot, *cluster.Report) bool { return true }} {
		for index, taken := range record.InitialDisks {
			slot := cluster.Slot(index)
			r := candidates.Find(func(r *cluster.Report) bool {
				return !slices.Contains(record.InitialDisks, r.State.ID) && r.CanHoldSlot(slot) && fits(slot, r)
			})
			if taken == "" && r != nil {
				record.InitialDisks[index] = r.State.ID
			}
		}
	}
	_, record.ClusterID = record.InitialMembers(v.Config.Naming)
	return record
}

func (p *Planner) promise(promise cluster.BootstrapPromise) step.Decision {
	state := p.v.State
	state.Promise = &promise
	return step.Do(step.Save{State: state}, reason.Promising.With(reason.Args{ID: promise.Record.ClusterID.String(), Count: len(promise.Record.InitialDisks)}))
}

// HasPromised reports whether the disk of r has promised the bootstrap in record.
func HasPromised(r *cluster.Report, record cluster.Record) bool {
	return r.State.Promise != nil && r.State.Promise.Record.Token == record.Token
}

// listAbsent names the listed machines that are not candidates, each with its cause.
func (p *Planner) listAbsent(candidates cluster.Reports) []reason.Reason {
	v := p.v
	if v.Config.IsPod() && len(candidates) < v.Config.Size {
		return []reason.Reason{reason.AbsentPod.With(reason.Args{Member: v.Config.Naming.SlotName(cluster.Slot(len(candidates)))})}
	}
	var absent []reason.Reason
	for _, name := range v.UnresolvedPeers {
		absent = append(absent, reason.AbsentMachine.With(reason.Args{Machine: name}, reason.NoSuchName.New()))
	}
	for _, addr := range v.Config.Listed {
		if candidates.At(addr) == nil {
			absent = append(absent, reason.AbsentMachine.With(reason.Args{Machine: v.FormatAddr(addr)}, p.explainAbsence(addr)))
		}
	}
	return absent
}

func (p *Planner) explainAbsence(addr netip.AddrPort) reason.Reason {
	v := p.v
	if r := v.Reports.At(addr); r != nil {
		if v.Config.Publishes && r.DNS.HasError() {
			return reason.First(r.DNS.Blocker, reason.External(r.DNS.Error))
		}
		return reason.First(reason.External(r.DiskError), reason.NotReady.New())
	}
	for _, peer := range v.Peers {
		switch {
		case peer.Addr == addr && peer.Report != nil && peer.Report.Machine.Agent != addr:
			return reason.AddressDiffers.With(reason.Args{Machine: peer.Report.Machine.String()})
		case peer.Addr == addr && peer.Error != "":
			return reason.External(peer.Error)
		}
	}
	return reason.NoAnswer.New()
}

// checkSelfListed returns a remark if the platform's listing lacks this machine.
func (p *Planner) checkSelfListed() reason.Reason {
	if v := p.v; v.Config.HasPlatform() && !v.Platform.Listing.Has(v.Config.Placement.Instance) {
		return reason.SelfNotListed.New()
	}
	return reason.None
}
