package cluster

import (
	"net/netip"
	"slices"
)

// Reports is a list of agents' reports.
type Reports []*Report

// Find returns the first report that matches, or nil.
func (rs Reports) Find(matches func(*Report) bool) *Report {
	if i := slices.IndexFunc(rs, matches); i >= 0 {
		return rs[i]
	}
	return nil
}

// Any reports whether some report matches.
func (rs Reports) Any(matches func(*Report) bool) bool { return slices.ContainsFunc(rs, matches) }

// Filter returns the reports that match, in a new slice.
func (rs Reports) Filter(matches func(*Report) bool) Reports {
	var kept Reports
	for _, r := range rs {
		if matches(r) {
			kept = append(kept, r)
		}
	}
	return kept
}

// At returns the report of the agent at addr, or nil.
func (rs Reports) At(addr netip.AddrPort) *Report {
	return rs.Find(func(r *Report) bool { return r.Machine.Agent == addr })
}

// InCluster returns the reports of the agents whose state is of the cluster identity.
func (rs Reports) InCluster(identity Identity) Reports {
	return rs.Filter(func(r *Report) bool { return r.State.Identity().Is(identity) })
}

// DiskIDs returns the disk ID of each report.
func (rs Reports) DiskIDs() []DiskID {
	ids := make([]DiskID, len(rs))
	for i, r := range rs {
		ids[i] = r.State.ID
	}
	return ids
}

// HasDistinctDisks reports whether no two reports have the same disk ID, as clones do.
func (rs Reports) HasDistinctDisks() bool {
	return len(slices.Compact(slices.Sorted(slices.Values(rs.DiskIDs())))) == len(rs)
}

// CountIntactVoters returns how many voters of membership have a report with intact, written data.
func (rs Reports) CountIntactVoters(membership Membership) int {
	count := 0
	for _, m := range membership.Voters() {
		if rs.Any(func(r *Report) bool { return r.HoldsMember(m.ID) && r.Data == DataWritten }) {
			count++
		}
	}
	return count
}

// SpreadOverZones returns the reports ordered so that each next one is in a zone that has the fewest so far.
func (rs Reports) SpreadOverZones() Reports {
	rank, zoneCount := map[*Report]int{}, map[string]int{}
	for _, r := range rs {
		rank[r] = zoneCount[r.Placement.Zone]
		zoneCount[r.Placement.Zone]++
	}
	return slices.SortedStableFunc(slices.Values(rs), func(a, b *Report) int { return rank[a] - rank[b] })
}

// Best returns the first report with the highest rank. Ranks compare lexicographically. rs must not be empty.
func (rs Reports) Best(rank func(*Report) []int) *Report {
	return slices.MaxFunc(rs, func(a, b *Report) int { return slices.Compare(rank(a), rank(b)) })
}

// LatestBackup returns the latest backup that any of the agents has listed, or nil.
func (rs Reports) LatestBackup() *Backup {
	var listed []Backup
	for _, r := range rs {
		if r.Backups.Latest != nil {
			listed = append(listed, *r.Backups.Latest)
		}
	}
	return LatestBackup(listed)
}

// BoolToInt returns 1 for true and 0 for false, for use in a rank.
func BoolToInt(value bool) int {
	if value {
		return 1
	}
	return 0
}
