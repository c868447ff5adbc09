// Package takeover keeps a restore drill or a set of clones from taking the DNS names or the backups of a cluster
// that is alive (safety rule 10).
//
// A drill, a clone and a real disaster look the same from inside: the old members do not answer. But a live cluster
// still reaches the DNS provider and the backup store. Its leader's agent publishes an Owner document on both
// channels, and polls both for a TakeoverRequest. Machines that cannot account for most of the owner's voters write
// a request, wait, and proceed only if they then read their own request with no rejection.
package takeover

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	// PollInterval is how often the owner reads a channel that takes one call to read.
	PollInterval = 4 * time.Second
	// WriteTimeout bounds the owner's write of a rejection.
	WriteTimeout = 5 * time.Second
	// checkReadInterval is how often a requester looks for a rejection.
	checkReadInterval = time.Second
	// ownerRefreshInterval is how often the owner checks that its Owner document is still there.
	ownerRefreshInterval = time.Minute
	// warningLifetime is how long the owner reports a request that it rejected.
	warningLifetime = 10 * time.Minute
)

// Role is what an agent does on the channels.
type Role int

const (
	// Inactive agents do not use the channels.
	Inactive Role = iota
	// Publisher is the agent that writes DNS records while the cluster has no leader.
	Publisher
	// Leader also publishes the Owner document, and rejects requests.
	Leader
	// Committer runs the check for a Change.
	Committer
)

// channel is what is known of one channel in the current role.
type channel struct {
	name    cluster.Channel
	running *step.SyncChannel
	doneAt  time.Time
	failure string

	owner       *cluster.Owner
	ownerReadAt time.Time
	// hasWrittenOwner is set once a write of the Owner document has ended, with or without success.
	hasWrittenOwner bool
	request         *cluster.TakeoverRequest
	requestReadAt   time.Time
	// requestedAt is when this agent's own request was stored, or the zero time.
	requestedAt time.Time
}

// check is one takeover check.
type check struct {
	request   cluster.TakeoverRequest
	startedAt time.Time
	// wait is how long a request must stand without a rejection.
	wait time.Duration
	// hasPassed is kept for a running cluster, which then becomes the owner.
	hasPassed bool
}

// Monitor is an agent's state for the takeover check. It lasts across assignments.
type Monitor struct {
	v        *view.View
	role     Role
	change   *cluster.Change
	cluster  cluster.Identity
	channels []*channel
	check    *check
	// created is a cluster whose initial member this process has become. Its bootstrap or its Change covered the check.
	created cluster.Identity
	// ownerGeneration is the highest generation in an Owner document that this agent has read as a Committer.
	ownerGeneration cluster.Generation
	warning         reason.Reason
	warningEnd      time.Time
}

// NewMonitor returns a Monitor that reads v.
func NewMonitor(v *view.View) *Monitor {
	m := &Monitor{v: v}
	if v.Config.Publishes && !v.Config.IsPod() {
		// A Pod's records are in its own cluster's ConfigMap, which no other cluster can write.
		m.channels = append(m.channels, &channel{name: cluster.ChannelDNS})
	}
	if v.Config.BacksUp {
		m.channels = append(m.channels, &channel{name: cluster.ChannelStore})
	}
	return m
}

// RecordCreation records that this agent has become an initial member of the cluster identity.
func (m *Monitor) RecordCreation(identity cluster.Identity) { m.created = identity }

// Update sets the agent's role, and starts or ends a check. change is the Change that it is the Committer of, or nil.
func (m *Monitor) Update(role Role, change *cluster.Change) {
	v, identity := m.v, m.v.State.Identity()
	isIsolated := v.State.IsIsolated()
	if change != nil {
		role, identity, isIsolated = Committer, change.Next.Identity(), change.Next.Isolated
	}
	if isIsolated {
		role = Inactive
	}
	if role != m.role || identity != m.cluster {
		m.role, m.cluster, m.check = role, identity, nil
		for _, c := range m.channels {
			*c = channel{name: c.name, running: c.running}
		}
	}
	m.change = change
	if role == Inactive {
		return
	}
	switch owner, isContested := m.findContested(); {
	case !isContested:
		m.check = nil
	case m.check == nil && owner != nil && (role == Committer || v.Desired().DisplacedBy == 0):
		m.check = &check{request: cluster.TakeoverRequest{ID: v.Nonce, Machine: v.Config.Machine.String()}, startedAt: v.Now, wait: computeWait(owner)}
		for _, c := range m.channels {
			c.requestedAt = time.Time{}
		}
	case m.check != nil && role != Committer && !m.evaluate().IsSet():
		m.check.hasPassed = true
	}
}

// NextSteps returns the SyncChannel steps that are due.
func (m *Monitor) NextSteps() []step.Step {
	if m.role == Inactive || m.v.Stopping {
		return nil
	}
	var steps []step.Step
	for _, c := range m.channels {
		if c.running == nil {
			if c.running = m.planSync(c); c.running != nil {
				steps = append(steps, *c.running)
			}
		}
	}
	return steps
}

func (m *Monitor) planSync(c *channel) *step.SyncChannel {
	v := m.v
	interval, isChecking := m.pollInterval(), m.check != nil && !m.check.hasPassed && m.check.request.RejectedBy == 0
	if isChecking {
		interval = checkReadInterval * time.Duration(max(v.Zone.Pages, 1))
	}
	// The read that can pass the check is made as soon as the wait has ended.
	isFinalRead := isChecking && c.failure == "" && v.Since(c.requestedAt) >= m.check.wait && c.requestReadAt.Sub(c.requestedAt) < m.check.wait
	isDue := c.doneAt.IsZero() || v.Since(c.doneAt) >= interval || isFinalRead
	if c.failure != "" && !isDue {
		return nil
	}
	next := &step.SyncChannel{Channel: c.name, Read: []cluster.Document{cluster.DocumentTakeover}}
	ownsChannel := m.ownsChannel(c)
	switch owner := m.describeOwner(); {
	case isChecking && c.requestedAt.IsZero():
		next.Write, next.Text = cluster.DocumentTakeover, m.check.request.String()
	case ownsChannel && c.request != nil && c.request.RejectedBy == 0 && !m.isOwnRequest(c.request) && c.failure == "":
		rejection := *c.request
		rejection.RejectedBy = v.Record().ClusterID
		next.Write, next.Text = cluster.DocumentTakeover, rejection.String()
		if !v.Reports.Any(func(r *cluster.Report) bool { return r.Machine.String() == rejection.Machine }) {
			m.warning, m.warningEnd = reason.RejectedTakeover.With(reason.Args{Machine: rejection.Machine}), v.Now.Add(warningLifetime)
		}
	case ownsChannel && owner != nil && !reflect.DeepEqual(owner, c.owner) && (c.failure == "" || v.Since(c.ownerReadAt) >= ownerRefreshInterval):
		next.Write, next.Text = cluster.DocumentOwner, owner.String()
	case !isDue:
		return nil
	}
	if next.Write == cluster.DocumentOwner || c.ownerReadAt.IsZero() || !ownsChannel || v.Since(c.ownerReadAt) >= ownerRefreshInterval {
		next.Read = append(next.Read, cluster.DocumentOwner)
	}
	return next
}

// ownsChannel reports whether this agent may publish its Owner document on c, and reject requests there.
func (m *Monitor) ownsChannel(c *channel) bool {
	// Names that were not read, or that belong to another cluster, do not count as contested. Without this condition a
	// clone that has just started would replace the live cluster's document.
	if record := m.v.Zone.Record; c.name == cluster.ChannelDNS && (record == nil || !record.Identity().Is(m.cluster)) {
		return false
	}
	return m.role == Leader && !m.findBlocker(c).IsSet() && !c.ownerReadAt.IsZero()
}

func (m *Monitor) isOwnRequest(request *cluster.TakeoverRequest) bool {
	return m.check != nil && request != nil && request.ID == m.check.request.ID
}

// computeWait allows for two polls by owner, and its write of a rejection.
func computeWait(owner *cluster.Owner) time.Duration { return 2*owner.PollInterval + WriteTimeout }

// pollInterval is longer for a provider whose read takes several calls, to stay within its rate limit.
func (m *Monitor) pollInterval() time.Duration {
	return PollInterval * time.Duration(max(m.v.Zone.Pages, 1))
}

// describeOwner returns the leader's Owner document, or nil if it must not publish one: a voter whose agent has
// protocol 0 may become the leader, and would not reject.
func (m *Monitor) describeOwner() *cluster.Owner {
	v := m.v
	if m.role != Leader || v.SameCluster.Any(func(r *cluster.Report) bool { return r.IsAssigned() && r.Protocol < cluster.Protocol }) {
		return nil
	}
	owner := cluster.Owner{Identity: v.State.Identity(), PollInterval: m.pollInterval(), Voters: listOwnVoters(v)}
	for _, c := range m.channels {
		owner.Channels = append(owner.Channels, c.name)
	}
	return &owner
}

// Result is the end of a SyncChannel step.
type Result struct {
	Channel cluster.Channel
	// WriteFailure and ReadFailure are the texts of the errors, if any.
	WriteFailure, ReadFailure string
	// ReadAt is when the read began, which is after the write ended.
	ReadAt time.Time
	// Documents has the text of each document that was read. A missing document has empty text.
	Documents map[cluster.Document]string
}

// RecordResult records the end of a SyncChannel step.
func (m *Monitor) RecordResult(result Result) {
	c := m.channels[slices.IndexFunc(m.channels, func(c *channel) bool { return c.name == result.Channel })]
	ended := *c.running
	c.running, c.doneAt, c.failure = nil, m.v.Now, cmp.Or(result.WriteFailure, result.ReadFailure)
	c.hasWrittenOwner = c.hasWrittenOwner || ended.Write == cluster.DocumentOwner
	if ended.Write == cluster.DocumentTakeover && result.WriteFailure == "" && m.isOwnRequest(cluster.ParseTakeoverRequest(ended.Text)) {
		c.requestedAt = result.ReadAt
	}
	if result.ReadFailure != "" {
		// The same outage may keep the owner from reading the request, so the wait starts again after it.
		c.requestedAt = time.Time{}
		return
	}
	if slices.Contains(ended.Read, cluster.DocumentOwner) {
		c.owner, c.ownerReadAt = cluster.ParseOwner(result.Documents[cluster.DocumentOwner]), result.ReadAt
	}
	if c.owner != nil && m.role == Committer {
		m.ownerGeneration = max(m.ownerGeneration, c.owner.Identity.Generation)
	}
	c.request, c.requestReadAt = cluster.ParseTakeoverRequest(result.Documents[cluster.DocumentTakeover]), result.ReadAt
	switch {
	case !m.isOwnRequest(c.request):
		// Another requester has overwritten the request, perhaps after its rejection, so the wait starts again.
		c.requestedAt = time.Time{}
	case c.request.RejectedBy != 0:
		m.check.request.RejectedBy = c.request.RejectedBy
	}
}
