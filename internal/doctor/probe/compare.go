package probe

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/internal/etcdrpc"
)

// checkConsistency does a linearizable read through every session, and then compares the data of the members whose read
// succeeded.
func checkConsistency(ctx context.Context, sessions []*session, options *Options) []doctor.ConsistencyCheck {
	var reads sync.WaitGroup
	reads.Go(func() { findUnresponsivePeers(ctx, sessions) })
	for _, s := range sessions {
		reads.Go(func() { s.port.Read, _ = s.readLinearizable(ctx) })
	}
	reads.Wait()
	// Querying the status again, concurrently, makes members agree on the leader even just after an election.
	for _, s := range sessions {
		if s.port.Read == doctor.ReadDone || s.port.Status != nil && s.port.Status.IsLearner {
			reads.Go(func() { _ = s.readStatus(ctx) }) // On failure, the earlier status is kept.
		}
	}
	reads.Wait()
	var checks []doctor.ConsistencyCheck
	for _, members := range groupByLeader(sessions) {
		check := doctor.ConsistencyCheck{Samples: sampleRevisions(ctx, members)}
		check.Hashes, check.NoHashesReason = fetchHashes(ctx, members, options.HashLimit)
		checks = append(checks, check)
	}
	return checks
}

// groupByLeader groups the up-to-date members by leader, with one session per member.
func groupByLeader(sessions []*session) [][]*session {
	var groups [][]*session
	for _, s := range sessions {
		if s.port.Read != doctor.ReadDone || s.port.Status == nil {
			continue
		}
		i := slices.IndexFunc(groups, func(group []*session) bool {
			return group[0].port.ClusterID == s.port.ClusterID && group[0].port.Status.Leader == s.port.Status.Leader
		})
		if i < 0 {
			groups = append(groups, []*session{s})
		} else if !slices.ContainsFunc(groups[i], func(other *session) bool { return other.port.Status.MemberID == s.port.Status.MemberID }) {
			groups[i] = append(groups[i], s)
		}
	}
	return slices.DeleteFunc(groups, func(group []*session) bool { return len(group) < 2 })
}

// sampleRevisions reads the revision of each member in order, and then of the first again. This works under any load,
// unlike waiting for all members to reach the same index.
func sampleRevisions(ctx context.Context, members []*session) []doctor.Sample {
	var samples []doctor.Sample
	for _, s := range append(slices.Clone(members), members[0]) {
		// Prefer the read's own header, since a proxy may route the next call to a lagging member.
		if read, header := s.readLinearizable(ctx); header != nil {
			samples = append(samples, doctor.Sample{MemberID: cluster.ID(header.GetMemberId()), Revision: header.GetRevision()})
		} else if read == doctor.ReadDone && s.readStatus(ctx) == nil {
			samples = append(samples, doctor.Sample{MemberID: s.port.Status.MemberID, Revision: s.port.Status.Revision})
		}
	}
	return samples
}

// fetchHashes queries one member at a time, because a member applies no writes while it scans its database. If a
// database is larger than limit, it requests only the hash stored by the last compaction.
func fetchHashes(ctx context.Context, members []*session, limit int64) (hashes []doctor.Hash, skipReason string) {
	revision := slices.MinFunc(members, func(a, b *session) int { return cmp.Compare(a.port.Status.Revision, b.port.Status.Revision) }).port.Status.Revision
	if slices.ContainsFunc(members, func(s *session) bool { return cmp.Or(s.port.Status.SizeInUse, s.port.Status.Size) > limit }) {
		if revision = findCommonHashedRevision(members); revision == 0 {
			return nil, fmt.Sprintf("hashing more than %d MiB would hold up writes; raise --hash-limit at a quiet time", limit>>20)
		}
	}
	for _, s := range members {
		reply, err := pb.NewMaintenanceClient(s.conn).HashKV(s.withAuthToken(ctx), &pb.HashKVRequest{Revision: revision})
		if etcdrpc.IsDenied(err) {
			return nil, "hashes need a user with etcd's root role"
		} else if err != nil {
			return nil, "no hashes: " + rpctypes.ErrorDesc(err)
		}
		id := cmp.Or(cluster.ID(reply.GetHeader().GetMemberId()), s.port.Status.MemberID)
		if !slices.ContainsFunc(hashes, func(h doctor.Hash) bool { return h.MemberID == id }) {
			hashes = append(hashes, doctor.Hash{MemberID: id, From: reply.GetCompactRevision(), To: revision, Sum: reply.GetHash()})
		}
	}
	return hashes, ""
}

// findCommonHashedRevision returns the revision for which every member stores a hash, or zero.
func findCommonHashedRevision(members []*session) (revision int64) {
	for i, s := range members {
		metrics := s.port.Metrics
		if metrics == nil || metrics.MemberID != s.port.Status.MemberID || i > 0 && metrics.HashedRevision != revision {
			return 0
		}
		revision = metrics.HashedRevision
	}
	return revision
}
