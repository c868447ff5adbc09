// Package quorum makes the leader's agent prove that the cluster is healthy just before it acts (safety rule 3).
package quorum

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	// ProofLifetime is how long after the start of a check the step that depends on it may be sent.
	ProofLifetime = time.Second
	// CheckTimeout leaves the rest of ProofLifetime for sending that step.
	CheckTimeout = 700 * time.Millisecond
	// rejectedBackoff suits etcd's rejections, which cost nothing and end within 5 s.
	rejectedBackoff = 100 * time.Millisecond
	// unknownBackoff lets a change that timed out commit or fail before the next is planned.
	unknownBackoff = 2 * time.Second
)

// Requirement is the check that must pass before an action.
type Requirement struct {
	step.Check
	// Needed is how many members of Ask must confirm.
	Needed int
}

// RequireAll returns the requirement that each of members confirms.
func RequireAll(members []cluster.Member) Requirement {
	required := Requirement{Needed: len(members)}
	for _, m := range members {
		required.Ask = append(required.Ask, m.ID)
	}
	return required
}

type proof struct {
	step.Check
	step.Outcome
	began time.Time
}

// Verifier holds the result of the last check, and the backoff between attempts on etcd's membership API.
type Verifier struct {
	v           *view.View
	last        *proof
	retryAt     time.Time
	lastFailure reason.Reason
}

// NewVerifier returns a Verifier that reads v.
func NewVerifier(v *view.View) *Verifier { return &Verifier{v: v} }

// Verify returns true if a check for required has just passed, on the member list from which the action was planned.
// Otherwise it returns the decision to run that check, or to wait for the backoff.
func (q *Verifier) Verify(required Requirement, action reason.Reason) (step.Decision, bool) {
	p := q.last
	isCurrent := p != nil && !p.HasFailed() && q.v.Since(p.began) < ProofLifetime && p.Membership.HasSameMembers(q.v.Membership())
	if isCurrent && p.Without == required.Without && slices.Equal(p.Ask, required.Ask) && len(p.Confirmed) >= required.Needed {
		return step.Decision{}, true
	}
	if !q.IsReady() {
		return step.Wait(q.AddLastFailure(action)), false
	}
	return step.Do(required.Check, q.AddLastFailure(action)), false
}

// Deadline returns when the proof that Verify accepted expires. The deadline keeps an agent that was paused between
// its decision and its step from acting on a cluster that has changed since.
func (q *Verifier) Deadline() time.Time { return q.last.began.Add(ProofLifetime) }

// IsReady reports whether the backoff has ended.
func (q *Verifier) IsReady() bool { return !q.v.Now.Before(q.retryAt) }

// LastFailure returns why the last check or change failed.
func (q *Verifier) LastFailure() reason.Reason { return q.lastFailure }

// AddLastFailure appends a recent failure to action.
func (q *Verifier) AddLastFailure(action reason.Reason) reason.Reason {
	if !q.lastFailure.IsSet() || q.v.Since(q.retryAt) > ProofLifetime {
		return action
	}
	return reason.Retrying.New(action, q.lastFailure)
}

// RecordCheck records the outcome of check, which began at began. It reports whether every member confirmed.
func (q *Verifier) RecordCheck(check step.Check, outcome step.Outcome, began time.Time) bool {
	q.last = &proof{check, outcome, began}
	if !outcome.HasFailed() && len(outcome.Confirmed) == len(check.Ask) {
		return true
	}
	q.retryAt, q.lastFailure = q.v.Now.Add(rejectedBackoff), reason.First(reason.External(outcome.Failure), reason.CheckNotConfirmed.New())
	return false
}

// RecordChange records the outcome of a membership change, which uses up the proof.
func (q *Verifier) RecordChange(outcome step.Outcome) {
	q.last, q.lastFailure = nil, reason.External(outcome.Failure)
	switch {
	case outcome.MayCommit:
		q.retryAt = q.v.Now.Add(unknownBackoff)
	case outcome.HasFailed():
		q.retryAt = q.v.Now.Add(rejectedBackoff)
	}
}

// RecordLeaderMove records an attempt to transfer leadership.
func (q *Verifier) RecordLeaderMove() { q.retryAt = q.v.Now.Add(unknownBackoff) }

// ReachesMajority reports whether this agent reaches as many agents as there are in a majority of the managed voters.
// That keeps an agent that is cut off from acting on an outdated desired state. If votersOnly is set, only the voters'
// own agents count. Other actions count spares too, because a repair must be able to finish with one voter's agent hung.
func ReachesMajority(v *view.View, votersOnly bool) bool {
	voters, reached := v.ManagedVoters(), v.SameCluster
	if votersOnly {
		reached = reached.Filter(func(r *cluster.Report) bool {
			return slices.ContainsFunc(voters, func(m cluster.Member) bool { return v.Location(m.ID).Machine.Agent == r.Machine.Agent })
		})
	}
	return len(reached) >= cluster.Majority(len(voters))
}
