package recovery

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

// revisionsPerGeneration is more than one generation uses: the bump of its restore, and as many writes.
const revisionsPerGeneration = 2_000_000_000

// ReportSet is what the agents of one domain reported at one moment.
type ReportSet struct {
	// Reports are in address order, and there is at least one.
	Reports cluster.Reports
	// UnreachableCount is the number of agents that others know of and that did not answer.
	UnreachableCount int
	// Mismatch is set if an agent answered with other certificates or names.
	Mismatch reason.Reason
	// Candidates is the data on each machine. Only a recovery needs it.
	Candidates map[netip.AddrPort][]cluster.RecoveryCandidate
}

// Request is an operator's `restore`, `recover` or `reset`.
type Request struct {
	Source cluster.Source
	// Token is 20 random lower-case letters and digits.
	Token string
	// ClusterID, if set, is the only cluster that may be replaced.
	ClusterID cluster.ID
	Force     bool
	// Isolated starts a new lineage that never writes DNS records or backups.
	Isolated bool
	// From names the machine, member or quarantine directory to recover from. The default is the best data.
	From string
	// Backup is the backup to restore. If ReadsStore is set, an agent reads it from its own store by name.
	Backup     cluster.Backup
	ReadsStore bool
}

// Plan is a Change and the facts on which it is based.
type Plan struct {
	Change cluster.Change
	// Target is the report that best describes the cluster to be replaced.
	Target *cluster.Report
	// Participants are the agents that prepare. InitialMembers are those that start the cluster, in slot order.
	Participants, InitialMembers cluster.Reports
	// ExpectedVoters is the number of voters that the participants will form.
	ExpectedVoters int
	// Candidates are a recovery's sources, best first, and Chosen is the one that it uses.
	Candidates []Candidate
	Chosen     Candidate
	// LatestBackup is the latest that any participant has listed, or nil.
	LatestBackup *cluster.Backup
	// StoreFailure is why no agent with --backup knows the content of the store.
	StoreFailure reason.Reason
	Capacity     Capacity

	request     Request
	minRevision int64
}

// IsRetryable reports whether the blocker from NewCoordinator can end by itself, as machines start.
func IsRetryable(blocker reason.Reason) bool {
	return blocker.Has(reason.TooFewMachines, reason.AgentsStarting)
}

func makePlan(set ReportSet, request Request) (Plan, reason.Reason) {
	target, blocker := SelectTarget(set.Reports, request.ClusterID)
	if blocker.IsSet() {
		return Plan{}, blocker
	}
	p := Plan{Target: target, request: request}
	// A member of another lineage keeps its data, and takes no part.
	p.Participants = set.Reports.Filter(func(r *cluster.Report) bool {
		return !r.IsAssigned() || r.State.Identity().RelationTo(target.State.Identity()) != cluster.Foreign
	})
	set.Reports = p.Participants
	p.LatestBackup, p.StoreFailure = p.Participants.LatestBackup(), findStoreFailure(p.Participants, target)
	p.Change = cluster.Change{Replaces: target.State.Identity(), Source: request.Source, Force: request.Force}
	if request.Force {
		p.Change.Abandons = request.ClusterID
	}
	// Only a restore has --isolated, so the other commands keep what the cluster is.
	p.Change.Next.Isolated = request.Isolated || (request.Source != cluster.SourceBackup && target.State.IsIsolated())
	if blocker := reason.First(p.checkAgents(), p.checkTargetIsLost(set)); blocker.IsSet() {
		return Plan{}, blocker
	}
	committer, blocker := p.selectCommitter(set)
	if blocker.IsSet() {
		return Plan{}, blocker
	}
	p.Change.Committer = committer.Machine.Agent
	if blocker := p.buildRecord(committer); blocker.IsSet() {
		return Plan{}, blocker
	}
	p.Capacity = measureCapacity(p.InitialMembers, request.Source)
	return p, p.Capacity.Check(p.Chosen.DatabaseBytes)
}

// Size returns the desired number of voters of the target, or zero if the agents do not know it yet.
func (p *Plan) Size() int {
	if state := p.Target.State.ClusterState; state != nil {
		return state.Size()
	}
	return p.Target.Settings.Size
}

func (p *Plan) checkAgents() reason.Reason {
	if r := p.Participants.Find(func(r *cluster.Report) bool { return r.Protocol < cluster.Protocol }); r != nil {
		return reason.AgentOutdated.With(reason.Args{Machine: r.Machine.String()})
	}
	if p.Size() == 0 || p.Target.Cause.Has(reason.LookingForCluster, reason.StoreNotListed) {
		return reason.AgentsStarting.New(p.Target.Cause)
	}
	// A cluster that did not outrank the backups would never have the latest one.
	if p.StoreFailure.IsSet() && p.Change.Replaces.IsZero() && !p.Change.Force && !p.Change.Next.Isolated {
		return reason.GenerationsUnknown.New(p.StoreFailure)
	}
	return reason.None
}

func findStoreFailure(reports cluster.Reports, target *cluster.Report) reason.Reason {
	if !target.Settings.BacksUp || reports.Any(func(r *cluster.Report) bool { return r.Backups.Listed && r.Backups.ListError == "" }) {
		return reason.None
	}
	if r := reports.Find(func(r *cluster.Report) bool { return r.Backups.ListError != "" }); r != nil {
		return reason.External(r.Backups.ListError)
	}
	return reason.StoreNotListed.New()
}

// checkTargetIsLost requires --force for a cluster that serves, may serve, or can regain quorum. It is the same for
// every source: a leader that is absent for a moment is no reason to lose data.
func (p *Plan) checkTargetIsLost(set ReportSet) reason.Reason {
	state := p.Target.State.ClusterState
	// No --force turns production into a drill.
	if p.request.Isolated && p.Target.HasLeader() && !state.Record.Isolated && state.Desired.DisplacedBy == 0 {
		return reason.DrillReachesCluster.With(reason.Args{ID: state.Record.ClusterID.String()})
	}
	if doubt := p.findSignOfLife(set); doubt.IsSet() && !p.Change.Force {
		consequence := map[cluster.Source]reason.Code{
			cluster.SourceEmpty: reason.ResetLosesData, cluster.SourceBackup: reason.RestoreLosesWrites, cluster.SourceLocalData: reason.RecoveryLosesWrites,
		}[p.Change.Source]
		return reason.NeedsForce.New(doubt, consequence.New())
	}
	return reason.None
}

func (p *Plan) findSignOfLife(set ReportSet) reason.Reason {
	target, state := p.Target, p.Target.State.ClusterState
	hasChannel := target.Settings.Publishes || target.Settings.BacksUp
	switch {
	case target.HasLeader():
		return reason.ClusterServing.With(reason.Args{ID: state.Record.ClusterID.String()})
	case state != nil && state.Desired.Adoption.IsOpen():
		return reason.MayServeOnUnadopted.New()
	case set.Reports.Any(func(r *cluster.Report) bool { return r.Etcd.Denied }):
		return reason.MayServeBehindAuth.New()
	case set.Mismatch.IsSet() && !p.Change.Next.Isolated:
		return reason.MayServeBehindMismatch.New(set.Mismatch)
	case p.Change.Source == cluster.SourceEmpty && !hasChannel && !target.IsAssigned() && set.UnreachableCount >= cluster.Majority(p.Size()):
		return reason.MayServeOnUnreachable.With(reason.Args{Count: set.UnreachableCount})
	case state == nil:
		return reason.None
	}
	if intact, total := set.Reports.CountIntactVoters(state.Membership), len(state.Membership.Voters()); intact >= cluster.Majority(total) {
		return reason.WithDetail.New(reason.QuorumCanReturn.With(reason.Args{Count: intact, Total: total}), target.Cause)
	}
	return reason.None
}

// buildRecord fixes the new cluster's record.
func (p *Plan) buildRecord(committer *cluster.Report) reason.Reason {
	firstSlot, size, blocker := p.selectInitialMembers(committer)
	if blocker.IsSet() {
		return blocker
	}
	next := &p.Change.Next
	next.State, next.Token, next.Size, next.InitialDisks, next.FirstSlot = cluster.RecordCommitted, p.request.Token, size, p.InitialMembers.DiskIDs(), &firstSlot
	next.Lineage, next.Generation = p.selectLineage(committer), p.selectGeneration()
	_, next.ClusterID = next.InitialMembers(committer.Settings.Naming)
	// The generation's floor keeps revisions rising even when one backup is restored twice, and nothing remembers the first time.
	p.minRevision = int64(next.Generation-2) * revisionsPerGeneration
	for _, r := range p.Participants {
		p.minRevision = max(p.minRevision, r.Etcd.Revision)
	}
	if p.LatestBackup != nil {
		p.minRevision = max(p.minRevision, p.LatestBackup.Revision)
	}
	return reason.None
}

// selectLineage continues the cluster that owns the domain, so that its old members give way when they return.
// An isolated cluster never continues a lineage that is not isolated, so that it can stop no member of it.
func (p *Plan) selectLineage(committer *cluster.Report) string {
	fresh, target := p.request.Token[:8], p.Target.State
	switch {
	case !target.Identity().IsZero() && target.IsIsolated() == p.Change.Next.Isolated:
		return target.Identity().Lineage
	case p.Change.Next.Isolated:
		return fresh
	case committer.DNS.Record != nil:
		return committer.DNS.Record.Lineage
	}
	// A bootstrap that was promised may commit at any moment, and must then give way.
	if r := slices.Concat(cluster.Reports{committer}, p.Participants).Find(func(r *cluster.Report) bool { return r.State.Promise != nil }); r != nil {
		return r.State.Promise.Record.Lineage
	}
	var stored string
	if p.LatestBackup != nil {
		stored = p.LatestBackup.Lineage
	}
	return cmp.Or(p.Chosen.Identity.Lineage, stored, p.request.Backup.Lineage, fresh)
}

// selectGeneration is above every generation that was used, or that an interrupted Change may have used.
func (p *Plan) selectGeneration() cluster.Generation {
	highest := max(p.request.Backup.Generation, p.Chosen.Identity.Generation)
	for _, r := range p.Participants {
		highest = max(highest, r.State.Generation, r.State.Reserved, r.Takeover.OwnerGeneration)
		if r.DNS.Record != nil {
			highest = max(highest, r.DNS.Record.Generation)
		}
	}
	if p.LatestBackup != nil {
		highest = max(highest, p.LatestBackup.Generation)
	}
	return highest + 1
}
