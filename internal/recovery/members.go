package recovery

import (
	"cmp"
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/version"
	"github.com/quorate-io/quorate/internal/reason"
)

// selectCommitter returns the agent that reads the source. For a recovery it also sets Candidates and Chosen.
// Otherwise it is the one that can read the backup and will stay, whose etcd the others can join and is otherwise the
// newest, in the lowest slot.
func (p *Plan) selectCommitter(set ReportSet) (*cluster.Report, reason.Reason) {
	if p.Change.Source == cluster.SourceLocalData {
		var blocker reason.Reason
		p.Candidates = rankCandidates(set, p.Change.Replaces)
		p.Chosen, blocker = chooseCandidate(p.Candidates, p.request.From, p.Change.Replaces)
		return p.Chosen.Report, blocker
	}
	best := p.Participants.Best(func(r *cluster.Report) []int {
		rank := []int{cluster.BoolToInt(r.IsAvailable())}
		if p.request.ReadsStore {
			rank = append(rank, RankStoreAccess(r, p.LatestBackup)...)
		}
		hasChannels := cluster.BoolToInt(r.Settings.Publishes) + cluster.BoolToInt(r.Settings.BacksUp)
		return append(rank, hasChannels, len(p.listFollowers(r)), cluster.ParseVersion(r.Maintenance.Next).Minor, -int(r.PreferredSlot))
	})
	if p.request.ReadsStore && !best.Settings.BacksUp {
		return nil, reason.NoStore.New()
	}
	return best, reason.None
}

// RankStoreAccess prefers an agent that has listed latest, because each machine may have a directory of its own.
func RankStoreAccess(r *cluster.Report, latest *cluster.Backup) []int {
	hasLatest := latest != nil && r.Backups.Latest != nil && r.Backups.Latest.Name == latest.Name
	return []int{cluster.BoolToInt(r.Settings.BacksUp), cluster.BoolToInt(r.Backups.ListError == ""), cluster.BoolToInt(hasLatest)}
}

// listFollowers returns the participants, including first, that could be members of a cluster that first starts.
func (p *Plan) listFollowers(first *cluster.Report) cluster.Reports {
	return p.Participants.Filter(func(r *cluster.Report) bool {
		return r.IsAvailable() && (r.OnlySlot == nil || int(*r.OnlySlot) < p.Size()) && !version.CheckFollower(first, r).IsSet()
	})
}

// selectInitialMembers sets InitialMembers and ExpectedVoters. Machines that start together are faster than learners,
// which join one at a time. It returns the slot of the first, and the size of the new cluster.
func (p *Plan) selectInitialMembers(committer *cluster.Report) (cluster.Slot, int, reason.Reason) {
	size, followers := p.Size(), p.listFollowers(committer)
	p.ExpectedVoters = max(1, min(size, len(followers)))
	members := assignSlots(committer, followers, size)
	switch {
	case p.Change.Source == cluster.SourceEmpty && len(members) < cluster.Majority(size):
		// A minority that started empty would later stop a majority that has all the data.
		return 0, 0, reason.TooFewMachines.With(reason.Args{Needed: cluster.Majority(size), Total: size, Count: len(members)})
	case p.Change.Source == cluster.SourceEmpty, len(members) > 2:
		p.InitialMembers = members
		return 0, size, reason.None
	case p.ExpectedVoters == 2:
		// Two voters fail twice as often as one.
		p.ExpectedVoters = 1
	}
	p.InitialMembers = cluster.Reports{committer}
	switch slot := committer.PreferredSlot; {
	case int(slot) < size:
		return slot, size, reason.None
	case committer.OnlySlot == nil:
		return 0, size, reason.None
	case size == 1:
		return 0, 0, reason.OnlyFirstPod.New()
	default:
		// Once other members have the data, the size that the platform requests removes this member again.
		return slot, int(slot+1) | 1, reason.None
	}
}

// assignSlots returns machines for the lowest slots, with no gap: in their preferred slots where possible, and spread
// over zones. It returns nil if that leaves out committer.
func assignSlots(committer *cluster.Report, followers cluster.Reports, size int) cluster.Reports {
	machines := cluster.Reports{committer}
	for _, isAssigned := range []bool{true, false} {
		for _, r := range followers {
			// Initial members need one etcd version, and clones need new disk IDs first.
			if r.IsAssigned() == isAssigned && r.Maintenance.Next == committer.Maintenance.Next && !slices.Contains(machines.DiskIDs(), r.State.ID) {
				machines = append(machines, r)
			}
		}
	}
	machines = machines.SpreadOverZones()[:min(size, len(machines))]
	members := make(cluster.Reports, len(machines))
	for _, fits := range []func(*cluster.Report, cluster.Slot) bool{
		func(r *cluster.Report, slot cluster.Slot) bool {
			return r.PreferredSlot == slot && (slot > 0 || r.IsAssigned())
		},
		(*cluster.Report).CanHoldSlot,
	} {
		for index := range members {
			members[index] = cmp.Or(members[index], machines.Find(func(r *cluster.Report) bool { return fits(r, cluster.Slot(index)) && !slices.Contains(members, r) }))
		}
	}
	if gap := slices.Index(members, nil); gap >= 0 {
		members = members[:gap]
	}
	if !slices.Contains(members, committer) {
		return nil
	}
	return members
}
