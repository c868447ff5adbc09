// Package permit takes voters out of service one at a time, whatever the purpose (safety rule 3).
//
// The leader's agent grants a permit just after the voters have passed a linearizable read. A member accepts it only
// from the leader that it follows, and reports it as active before it stops. A new leader grants nothing until all
// voters report that they follow it, so it learns of every permit that an earlier leader granted.
package permit

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/quorum"
	"github.com/quorate-io/quorate/internal/plan/spares"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	// grantLifetime covers a grant that was read late, and then the report of the member that accepted it.
	grantLifetime = 2*view.ReportLifetime + time.Second
	// permitDelay lets gateways and clients return to one member before the next goes out of service.
	permitDelay = 2 * time.Second
)

// Grantor is the leader's side of the protocol. Its methods require an assignment.
type Grantor struct {
	v        *view.View
	verifier *quorum.Verifier
	// granted is the last run that was granted a permit to end. Its member may act on that until grantedUntil.
	granted      cluster.Run
	grantedUntil time.Time
	// runs are the voters' runs at the last observation, and allServingSince is when they were last all in service.
	runs            []cluster.RunID
	allServingSince time.Time
}

// NewGrantor returns a Grantor that reads v.
func NewGrantor(v *view.View, verifier *quorum.Verifier) *Grantor {
	return &Grantor{v: v, verifier: verifier}
}

// UpdateTimers follows how long every voter has been in service.
func (g *Grantor) UpdateTimers() {
	v := g.v
	var runs []cluster.RunID
	isAnyOut := false
	for _, m := range v.Membership().Voters() {
		var run cluster.RunID
		if r := v.MemberReport(m.ID); r != nil {
			run = r.Maintenance.Run
			isAnyOut = isAnyOut || r.Maintenance.ActivePermit != nil || r.Etcd.State != cluster.EtcdServing
		}
		runs = append(runs, run)
	}
	// A fast restart may fall between two observations.
	if !slices.Equal(runs, g.runs) {
		g.runs, g.allServingSince = runs, time.Time{}
	}
	v.UpdateTimer(&g.allServingSince, !isAnyOut)
}

// RecordDecision records the permit that d grants, if any.
func (g *Grantor) RecordDecision(d step.Decision) {
	if d.Permit != nil && d.Permit.Purpose != cluster.PurposeRemove {
		g.granted, g.grantedUntil = d.Permit.Run, g.v.Now.Add(grantLifetime)
	}
}

// IsOtherOutstanding reports whether a run other than run may still act on the last grant.
func (g *Grantor) IsOtherOutstanding(run cluster.Run) bool {
	r := g.v.MemberReport(g.granted.Member)
	return g.granted != run && g.v.Now.Before(g.grantedUntil) && (r == nil || r.Run() == g.granted)
}

// Grant returns the next decision toward granting permit: to wait, to check required, to transfer leadership if the
// permit is for this member, or to grant it. action describes the purpose.
func (g *Grantor) Grant(permit cluster.DisruptionPermit, required quorum.Requirement, action reason.Reason) step.Decision {
	v := g.v
	isTooSoon := permit.Purpose != cluster.PurposeRemove && v.Since(g.allServingSince) < permitDelay
	if isTooSoon || g.IsOtherOutstanding(permit.Run) {
		return step.Wait(reason.PermitDelayed.New(action))
	}
	if d, isProven := g.verifier.Verify(required, action); !isProven {
		return d
	}
	if permit.Member != v.State.Member() || len(v.Membership().Voters()) == 1 {
		return step.Decision{Reason: action, Permit: &permit}
	}
	next, found := spares.SelectNextLeader(v)
	if !found || !g.verifier.IsReady() {
		return step.Wait(reason.MustTransferLeadership.New(action))
	}
	return step.Do(step.MoveLeader{From: permit.Member, To: next.ID}, reason.TransferringLeadershipFirst.With(reason.Args{Member: v.Name(next)}, action))
}

// FindBlocker returns why no voter may go out of service for purpose now, or the zero Reason. Both the leader's agent
// and the member check it.
func FindBlocker(v *view.View, purpose cluster.Purpose) reason.Reason {
	// The platform stops the machine whatever the agents decide, so only a wait that will end is useful then.
	isOptional := purpose != cluster.PurposeMoveVolume
	voters, managed := v.Membership().Voters(), v.ManagedVoters()
	learner, isJoining := v.Membership().Learner()
	switch {
	case isOptional && v.Desired().Paused:
		return reason.ClusterPaused.New()
	case isJoining:
		return reason.LearnerJoining.With(reason.Args{Member: v.Name(learner)})
	case isOptional && len(voters) > 1 && len(managed) <= cluster.Majority(len(voters)):
		return reason.NoVoterToSpare.New()
	}
	for _, m := range managed {
		if code := checkInService(v, v.MemberReport(m.ID), isOptional); code != "" {
			return code.With(reason.Args{Member: v.Name(m)})
		}
	}
	if isOptional && v.Etcd.HasAnyCorruptAlarm() {
		return reason.CorruptAlarmActive.New()
	}
	return reason.None
}

func checkInService(v *view.View, r *cluster.Report, isOptional bool) reason.Code {
	switch {
	case r == nil, r.Maintenance.ActivePermit != nil, !r.HasLeader() && r.Etcd.State != cluster.EtcdServing:
		return reason.VoterOutOfService
	case !r.HasLeader() || r.Etcd.Leader != v.Etcd.Leader:
		return reason.VoterNotFollowing
	case r.Stopping, r.StopMember != 0, isOptional && r.Terminating:
		return reason.VoterAboutToStop
	}
	return ""
}

// Describe returns the reason that names what member does under a permit with purpose.
func Describe(purpose cluster.Purpose, member string) reason.Reason {
	code := reason.Restarting
	switch purpose {
	case cluster.PurposeDefragment:
		code = reason.Defragmenting
	case cluster.PurposeMoveVolume:
		code = reason.MovingVolume
	case cluster.PurposeEvictPod:
		code = reason.EvictingPod
	default:
	}
	return code.With(reason.Args{Member: member})
}
