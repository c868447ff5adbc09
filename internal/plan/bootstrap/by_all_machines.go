package bootstrap

import (
	"cmp"
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/reason"
)

// decideByAllMachines bootstraps without compare-and-swap, by the promise of every listed machine.
//
// The lowest address proposes, and commits by storing the cluster state on its own disk. From then on it promises
// nothing, so no other proposal can collect every promise.
func (p *Planner) decideByAllMachines() step.Decision {
	v := p.v
	machines := p.listCandidates().Filter(func(r *cluster.Report) bool { return slices.Contains(v.Config.Listed, r.Machine.Agent) })
	if blocker := p.checkAllPresent(machines); blocker.IsSet() {
		return refuse(blocker)
	}
	proposer := machines[0]
	switch proposal, need := proposer.State.Promise, p.findNeedForRequest(); {
	case !machines.HasDistinctDisks():
		return step.Wait(reason.AwaitingNewDiskIDs.New())
	case proposer == v.Self:
		return p.proposeToAll(machines)
	case proposal != nil && slices.Equal(proposal.Acceptors, machines.DiskIDs()) && proposal.Ballot > ballotOf(v.Self):
		return p.promise(*proposal)
	case need.IsSet() && !proposer.MayBootstrap:
		return step.Wait(need)
	}
	return step.Wait(reason.AwaitingProposer.With(reason.Args{Machine: proposer.Machine.String()}))
}

// checkAllPresent requires every machine, with the same list. Otherwise two parts of the machines, each with a short
// or stale list, could each bootstrap a cluster.
func (p *Planner) checkAllPresent(machines cluster.Reports) reason.Reason {
	v := p.v
	listedCount, expected := len(v.Config.Listed), cmp.Or(v.Config.Expect, v.Config.Size)
	differing := machines.Find(func(r *cluster.Report) bool { return !slices.Equal(r.Settings.Listed, v.Config.Listed) })
	switch absent := p.listAbsent(machines); {
	case v.Zone.Record != nil:
		return reason.RecordExists.With(reason.Args{Name: v.Config.Naming.RecordName(), ID: v.Zone.Record.ClusterID.String()})
	case (v.Config.HasPlatform() || v.Config.Expect > 0) && listedCount != expected:
		advice := p.checkSelfListed()
		if !advice.IsSet() && listedCount >= v.Config.Size {
			advice = reason.SuggestExpect.With(reason.Args{Count: listedCount})
		}
		return reason.Join(reason.UnexpectedMachineCount.With(reason.Args{Needed: expected, Count: listedCount}), advice)
	case listedCount < v.Config.Size && len(absent) == 0:
		return reason.PeersIncomplete.With(reason.Args{Total: v.Config.Size, Count: listedCount})
	case len(absent) > 0:
		return reason.MachinesAbsent.New(absent...)
	case differing != nil && v.Config.HasPlatform():
		return reason.ListingsDiffer.With(reason.Args{Machine: differing.Machine.String()})
	case differing != nil:
		return reason.PeerListsDiffer.With(reason.Args{Machine: differing.Machine.String()})
	}
	return reason.None
}

func (p *Planner) proposeToAll(machines cluster.Reports) step.Decision {
	v := p.v
	own := v.State.Promise
	agrees := func(r *cluster.Report) bool { return own != nil && HasPromised(r, own.Record) }
	highest := ballotOf(machines.Best(func(r *cluster.Report) []int { return []int{int(ballotOf(r))} }))
	isOutbid := own == nil || machines.Any(func(r *cluster.Report) bool { return !agrees(r) && ballotOf(r) >= own.Ballot })
	switch isVoid := isOutbid || !slices.Equal(own.Acceptors, machines.DiskIDs()) || own.Record.Size != v.Config.Size; {
	case isVoid && p.findNeedForRequest().IsSet():
		return step.Wait(p.findNeedForRequest())
	case isVoid:
		return p.promise(cluster.BootstrapPromise{Record: p.draftRecord(machines), Ballot: highest + 1, Acceptors: machines.DiskIDs()})
	case len(machines.Filter(agrees)) < len(machines):
		return step.Wait(reason.AwaitingPromises.With(reason.Args{ID: own.Record.ClusterID.String()}))
	}
	state := v.State
	state.ClusterState = cluster.NewState(v.Config.Naming, own.Record)
	return step.Do(step.Save{State: state}, reason.CommittingBootstrap.With(reason.Args{ID: own.Record.ClusterID.String()}))
}

func ballotOf(r *cluster.Report) uint64 {
	if r.State.Promise == nil {
		return 0
	}
	return r.State.Promise.Ballot
}
