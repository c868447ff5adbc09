package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// slowClockInterval is one second on the slowest clock.
const slowClockInterval = time.Second * 10 / 9

// observationDelay is how long after a member has recovered the agents may still act on its failure.
const observationDelay = 5 * time.Second

// SkipReason names a documented limit of the design, at which a run ends without a verdict.
type SkipReason string

// The limits. docs/simulation.md describes each.
const (
	SkipUndetectableCopy SkipReason = "undetectable-copy"
	SkipDisjointChange   SkipReason = "disjoint-change"
	SkipLostBeforeBackup SkipReason = "lost-before-backup"
)

// termKey identifies one raft term of one cluster.
type termKey struct {
	cluster cluster.ID
	term    uint64
}

// invariants is the history from which the safety rules are checked. It holds ground truth, not the agents' view.
type invariants struct {
	clusters                 []cluster.Identity
	firstEntry, acknowledged map[cluster.ID]*entry
	clusterOf                map[cluster.Generation]cluster.ID
	leaderOf                 map[termKey]cluster.ID
	// By member.
	logged, lost, replaced           map[cluster.ID]bool
	inQuorumAt, stoppedAt, healthyAt map[cluster.ID]time.Duration

	smallestSize int
	spareSeenAt  time.Duration
	// networkFaultAt is the last time that a link was cut or an agent paused.
	networkFaultAt   time.Duration
	changes, permits int
}

func newInvariants() invariants {
	return invariants{
		firstEntry: map[cluster.ID]*entry{}, acknowledged: map[cluster.ID]*entry{},
		clusterOf: map[cluster.Generation]cluster.ID{}, leaderOf: map[termKey]cluster.ID{},
		logged: map[cluster.ID]bool{}, lost: map[cluster.ID]bool{}, replaced: map[cluster.ID]bool{},
		inQuorumAt: map[cluster.ID]time.Duration{}, stoppedAt: map[cluster.ID]time.Duration{}, healthyAt: map[cluster.ID]time.Duration{},
		smallestSize: cluster.MaxSize, spareSeenAt: -never, networkFaultAt: -never,
	}
}

func (e *environment) isOver() bool { return e.violation != nil || e.skipReason != "" }

func (e *environment) skipRun(why SkipReason) {
	if !e.isOver() {
		e.skipReason = why
	}
}

func (e *environment) failRun(err error) {
	if !e.isOver() {
		e.violation = err
	}
}

// recordViolation ends the run. A network of clones or a drill has no history, so only rule 10 applies to it.
func (w *simulator) recordViolation(rule int, format string, args ...any) {
	if w.isProduction() || rule == 10 {
		w.failRun(fmt.Errorf("rule %d is broken at %s: %s", rule, w.now.Round(time.Millisecond), fmt.Sprintf(format, args...)))
	}
}

func (r *invariants) recordRequest(o cluster.AdminRequest) {
	if o.Kind == cluster.RequestReplace {
		r.replaced[o.Member] = true
	}
	if o.Kind == cluster.RequestScale {
		r.smallestSize = min(r.smallestSize, o.Size)
	}
}

// checkLeader allows one cluster in each generation, and one leader in each term.
func (w *simulator) checkLeader(n *node) {
	generation, key := n.identity.Generation, termKey{n.cluster, n.term}
	if first, exists := w.invariants.clusterOf[generation]; exists && first != n.cluster {
		w.recordViolation(1, "generation %d has a second cluster, led by %s", generation, n.on.name)
	}
	if first, exists := w.invariants.leaderOf[key]; exists && first != n.member {
		w.recordViolation(2, "term %d has a second leader, %s", n.term, n.on.name)
	}
	w.invariants.clusterOf[generation], w.invariants.leaderOf[key] = n.cluster, n.member
}

func (w *simulator) recordCommit(leader *node, round []*node) {
	if last := w.invariants.acknowledged[leader.cluster]; last != nil && !leader.last.contains(last) {
		w.recordViolation(2, "%s leads without the acknowledged entry %d", leader.on.name, last.index)
	}
	w.invariants.acknowledged[leader.cluster] = leader.last
	for _, n := range round {
		w.invariants.inQuorumAt[n.member] = w.now
	}
}

func (w *simulator) checkRecord(before, after cluster.RecordSets) {
	old, _ := before.Record(naming)
	record, _ := after.Record(naming)
	if record != nil && record.State == cluster.RecordCommitted {
		w.dns.committed[record.Token] = true
		w.recordCluster(record.Identity())
	}
	switch {
	case old == nil, w.dns.noSwap:
	case old.IsCommitted() && record != nil && record.Lineage != old.Lineage:
		w.recordViolation(1, "a committed record was overwritten by one of another lineage")
	case record == nil || record.Generation < old.Generation:
		w.recordViolation(6, "the record of generation %d was overwritten by a lower one", old.Generation)
	case old.State == cluster.RecordCommitted && record.Generation == old.Generation && record.String() != old.String():
		w.recordViolation(1, "a committed record was replaced")
	}
}

func (w *simulator) checkNewLog(n *node) {
	if w.invariants.logged[n.member] && w.invariants.inQuorumAt[n.member] > 0 {
		w.recordViolation(2, "%s starts an empty log under the used ID %s", n.on.name, n.member)
	}
	w.invariants.logged[n.member] = true
}

// checkStart catches a copy of a disk that starts when the agents could have known better.
func (w *simulator) checkStart(m *machine) {
	d, assignment := m.disk.data, m.etcd.start.Assignment
	if w.dns != nil && m.etcd.start.Bootstrap && !w.dns.committed[m.etcd.start.Record.Token] {
		w.recordViolation(1, "%s bootstraps a cluster that the record never committed", m.name)
	}
	if m.etcd.start.Bootstrap && m.etcd.start.Record.FirstSlot != nil {
		w.recordViolation(6, "%s starts empty a cluster that was to have data", m.name)
	}
	if d == nil || !d.copied {
		return
	}
	if last := w.invariants.acknowledged[d.cluster]; last != nil && slices.Contains(last.config.removed, d.member) {
		return
	}
	for _, other := range w.machines {
		if other == m || other.agent == nil || other.agent.published == nil || w.now-w.invariants.networkFaultAt < 10*time.Second || w.now-other.agent.bootedAt < 10*time.Second {
			continue
		}
		if !slices.ContainsFunc(m.agent.peers, func(p view.Peer) bool { return p.Addr == other.addr }) && !m.agent.isListing && w.platform != nil {
			continue // the listing failed, or left it out
		}
		if other.etcd != nil && other.etcd.start.Assignment.Member == d.member && w.now-other.etcd.startedAt > 5*time.Second {
			w.recordViolation(2, "%s starts a clone of the member that runs on %s", m.name, other.name)
		}
		if state := other.agent.state; state.Identity() == m.etcd.start.Record.Identity() && state.ClusterState.Locations[d.member].Counter > assignment.Counter+1 {
			w.recordViolation(2, "%s starts on a disk that %s knows to be rolled back", m.name, other.name)
		}
	}
	w.skipRun(SkipUndetectableCopy)
}

func (w *simulator) checkQuarantine(m *machine, s step.QuarantineData) {
	if next := s.State.Identity(); next != s.Old.Identity() {
		w.checkSuccessor(m, s.Old, next)
		return
	}
	d := m.disk.data
	if d == nil || d.member != s.Old.Member() {
		return
	}
	if last := w.invariants.acknowledged[d.cluster]; last == nil || !slices.Contains(last.config.removed, d.member) {
		w.recordViolation(5, "%s quarantines the data of %s, whose removal has not committed", m.name, d.member)
	}
}

// checkChange is called as etcd accepts a change.
func (w *simulator) checkChange(m *machine, leader *node, s step.Reconfigure) {
	w.invariants.changes++
	inQuorum := func(id cluster.ID) bool { return w.invariants.inQuorumAt[id] >= m.agent.readAt }
	if w.now-m.agent.readAt > slowClockInterval {
		w.recordViolation(3, "%s sends %s without a linearizable read just before", m.name, s.Kind)
	}
	c := leader.last.config
	if s.Kind == step.Promote && !inQuorum(s.Member) {
		w.recordViolation(3, "%s promotes %s, which is not alive and caught up", m.name, s.Member)
	}
	if s.Kind == step.AddLearner || s.Kind == step.Promote || !c.isVoter(s.Member) {
		return
	}
	others := 0
	for _, member := range c.members {
		if !member.Learner && member.ID != s.Member && inQuorum(member.ID) {
			others++
		}
	}
	if others < cluster.Majority(c.voterCount()) {
		w.recordViolation(3, "%s removes %s with only %d of the other voters alive", m.name, s.Member, others)
	}
	w.checkEvidence(m, c, s.Member)
}

func (w *simulator) checkEvidence(m *machine, c *config, id cluster.ID) {
	member, _ := c.list().Find(id)
	unhealthyFor := w.now - w.invariants.healthyAt[id]
	switch stoppedAt, stopped := w.invariants.stoppedAt[id]; {
	case w.invariants.lost[id]:
	case w.invariants.replaced[id] || int(member.Slot) >= w.invariants.smallestSize:
		if unhealthyFor <= raftTick && (!stopped || w.now-stoppedAt > 5*time.Second) {
			w.recordViolation(3, "%s removes %s while it runs", m.name, id)
		}
	case w.platform.has(volumes) && w.invariants.logged[id]:
		w.recordViolation(4, "%s removes %s, whose volume exists", m.name, id)
	case w.isDefragmenting(id):
		w.recordViolation(4, "%s removes %s, which is defragmenting", m.name, id)
	case unhealthyFor < replaceAfter*3/4:
		w.recordViolation(4, "%s removes %s, which has its data and has failed for only %s", m.name, id, unhealthyFor)
	case w.now-w.invariants.spareSeenAt > 5*time.Second && c.voterCount() <= w.invariants.smallestSize+1:
		w.recordViolation(4, "%s removes %s with no spare waiting", m.name, id)
	}
}

// recordHealth records when each member was last healthy: running for a while, and reachable by all.
func (w *simulator) recordHealth() {
	for _, m := range w.machines {
		cutOff := slices.ContainsFunc(w.machines, func(from *machine) bool { return w.blocked[from.index][m.index] })
		if cutOff || m.agent != nil && m.agent.paused {
			w.invariants.networkFaultAt = w.now
		}
		if n := m.etcd; cutOff || !n.isResponsive() {
			m.unhealthyAt = w.now
		} else if w.now-m.unhealthyAt > observationDelay {
			w.invariants.healthyAt[n.member] = w.now
		}
	}
}
