// Package dnssync keeps the domain's DNS records equal to the membership. It is separate from the main decision, so
// that a slow or failed provider never delays a repair (safety rule 7).
package dnssync

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/spares"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	// retryInterval is the wait after a failure, and the interval between reads during a bootstrap by compare-and-swap.
	retryInterval = time.Second
	// unhealthyInterval is the interval between reads while there is no leader, or no writer to fix wrong records.
	unhealthyInterval = 5 * time.Second
)

// Publisher schedules the reads and writes of the zone.
type Publisher struct {
	v      *view.View
	pool   *spares.Pool
	merger *observe.Merger
	// staleAt is when there was last a sign that another agent has written to the zone.
	staleAt time.Time
}

// NewPublisher returns a Publisher that reads v.
func NewPublisher(v *view.View, pool *spares.Pool, merger *observe.Merger) *Publisher {
	return &Publisher{v: v, pool: pool, merger: merger}
}

// MarkStale makes the next step a read.
func (p *Publisher) MarkStale() { p.staleAt = p.v.Now }

// NextStep returns a decision whose step is nil, ReadZone or WriteZone. commit is a record that commits a new
// generation, or nil. mayPublish is false while the takeover check or a later generation forbids other writes.
func (p *Publisher) NextStep(commit *cluster.Record, mayPublish bool) step.Decision {
	v := p.v
	idle, hasFailed := v.Since(v.Zone.DoneAt), v.Zone.Failure != ""
	backoff := retryInterval
	if v.Config.NoSwap {
		// That provider takes one call for each value, and counts them.
		backoff = unhealthyInterval
	}
	if v.Stopping || (hasFailed && idle < backoff) {
		return step.Decision{}
	}
	interval := p.readInterval()
	isReadDue := v.Zone.DoneAt.IsZero() || (interval > 0 && idle >= interval)
	if isReadDue || (v.Zone.ReadAt.Before(p.staleAt) && !hasFailed) {
		return step.Decision{Step: step.ReadZone{}}
	}
	var sets []cluster.RecordSet
	switch {
	case commit != nil:
		if v.Zone.Record == nil || !v.Zone.Record.Identity().Is(commit.Identity()) {
			sets = []cluster.RecordSet{{RecordKey: v.Config.Naming.RecordKey(), TTL: v.Config.TTL, Values: []string{commit.String()}}}
		}
	case !mayPublish || !v.ShouldPublish() || !v.Self.IsAssigned() || findConflict(v).IsSet():
		return step.Decision{}
	case v.Self.IsLeader():
		sets = p.listDifferences()
	case IsLeaderlessPublisher(v):
		sets = view.Filter(p.listDifferences(), p.isSafeWithoutLeader)
	}
	switch {
	case len(sets) == 0:
		return step.Decision{}
	case idle > view.ZoneLifetime, hasFailed:
		return step.Decision{Step: step.ReadZone{}}
	}
	names := make([]reason.Reason, len(sets))
	for i, set := range sets {
		names[i] = reason.RecordName.With(reason.Args{Name: set.Name, Other: string(set.Type)})
	}
	return step.Do(step.WriteZone{Guard: v.Zone.RecordSet(v.Config.Naming), Sets: sets}, reason.Publishing.New(names...))
}

// readInterval returns how often to read the zone. Zero means that the leader's agent does it.
func (p *Publisher) readInterval() time.Duration {
	v := p.v
	// The account's other tools share its rate limit, so a read that takes more calls is made less often.
	checkInterval := v.Config.ZoneCheckInterval * time.Duration(max(v.Zone.Pages, 1))
	cannotFix := v.Self.IsLeader() && !v.Config.Publishes && len(v.Self.DNS.Wrong) > 0
	switch {
	case v.State.ClusterState == nil && v.Config.HasCompareAndSwap():
		return retryInterval
	case v.State.ClusterState == nil:
		return unhealthyInterval
	case v.Zone.Failure != "", !v.HasLeader(), cannotFix:
		return min(unhealthyInterval, checkInterval)
	case v.Self.IsLeader():
		return checkInterval
	}
	return 0
}

// findConflict returns why the domain's records are not this cluster's to write, or the zero Reason.
func findConflict(v *view.View) reason.Reason {
	record := v.Zone.Record
	if record == nil {
		return reason.External(v.Zone.RecordError)
	}
	relation := record.Identity().RelationTo(v.State.Identity())
	isOtherCluster := relation == cluster.Foreign || relation == cluster.Conflicting
	if isOtherCluster && (record.IsCommitted() || record.Generation > v.State.Generation) {
		return reason.RecordNamesOther.With(reason.Args{Name: v.Config.Naming.RecordName(), ID: record.ClusterID.String()})
	}
	return reason.None
}

// IsLeaderlessPublisher is true, while there is no leader, on the lowest slot that reaches a majority of the disks.
func IsLeaderlessPublisher(v *view.View) bool {
	if !v.Self.IsAssigned() || v.HasLeader() {
		return false
	}
	voters := v.Membership().Voters()
	reached := view.Filter(voters, func(m cluster.Member) bool { return v.MemberReport(m.ID) != nil })
	return len(reached) >= cluster.Majority(len(voters)) && reached[0].ID == v.State.Member()
}

// IsRecordPending is true of a cluster that was committed without compare-and-swap, until some agent has read its
// record from the provider. Its members wait for that, because only the record outlives the disks.
func IsRecordPending(v *view.View) bool {
	return v.Config.NoSwap && v.ShouldPublish() && v.Membership().Index == 0 && !v.HasLeader() && !v.SameCluster.Any(func(r *cluster.Report) bool {
		return r.DNS.Checked && !slices.Contains(r.DNS.Wrong, v.Config.Naming.RecordKey())
	})
}

// Status returns the state of the records for the agent's report. takeover is why this cluster must not write them.
func (p *Publisher) Status(takeover reason.Reason) cluster.DNS {
	v := p.v
	if v.State.IsIsolated() {
		return cluster.DNS{}
	}
	status := cluster.DNS{Blocker: reason.External(v.Zone.Failure)}
	if v.Config.Publishes {
		status.Record = v.Zone.Record
	}
	if v.State.ClusterState == nil || v.Zone.ReadAt.IsZero() {
		return status
	}
	if blocker := reason.First(findConflict(v), takeover); blocker.IsSet() {
		status.Blocker = blocker
		return status
	}
	// Only the leader's agent keeps its read fresh. Of names that someone else keeps, only those in use can be wrong.
	status.Checked = (!v.HasLeader() || v.Self.IsLeader()) && (v.Config.Publishes || len(v.Zone.Sets) > 0)
	if !status.Checked {
		return status
	}
	for _, set := range p.listDifferences() {
		m, isUsed := v.Membership().InSlot(v.Config.Naming.SlotOfHost(set.Name))
		lacksAddr := isUsed && m.Slot != cluster.NoSlot && !slices.Contains(v.Zone.Sets.Addrs(set.Name), v.Location(m.ID).Machine.Agent.Addr())
		if v.Config.Publishes || lacksAddr {
			status.Wrong = append(status.Wrong, set.RecordKey)
		}
	}
	return status
}
