package bootstrap

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	// gatherTimeout is the wait for all machines, because etcd rejects a member that joins within 5 s of the start.
	gatherTimeout = 3 * time.Second
	// gatherZonesTimeout allows for machines that boot at different speeds. Nothing moves a healthy voter to another zone later.
	gatherZonesTimeout = 30 * time.Second
	// proposalTimeout is how long a proposed record may remain before another replaces it.
	proposalTimeout = 3 * time.Second
	// proposerDelay separates the machines that could propose, so that they seldom race.
	proposerDelay = 2 * time.Second
)

// decideByRecord lets compare-and-swap on the cluster record choose the bootstrap.
//
// A disk promises only the plan that it has itself read from the record. So when it promises another plan, the first
// has been replaced in the record, and can never be committed.
func (p *Planner) decideByRecord() step.Decision {
	v := p.v
	if v.Zone.Record == nil {
		return p.propose(v.Since(p.candidatesSince))
	}
	record := *v.Zone.Record
	args, isInitial := reason.Args{ID: record.ClusterID.String()}, slices.Contains(record.InitialDisks, v.State.ID)
	promised := p.listCandidates().Filter(func(r *cluster.Report) bool { return HasPromised(r, record) }).DiskIDs()
	haveAllPromised := !slices.ContainsFunc(record.InitialDisks, func(disk cluster.DiskID) bool { return !slices.Contains(promised, disk) })
	switch age := v.Since(p.proposalSince); {
	case record.State == cluster.RecordCommitted:
		return refuse(reason.RecordExists.With(reason.Args{Name: v.Config.Naming.RecordName(), ID: args.ID}))
	case isInitial && !HasPromised(v.Self, record) && record.Size == v.Config.Size:
		return p.promise(cluster.BootstrapPromise{Record: record})
	case isInitial && haveAllPromised:
		record.State = cluster.RecordCommitted
		return p.writeRecord(record, reason.CommittingBootstrap.With(args))
	case age >= proposalTimeout:
		return p.propose(min(age-proposalTimeout, v.Since(p.candidatesSince)))
	}
	return step.Wait(reason.AwaitingPromises.With(args))
}

// propose writes a new plan once this machine has waited for those with lower addresses.
func (p *Planner) propose(waited time.Duration) step.Decision {
	v := p.v
	candidates, size := p.listCandidates(), v.Config.Size
	delay := time.Duration(slices.Index(append(slices.Clip(candidates), v.Self), v.Self)) * proposerDelay
	if len(candidates) < size {
		delay += gatherTimeout
	}
	counts := reason.Args{Total: size, Needed: cluster.Majority(size), Count: min(len(candidates), size)}
	absent, need, lateZone := p.listAbsent(candidates), p.findNeedForRequest(), p.findLateZone(candidates)
	switch {
	case len(candidates) < counts.Needed && len(absent) == 0:
		return step.Wait(reason.Join(reason.TooFewListed.With(counts), p.checkSelfListed()))
	case len(candidates) < counts.Needed:
		return step.Wait(reason.AwaitingMachines.With(counts, absent...))
	case need.IsSet():
		return step.Wait(need)
	case !v.Self.CanJoin():
		return step.Wait(reason.CannotSave.New(reason.External(v.DiskError)))
	case lateZone != "" && v.Since(p.candidatesSince) < gatherZonesTimeout:
		return step.Wait(reason.AwaitingZone.With(reason.Args{Duration: gatherZonesTimeout, Name: lateZone}))
	case waited < delay || !candidates.HasDistinctDisks():
		return step.Wait(reason.AboutToBootstrap.With(counts))
	}
	record := p.draftRecord(candidates)
	return p.writeRecord(record, reason.Proposing.With(reason.Args{ID: record.ClusterID.String()}))
}

// findLateZone returns a zone whose machines are listed but not ready, and would be left as spares by initial members that share a zone.
func (p *Planner) findLateZone(candidates cluster.Reports) string {
	present, size := map[string]bool{}, p.v.Config.Size
	for _, r := range candidates {
		present[r.Placement.Zone] = true
	}
	running := view.Filter(p.v.Platform.Listing.Instances, func(i cluster.Instance) bool { return i.State == cluster.InstanceRunning })
	late := slices.IndexFunc(running, func(i cluster.Instance) bool { return !present[i.Zone] })
	if late < 0 || len(running) <= size || len(present) >= min(len(candidates), size) {
		return ""
	}
	return running[late].Zone
}

// writeRecord returns a WriteZone step. The root package delays it while another DNS request is running.
func (p *Planner) writeRecord(record cluster.Record, why reason.Reason) step.Decision {
	v := p.v
	if v.Since(v.Zone.DoneAt) > view.ZoneLifetime {
		return step.Wait(reason.AwaitingProvider.New())
	}
	set := cluster.RecordSet{RecordKey: v.Config.Naming.RecordKey(), TTL: v.Config.TTL, Values: []string{record.String()}}
	return step.Do(step.WriteZone{Guard: v.Zone.RecordSet(v.Config.Naming), Sets: []cluster.RecordSet{set}}, why)
}
