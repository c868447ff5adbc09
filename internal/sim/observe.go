package sim

import (
	"net/netip"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// observeMachine sends the finished background events to the node of m, and returns the input of its next decision.
func (w *simulator) observeMachine(m *machine) view.Observation {
	a := m.agent
	for _, e := range a.events {
		a.node.Step(m.clock(w.now), e)
	}
	a.events = nil
	w.observeEtcd(m)
	w.observeSpace(m)
	w.pollPeers(m)
	w.probeMembers(m)
	o := view.Observation{
		Nonce: w.nonce(), Data: cluster.DataNone, FreeBytes: 4 * quota, Etcd: a.etcd, Members: a.members,
		StaticPeers: m.listed, Peers: slices.Clone(a.peers), Probes: a.probes, Stopping: a.isStopping,
	}
	if d := m.disk.data; d != nil {
		o.Data, o.LogCluster, o.LogMember = cluster.DataWritten, d.cluster, d.member
	} else if m.disk.prepared {
		o.Data = cluster.DataPrepared
	}
	if m.disk.image != nil {
		o.Image = &m.disk.image.RestoreImage
	}
	for _, caller := range w.machines {
		if at := a.calledAt[caller.index]; at != 0 && w.now-at < callerLifetime {
			o.Callers = append(o.Callers, caller.addr)
		}
	}
	if m.terminateAt != 0 {
		o.TerminateBy = m.clock(m.terminateAt)
		w.invariants.replaced[a.state.Member()] = w.invariants.replaced[a.state.Member()] || m.placement.Volume == ""
	}
	return o
}

func (w *simulator) observeEtcd(m *machine) {
	a := m.agent
	switch n := m.etcd; {
	case n == nil:
		a.etcd, a.members = cluster.Etcd{State: cluster.EtcdStopped}, nil
	case !n.served:
		isLoading := n.data == nil && (m.loading || m.spinning)
		a.etcd, a.members = cluster.Etcd{State: cluster.EtcdStarting, Working: isLoading || w.now < n.snapshotDoneAt}, nil
	case n.frozen:
		a.etcd, a.members = cluster.Etcd{State: cluster.EtcdUnresponsive}, nil
	case a.etcd.State != cluster.EtcdServing || !w.chance(w.failureRate):
		a.etcd, a.members = cluster.Etcd{State: cluster.EtcdServing, Committed: n.applied.index, Applied: n.applied.index, Revision: n.applied.revision}, nil
		if n.leader != nil {
			a.etcd.Leader = n.leader.member
		}
		if n.applied.config.isVoter(n.member) {
			a.members = new(n.membership())
			if a.members.Index > 1 && w.chance(w.failureRate) {
				a.members.Index-- // The index is read first, and the list may be later.
			}
		}
	}
}

func (w *simulator) setPollTargets(m *machine, poll plan.Poll) {
	a := m.agent
	a.probeTargets = poll.Probes
	if slices.EqualFunc(poll.Peers, a.peers, func(addr netip.AddrPort, p view.Peer) bool { return addr == p.Addr }) {
		return
	}
	peers := make([]view.Peer, len(poll.Peers))
	for i, addr := range poll.Peers {
		peers[i].Addr = addr
		if old := slices.IndexFunc(a.peers, func(p view.Peer) bool { return p.Addr == addr }); old >= 0 {
			peers[i] = a.peers[old]
		}
	}
	a.peers = peers
	w.after(0, func() { w.wakeAgent(m) })
}

// fetchReport returns the report that m serves, or nil if it serves none.
func (w *simulator) fetchReport(m *machine) *cluster.Report {
	if a := m.agent; a != nil && !a.paused && w.now-a.publishedAt < reportTimeout {
		return a.published
	}
	return nil
}

// pollPeers leaves some reports unchanged, which models a late reply.
func (w *simulator) pollPeers(m *machine) {
	for i := range m.agent.peers {
		p := &m.agent.peers[i]
		if w.chance(w.failureRate) {
			continue
		}
		p.AskedAt, p.Report, p.Error = m.clock(w.now), nil, noAnswer
		to := w.machineAt(p.Addr)
		if r := w.fetchReport(to); r != nil && !w.blocked[m.index][to.index] {
			p.Report, p.Error, to.agent.calledAt[m.index] = r, "", w.now
			if r.CanJoin() || r.HasDataLoss() {
				w.invariants.spareSeenAt = w.now
			}
		}
	}
}

func (w *simulator) probeMembers(m *machine) {
	a := m.agent
	if w.now-a.probedAt < 500*time.Millisecond {
		return
	}
	a.probedAt, a.probes = w.now, make(map[cluster.ID]view.Probe, len(a.probeTargets))
	for _, target := range a.probeTargets {
		to := w.machineAt(target.Agent)
		answered := to.etcd.isResponsive() && to.etcd.cluster == target.Cluster && !w.blocked[m.index][to.index]
		a.probes[target.Member] = view.Probe{Addr: to.addr.Addr(), AskedAt: m.clock(w.now), Answered: answered}
	}
}
