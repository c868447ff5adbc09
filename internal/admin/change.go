package admin

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/netip"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/internal/recovery"
)

// This file builds the operations of `restore`, `recover` and `reset`. Package recovery makes every decision.

// Source is a backup to restore.
type Source struct {
	// Backup has at least a name.
	Backup cluster.Backup
	// Open returns the backup's content. If it is nil, an agent reads the backup from its own store.
	Open func(context.Context) (io.ReadCloser, error)
	// Identities is the text of an age identity file.
	Identities string
	// Isolated restores into a new lineage that never writes DNS records or backups.
	Isolated bool
}

// change is a planned restore, recovery or reset.
type change struct {
	coordinator *recovery.Coordinator
	source      Source
}

// Restore plans a new generation from a backup.
func (s ReportSet) Restore(source Source, force bool) (Operation, error) {
	request := recovery.Request{Source: cluster.SourceBackup, Force: force, Isolated: source.Isolated, Backup: source.Backup, ReadsStore: source.Open == nil}
	return s.planChange(request, nil, source)
}

// Reset plans a new, empty generation.
func (s ReportSet) Reset(force bool) (Operation, error) {
	return s.planChange(recovery.Request{Source: cluster.SourceEmpty, Force: force}, nil, Source{})
}

// Recover plans a new generation from the data on one machine: the newest, or the one that from names.
func (s ReportSet) Recover(ctx context.Context, from string, force bool) (Operation, error) {
	candidates, err := s.fetchCandidates(ctx)
	if err != nil {
		return Operation{}, err
	}
	return s.planChange(recovery.Request{Source: cluster.SourceLocalData, Force: force, From: from}, candidates, Source{})
}

type candidatesByAgent = map[netip.AddrPort][]cluster.RecoveryCandidate

func (s ReportSet) fetchCandidates(ctx context.Context) (candidatesByAgent, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// The coordinator rejects outdated agents, which answer in another format.
	reports := s.Reports.Filter(func(r *cluster.Report) bool { return r.Protocol >= cluster.Protocol })
	results := make([][]cluster.RecoveryCandidate, len(reports))
	var requests errgroup.Group
	for i, r := range reports {
		requests.Go(func() (err error) {
			if results[i], err = s.client.api.FetchRecoveryCandidates(ctx, r.Machine.Agent.String()); err != nil {
				return fmt.Errorf("cannot read the last Raft log position from agent %s: %w; fix or stop that agent", r.Machine, err)
			}
			return nil
		})
	}
	err := requests.Wait()
	candidates := candidatesByAgent{}
	for i, r := range reports {
		candidates[r.Machine.Agent] = results[i]
	}
	return candidates, err
}

func (s ReportSet) planChange(request recovery.Request, candidates candidatesByAgent, source Source) (Operation, error) {
	request.Token, request.ClusterID = strings.ToLower(rand.Text()[:20]), s.clusterID
	set := recovery.ReportSet{Reports: s.Reports, UnreachableCount: len(s.Absent), Candidates: candidates}
	if len(s.Mismatched) > 0 {
		set.Mismatch = reason.External(fmt.Sprintf("%s answers, but %s", s.Mismatched[0], s.Absent[s.Mismatched[0]]))
	}
	coordinator, blocker := recovery.NewCoordinator(set, request)
	if blocker.IsSet() {
		return Operation{}, messages.AsError(blocker)
	}
	plan := coordinator.Plan()
	return Operation{
		Plan: s.describeChange(&plan, source.Backup), Result: describeChangeResult(&plan),
		change: &change{coordinator, source},
		isDone: func(s ReportSet) bool {
			r := s.AuthoritativeReport()
			return r.State.Identity().Is(plan.Change.Next.Identity()) && r.IsLeader() && s.areRecordsCorrect() && s.countServingVoters() >= plan.ExpectedVoters
		},
	}, nil
}

// Capacity returns the largest database that op can restore. op must come from Restore.
func (op Operation) Capacity() recovery.Capacity { return op.change.coordinator.Plan().Capacity }

// changeBasis is the part of a recovery.Plan that does not depend on its random token.
type changeBasis struct {
	generation                   cluster.Generation
	participants, initialMembers []cluster.DiskID
	committer                    netip.AddrPort
	quarantinePath               string
}

func (c *change) computeBasis() changeBasis {
	plan := c.coordinator.Plan()
	return changeBasis{
		generation: plan.Change.Next.Generation, participants: plan.Participants.DiskIDs(), initialMembers: plan.InitialMembers.DiskIDs(),
		committer: plan.Change.Committer, quarantinePath: plan.Chosen.QuarantinePath,
	}
}
