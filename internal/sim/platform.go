package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/step"
)

const (
	listInterval = 5 * time.Second
	zones        = 3
)

type platformKind string

const (
	instances platformKind = "instances"
	volumes   platformKind = "volumes"
	pods      platformKind = "pods"
)

// platform is a cloud's group, or a StatefulSet. An instance that ends is followed by a new one at its address.
type platform struct {
	kind platformKind
	// desired is zero unless the agents have --size auto.
	desired int
	down    bool

	launched   int
	terminated []cluster.InstanceID
	free       []freeVolume
	// earlier is a listing that was true once.
	earlier listing
}

type freeVolume struct {
	id    cluster.VolumeID
	zone  string
	disk  *disk
	since time.Duration
}

type listing struct {
	cluster.Listing
	volumes []cluster.Volume
	failure string
}

func (w *simulator) usePlatform(kind platformKind, auto bool) {
	w.platform = &platform{kind: kind}
	if auto {
		w.platform.desired = w.size
	}
	for _, m := range w.machines {
		m.placement.Zone = fmt.Sprint("zone-", m.index%zones)
		switch kind {
		case pods:
			m.onlySlot, m.placement.Instance = new(cluster.Slot(m.index)), cluster.InstanceID(naming.SlotName(cluster.Slot(m.index)))
		case volumes:
			w.addVolume(m.placement.Zone)
			fallthrough
		case instances:
			m.placement.Instance = cluster.InstanceID(w.platform.name("i"))
		}
	}
}

func (p *platform) name(prefix string) string {
	p.launched++
	return fmt.Sprint(prefix, "-", p.launched)
}

func (p *platform) has(kind platformKind) bool { return p != nil && p.kind == kind }

func (w *simulator) addVolume(zone string) {
	w.platform.free = append(w.platform.free, freeVolume{cluster.VolumeID(w.platform.name("vol")), zone, &disk{}, w.now})
}

// claim reports whether the machine has a data directory. Unless it is told which, it takes the newest volume that has been used, else the newest.
func (w *simulator) claim(m *machine) bool {
	p := w.platform
	if !p.has(volumes) || m.placement.Volume != "" {
		return true
	}
	chosen := -1
	for i, v := range p.free {
		if v.zone == m.placement.Zone && (chosen < 0 || p.free[chosen].id != m.preferred && (v.id == m.preferred || v.disk.state != nil || p.free[chosen].disk.state == nil)) {
			chosen = i
		}
	}
	if chosen < 0 || p.down {
		return false
	}
	m.placement.Volume, m.disk = p.free[chosen].id, p.free[chosen].disk
	p.free = slices.Delete(p.free, chosen, chosen+1)
	return true
}

func (w *simulator) releaseVolume(m *machine) {
	if m.placement.Volume != "" {
		w.platform.free = slices.Insert(w.platform.free, 0, freeVolume{m.placement.Volume, m.placement.Zone, m.disk, w.now})
		m.placement.Volume, m.disk = "", &disk{}
	}
}

// disks are all the data directories that exist, attached or not.
func (w *simulator) disks() []*disk {
	var all []*disk
	for _, m := range w.machines {
		all = append(all, m.disk)
	}
	if w.platform != nil {
		for _, v := range w.platform.free {
			all = append(all, v.disk)
		}
	}
	return all
}

// endInstance terminates a machine. Its successor does not boot by itself.
func (w *simulator) endInstance(m *machine) {
	w.crash(m)
	w.releaseVolume(m)
	w.wipe(m)
	w.platform.terminated = append(w.platform.terminated, m.placement.Instance)
	m.placement.Instance, m.terminateAt = cluster.InstanceID(w.platform.name("i")), 0
}

// deleteVolume ends the machine too, and leaves a blank volume in its zone.
func (w *simulator) deleteVolume(m *machine) {
	if m.placement.Volume != "" {
		w.wipe(m)
		m.placement.Volume = ""
		w.addVolume(m.placement.Zone)
	}
	w.endInstance(m)
}

// giveNotice ends the machine when its agent has left, or at the deadline.
func (w *simulator) giveNotice(m *machine, notice time.Duration) {
	instance := m.placement.Instance
	m.terminateAt = w.now + notice
	w.after(notice, func() { runIf(m.placement.Instance == instance, func() { w.endInstance(m); w.boot(m) }) })
}

// handleAgentExit does what follows an agent's Exit.
func (w *simulator) handleAgentExit(m *machine, s step.Exit) {
	switch {
	case m.terminateAt != 0:
		w.endInstance(m)
		w.after(w.between(0, replaceAfter), func() { w.boot(m) })
	case s.ForVolume != "":
		w.releaseVolume(m)
		m.preferred = s.ForVolume
		w.boot(m)
	}
}

// swapPods starts two Pods again, each at the other's address.
func (w *simulator) swapPods(a, b *machine) {
	w.crash(a)
	w.crash(b)
	a.disk, a.placement, a.onlySlot, b.disk, b.placement, b.onlySlot = b.disk, b.placement, b.onlySlot, a.disk, a.placement, a.onlySlot
}

func (w *simulator) buildListing() listing {
	p := w.platform
	l := listing{Listing: cluster.Listing{Desired: p.desired}}
	for _, m := range w.machines {
		l.Instances = append(l.Instances, cluster.Instance{ID: m.placement.Instance, Addr: m.addr.Addr(), State: cluster.InstanceRunning})
		if m.placement.Volume != "" {
			l.volumes = append(l.volumes, cluster.Volume{ID: m.placement.Volume})
		}
	}
	for _, id := range p.terminated {
		l.Instances = append(l.Instances, cluster.Instance{ID: id, State: cluster.InstanceTerminated})
	}
	for _, v := range p.free {
		l.volumes = append(l.volumes, cluster.Volume{ID: v.id, Free: true, Used: v.disk.state != nil})
	}
	return l
}

// startListing may fail, give the machines as they were earlier, or leave a running one out, with its volume.
func (w *simulator) startListing(m *machine) {
	a, p := m.agent, w.platform
	a.isListing = true
	l := w.buildListing()
	switch {
	case p.down:
		l.failure = "no answer"
	case w.chance(w.failureRate):
		l.Instances = p.earlier.Instances
	case w.chance(w.failureRate) || m.unlisted != nil:
		missing := m.unlisted
		if missing == nil {
			missing = w.machines[w.rand.IntN(len(w.machines))]
		}
		l.Instances = slices.Delete(l.Instances, missing.index, missing.index+1)
		l.volumes = slices.DeleteFunc(l.volumes, func(v cluster.Volume) bool { return v.ID == missing.placement.Volume })
	case w.chance(0.1):
		p.earlier = l
	}
	result := plan.MachinesListed{Listing: l.Listing, Volumes: l.volumes, Began: m.clock(w.now), Failure: l.failure}
	w.after(w.between(time.Millisecond, 50*time.Millisecond), func() { a.isListing = false; w.deliverEvent(a, result) })
}

// platformFaults apply only to a cluster on a platform.
func (w *simulator) platformFaults(m, other *machine, duration time.Duration) []fault {
	p := w.platform
	if p == nil {
		return nil
	}
	later := func(run func()) { w.after(duration, run) }
	faults := []fault{{"sees the platform's API fail", 1, func() { p.down = true; later(func() { p.down = false; w.boot(m) }) }}}
	if p.kind == pods {
		return append(faults, fault{"swaps addresses", 5, func() { w.swapPods(m, other); w.boot(m); later(func() { w.boot(other) }) }})
	}
	faults = append(faults,
		fault{"is terminated", 4, func() { w.endInstance(m); later(func() { w.boot(m) }) }},
		fault{"gets notice", 4, func() { runIf(m.terminateAt == 0, func() { w.giveNotice(m, 5*time.Second+2*duration) }) }},
	)
	if p.kind == volumes {
		faults = append(faults,
			fault{"has its volume deleted", 2, func() { w.deleteVolume(m); later(func() { w.boot(m) }) }},
			fault{"gets a blank volume in its zone", 2, func() { w.addVolume(m.placement.Zone) }},
		)
	}
	return faults
}
