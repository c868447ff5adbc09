package observe

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	// newLeaderDelay lets a new leader's probes notice that a partition has healed before it removes a member.
	newLeaderDelay = 2 * time.Second
	// agentlessTimeout is how long an etcd must answer without its agent to show that the agent is hung.
	agentlessTimeout = 3 * time.Second
	// unlistedTimeout is how long listings, which may be stale, must lack a volume to show that it was deleted.
	unlistedTimeout = 10 * time.Second
	// unlistedCount is how many consecutive listings must lack it, because two stale listings on either side of an
	// API outage also span unlistedTimeout.
	unlistedCount = 4
)

// probeHistory is the recent history of the probes to one member's etcd.
type probeHistory struct {
	last view.Probe
	// isListening is set if the last probe got any answer, even one that does not count.
	isListening bool
	// failingSince is when the first of the consecutive failed probes began.
	failingSince time.Time
	failures     int
	// agentlessSince is when etcd began to answer while its agent did not.
	agentlessSince time.Time
	// unlistedSince is when listings that have this machine's volume began to lack the member's.
	unlistedSince time.Time
	// unlistedIn counts those listings, the last of which began at listedAt.
	unlistedIn int
	listedAt   time.Time
}

// Detector decides which members have failed. The zero timers make it wait longer, never act sooner.
type Detector struct {
	v       *view.View
	history map[cluster.ID]probeHistory
	// quorumSince keeps running through an election. Probe failures count only from then, so that after an outage
	// of the whole cluster the last member to return is not treated as failed.
	quorumSince, leaderlessSince time.Time
	leadingSince                 time.Time
}

// NewDetector returns a Detector that reads v.
func NewDetector(v *view.View) *Detector { return &Detector{v: v} }

// Reset discards all history.
func (d *Detector) Reset() { *d = Detector{v: d.v} }

// UpdateTimers follows the leadership of the local etcd.
func (d *Detector) UpdateTimers() {
	v := d.v
	v.UpdateTimer(&d.leadingSince, v.Self.IsLeader())
	v.UpdateTimer(&d.leaderlessSince, !v.Self.HasLeader())
	isElecting := !d.quorumSince.IsZero() && v.Since(d.leaderlessSince) < view.LongestElection
	v.UpdateTimer(&d.quorumSince, v.Self.HasLeader() || isElecting)
}

// LeadingSince returns when the local etcd became leader, or the zero time.
func (d *Detector) LeadingSince() time.Time { return d.leadingSince }

// HasQuorum reports whether the local etcd has a leader, or lost it less than one election ago.
func (d *Detector) HasQuorum() bool { return !d.quorumSince.IsZero() }

// RecordProbes adds the latest probe of each member to its history. It requires State.ClusterState.
func (d *Detector) RecordProbes() {
	v := d.v
	histories := make(map[cluster.ID]probeHistory, len(v.Membership().Members))
	for _, m := range v.Membership().Members {
		location, history, probe := v.Location(m.ID), d.history[m.ID], v.Probes[m.ID]
		if !v.IsLocated(m.ID) {
			// A member with no address fails every probe.
			probe = view.Probe{AskedAt: v.Now}
		}
		if probe.Addr != history.last.Addr {
			history = probeHistory{}
		}
		r := v.Reports.At(location.Machine.Agent)
		if probe.Addr == location.Machine.Agent.Addr() && probe.AskedAt.After(history.last.AskedAt) && v.Since(probe.AskedAt) <= view.SuspendThreshold {
			history.isListening = probe.Answered
			probe.Answered = isValidAnswer(probe, m, r)
			history.add(probe)
		}
		v.UpdateTimer(&history.agentlessSince, history.isListening && r == nil)
		v.UpdateTimer(&history.unlistedSince, v.Platform.HasVolume(v.Config.Placement.Volume) && !v.Platform.HasVolume(location.Placement.Volume))
		history.countListing(v.Platform.ListedAt)
		histories[m.ID] = history
	}
	d.history = histories
}

// isValidAnswer rejects an answer from another member, or from between two crashes. r is the agent at the probed address, or nil.
func isValidAnswer(probe view.Probe, m cluster.Member, r *cluster.Report) bool {
	if r == nil {
		return probe.Answered && !probe.Stuck
	}
	return probe.Answered && r.HoldsMember(m.ID) && !r.Etcd.CrashLooping
}

func (h *probeHistory) add(probe view.Probe) {
	h.last = probe
	switch {
	case probe.Answered:
		h.failingSince, h.failures = time.Time{}, 0
	case h.failures == 0:
		h.failingSince, h.failures = probe.AskedAt, 1
	default:
		h.failures++
	}
}

func (h *probeHistory) countListing(began time.Time) {
	switch {
	case h.unlistedSince.IsZero():
		h.unlistedIn = 0
	case h.unlistedIn == 0 || began.After(h.listedAt):
		h.unlistedIn, h.listedAt = h.unlistedIn+1, began
	}
}

// FailingFor returns how long member id has failed probes. One failure does not count, because its cause may be local.
func (d *Detector) FailingFor(id cluster.ID) time.Duration {
	if history := d.history[id]; history.failures >= 2 {
		return d.v.Since(history.failingSince)
	}
	return 0
}

// FailureTimeout returns how long member id may fail probes: ReplaceAfter, at least RebootTimeout if it was stopped,
// or 1 ns if its instance is terminated.
func (d *Detector) FailureTimeout(id cluster.ID) time.Duration {
	switch d.v.Location(id).Liveness() {
	case cluster.MachineTerminated:
		return time.Nanosecond
	case cluster.StopAnnounced:
		return max(view.RebootTimeout, d.v.Config.ReplaceAfter)
	default:
		return d.v.Config.ReplaceAfter
	}
}

// ListUnresponsive returns the members that have exceeded their FailureTimeout while this member had quorum.
func (d *Detector) ListUnresponsive() []cluster.ID {
	if d.v.State.Assignment == nil {
		return nil
	}
	var unresponsive []cluster.ID
	for _, m := range d.v.Membership().Members {
		if min(d.FailingFor(m.ID), d.v.Since(d.quorumSince)) >= d.FailureTimeout(m.ID) {
			unresponsive = append(unresponsive, m.ID)
		}
	}
	return unresponsive
}

// HasAnswered reports whether the etcd of m answered this agent's last probe.
func (d *Detector) HasAnswered(m cluster.Member) bool { return d.history[m.ID].last.Answered }

// HasFailedProbe reports whether it failed that probe. For a member that has not been probed, both are false.
func (d *Detector) HasFailedProbe(m cluster.Member) bool { return d.history[m.ID].failures > 0 }

// IsAgentHung reports whether the etcd of member id has answered without its agent for agentlessTimeout.
func (d *Detector) IsAgentHung(id cluster.ID) bool {
	return d.v.Since(d.history[id].agentlessSince) >= agentlessTimeout
}

// IsConfirmedFailed reports whether a majority of the voters' agents report m as unresponsive, and nothing shows
// that it will return. Requiring a majority keeps one agent with a bad link from removing a healthy member.
func (d *Detector) IsConfirmedFailed(m cluster.Member) bool {
	v := d.v
	if r := v.MemberReport(m.ID); r != nil && r.Etcd.Working {
		return false
	}
	if v.Since(d.leadingSince) < newLeaderDelay || d.MayVolumeReturn(m) {
		return false
	}
	voters := v.Membership().Voters()
	agreeing := view.Filter(voters, func(voter cluster.Member) bool {
		r := v.MemberReport(voter.ID)
		return voter.ID != m.ID && r != nil && slices.Contains(r.Unresponsive, m.ID)
	})
	return len(agreeing) >= cluster.Majority(len(voters)) && !d.HasAnswered(m)
}

// MayVolumeReturn reports whether m is on a cloud volume that another machine may still attach. That ends when m
// fails probes and listings have lacked the volume for unlistedTimeout, or when the volume has another member's data.
func (d *Detector) MayVolumeReturn(m cluster.Member) bool {
	v := d.v
	history, listedAt, location := d.history[m.ID], v.Platform.ListedAt, v.Location(m.ID)
	isUnlisted := history.unlistedIn >= unlistedCount && listedAt.Sub(history.unlistedSince) >= unlistedTimeout
	isDeleted := isUnlisted && d.HasFailedProbe(m) && listedAt.After(history.failingSince)
	isOverwritten := v.Reports.Any(func(r *cluster.Report) bool { return location.IsOn(r) && r.IsAssigned() && r.State.Member() != m.ID })
	return location.Placement.Volume != "" && !isDeleted && !isOverwritten
}

// FindDataLoss returns how the machine of m reports that its disk is lost. It returns the zero Reason if the machine
// does not, or if any agent may still hold that disk: a disk that was moved leaves an empty machine behind.
func FindDataLoss(v *view.View, m cluster.Member) reason.Reason {
	location := v.Location(m.ID)
	own := v.Reports.Find(location.IsOn)
	isHeld := v.SameCluster.Any(func(r *cluster.Report) bool {
		return r.HoldsMember(m.ID) && r.State.Assignment.Counter >= location.Counter
	})
	switch {
	case !v.IsLocated(m.ID) || own == nil || isHeld || !v.HasAskedAll():
		return reason.None
	case own.State.Member() == m.ID:
		return own.DataLoss().New()
	case own.State.ID != location.Disk && own.CanJoin():
		return reason.DataLost.New()
	}
	return reason.None
}

// FindProblem returns what is wrong with m, or the zero Reason.
func (d *Detector) FindProblem(m cluster.Member) reason.Reason {
	v := d.v
	location, r := v.Location(m.ID), v.MemberReport(m.ID)
	code, cause := d.classify(m, location, r)
	if code == "" {
		return reason.None
	}
	return code.With(reason.Args{Member: v.Name(m), Machine: location.Machine.String()}, cause)
}

func (d *Detector) classify(m cluster.Member, location cluster.MemberLocation, r *cluster.Report) (reason.Code, reason.Reason) {
	v := d.v
	switch loss := FindDataLoss(v, m); {
	case !v.IsManaged(m) && m.Name == "" && !m.Learner:
		return reason.MemberNeverStarted, reason.None
	case !v.IsManaged(m):
		return "", reason.None
	case !v.IsLocated(m.ID):
		return reason.MemberNotLocated, reason.None
	case loss.IsSet():
		return reason.MemberDataLoss, loss
	case r == nil || location.Stopped:
		return d.classifyAbsence(m, location, r), reason.None
	case r.Maintenance.Blocker().IsSet() && r.Etcd.State == cluster.EtcdStopped:
		return reason.MemberStartBlocked, r.Maintenance.Blocker()
	case r.Etcd.Activity == cluster.ActivityAwaitingDNS:
		return reason.MemberAwaitingDNS, reason.None
	case r.Etcd.Working:
		return reason.MemberLoading, reason.None
	case r.Etcd.CrashLooping, r.Etcd.Failure != "" && r.Etcd.State == cluster.EtcdStopped:
		return reason.MemberExiting, reason.External(r.Etcd.Failure)
	case r.Etcd.State == cluster.EtcdUnresponsive, r.Etcd.State == cluster.EtcdServing && d.FailingFor(m.ID) > 0:
		return reason.MemberEtcdUnresponsive, reason.None
	}
	return "", reason.None
}

func (d *Detector) classifyAbsence(m cluster.Member, location cluster.MemberLocation, r *cluster.Report) reason.Code {
	switch hasAgent := d.v.Reports.At(location.Machine.Agent) != nil; {
	case r != nil:
		return reason.MemberStopped
	case hasAgent && location.Counter == 0:
		return reason.MemberNotStarted
	case hasAgent:
		return reason.MemberMoved
	case d.HasAnswered(m):
		return reason.MemberAgentUnreachable
	case location.Terminated:
		return reason.MemberTerminated
	case location.Stopped:
		return reason.MemberStopped
	}
	return reason.MemberUnreachable
}

// ListProblems returns the problem of each of members that has one.
func (d *Detector) ListProblems(members []cluster.Member) []reason.Reason {
	var problems []reason.Reason
	for _, m := range members {
		if problem := d.FindProblem(m); problem.IsSet() {
			problems = append(problems, problem)
		}
	}
	return problems
}
