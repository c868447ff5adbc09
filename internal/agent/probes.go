package agent

import (
	"context"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/view"
)

const (
	probeInterval = 500 * time.Millisecond
	probeTimeout  = time.Second
)

// newProbes asks each member's peer port for its member list. That is answered without a
// quorum and during a defragmentation, and it names the cluster.
func (a *agent) newProbes(ctx context.Context) *pollers[observe.ProbeTarget, view.Probe] {
	client := api.NewHTTPClient(a.MemberTLS)
	context.AfterFunc(ctx, client.CloseIdleConnections)
	poll := func(ctx context.Context, target observe.ProbeTarget, before view.Probe) (view.Probe, bool) {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		probe := view.Probe{Addr: target.Agent.Addr(), AskedAt: time.Now()}
		if reply, err := a.Get(ctx, client, probe.Addr, a.Config.Naming.PeerPort, "/members"); err == nil {
			_, _ = io.Copy(io.Discard, io.LimitReader(reply.Body, api.MaxBody))
			_ = reply.Body.Close()
			probe.Answered = reply.Header.Get("X-Etcd-Cluster-ID") == target.Cluster.String()
		}
		if own := a.published.Load(); probe.Answered && own != nil && slices.Contains(own.report.UnreachablePeers, target.Agent) {
			probe.Stuck = a.isStuck(ctx, probe.Addr)
		}
		return probe, probe.Stuck || !probe.Answered || !before.Answered
	}
	return &pollers[observe.ProbeTarget, view.Probe]{ctx: ctx, every: probeInterval, poll: poll, wakeUp: a.wakeUp}
}

// isStuck reports whether a linearizable read at addr times out. Any reply counts as responsive.
func (a *agent) isStuck(ctx context.Context, addr netip.Addr) bool {
	client, err := a.Dial(addr)
	if err != nil {
		return false
	}
	defer client.Close()
	_, err = client.ListMembers(ctx, 0, true)
	deadline, _ := ctx.Deadline()
	return err != nil && time.Until(deadline) < probeTimeout/10
}

func (a *agent) listProbes() map[cluster.ID]view.Probe {
	probes := map[cluster.ID]view.Probe{}
	for target, probe := range a.probes.latest() {
		probes[target.Member] = probe
	}
	return probes
}

// probeReturnedMembers probes at once a member that failed its last probe and whose agent reports that it serves, so
// that no membership change waits for the next interval.
func (a *agent) probeReturnedMembers() {
	isServing := map[cluster.ID]bool{a.state.Member(): a.member != nil && a.member.latest.Load().State == cluster.EtcdServing}
	for _, sample := range a.reports.latest() {
		if r := sample.Report; r != nil && r.Etcd.State == cluster.EtcdServing {
			isServing[r.State.Member()] = true
		}
	}
	a.probes.pollNow(func(target observe.ProbeTarget, last view.Probe) (bool, bool) {
		return isServing[target.Member] && !last.Answered && time.Since(last.AskedAt) > activeInterval, false
	})
}
