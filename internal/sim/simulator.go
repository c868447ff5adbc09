// Package sim runs the real plan.Node and recovery.Coordinator against a model of etcd, disks, DNS, the backup
// store and the network, and checks the safety rules at every step. Everything follows from one seed.
//
// The model of raft is coarse: an election or a round of replication happens at one instant,
// among the members that can reach each other. It keeps what the planner's safety rests on:
// logs and terms, membership that changes as each member applies it, and etcd's own checks.
package sim

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

const (
	maxMachines  = 9
	replaceAfter = 4 * time.Second
	never        = time.Duration(1) << 60
)

var (
	naming    = cluster.DefaultNaming("etcd.test")
	startTime = time.Unix(1_800_000_000, 0)
)

// environment is what all networks share: time, the DNS provider and the backup store.
type environment struct {
	rand   *rand.Rand
	now    time.Duration
	events []event
	raftAt time.Duration
	dns    *zone  // nil without --dns
	store  *store // nil without --backup
	// networks has the production network first. No machine reaches another network.
	networks []*simulator
	// violation is the first broken safety rule.
	violation error
	// skipReason ends a run that has met a documented limit of the design.
	skipReason SkipReason
	// trace receives each step, and may be nil.
	trace func(m *machine, text string)
}

// simulator is the ground truth of one network.
type simulator struct {
	*environment
	// failureRate is the probability that a message is late or lost, or that a step is slow or fails.
	failureRate float64

	size     int
	platform *platform // nil with a fixed list in --peers
	machines []*machine
	space    space
	// blocked[i][j] means that machine i cannot open a connection to machine j.
	blocked    [maxMachines][maxMachines]bool
	commands   []*command
	invariants invariants
}

type event struct {
	at  time.Duration
	run func()
}

// machine is an address, with whatever disk is in it and whatever runs on it.
type machine struct {
	index  int
	name   string
	addr   netip.AddrPort
	listed []netip.AddrPort
	// clockRate is how fast its clock runs, and clockStart where it began.
	clockRate  float64
	clockStart time.Duration

	placement cluster.Placement
	onlySlot  *cluster.Slot
	preferred cluster.VolumeID
	// terminateAt is zero without notice.
	terminateAt time.Duration
	// unlisted is a machine that this one's listings leave out.
	unlisted *machine

	disk  *disk
	agent *agent
	etcd  *node

	full, exits, loading, spinning bool
	unhealthyAt                    time.Duration
}

// disk is a data directory.
type disk struct {
	state        *cluster.PersistentState
	prepared     bool
	isFragmented bool
	data         *data
	image        *image
	quarantined  []quarantinedData
}

func (d *disk) clone() *disk {
	copied := *d
	copied.quarantined = slices.Clone(d.quarantined)
	if d.data != nil {
		data := *d.data
		data.copied = true
		copied.data = &data
	}
	return &copied
}

func newSimulator(seed uint64, size, machineCount int, withDNS bool) *simulator {
	e := &environment{rand: rand.New(rand.NewPCG(seed, 0))} //nolint:gosec // it must replay
	if withDNS {
		e.dns = newZone()
	}
	return e.addNetwork(size, machineCount)
}

// addNetwork adds machineCount machines with empty disks and --size size, which no other network reaches.
func (e *environment) addNetwork(size, machineCount int) *simulator {
	w := &simulator{environment: e, size: size, invariants: newInvariants()}
	first := len(e.networks) * maxMachines
	var listed []netip.AddrPort
	for i := range machineCount {
		listed = append(listed, netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(first + i + 1)}), cluster.DefaultPorts.Agent))
	}
	for i, addr := range listed {
		w.machines = append(w.machines, &machine{index: i, name: string(rune('A' + first + i)), addr: addr, listed: listed, clockRate: 1, disk: &disk{}})
	}
	e.networks = append(e.networks, w)
	return w
}

func (w *simulator) isProduction() bool { return w == w.networks[0] }

func (m *machine) clock(now time.Duration) time.Time {
	return startTime.Add(m.clockStart + time.Duration(float64(now)*m.clockRate))
}

// machineAt returns a machine with no agent and no etcd for an address in another network.
func (w *simulator) machineAt(addr netip.AddrPort) *machine {
	if index := int(addr.Addr().As4()[3]) - int(w.machines[0].addr.Addr().As4()[3]); index >= 0 && index < len(w.machines) {
		return w.machines[index]
	}
	return &machine{addr: addr}
}

func (w *simulator) chance(p float64) bool { return p > 0 && w.rand.Float64() < p }

func (w *simulator) between(low, high time.Duration) time.Duration {
	return low + time.Duration(w.rand.Int64N(int64(high-low)+1))
}

func (w *simulator) nonce() string { return strconv.FormatUint(w.rand.Uint64()|1<<63, 36) }

func (w *simulator) after(d time.Duration, run func()) {
	w.events = append(w.events, event{w.now + d, run})
}

func (w *simulator) tracef(m *machine, format string, args ...any) {
	if w.trace != nil {
		w.trace(m, fmt.Sprintf(format, args...))
	}
}

// run lets time pass, or stops early at a broken rule.
func (w *simulator) run(d time.Duration) {
	for end := w.now + d; !w.isOver(); {
		at, next := w.nextEvent()
		if at > end {
			w.now = end
			return
		}
		w.now = max(w.now, at)
		next()
	}
}

func (e *environment) nextEvent() (time.Duration, func()) {
	at, due := e.raftAt, -1
	var network *simulator
	var waking *machine
	for _, w := range e.networks {
		for _, m := range w.machines {
			if m.agent != nil && !m.agent.paused && m.agent.wakeAt < at {
				at, network, waking = m.agent.wakeAt, w, m
			}
		}
	}
	for i, scheduled := range e.events {
		if scheduled.at < at {
			at, due = scheduled.at, i
		}
	}
	return at, func() {
		switch {
		case due >= 0:
			run := e.events[due].run
			e.events = slices.Delete(e.events, due, due+1)
			run()
		case waking != nil:
			network.stepAgent(waking)
		default:
			e.raftAt = e.now + raftTick
			for _, w := range e.networks {
				w.tickRaft()
				w.recordHealth()
			}
		}
	}
}

// randomLatency returns the delay of one message, which is up to limit with probability failureRate.
func (w *simulator) randomLatency(limit time.Duration) time.Duration {
	if w.chance(w.failureRate) {
		return w.between(0, limit)
	}
	return w.between(time.Millisecond, 20*time.Millisecond)
}
