package gateway

import (
	"cmp"
	"slices"
)

// Route selects which healthy member gets a new connection.
type Route string

const (
	// Spread chooses the member with the fewest connections for its SRV weight.
	Spread Route = "spread"
	// Leader chooses the leader, and spreads while the leader cannot be used.
	Leader Route = "leader"
)

// rank orders members by confidence in their health, best first.
type rank int

const (
	rankTrusted rank = iota
	rankProbation
	// rankUnlisted is for an address that is no longer in DNS or the member list.
	rankUnlisted
	// rankUnchecked is for a member that completes a TLS handshake but cannot be probed.
	rankUnchecked
)

// candidate is a member that can accept a connection.
type candidate struct {
	member           *member
	rank             rank
	isLeader         bool
	priority, weight uint16
	connectionCount  int
}

// pickCandidate returns the best of candidates, which must not be empty.
func (r Route) pickCandidate(candidates []candidate) candidate {
	leaderRank := func(c candidate) int {
		if r == Leader && c.isLeader {
			return 0
		}
		return 1
	}
	load := func(c candidate) float64 { return float64(c.connectionCount+1) / float64(max(c.weight, 1)) }
	return slices.MinFunc(candidates, func(a, b candidate) int {
		return cmp.Or(
			cmp.Compare(a.rank, b.rank),
			cmp.Compare(leaderRank(a), leaderRank(b)),
			cmp.Compare(a.priority, b.priority),
			cmp.Compare(load(a), load(b)),
		)
	})
}
