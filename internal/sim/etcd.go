package sim

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/step"
)

// This file is etcd as the agent meets it: how it starts and ends, and its admin calls.

func (w *simulator) startEtcd(m *machine, s step.StartEtcd) {
	m.etcd = &node{on: m, start: s, hosts: m.agent.state.ClusterState.Locations, startedAt: w.now, lastContact: w.now, connected: map[cluster.ID]time.Duration{}}
	w.checkStart(m)
}

func (w *simulator) exit(m *machine, exit plan.EtcdExited) {
	w.stopEtcd(m)
	if exit.Corrupt {
		w.invariants.lost[m.disk.data.member] = true
	}
	m.agent.events = append(m.agent.events, exit)
	w.wakeAgent(m)
}

func (w *simulator) stopEtcd(m *machine) {
	if m.etcd != nil {
		w.invariants.stoppedAt[m.etcd.start.Assignment.Member] = w.now
		m.etcd, m.unhealthyAt = nil, w.now
	}
}

// load is etcd's bootstrap. With a log it ignores its flags. Without one it believes them, and its peers.
func (w *simulator) load(n *node) {
	switch d := n.on.disk; {
	case n.on.exits || n.on.full:
		w.exit(n.on, plan.EtcdExited{Failure: "a cause outside its data"})
	case n.on.loading || n.on.spinning:
	case d.data != nil && d.data.corrupt:
		w.exit(n.on, plan.EtcdExited{Failure: "walpb: crc mismatch", Corrupt: true})
	case d.data != nil:
		n.data = d.data
	case n.start.Bootstrap:
		w.bootstrap(n, n.start.Record.ClusterID, n.start.Assignment.Member, w.firstEntry(n.start))
	default:
		w.join(n)
	}
}

func (w *simulator) firstEntry(start step.StartEtcd) *entry {
	if w.invariants.firstEntry[start.Record.ClusterID] == nil {
		w.invariants.firstEntry[start.Record.ClusterID] = &entry{index: 1, term: 1, revision: 1, config: &config{members: start.Members}}
	}
	return w.invariants.firstEntry[start.Record.ClusterID]
}

// join takes whichever ID the first peer that answers has for this slot's URL.
func (w *simulator) join(n *node) {
	sameSlot := func(a, b cluster.Member) bool { return a.Slot == b.Slot }
	for _, m := range n.start.Members {
		location, known := n.hosts[m.ID]
		if !known || m.Slot == n.start.Assignment.Slot {
			continue
		}
		peer := w.machineAt(location.Machine.Agent).etcd
		if !peer.isResponsive() || w.blocked[n.on.index][peer.on.index] {
			continue
		}
		if !slices.EqualFunc(n.start.Members, peer.applied.config.members, sameSlot) {
			break
		}
		me, _ := peer.applied.config.list().InSlot(n.start.Assignment.Slot)
		w.bootstrap(n, peer.cluster, me.ID, &entry{config: peer.applied.config})
		return
	}
	w.exit(n.on, plan.EtcdExited{Failure: "cannot fetch cluster info from peer urls"})
}

func (w *simulator) bootstrap(n *node, clusterID, member cluster.ID, first *entry) {
	n.on.disk.data = &data{cluster: clusterID, member: member, identity: n.start.Record.Identity(), term: first.term, last: first, applied: first}
	if member != n.start.Assignment.Member || clusterID != n.start.Record.ClusterID {
		w.exit(n.on, plan.EtcdExited{Failure: "the data directory is another member's"})
		return
	}
	n.data = n.on.disk.data
	w.checkNewLog(n)
	w.wakeAgent(n.on)
}

func (n *node) membership() cluster.Membership {
	return cluster.Membership{Index: n.applied.index, Members: n.applied.config.members}
}

// leaderOf is the leader through which a node can complete a linearizable read now.
func (w *simulator) leaderOf(n *node) *node {
	if !n.isResponsive() || !n.served || n.isReceivingSnapshot || !n.leader.isLeader() || n.leader.on.etcd != n.leader {
		return nil
	}
	if leader := n.leader; w.reaches(leader, n) && w.replicate(leader, false) && n.on.etcd == n && !n.isReceivingSnapshot {
		return leader
	}
	return nil
}

// called is the etcd that an agent reaches when it dials a member.
func (w *simulator) dialMember(m *machine, id cluster.ID) *node {
	if location, known := m.agent.state.ClusterState.Locations[id]; known {
		if to := w.machineAt(location.Machine.Agent); to.etcd.isResponsive() && to.etcd.member == id && !w.blocked[m.index][to.index] {
			return to.etcd
		}
	}
	return nil
}

func (w *simulator) check(m *machine, s step.Check) step.Outcome {
	n := m.etcd
	if n == nil || w.leaderOf(n) != n {
		return step.Outcome{Failure: "no linearizable read was possible"}
	}
	m.agent.readAt = w.now
	outcome := step.Outcome{Membership: n.membership()}
	for _, id := range s.Ask {
		if peer := w.dialMember(m, id); peer != nil && w.leaderOf(peer) == n && !w.chance(w.failureRate/4) {
			outcome.Confirmed = append(outcome.Confirmed, id)
		}
	}
	return outcome
}

// change goes through the agent's own etcd, which forwards it if it no longer leads.
func (w *simulator) change(m *machine, s step.Reconfigure) step.Outcome {
	if s.IsExpired(m.clock(w.now)) {
		return step.Outcome{Failure: "the step was over a second old"}
	}
	n, timedOut := m.etcd, step.Outcome{Failure: "timed out", MayCommit: true}
	if !n.isResponsive() || !n.leader.isLeader() || n.leader.on.etcd != n.leader || !w.reaches(n, n.leader) {
		return timedOut
	}
	leader := n.leader
	if rejection := w.strictCheck(n, s); rejection != "" {
		return step.Outcome{Failure: rejection}
	}
	if leader.last.config.voterCount() != leader.applied.config.voterCount() || len(leader.last.config.members) != len(leader.applied.config.members) {
		return timedOut // raft drops a second change
	}
	w.checkChange(m, leader, s)
	added := cluster.ID(w.rand.Uint64()>>40 | 1)
	leader.append(applyChange(*leader.last.config, s, added))
	// A change may be slow to commit, and its reply may be lost.
	if w.chance(w.failureRate/2) || w.leaderOf(n) == nil || n.applied != leader.last || w.chance(w.failureRate/2) {
		return timedOut
	}
	return step.Outcome{Membership: n.membership(), Added: added}
}

func applyChange(c config, s step.Reconfigure, added cluster.ID) *config {
	c.members = slices.Clone(c.members)
	i := slices.IndexFunc(c.members, func(m cluster.Member) bool { return m.ID == s.Member })
	switch s.Kind {
	case step.AddLearner:
		c.members = append(c.members, cluster.Member{ID: added, Slot: s.Slot, Learner: true, PeerURLs: []string{naming.PeerURL(s.Slot)}})
		slices.SortFunc(c.members, func(a, b cluster.Member) int { return int(a.Slot - b.Slot) })
	case step.Promote:
		c.members[i].Learner = false
	case step.Remove, step.Evict:
		c.members, c.removed = slices.Delete(c.members, i, i+1), append(slices.Clone(c.removed), s.Member)
	case step.UpdatePeerURLs:
		panic("the model has no adoption")
	}
	return &c
}

// strictCheck is etcd's own, with its blind spots: it trusts connections that are long dead,
// and promotes a learner that once came near.
func (w *simulator) strictCheck(n *node, s step.Reconfigure) string {
	c := n.applied.config
	connectedCount := 0
	for _, m := range c.members {
		if since, connected := n.connected[m.ID]; !m.Learner && (m.ID == n.member || connected && w.now-since >= 5*time.Second) {
			connectedCount++
		}
	}
	target, listed := n.leader.last.config.list().Find(s.Member)
	_, taken := n.leader.last.config.list().InSlot(s.Slot)
	_, hasLearner := n.leader.last.config.list().Learner()
	_, connected := n.connected[s.Member]
	switch adds := s.Kind == step.AddLearner; {
	case adds && (taken || hasLearner):
		return "peer URL exists, or too many learners"
	case adds && c.voterCount() > 1 && connectedCount < cluster.Majority(c.voterCount()+1):
		return "unhealthy cluster"
	case adds:
	case !listed:
		return "member not found"
	case s.Kind == step.Promote && (!target.Learner || n.leader.match[s.Member]*10 < n.leader.last.index*9):
		return "learner not ready"
	case s.Kind != step.Promote && !target.Learner && connected && connectedCount-1 < cluster.Majority(c.voterCount()-1):
		return "unhealthy cluster"
	}
	return ""
}

func (w *simulator) moveLeader(m *machine, s step.MoveLeader) step.Outcome {
	from := w.dialMember(m, s.From)
	if from == nil || w.leaderOf(from) != from {
		return step.Outcome{Failure: "not leader"}
	}
	to := w.nodeOf(from, s.To)
	if to == nil || !from.applied.config.isVoter(s.To) || w.leaderOf(to) != from {
		return step.Outcome{Failure: "timed out"}
	}
	for _, other := range w.machines {
		if other.etcd.isResponsive() && other.etcd.leader == from {
			w.follow(other.etcd, nil)
		}
	}
	w.apply(to, from.applied)
	w.campaign(to)
	return step.Outcome{}
}
