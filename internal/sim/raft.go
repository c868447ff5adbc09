package sim

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/step"
)

const (
	raftTick        = 250 * time.Millisecond
	electionTimeout = time.Second
	// retainedEntries is how far a member may lag before it needs a snapshot.
	retainedEntries = 20
)

// entry is the end of a raft log. Logs share their common beginnings.
type entry struct {
	previous    *entry
	index, term uint64
	revision    int64
	// config is the membership once this entry is applied.
	config *config
}

type config struct {
	members []cluster.Member
	removed []cluster.ID
}

func (c *config) list() cluster.Membership { return cluster.Membership{Members: c.members} }

func (c *config) voterCount() int {
	n := 0
	for _, m := range c.members {
		if !m.Learner {
			n++
		}
	}
	return n
}

func (c *config) isVoter(id cluster.ID) bool {
	m, listed := c.list().Find(id)
	return listed && !m.Learner
}

func (e *entry) contains(other *entry) bool {
	for e != nil && e.index > other.index {
		e = e.previous
	}
	return e == other
}

// data is etcd's data directory.
type data struct {
	cluster, member cluster.ID
	identity        cluster.Identity
	// vote is the member that this one voted for in term, or zero.
	term          uint64
	vote          cluster.ID
	last, applied *entry
	corrupt       bool
	// copied marks a snapshot or clone, until it has been let in.
	copied bool
}

// node is a running etcd.
type node struct {
	*data // nil until it has loaded or made its log
	on    *machine
	start step.StartEtcd
	hosts map[cluster.ID]cluster.MemberLocation

	startedAt time.Duration
	frozen    bool
	served    bool
	// A snapshot that is being received is complete at snapshotDoneAt.
	isReceivingSnapshot bool
	snapshotDoneAt      time.Duration
	leader              *node
	// leaderSince is when leader last changed.
	leaderSince time.Duration
	lastContact time.Duration
	// As leader: how far each member had got, and since when it has been connected.
	match     map[cluster.ID]uint64
	connected map[cluster.ID]time.Duration
}

func (n *node) isResponsive() bool { return n != nil && n.data != nil && !n.frozen }

func (n *node) isLeader() bool { return n.isResponsive() && n.leader == n }

// reaches is true when two nodes find each other through their host tables, and the network lets them.
func (w *simulator) reaches(a, b *node) bool {
	return a == b || b.isResponsive() && a.cluster == b.cluster &&
		a.hosts[b.member].Machine.Agent == b.on.addr && b.hosts[a.member].Machine.Agent == a.on.addr &&
		!w.blocked[a.on.index][b.on.index] && !w.blocked[b.on.index][a.on.index]
}

func (w *simulator) tickRaft() {
	first := w.rand.IntN(len(w.machines))
	for i := range w.machines {
		switch n := w.machines[(first+i)%len(w.machines)].etcd; {
		case n == nil || n.frozen:
		case n.data == nil:
			w.load(n)
		case n.isLeader():
			w.replicate(n, w.chance(0.5))
		case w.now-n.lastContact > electionTimeout:
			w.follow(n, nil)
			if w.chance(0.6) {
				w.campaign(n)
			}
		}
	}
	for _, m := range w.machines {
		if n := m.etcd; n.isResponsive() {
			w.recordConnections(n)
		}
	}
}

func (w *simulator) recordConnections(n *node) {
	for _, member := range n.applied.config.members {
		peer := w.nodeOf(n, member.ID)
		if _, since := n.connected[member.ID]; peer != nil && !since {
			n.connected[member.ID] = w.now
		} else if location, known := n.hosts[member.ID]; peer == nil && (!known || w.machineAt(location.Machine.Agent).etcd == nil || w.chance(0.05)) {
			// A cut link or a frozen peer still counts as connected for a while.
			delete(n.connected, member.ID)
		}
	}
}

// nodeOf is the node that n reaches when it calls a member.
func (w *simulator) nodeOf(n *node, id cluster.ID) *node {
	if id == n.member {
		return n
	}
	if location, known := n.hosts[id]; known {
		if peer := w.machineAt(location.Machine.Agent).etcd; peer.isResponsive() && peer.member == id && w.reaches(n, peer) {
			return peer
		}
	}
	return nil
}

func (w *simulator) follow(n, leader *node) {
	if n.leader != leader {
		n.leader, n.leaderSince = leader, w.now
		w.wakeAgent(n.on)
	}
	if leader != nil {
		n.lastContact = w.now
	}
}

// campaign is a pre-vote and, if that succeeds, a vote. A vote is stored even if its reply is lost.
func (w *simulator) campaign(n *node) {
	var granting []*node
	for _, m := range n.applied.config.members {
		voter := w.nodeOf(n, m.ID)
		if voter != nil && slices.Contains(voter.applied.config.removed, n.member) {
			w.exit(n.on, plan.EtcdExited{Failure: "exit status 0"})
			return
		}
		if voter == nil || m.Learner || (voter.leader != nil && voter != n) {
			continue
		}
		if !voter.last.isLaterThan(n.last) {
			granting = append(granting, voter)
		}
	}
	majority := cluster.Majority(n.applied.config.voterCount())
	if !n.applied.config.isVoter(n.member) || len(granting) < majority {
		return
	}
	term, voteCount := n.term+1, 0
	for _, voter := range granting {
		if voter.advanceTerm(term); voter.term == term && (voter.vote == 0 || voter.vote == n.member) {
			voter.vote = n.member
			if voter == n || !w.chance(w.failureRate/2) {
				voteCount++
			}
		}
	}
	if voteCount >= majority {
		w.elect(n)
		return
	}
	for _, voter := range granting {
		n.advanceTerm(voter.term)
	}
}

func (e *entry) isLaterThan(other *entry) bool {
	return e.term > other.term || (e.term == other.term && e.index > other.index)
}

func (d *data) advanceTerm(term uint64) {
	if term > d.term {
		d.term, d.vote = term, 0
	}
}

// isSnapshotPending reports whether peer lags too far for the log of leader, and has not received all of its snapshot.
func (w *simulator) isSnapshotPending(leader, peer *node) bool {
	isLagging := peer.last.index == 0 || peer.last.index+retainedEntries < leader.last.index
	if isLagging && !peer.isReceivingSnapshot && w.chance(2*w.failureRate) {
		peer.snapshotDoneAt = w.now + w.between(0, 4*replaceAfter)
	}
	peer.isReceivingSnapshot = w.now < peer.snapshotDoneAt
	return peer.isReceivingSnapshot
}

func (w *simulator) elect(n *node) {
	n.match, n.isReceivingSnapshot, n.snapshotDoneAt = map[cluster.ID]uint64{}, false, 0
	w.follow(n, n)
	w.checkLeader(n)
	w.replicate(n, true)
}

func (n *node) append(c *config) {
	n.last = &entry{previous: n.last, index: n.last.index + 1, term: n.term, revision: n.last.revision + 1, config: c}
}

// replicate is one round from the leader, after a client's write if asked. It reports whether a quorum took part.
func (w *simulator) replicate(n *node, write bool) bool {
	if write {
		n.append(n.last.config)
	}
	current := n.applied.config
	var round []*node
	votes := 0
	for _, m := range current.members {
		switch peer := w.nodeOf(n, m.ID); {
		case peer == nil:
		case peer.term > n.term:
			n.advanceTerm(peer.term)
			w.follow(n, nil)
			return false
		case peer.last.index < n.match[m.ID] && peer != n:
			w.exit(peer.on, plan.EtcdExited{Failure: "tocommit is out of range", Corrupt: true})
		case peer != n && w.isSnapshotPending(n, peer):
			peer.advanceTerm(n.term)
			w.follow(peer, n)
		default:
			peer.advanceTerm(n.term)
			peer.last, n.match[m.ID] = n.last, n.last.index
			round = append(round, peer)
			if !m.Learner {
				votes++
			}
		}
	}
	quorum := votes >= cluster.Majority(current.voterCount())
	for _, peer := range round {
		if peer != n {
			w.follow(peer, n)
		}
	}
	if !quorum {
		if w.now-n.lastContact > electionTimeout {
			w.follow(n, nil)
		}
		return false
	}
	n.lastContact = w.now
	w.recordCommit(n, round)
	for _, peer := range round {
		// A follower hears of the commit only with the next message, which may not come.
		if peer == n || !w.chance(w.failureRate) {
			w.apply(peer, n.last)
		}
	}
	w.publish(n, round)
	return true
}

func (w *simulator) apply(n *node, upTo *entry) {
	if n.applied.config != upTo.config {
		w.wakeAgent(n.on)
	}
	n.applied = upTo
	if slices.Contains(upTo.config.removed, n.member) && n.on.etcd == n {
		w.exit(n.on, plan.EtcdExited{Failure: "exit status 0"})
	}
}

// publish gives a member its name in the list. Only once that is applied does it serve clients.
func (w *simulator) publish(leader *node, round []*node) {
	for _, n := range round {
		if m, _ := n.applied.config.list().Find(n.member); m.Name != "" && !n.served && n.applied == n.last {
			n.served = true
			w.wakeAgent(n.on)
		}
		c := *leader.last.config
		if i := slices.IndexFunc(c.members, func(m cluster.Member) bool { return m.ID == n.member && m.Name == "" }); i >= 0 {
			c.members = slices.Clone(c.members)
			c.members[i].Name = naming.SlotName(c.members[i].Slot)
			leader.append(&c)
		}
	}
}
