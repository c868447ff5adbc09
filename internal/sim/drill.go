package sim

import (
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/takeover"
	"github.com/quorate-io/quorate/internal/recovery"
)

// cloneNetwork returns a new network whose machines have copies of the disks of w.
func (w *simulator) cloneNetwork() *simulator {
	clones := w.addNetwork(w.size, len(w.machines))
	for i, m := range clones.machines {
		if m.disk = w.machines[i].disk.clone(); m.disk.data != nil {
			m.disk.data.copied = false
		}
	}
	return clones
}

// disturbHealthyCluster runs a drill, a set of clones or a corrupted agent.json beside a healthy cluster,
// which must keep its identity, its names and its backups.
func (w *simulator) disturbHealthyCluster(result *Result) error {
	// The leader publishes its owner documents in this time.
	w.run(2 * takeover.PollInterval)
	if w.findProblem() != "" {
		return w.converge(result)
	}
	leader := w.leader()
	identity := leader.identity
	// A Pod's records are in its own ConfigMap, which this model does not separate from the shared zone.
	hasSharedChannel := (w.dns != nil || w.store != nil) && !w.platform.has(pods)
	switch follower := w.machines[w.rand.IntN(len(w.machines))]; {
	case hasSharedChannel && w.chance(0.8):
		w.runSecondNetwork()
	case follower != leader.on && follower.etcd != nil:
		w.tracef(follower, "has a corrupted generation")
		w.corruptGeneration(follower)
		// A new disk chooses its cluster from the reports, the corrupted one included.
		for _, m := range w.machines {
			runIf(m != follower && m.etcd == nil && w.chance(0.5), func() { w.wipe(m); w.boot(m) })
		}
		w.run(w.between(0, 5*replaceAfter))
		w.wipe(follower)
	}
	if err := w.converge(result); err != nil || w.isOver() {
		return err
	}
	if w.leader().identity != identity {
		w.recordViolation(9, "generation %d was replaced with no request to it", identity.Generation)
	}
	return w.violation
}

// runSecondNetwork runs clones, a drill or an isolated drill with production's settings, under crashes and outages.
func (w *simulator) runSecondNetwork() {
	var second *simulator
	if w.chance(0.4) {
		w.traceCommand("--- the machines are cloned")
		second = w.cloneNetwork()
	} else {
		w.traceCommand("--- a drill starts")
		second = w.addNetwork(w.size, w.size)
		request := recovery.Request{Source: cluster.SourceBackup, Isolated: w.chance(0.4)}
		if !request.Isolated && w.chance(0.3) {
			request.Source = cluster.SourceEmpty
		}
		w.after(w.between(0, 5*time.Second), func() { second.startCommand(request, second.machines) })
	}
	second.failureRate = []float64{0, 0.1}[w.rand.IntN(2)]
	for _, m := range second.machines {
		second.boot(m)
		if w.chance(0.2) {
			w.after(w.between(0, 20*time.Second), func() { second.crash(m); second.boot(m) })
		}
	}
	if w.chance(0.4) {
		// An outage of both channels also keeps production from rejecting a request.
		from := w.between(0, 8*time.Second)
		w.after(from, func() { w.setChannelsDown(true) })
		w.after(from+w.between(0, 20*time.Second), func() { w.setChannelsDown(false) })
	}
	w.run(40 * time.Second)
	for _, c := range second.commands {
		runIf(c.isRunning(), func() { second.killCommand(c) })
	}
	for _, m := range second.machines {
		second.crash(m)
	}
}

func (w *simulator) setChannelsDown(isDown bool) {
	w.traceCommand("--- DNS and the store are down: %t", isDown)
	if w.dns != nil {
		w.dns.down = isDown
	}
	if w.store != nil {
		w.store.down = isDown
	}
}
