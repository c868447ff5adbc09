package recovery

import (
	"slices"
	"strconv"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// Candidate is data that a recovery could start from, and the agent that has it.
type Candidate struct {
	cluster.RecoveryCandidate
	Report *cluster.Report
}

// Describe names the candidate in a message.
func (c Candidate) Describe() reason.Reason {
	if c.QuarantinePath != "" {
		return reason.QuarantinedCandidate.With(reason.Args{Name: c.QuarantinePath, Machine: c.Report.Machine.String(), Generation: uint64(c.Identity.Generation)})
	}
	return reason.LiveCandidate.With(reason.Args{Member: c.Report.Settings.Naming.SlotName(c.Slot), Machine: c.Report.Machine.String()})
}

// rankCandidates returns the usable data on the machines of set, best first. target is the cluster to be replaced.
func rankCandidates(set ReportSet, target cluster.Identity) []Candidate {
	var candidates []Candidate
	for _, r := range set.Reports {
		for _, found := range set.Candidates[r.Machine.Agent] {
			isLive := found.QuarantinePath == "" && r.State.Member() == found.Member && r.Data == cluster.DataWritten && !r.Etcd.Corrupt
			// Data that was quarantined within its own generation is that of a removed member.
			isFromReplacedCluster := found.QuarantinePath != "" && !found.Identity.Is(r.State.Identity())
			// A learner's log is empty until it has received the whole database.
			if found.Position.Index > 0 && (isLive || isFromReplacedCluster) {
				candidates = append(candidates, Candidate{found, r})
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b Candidate) int { return compareCandidates(b.RecoveryCandidate, a.RecoveryCandidate, target) })
	return candidates
}

// compareCandidates returns a positive number if a is better. As in a raft election, the last term takes precedence
// over the last index. Both are comparable only within one cluster.
func compareCandidates(a, b cluster.RecoveryCandidate, target cluster.Identity) int {
	rank := func(c cluster.RecoveryCandidate) []uint64 {
		return []uint64{
			uint64(cluster.BoolToInt(c.Identity.RelationTo(target) != cluster.Foreign)), uint64(c.Identity.Generation),
			uint64(cluster.BoolToInt(c.Identity.Is(target))), uint64(c.Identity.ClusterID),
			uint64(cluster.BoolToInt(!c.HasCorruptAlarm)), c.Position.Term, c.Position.Index,
		}
	}
	return slices.Compare(rank(a), rank(b))
}

// chooseCandidate returns the best of candidates, or the best that from names. Data of another lineage than target is
// chosen only by the name of its quarantine directory.
func chooseCandidate(candidates []Candidate, from string, target cluster.Identity) (Candidate, reason.Reason) {
	for _, c := range candidates {
		if path := strings.TrimSuffix(from, "/"); path != "" && (c.QuarantinePath == path || strings.HasSuffix(c.QuarantinePath, "/"+path)) {
			return c, reason.None
		}
	}
	if target.IsZero() && len(candidates) > 0 {
		// No agent is in a cluster, so only quarantined data is left, and it must all be of one lineage.
		target = candidates[0].Identity
		if slices.ContainsFunc(candidates, func(c Candidate) bool { return c.Identity.RelationTo(target) == cluster.Foreign }) {
			return Candidate{}, reason.AmbiguousCandidates.New(describeAll(candidates)...)
		}
	}
	related := view.Filter(candidates, func(c Candidate) bool { return c.Identity.RelationTo(target) != cluster.Foreign })
	switch {
	case len(related) == 0:
		return Candidate{}, reason.NoCandidate.New()
	case from == "" && related[0].HasCorruptAlarm:
		return Candidate{}, reason.BestCandidateCorrupt.With(reason.Args{Machine: related[0].Report.Machine.String()}, related[0].Describe())
	case from == "":
		return related[0], reason.None
	}
	name := cluster.CanonicalName(from)
	for _, c := range related {
		naming := c.Report.Settings.Naming
		if slices.Contains([]string{c.Report.Machine.String(), c.Member.String(), naming.SlotName(c.Slot), naming.SlotHost(c.Slot)}, name) {
			return c, reason.None
		}
	}
	return Candidate{}, reason.UnknownCandidate.With(reason.Args{Name: strconv.Quote(from)}, describeAll(related)...)
}

func describeAll(candidates []Candidate) []reason.Reason {
	described := make([]reason.Reason, len(candidates))
	for i, c := range candidates {
		described[i] = c.Describe()
	}
	return described
}
