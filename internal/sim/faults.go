package sim

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
)

// This file is the faults of a machine. Random runs and written scenarios both use it.

func (w *simulator) loseDisk(m *machine) {
	if state := m.disk.state; state != nil {
		w.invariants.lost[state.Member()] = true
		// An initial member or a learner can lose its disk before it has accepted its assignment.
		for _, other := range w.machines {
			if other.agent != nil && other.agent.state.ClusterState != nil {
				for id, location := range other.agent.state.ClusterState.Locations {
					w.invariants.lost[id] = w.invariants.lost[id] || location.Disk == state.ID
				}
			}
		}
		if s := m.disk.image; s != nil {
			w.invariants.lost[s.member] = true
		}
		if p := state.Promise; p != nil && slices.Contains(p.Record.InitialDisks, state.ID) {
			initialMembers, _ := p.Record.InitialMembers(naming)
			w.invariants.lost[initialMembers.Members[slices.Index(p.Record.InitialDisks, state.ID)].ID] = true
		}
	}
}

func (w *simulator) replaceDisk(m *machine, with *disk) {
	w.crash(m)
	w.loseDisk(m)
	m.disk = with
}

func (w *simulator) wipe(m *machine) { w.replaceDisk(m, &disk{}) }

// wipeEtcd deletes etcd's data and leaves the agent's state.
func (w *simulator) wipeEtcd(m *machine) { w.replaceDisk(m, &disk{state: m.disk.state}) }

func (w *simulator) corrupt(m *machine) {
	if m.disk.data != nil {
		w.crash(m)
		m.disk.data.corrupt = true
	}
}

// moveDisk leaves an empty disk behind, which is evidence that the member's is lost until the other machine is heard.
func (w *simulator) moveDisk(from, to *machine) {
	moved := from.disk
	w.wipe(from)
	w.replaceDisk(to, moved)
}

func (w *simulator) freeze(m *machine, frozen bool) {
	if m.etcd != nil {
		m.etcd.frozen = frozen
	}
}

func (w *simulator) pause(m *machine, paused bool) {
	if m.agent != nil {
		m.agent.paused, w.invariants.networkFaultAt = paused, w.now
	}
}

func (w *simulator) terminate(m *machine) {
	if m.agent != nil {
		m.agent.isStopping = true
		w.wakeAgent(m)
	}
}

// breakEtcd makes etcd exit at each start, as a bad flag or a lack of memory does.
func (w *simulator) breakEtcd(m *machine, broken bool) {
	if m.exits = broken; broken && m.etcd != nil {
		w.load(m.etcd)
	}
}

// cut keeps one group from calling the other.
func (w *simulator) cut(from, to []*machine) {
	w.invariants.networkFaultAt = w.now
	for _, a := range from {
		for _, b := range to {
			w.blocked[a.index][b.index] = a != b
		}
	}
}

func (w *simulator) heal() { w.blocked = [maxMachines][maxMachines]bool{} }

func (w *simulator) deleteRecord() {
	sets := cluster.RecordSets{}
	for key, set := range w.dns.sets {
		if key != naming.RecordKey() {
			sets[key] = set
		}
	}
	w.dns.sets = sets
}

type fault struct {
	name   string
	weight int
	run    func()
}

// injectFault does one random thing, and arranges for it to be undone.
func (w *simulator) injectFault() {
	m := w.machines[w.rand.IntN(len(w.machines))]
	if leader := w.leader(); leader != nil && w.chance(0.25) {
		m = leader.on
	}
	// Long enough, half of the time, to exceed replaceAfter.
	duration := w.between(0, 3*replaceAfter)
	undo := func(run func()) { w.after(duration, run) }
	reboot := func(machines ...*machine) {
		for _, m := range machines {
			w.after(w.between(0, duration), func() { w.boot(m) })
		}
	}
	other := w.machines[w.rand.IntN(len(w.machines))]
	isEmpty := other != m && !w.platform.has(pods) && w.claim(m) && w.claim(other) && (other.disk.state == nil || other.disk.state.Assignment == nil)
	faults := []fault{
		{"crashes", 4, func() { w.crash(m); undo(func() { w.boot(m) }) }},
		{"is told to stop", 1, func() { w.terminate(m); undo(func() { w.boot(m) }) }},
		{"is wiped", 3, func() { w.wipe(m); reboot(m) }},
		{"loses etcd's directory", 1, func() { w.wipeEtcd(m); reboot(m) }},
		{"is corrupted", 1, func() { w.corrupt(m); reboot(m) }},
		{"has its disk moved", 1, func() { runIf(isEmpty, func() { w.moveDisk(m, other); reboot(m, other) }) }},
		{"is cloned", 1, func() {
			runIf(isEmpty && m.disk.data != nil, func() { w.replaceDisk(other, m.disk.clone()); reboot(other) })
		}},
		{"is snapshotted, to be rolled back", 1, func() { w.rollBackLater(m, 2*duration) }},
		{"has its agent paused", 3, func() { w.pause(m, true); undo(func() { w.pause(m, false) }) }},
		{"is frozen whole", 1, func() { w.pause(m, true); w.freeze(m, true); undo(func() { w.pause(m, false); w.freeze(m, false) }) }},
		{"has its etcd frozen", 1, func() { w.freeze(m, true); undo(func() { w.freeze(m, false) }) }},
		{"has an etcd that keeps exiting", 1, func() { w.breakEtcd(m, true); undo(func() { w.breakEtcd(m, false) }) }},
		{"has a full disk", 1, func() { m.full = true; undo(func() { m.full = false; w.boot(m) }) }},
		{"is cut off", 3, func() { w.cutAround(m, true); undo(w.heal) }},
		{"is cut off one way", 2, func() { w.cutAround(m, false); undo(w.heal) }},
		{"sees DNS fail", 1, func() { runIf(w.dns != nil, func() { w.dns.down = true; undo(func() { w.dns.down = false }) }) }},
		{"has an etcd that spins", 1, func() { w.spinEtcd(m); undo(func() { m.spinning = false }) }},
		{"sees the store fail", 1, func() { runIf(w.store != nil, func() { w.store.down = true; undo(func() { w.store.down = false }) }) }},
		{"sees an operator replace the cluster", 3, func() { w.startRandomCommand(m) }},
		{"gets a request", 6, func() { w.sendRandomRequest(m) }},
	}
	faults = append(faults, w.platformFaults(m, other, duration)...)
	faults = append(faults, w.maintenanceFaults(m)...)
	total := 0
	for _, fault := range faults {
		total += fault.weight
	}
	pick := w.rand.IntN(total)
	for _, fault := range faults {
		if pick -= fault.weight; pick < 0 {
			w.tracef(m, "%s (for %s, other machine %s)", fault.name, duration.Round(time.Millisecond), other.name)
			fault.run()
			return
		}
	}
}

// injectBeforeStep strikes between a decision on membership and its step, a moment that chance alone would seldom hit.
func (w *simulator) injectBeforeStep(m *machine, s step.Step) {
	switch s := s.(type) {
	case step.Reconfigure:
		if w.chance(w.failureRate / 2) {
			w.tracef(m, "hangs before it acts")
			w.pause(m, true)
			w.after(w.between(0, 2*replaceAfter), func() { w.pause(m, false) })
		}
	case step.Check:
		if len(s.Ask) > 0 && w.chance(w.failureRate/2) {
			if n := w.dialMember(m, s.Ask[w.rand.IntN(len(s.Ask))]); n != nil {
				// It has been gone for a while when the check comes, and nobody has noticed.
				w.tracef(n.on, "is unplugged as %s checks", m.name)
				w.cut([]*machine{n.on}, w.machines)
				w.cut(w.machines, []*machine{n.on})
				m.agent.wakeAt += w.between(0, 2*time.Second)
				w.after(w.between(0, 2*replaceAfter), w.heal)
			}
		}
	}
}

func runIf(condition bool, run func()) {
	if condition {
		run()
	}
}

// spinEtcd restarts the agent of m with an etcd that uses CPU and never serves.
func (w *simulator) spinEtcd(m *machine) {
	m.spinning = true
	w.crash(m)
	w.boot(m)
}

// corruptGeneration raises the generation in both fields of agent.json, so that PersistentState.Validate accepts it.
func (w *simulator) corruptGeneration(m *machine) {
	w.crash(m)
	w.loseDisk(m)
	state, clusterState := *m.disk.state, *m.disk.state.ClusterState
	state.Generation += 2
	clusterState.Record.Generation, state.ClusterState = state.Generation, &clusterState
	m.disk.state = &state
	w.boot(m)
}

func (w *simulator) rollBackLater(m *machine, delay time.Duration) {
	original, snapshot := m.disk, m.disk.clone()
	w.after(delay, func() {
		// The counter protects members, from their first write on.
		if m.disk == original && snapshot.data != nil {
			w.tracef(m, "is rolled back")
			w.replaceDisk(m, snapshot)
			w.boot(m)
		}
	})
}

// cutAround splits the machines in two, with m on the smaller side.
func (w *simulator) cutAround(m *machine, bothWays bool) {
	near, far := []*machine{m}, []*machine(nil)
	for _, other := range w.machines {
		switch {
		case other == m:
		case w.chance(0.25):
			near = append(near, other)
		default:
			far = append(far, other)
		}
	}
	if w.chance(0.5) {
		near, far = far, near
	}
	if w.cut(near, far); bothWays {
		w.cut(far, near)
	}
}

func (w *simulator) sendRandomRequest(m *machine) {
	if m.agent == nil || m.agent.state.ClusterState == nil {
		return
	}
	state := m.agent.state
	members := state.ClusterState.Membership.Members
	request := cluster.AdminRequest{Generation: state.Generation, Kind: cluster.RequestReplace, Member: members[w.rand.IntN(len(members))].ID}
	switch pick := w.rand.IntN(20); {
	case pick < 6:
		request.Kind, request.Size = cluster.RequestScale, 1+2*w.rand.IntN((len(w.machines)+1)/2)
	case pick < 8:
		request.Kind = cluster.RequestPause
	case pick < 10:
		request.Kind = cluster.RequestResume
	}
	if request.Kind == cluster.RequestScale && m.agent.config.AutoSize {
		w.platform.desired = request.Size
		w.invariants.recordRequest(request)
	}
	rejection := w.sendRequest(m, request)
	w.tracef(m, "%s size=%d member=%s: %v", request.Kind, request.Size, request.Member, rejection.Code)
}
