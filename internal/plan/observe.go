package plan

import (
	"net/netip"
	"reflect"
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/dnssync"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/takeover"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// observe merges o into the view, saves the state if that changed it, and then calls next.
func (n *Node) observe(o view.Observation, next func() []Effect) []Effect {
	v := n.v
	if v.Since(n.observedAt) > view.SuspendThreshold {
		n.resetTimers()
	}
	n.observedAt = v.Now
	n.setObservation(o)
	// An agent that is newly known must count as not yet asked before anything is concluded from "no agent has".
	n.updatePeers()
	before := v.State.ClusterState
	n.mergeReports()
	hasChanged := !reflect.DeepEqual(before, v.State.ClusterState)
	if hasChanged {
		n.updatePeers()
	} else {
		v.State.ClusterState = before
	}
	n.refresh()
	n.updateTimers()
	poll := Poll{Probes: observe.ListProbeTargets(v), Peers: make([]netip.AddrPort, len(v.Peers))}
	for i, p := range v.Peers {
		poll.Peers[i] = p.Addr
	}
	resume := func() []Effect {
		n.refresh()
		n.completeSelf()
		return next()
	}
	if isRetryDue := v.DiskError != "" && v.Now.After(n.savedAt.Add(saveBackoff)); !hasChanged && !isRetryDue {
		return append([]Effect{poll}, resume()...)
	}
	// This save may fail without harm: the state holds only what other agents know too.
	n.savedAt = v.Now
	n.onStepEnded = func(outcome step.Outcome) []Effect {
		v.DiskError = outcome.Failure
		return resume()
	}
	return []Effect{poll, Execute{Step: step.Save{State: v.State}}}
}

func (n *Node) setObservation(o view.Observation) {
	v := n.v
	v.Observation = o
	v.Stopping = o.Stopping || n.hasLeft
	v.Config.Listed = o.StaticPeers
	if v.Config.HasPlatform() {
		v.Config.Listed = v.Platform.AgentAddrs(v.Config.Machine.Agent)
	}
	if v.Config.AutoSize {
		v.Config.Size = observe.SizeForCapacity(v.Platform.Listing.Desired)
	}
	// A log that is too damaged to say whose it is remains DataWritten, and etcd makes its own check.
	if v.Data == cluster.DataWritten && v.State.Assignment != nil && v.LogMember != 0 {
		if v.LogMember != v.State.Member() || v.LogCluster != v.Record().ClusterID {
			v.Data = cluster.DataForeign
		}
	}
}

// updatePeers makes Peers list exactly the agents to poll.
func (n *Node) updatePeers() {
	v := n.v
	addrs := observe.ListPeers(v)
	if slices.EqualFunc(addrs, v.Peers, func(addr netip.AddrPort, p view.Peer) bool { return addr == p.Addr }) {
		return
	}
	peers := make([]view.Peer, len(addrs))
	for i, addr := range addrs {
		peers[i].Addr = addr
		if known := slices.IndexFunc(v.Peers, func(p view.Peer) bool { return p.Addr == addr }); known >= 0 {
			peers[i] = v.Peers[known]
		}
	}
	v.Peers = peers
}

func (n *Node) mergeReports() {
	v := n.v
	n.refresh()
	// A disk with a successor, or with data that it cannot account for, changes its cluster only through a quarantine.
	if !v.Self.IsAssigned() && v.State.Successor == nil {
		if state := observe.SelectCluster(v); state != v.State.ClusterState {
			promise := v.State.Promise
			v.State = v.State.Reinitialize(v.State.ID, state)
			if promise != nil && promise.Record.Generation == v.State.Generation {
				v.State.Promise = promise
			}
			n.refresh()
		}
	}
	if v.State.ClusterState != nil {
		n.detector.RecordProbes()
		v.State.ClusterState = n.merger.Merge()
	}
}

func (n *Node) resetTimers() {
	n.detector.Reset()
	n.bootstrap.ResetTimers()
	n.member.ResetTimers()
	n.spare.ResetTimers()
	n.reconfig.ResetTimers()
}

func (n *Node) updateTimers() {
	v := n.v
	if v.Self.IsLeader() && n.detector.LeadingSince().IsZero() {
		// The previous leader's agent may have written to the zone.
		n.publisher.MarkStale()
	}
	n.detector.UpdateTimers()
	n.lister.UpdateTimers()
	n.participant.UpdateTimers()
	n.member.UpdateTimers()
	n.upgrade.Update()
	n.space.UpdateTimers()
	n.alarms.UpdateTimers()
	n.backups.Update()
	if v.State.ClusterState == nil {
		if n.bootstrap.UpdateTimers() {
			n.publisher.MarkStale()
		}
	} else {
		n.spare.UpdateTimers()
		n.reconfig.UpdateTimers()
		n.grantor.UpdateTimers()
	}
	if n.member.ShouldStopForTermination(n.pool) {
		n.hasLeft, v.Stopping = true, true
	}
}

func (n *Node) updateTakeover() {
	role, change := takeover.Inactive, n.participant.Pending()
	if change != nil && change.Committer != n.v.Config.Machine.Agent {
		change = nil
	}
	switch {
	case n.v.Self.IsLeader():
		role = takeover.Leader
	case n.v.Config.Publishes && dnssync.IsLeaderlessPublisher(n.v):
		role = takeover.Publisher
	}
	n.takeover.Update(role, change)
}
