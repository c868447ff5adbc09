package generation

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// unusedImageTimeout is how long an image with no prepared Change is kept beside a cluster that has a leader.
// It covers the restart of an agent between the commit and its learning of the commit.
const unusedImageTimeout = time.Minute

// phase is how far a prepared Change has come on this agent.
type phase int

const (
	// prepared has changed nothing on disk, apart from a staged image.
	prepared phase = iota
	// reserved has stored the generation, so that any later Change gets a higher one.
	reserved
	// committing is writing the cluster record.
	committing
)

// pendingChange is a Change that an operator's command keeps renewing. It is never stored: after a restart or an
// expiry nothing is left that could lead to a commit.
type pendingChange struct {
	cluster.Change
	phase     phase
	expiresAt time.Time
}

// Participant handles the steps of a Change on one agent.
type Participant struct {
	v       *view.View
	pending *pendingChange
	// canceled is the token of the last Change that was canceled before its commit.
	canceled string
	// unusedImage has had no Change since unusedSince.
	unusedImage string
	unusedSince time.Time
}

// NewParticipant returns a Participant that reads v.
func NewParticipant(v *view.View) *Participant { return &Participant{v: v} }

// Pending returns the Change that is prepared and has not expired, or nil.
func (p *Participant) Pending() *cluster.Change {
	if p.pending == nil || !p.v.Now.Before(p.pending.expiresAt) {
		return nil
	}
	return &p.pending.Change
}

// MustStopEtcd reports whether a recovery needs the local log to stay unchanged.
func (p *Participant) MustStopEtcd() bool {
	change := p.Pending()
	return change != nil && change.Source == cluster.SourceLocalData
}

// HandleRequest handles one step of a Change. takeover is why the takeover check does not allow a commit yet, or the
// zero Reason. It returns the step that must succeed before the request counts as accepted, or why it is rejected.
func (p *Participant) HandleRequest(request cluster.AdminRequest, takeover reason.Reason) (step.Decision, reason.Reason) {
	change, current := *request.Change, p.Pending()
	isPending := current != nil && current.Next.Identity().Is(change.Next.Identity())
	switch {
	case request.Kind == cluster.RequestCancel:
		// A write of the record may be in flight, and its outcome decides.
		if isPending && p.pending.phase != committing {
			p.pending, p.canceled = nil, change.Next.Token
		}
		return step.Decision{}, reason.None
	case request.Kind == cluster.RequestPrepare:
		return step.Decision{}, p.prepare(change, request.DryRun)
	case p.v.State.Identity().Is(change.Next.Identity()):
		return step.Decision{}, reason.None
	case current == nil:
		return step.Decision{}, reason.First(p.checkGeneration(change), reason.ChangeExpired.New())
	case !isPending:
		return step.Decision{}, describeSuperseding(*current)
	}
	if blocker := reason.First(p.checkSafe(change), takeover); blocker.IsSet() && !blocker.Has(reason.TakeoverPending) {
		return step.Decision{}, blocker
	}
	p.pending.expiresAt = p.v.Now.Add(view.RequestLifetime)
	switch {
	case takeover.IsSet(), request.Kind == cluster.RequestRenew:
		return step.Decision{}, takeover
	case request.Kind == cluster.RequestReserve:
		return p.reserve()
	}
	return p.commit()
}

func describeSuperseding(other cluster.Change) reason.Reason {
	return reason.ChangeSuperseded.With(reason.Args{Name: string(other.Source), Generation: uint64(other.Next.Generation), ID: other.Next.ClusterID.String()})
}

func (p *Participant) prepare(change cluster.Change, isDryRun bool) reason.Reason {
	v := p.v
	if current := p.Pending(); current != nil && p.pending.phase == committing {
		return describeSuperseding(*current)
	}
	switch blocker := p.checkSafe(change); {
	case blocker.IsSet():
		return blocker
	case change.Next.Generation <= v.State.Reserved:
		return reason.GenerationTaken.With(reason.Args{Generation: uint64(change.Next.Generation)})
	case change.Next.Token == p.canceled:
		return reason.ChangeExpired.New()
	case !isDryRun:
		p.pending = &pendingChange{Change: change, phase: prepared, expiresAt: v.Now.Add(view.RequestLifetime)}
	}
	return reason.None
}

// checkSafe is repeated at every step, so that members which return while the command runs are not replaced without --force.
func (p *Participant) checkSafe(change cluster.Change) reason.Reason {
	v := p.v
	if blocker := reason.First(p.checkGeneration(change), p.checkRecord(change)); blocker.IsSet() || change.Force {
		return blocker
	}
	if unmanaged := v.FindUnmanagedEtcd(); unmanaged.IsSet() {
		return reason.ChangeBesideUnmanaged.New(unmanaged)
	}
	if v.State.ClusterState == nil {
		return reason.None
	}
	if v.HasLeader() {
		return reason.LeaderReturned.New()
	}
	if intact, total := v.SameCluster.CountIntactVoters(v.Membership()), len(v.Membership().Voters()); intact >= cluster.Majority(total) {
		return reason.QuorumCanReturn.With(reason.Args{Count: intact, Total: total})
	}
	return reason.None
}

// checkGeneration requires that change replaces what this disk belongs to, and that nothing has replaced that first.
func (p *Participant) checkGeneration(change cluster.Change) reason.Reason {
	v := p.v
	next, own := change.Next.Identity(), v.State.Identity()
	highest := v.State.Generation
	if successor := FindSuccessor(v); successor != nil {
		highest = successor.Record.Generation
	}
	isForeign := own.RelationTo(next) == cluster.Foreign && own.RelationTo(change.Replaces) == cluster.Foreign
	switch promise := v.State.Promise; {
	case next.Generation <= highest || next.Generation < v.State.Reserved:
		return reason.GenerationTaken.With(reason.Args{Generation: uint64(next.Generation)})
	case isForeign && v.Self.IsAssigned():
		return reason.WrongCluster.With(reason.Args{ID: own.ClusterID.String()})
	case own.IsZero() && promise != nil && !change.Next.Isolated && !v.Config.HasCompareAndSwap() && promise.Record.Identity().RelationTo(next) != cluster.Older:
		// That bootstrap may commit at any moment, and would not give way to another lineage.
		return reason.WrongCluster.With(reason.Args{ID: promise.Record.ClusterID.String()})
	}
	return reason.None
}

// checkRecord requires that the cluster record can be replaced, because nothing else turns clients away from old
// members that are out of reach. A committed record of another lineage is never replaced.
func (p *Participant) checkRecord(change cluster.Change) reason.Reason {
	v := p.v
	switch record := v.Zone.Record; {
	case change.Next.Isolated || !v.Config.Publishes:
		return reason.None
	case v.Zone.Failure != "":
		return reason.RecordUnwritable.New(reason.External(v.Zone.Failure))
	case v.Zone.RecordError != "" || !record.IsCommitted():
		return reason.External(v.Zone.RecordError)
	}
	switch record := v.Zone.Record; record.Identity().RelationTo(change.Next.Identity()) {
	case cluster.Older, cluster.Same:
		return reason.None
	case cluster.Foreign:
		return reason.RecordNamesOther.With(reason.Args{Name: v.Config.Naming.RecordName(), ID: record.ClusterID.String()})
	default:
		return reason.GenerationTaken.With(reason.Args{Generation: uint64(change.Next.Generation)})
	}
}

func (p *Participant) reserve() (step.Decision, reason.Reason) {
	v, next := p.v, p.pending.Next
	// Of two clones with one disk ID only one has an image, and the other must not block every Change.
	hasClone := v.Reports.Any(func(r *cluster.Report) bool { return r != v.Self && r.State.ID == v.State.ID })
	switch {
	case slices.Contains(next.InitialDisks, v.State.ID) && !v.HasImageFor(next) && !hasClone:
		return step.Decision{}, reason.ImageGone.New()
	case next.Generation == v.State.Reserved && !next.Identity().Is(v.State.Expected):
		return step.Decision{}, reason.GenerationTaken.With(reason.Args{Generation: uint64(next.Generation)})
	}
	state := v.State
	state.Reserved, state.Expected = next.Generation, next.Identity()
	p.pending.phase = max(p.pending.phase, reserved)
	return step.Do(step.Save{State: state}, reason.Reserving.With(reason.Args{Generation: uint64(next.Generation)})), reason.None
}

// commit uses compare-and-swap on the cluster record where there is one, and otherwise this agent's disk.
func (p *Participant) commit() (step.Decision, reason.Reason) {
	v, next := p.v, p.pending.Next
	switch {
	case !v.HasImageFor(next):
		return step.Decision{}, reason.ImageGone.New()
	case p.pending.phase < reserved || !v.State.Expected.Is(next.Identity()):
		return step.Decision{}, reason.ChangeExpired.New()
	case v.Config.HasCompareAndSwap() && !next.Isolated:
		p.pending.phase = committing
		return step.Decision{}, reason.None
	}
	state := v.State
	state.Successor = &next
	return step.Do(step.Save{State: state}, reason.CommittingGeneration.With(reason.Args{ID: next.ClusterID.String(), Generation: uint64(next.Generation)})), reason.None
}

// RecordToCommit returns the cluster record to write, for as long as the commit request has not expired and is still safe.
func (p *Participant) RecordToCommit() *cluster.Record {
	change := p.Pending()
	if change == nil || p.pending.phase != committing || !p.v.HasImageFor(change.Next) || p.checkSafe(*change).IsSet() {
		return nil
	}
	return &change.Next
}

// UpdateTimers follows how long the staged image has been unused.
func (p *Participant) UpdateTimers() {
	v := p.v
	var token string
	if v.Image != nil {
		token = v.Image.Token
	}
	v.UpdateTimer(&p.unusedSince, token != "" && token == p.unusedImage && p.Pending() == nil && v.HasLeader())
	p.unusedImage = token
}

// ShouldDiscardImage reports whether the staged image was installed, or belongs to a Change that was abandoned.
func (p *Participant) ShouldDiscardImage() bool {
	switch v := p.v; {
	case v.Image == nil || v.State.Successor != nil || !v.CanSave():
		return false
	case v.Self.IsAssigned() && v.HasImageFor(v.Record()):
		return v.Data == cluster.DataWritten
	default:
		return v.Image.Token == p.canceled || v.Since(p.unusedSince) >= unusedImageTimeout
	}
}
