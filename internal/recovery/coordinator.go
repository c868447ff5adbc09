// Package recovery coordinates `restore`, `recover` and `reset`. They are one prepare-then-commit protocol, and differ
// only in the Source of the new generation's data. The package does no I/O: the commands, the operator and the
// simulation only transport its requests. An agent's side is in package plan/generation.
//
//  1. Plan (plan.go): check every precondition, and fix the complete record of the new cluster.
//  2. Prepare: every participant holds the Change in memory for as long as it is renewed. For a recovery it also stops etcd.
//  3. Takeover check: the committer waits for a rejection from a cluster that it cannot reach (package plan/takeover).
//  4. Rank, for a recovery: with every etcd stopped, confirm that the chosen data is still the best.
//  5. Stage: the committer builds an image beside its data, and the other initial members copy it.
//  6. Reserve: every participant stores the generation, so that a later Change outranks this one.
//  7. Commit: the committer writes the cluster record by compare-and-swap, or else its own disk.
//
// No data moves before step 7, and a Change that is canceled or no longer renewed can never commit.
// After step 7 the agents finish without the coordinator.
package recovery

import (
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	// renewInterval is well within view.RequestLifetime.
	renewInterval = 2 * time.Second
	// retryDelay is the wait before a request that the agent was not ready for is sent again.
	retryDelay = 20 * time.Millisecond
	// takeoverRetryDelay is the same during the takeover check, which takes seconds.
	takeoverRetryDelay = 100 * time.Millisecond
	// commitTimeout is longer than view.RequestLifetime, so after it the commit has failed or has been observed.
	commitTimeout = 20 * time.Second
)

// Call is the agent API that an AgentRequest uses.
type Call int

// The calls.
const (
	CallAdmin Call = iota
	CallReport
	CallCandidates
	CallStage
)

// AgentRequest is one call for the transport to make, after Delay and concurrently with all others.
// Each gets exactly one AgentResponse.
type AgentRequest struct {
	Agent netip.AddrPort
	Call  Call
	Delay time.Duration
	// Admin is set for CallAdmin, and Stage for CallStage. The transport adds Stage.Identities, and the backup's
	// content if it is uploaded.
	Admin cluster.AdminRequest
	Stage cluster.StageRequest

	phase     Phase
	isRenewal bool
}

// AgentResponse is the result of an AgentRequest.
type AgentResponse struct {
	Request AgentRequest
	// Failure is the agent's rejection, or a reason with the code reason.AgentUnreachable.
	Failure    reason.Reason
	Report     *cluster.Report
	Candidates []cluster.RecoveryCandidate
	Image      cluster.RestoreImage
}

// Phase is the step of the protocol that a Coordinator is in.
type Phase int

// The phases, in order.
const (
	Planned Phase = iota
	Preparing
	CheckingTakeover
	AwaitingStop
	Ranking
	Staging
	Copying
	Reserving
	Committing
	AwaitingCommit
	Committed
	Canceling
	Failed
)

// Coordinator runs one Change. It is not safe for concurrent use.
type Coordinator struct {
	plan  Plan
	phase Phase
	// outstanding counts the requests of this phase that have no response yet.
	outstanding int
	// observed is the reports and candidates after every etcd has stopped.
	observed          ReportSet
	image             cluster.RestoreImage
	commitSentAt      time.Time
	progress, failure reason.Reason
}

// NewCoordinator checks every precondition of request against set. It returns a Coordinator, or why there is none.
func NewCoordinator(set ReportSet, request Request) (*Coordinator, reason.Reason) {
	plan, blocker := makePlan(set, request)
	if blocker.IsSet() {
		return nil, blocker
	}
	return &Coordinator{plan: plan}, reason.None
}

// Plan returns what the Coordinator will do.
func (c *Coordinator) Plan() Plan { return c.plan }

// Phase returns the current phase. Committed and Failed are final, and the transport may then drop its open requests.
func (c *Coordinator) Phase() Phase { return c.phase }

// Progress returns the latest event that an operator should see, or the zero Reason.
func (c *Coordinator) Progress() reason.Reason { return c.progress }

// Failure returns why the Change failed.
func (c *Coordinator) Failure() reason.Reason { return c.failure }

// DryRunRequests returns the requests that ask every participant whether it would prepare. They change nothing,
// and their responses are not passed to Step.
func (c *Coordinator) DryRunRequests() []AgentRequest {
	requests := c.toAll(cluster.RequestPrepare)
	for i := range requests {
		requests[i].Admin.DryRun = true
	}
	return requests
}

// Start returns the first requests.
func (c *Coordinator) Start() []AgentRequest {
	return c.enter(Preparing, c.toAll(cluster.RequestPrepare))
}

// Cancel abandons the Change because of why, unless the commit has been sent. That cannot be withdrawn, so the
// transport continues until the phase is final, and the operator learns the outcome.
func (c *Coordinator) Cancel(why reason.Reason) []AgentRequest {
	if c.phase >= Committing {
		return nil
	}
	c.failure = reason.NothingChanged.New(why)
	return c.enter(Canceling, c.toAll(cluster.RequestCancel))
}

// Step handles one response, and returns the requests to make next.
func (c *Coordinator) Step(now time.Time, response AgentResponse) []AgentRequest {
	request, failure := response.Request, response.Failure
	switch {
	case request.isRenewal:
		return c.handleRenewal(response)
	case request.phase != c.phase:
		return nil
	case c.phase == Canceling:
	case c.phase == AwaitingCommit:
		return c.handleCommitReport(now, response)
	case failure.Has(reason.TakeoverPending) && c.phase != Committing:
		c.recordTakeoverWait(failure)
		return resend(request, takeoverRetryDelay)
	case c.phase == Committing:
		return c.handleCommitReply(now, response)
	case failure.IsSet():
		return c.Cancel(c.explainFailure(response))
	case c.phase == AwaitingStop && (!response.Report.StoppedForRecovery || response.Report.Etcd.State != cluster.EtcdStopped):
		return resend(request, retryDelay)
	default:
		c.recordResponse(response)
	}
	if c.outstanding--; c.outstanding > 0 {
		return nil
	}
	return c.advance(now)
}

func resend(request AgentRequest, delay time.Duration) []AgentRequest {
	request.Delay = delay
	return []AgentRequest{request}
}

func (c *Coordinator) recordTakeoverWait(failure reason.Reason) {
	// A check that names no cluster is still reading the channels, which takes milliseconds.
	if pending := failure.Find(reason.TakeoverPending); pending.Args.ID != "" {
		c.progress = pending
	}
}

func (c *Coordinator) recordResponse(response AgentResponse) {
	switch c.phase {
	case AwaitingStop:
		c.observed.Reports = append(c.observed.Reports, response.Report)
	case Ranking:
		c.observed.Candidates[response.Request.Agent] = response.Candidates
	case Staging:
		c.image = response.Image
	default:
	}
}

// handleRenewal tolerates a lost renewal: the agent's own expiry decides whether the Change is still prepared.
func (c *Coordinator) handleRenewal(response AgentResponse) []AgentRequest {
	switch failure := response.Failure; {
	case c.phase >= Committing:
		return nil
	case failure.IsSet() && !failure.Has(reason.TakeoverPending, reason.AgentUnreachable):
		return c.Cancel(c.explainFailure(response))
	}
	return resend(response.Request, renewInterval)
}

func (c *Coordinator) explainFailure(response AgentResponse) reason.Reason {
	if response.Failure.Has(reason.DatabaseTooLarge) {
		return c.plan.Capacity.Blocker
	}
	return reason.OnMachine.With(reason.Args{Machine: response.Request.Agent.Addr().String()}, response.Failure)
}

// advance starts the phase that follows the one whose requests have all succeeded.
func (c *Coordinator) advance(now time.Time) []AgentRequest {
	change := c.plan.Change
	switch c.phase {
	case Preparing:
		renewals := c.toAll(cluster.RequestRenew)
		for i := range renewals {
			renewals[i].isRenewal, renewals[i].Delay = true, renewInterval
		}
		return append(renewals, c.enter(CheckingTakeover, c.toCommitter(cluster.RequestRenew))...)
	case CheckingTakeover:
		if change.Source == cluster.SourceLocalData {
			// Only when no etcd runs does no log grow.
			c.observed.Candidates = map[netip.AddrPort][]cluster.RecoveryCandidate{}
			return c.enter(AwaitingStop, c.callAll(CallReport))
		}
		return c.enter(Staging, c.stageSource())
	case AwaitingStop:
		return c.enter(Ranking, c.callAll(CallCandidates))
	case Ranking:
		if blocker := c.confirmRanking(); blocker.IsSet() {
			return c.Cancel(blocker)
		}
		return c.enter(Staging, c.stageSource())
	case Staging:
		if blocker := c.checkImage(); blocker.IsSet() {
			return c.Cancel(blocker)
		}
		if copies := c.stageCopies(); len(copies) > 0 {
			return c.enter(Copying, copies)
		}
		fallthrough
	case Copying:
		c.progress = c.describeStaged()
		return c.enter(Reserving, c.toAll(cluster.RequestReserve))
	case Reserving:
		c.commitSentAt = now
		return c.enter(Committing, c.toCommitter(cluster.RequestCommit))
	default:
		return c.enter(Failed, nil)
	}
}

func (c *Coordinator) describeStaged() reason.Reason {
	args := reason.Args{Count: len(c.plan.InitialMembers), Machine: c.plan.Change.Committer.Addr().String(), Revision: c.image.Revision}
	switch {
	case c.plan.Change.Source == cluster.SourceEmpty:
		return reason.EmptyImagesStaged.With(args)
	case args.Count == 1:
		return reason.ImageStaged.With(args)
	}
	return reason.ImagesStaged.With(args)
}

func (c *Coordinator) confirmRanking() reason.Reason {
	slices.SortFunc(c.observed.Reports, func(a, b *cluster.Report) int { return a.Machine.Agent.Compare(b.Machine.Agent) })
	planned := c.plan.Chosen
	chosen, blocker := chooseCandidate(rankCandidates(c.observed, c.plan.Change.Replaces), c.plan.request.From, c.plan.Change.Replaces)
	switch {
	case blocker.IsSet():
		return blocker
	case chosen.Report.State.ID == planned.Report.State.ID && chosen.QuarantinePath == planned.QuarantinePath:
		return reason.None
	}
	// A tie is no reason to change the plan.
	for _, candidate := range c.observed.Candidates[planned.Report.Machine.Agent] {
		if candidate.Member == planned.Member && candidate.QuarantinePath == planned.QuarantinePath && c.plan.request.From == "" && compareCandidates(candidate, chosen.RecoveryCandidate, c.plan.Change.Replaces) >= 0 {
			return reason.None
		}
	}
	return reason.CandidateOutranked.New(chosen.Describe(), planned.Describe())
}

// checkImage runs once the size and revision of the data are known.
func (c *Coordinator) checkImage() reason.Reason {
	if blocker := c.plan.Capacity.Check(c.image.DatabaseBytes); blocker.IsSet() {
		return blocker
	}
	latest, identity := c.plan.LatestBackup, c.plan.Chosen.Identity
	recovered := cluster.Backup{Lineage: identity.Lineage, Generation: identity.Generation, ClusterID: identity.ClusterID, Revision: c.image.Revision}
	if c.plan.Change.Source == cluster.SourceLocalData && !c.plan.Change.Force && latest != nil && latest.HasLaterDataThan(recovered) {
		return reason.BackupIsNewer.With(reason.Args{Name: latest.Name, Revision: latest.Revision, Other: strconv.FormatInt(recovered.Revision, 10)})
	}
	return reason.None
}

func (c *Coordinator) handleCommitReply(now time.Time, response AgentResponse) []AgentRequest {
	switch failure := response.Failure; {
	case failure.Has(reason.TakeoverPending) && now.Sub(c.commitSentAt) < commitTimeout/2:
		return resend(response.Request, takeoverRetryDelay)
	case failure.IsSet() && !failure.Has(reason.AgentUnreachable, reason.ExternalError):
		// The committer has rejected the request, so it has not committed.
		c.phase = Reserving
		return c.Cancel(c.explainFailure(response))
	}
	c.commitSentAt = now
	return c.enter(AwaitingCommit, []AgentRequest{{Agent: c.plan.Change.Committer, Call: CallReport}})
}

func (c *Coordinator) handleCommitReport(now time.Time, response AgentResponse) []AgentRequest {
	next, r := c.plan.Change.Next, response.Report
	why := response.Failure
	if r != nil {
		why = reason.First(r.DNS.Blocker, r.Cause)
	}
	switch {
	case r != nil && r.State.Identity().Is(next.Identity()):
		return c.enter(Committed, nil)
	case r != nil && r.State.Generation >= next.Generation:
		c.failure = reason.ReplacedMeanwhile.With(reason.Args{Generation: uint64(r.State.Generation)})
	case now.Sub(c.commitSentAt) >= commitTimeout:
		c.failure = reason.CommitUnconfirmed.With(reason.Args{Machine: response.Request.Agent.Addr().String(), Generation: uint64(next.Generation)}, why)
	default:
		return resend(response.Request, retryDelay)
	}
	return c.enter(Failed, nil)
}

func (c *Coordinator) enter(phase Phase, requests []AgentRequest) []AgentRequest {
	c.phase, c.outstanding = phase, len(requests)
	for i := range requests {
		requests[i].phase = phase
	}
	return requests
}

func (c *Coordinator) callAll(call Call) []AgentRequest {
	requests := make([]AgentRequest, len(c.plan.Participants))
	for i, r := range c.plan.Participants {
		requests[i] = AgentRequest{Agent: r.Machine.Agent, Call: call}
	}
	return requests
}

func (c *Coordinator) toAll(kind cluster.RequestKind) []AgentRequest {
	requests := c.callAll(CallAdmin)
	for i := range requests {
		requests[i].Admin = cluster.AdminRequest{Kind: kind, Change: &c.plan.Change}
	}
	return requests
}

func (c *Coordinator) toCommitter(kind cluster.RequestKind) []AgentRequest {
	return []AgentRequest{{Agent: c.plan.Change.Committer, Admin: cluster.AdminRequest{Kind: kind, Change: &c.plan.Change}}}
}

// stage returns the request that makes initial member number index stage its image.
func (c *Coordinator) stage(index int) AgentRequest {
	p := &c.plan
	return AgentRequest{Agent: p.InitialMembers[index].Machine.Agent, Call: CallStage, Stage: cluster.StageRequest{
		Change: p.Change, Slot: *p.Change.Next.FirstSlot + cluster.Slot(index), MinRevision: p.minRevision, MaxDatabaseBytes: p.Capacity.MaxBytes,
	}}
}

func (c *Coordinator) stageSource() []AgentRequest {
	p := &c.plan
	request := c.stage(slices.Index(p.InitialMembers, p.InitialMembers.At(p.Change.Committer)))
	request.Stage.Candidate = p.Chosen.RecoveryCandidate
	if p.request.ReadsStore {
		request.Stage.Backup = p.request.Backup.Name
	}
	return []AgentRequest{request}
}

// stageCopies gives every initial member the committer's bytes, so that they cannot start from different data.
func (c *Coordinator) stageCopies() []AgentRequest {
	var requests []AgentRequest
	for index, r := range c.plan.InitialMembers {
		if r.Machine.Agent != c.plan.Change.Committer {
			request := c.stage(index)
			request.Stage.CopyFrom = c.plan.Change.Committer
			requests = append(requests, request)
		}
	}
	return requests
}
