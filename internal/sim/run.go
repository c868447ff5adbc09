package sim

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/internal/recovery"
)

// convergenceTimeout outlasts the longest wait that faults can leave behind: that for an announced stop.
const convergenceTimeout = 12 * time.Minute

// Result is the outcome of one run.
type Result struct {
	// Err names a rule that was broken, or says that the cluster did not heal.
	Err error
	// SkipReason is set if the run ended early at a documented limit.
	SkipReason SkipReason
	// Changes counts the membership changes that etcd accepted, and Permits the disruption permits that were used.
	Changes, Permits int
	// LostQuorum is set if the operator had to recover, restore or reset.
	LostQuorum bool
	// Commits counts the commands that committed a generation, and Interrupts those that were canceled or killed.
	Commits, Interrupts int
	// Takeovers counts the drills and sets of clones that ran beside the cluster.
	Takeovers int
}

// Run plays one seed: a random cluster under random faults, and then no faults, when it must heal.
// If trace is not nil, every fault and step is written to it.
func Run(seed uint64, trace io.Writer) Result {
	size := []int{1, 3, 3, 3, 3, 3, 3, 5}[seed%8]
	kind := []platformKind{"", "", "", instances, volumes, pods}[seed/72%6]
	w := newSimulator(seed, size, size+int(seed/8%3), seed/24%3 > 0 || kind == pods) //nolint:gosec // both are small
	if w.dns != nil {
		w.dns.noSwap = kind != pods && w.chance(0.25)
	}
	if w.chance(0.5) {
		w.store = newStore()
	}
	if kind != "" {
		w.usePlatform(kind, kind == pods || w.chance(0.5))
	}
	if trace != nil {
		w.trace = func(m *machine, text string) { fmt.Fprintf(trace, "%8.3f %s %s\n", w.now.Seconds(), m.name, text) }
	}
	w.failureRate = []float64{0, 0.05, 0.15, 0.3}[w.rand.IntN(4)]
	for _, m := range w.machines {
		m.clockRate, m.clockStart = 0.9+0.2*w.rand.Float64(), w.between(0, 1000*time.Hour)
		if w.store != nil {
			// Backups are dated by the wall clock.
			m.clockStart %= 2 * time.Second
		}
		w.after(w.between(0, []time.Duration{100 * time.Millisecond, 5 * time.Second}[seed%2]), func() { w.boot(m) })
	}
	// One run in three has its faults during the bootstrap.
	faultsFrom := []time.Duration{0, 8 * time.Second, 8 * time.Second}[w.rand.IntN(3)]
	burst := w.between(500*time.Millisecond, 40*time.Second)
	for range 2 + w.rand.IntN(11) {
		w.after(faultsFrom+w.between(0, burst), w.injectFault)
	}
	for w.now < faultsFrom+burst || slices.ContainsFunc(w.events, func(e event) bool { return e.at > w.now+time.Second }) && w.now < 90*time.Second {
		if w.run(time.Second); w.isOver() {
			break
		}
		w.bootstrapIfNew()
	}
	var result Result
	result.Err = w.converge(&result)
	if result.Err == nil && !w.isOver() && w.chance(0.3) {
		result.Err = w.disturbHealthyCluster(&result)
	}
	result.Changes, result.Permits, result.SkipReason, result.Takeovers = w.invariants.changes, w.invariants.permits, w.skipReason, len(w.networks)-1
	for _, c := range w.commands {
		result.Commits += cluster.BoolToInt(c.Phase() == recovery.Committed)
		result.Interrupts += cluster.BoolToInt(c.isInterrupted)
	}
	return result
}

// bootstrapIfNew is an operator who runs `quorate found` only if no cluster has ever been committed.
func (w *simulator) bootstrapIfNew() {
	for _, m := range w.machines {
		if len(w.invariants.clusters) == 0 && m.agent != nil && m.agent.state.ClusterState == nil {
			w.sendRequest(m, cluster.AdminRequest{Kind: cluster.RequestBootstrap, Generation: m.agent.state.Generation})
		}
	}
}

func (w *simulator) leader() *node {
	var leader *node
	for _, m := range w.machines {
		if m.etcd.isLeader() && (leader == nil || cmp.Or(cmp.Compare(m.etcd.identity.Generation, leader.identity.Generation), cmp.Compare(m.etcd.term, leader.term)) > 0) {
			leader = m.etcd
		}
	}
	return leader
}

func (w *simulator) converge(result *Result) error {
	w.failureRate = 0
	w.tracef(w.machines[0], "--- the faults stop")
	leaderlessSince, problem := w.now, ""
	for deadline := w.now + convergenceTimeout; w.now < deadline && !w.isOver(); {
		for _, m := range w.machines {
			w.boot(m)
		}
		w.run(time.Second)
		w.bootstrapIfNew()
		if w.hasRunningCommand() {
			continue
		}
		if problem = w.findProblem(); problem == "" {
			return w.violation
		}
		if w.leader() != nil {
			leaderlessSince = w.now
			w.runOperatorActions()
		} else if w.now-leaderlessSince > 8*time.Second && w.isQuorumLost() {
			leaderlessSince = w.now + 8*time.Second
			result.LostQuorum = true
			w.replaceLostCluster()
		}
	}
	if w.isOver() {
		return w.violation
	}
	return fmt.Errorf("not healed %s after the faults stopped: %s\n%s", convergenceTimeout, problem, w.describeAgents())
}

func (w *simulator) describeAgents() string {
	var text strings.Builder
	for _, m := range w.machines {
		if m.agent != nil && m.agent.published != nil {
			fmt.Fprintf(&text, "%s: %s\n", m.name, messages.Render(m.agent.published.Cause))
		}
	}
	return text.String()
}

// findProblem is empty once every slot has a voter that serves, and the records say where.
func (w *simulator) findProblem() string {
	leader := w.leader()
	if leader == nil || leader.on.agent.state.ClusterState == nil {
		return "no leader"
	}
	state := *leader.on.agent.state.ClusterState
	if !leader.on.agent.published.Converged || leader.applied.config.voterCount() != state.Size() || len(leader.applied.config.members) != state.Size() {
		return "the leader is not done"
	}
	state.Membership, state.Locations = leader.membership(), map[cluster.ID]cluster.MemberLocation{}
	for slot, member := range leader.applied.config.members {
		n := w.nodeOf(leader, member.ID)
		if n == nil || !n.served || int(member.Slot) != slot {
			return naming.SlotName(member.Slot) + " does not serve"
		}
		state.Locations[member.ID] = cluster.MemberLocation{Machine: cluster.Machine{Agent: n.on.addr}}
	}
	if w.dns != nil && !maps.EqualFunc(w.dns.sets, cluster.DesiredRecords(naming, &state, 0), cluster.RecordSet.HasSameValues) {
		return fmt.Sprint("the records are wrong: ", w.dns.sets)
	}
	return w.unfinishedMaintenance(leader)
}

// runOperatorActions does what the agents ask of an operator, and no more.
func (w *simulator) runOperatorActions() {
	leader := w.leader().on
	state, report := leader.agent.state, leader.agent.published
	request := cluster.AdminRequest{Generation: state.Generation}
	switch {
	case state.ClusterState.Desired.Paused:
		request.Kind = cluster.RequestResume
		w.sendRequest(leader, request)
	case report.Cause.Has(reason.AwaitingVolumeAttach):
		// No machine is left for it in its zone.
		w.platform.free = slices.DeleteFunc(w.platform.free, func(v freeVolume) bool {
			lost := report.Cause.Find(reason.AwaitingVolumeAttach).Args.Name == string(v.id) && w.now-v.since > time.Minute
			if lost && v.disk.state != nil {
				w.invariants.lost[v.disk.state.Member()] = true
			}
			return lost
		})
		fallthrough
	case report.Cause.Has(reason.StartSpare, reason.StartSpareWithVolume, reason.AwaitingTwoSpares):
		// There are no more machines, so free those that are barred from a slot or hold a clone.
		for _, r := range state.ClusterState.Desired.Replacements {
			if _, pending := state.ClusterState.Membership.Find(r.Member); pending {
				request.Kind, request.Member = cluster.RequestCancelReplace, r.Member
				w.sendRequest(leader, request)
			}
		}
		for _, m := range w.machines {
			if a := m.agent; a != nil && a.published != nil && shouldWipe(a.published, state.ClusterState.Desired) {
				w.wipe(m)
			}
		}
	}
}

func shouldWipe(r *cluster.Report, desired cluster.DesiredState) bool {
	return r.Cause.Has(reason.DiskIsCopy, reason.DiskIsOutdated, reason.PeerServesForeign) || (r.CanJoin() && desired.IsAnySlotRevoked(r.State.ID))
}

// isQuorumLost is true only if the disks that are left cannot make a quorum.
// It keeps a reset from hiding a planner that is stuck.
func (w *simulator) isQuorumLost() bool {
	generation := w.generation()
	var left []*data
	for _, dir := range w.disks() {
		if s, state := dir.image, dir.state; s != nil && len(s.record.InitialDisks) == 1 && state != nil && state.Generation == generation &&
			state.Identity() == s.record.Identity() && dir.data == nil && w.invariants.firstEntry[s.record.ClusterID] == nil {
			return false
		}
		if d, state := dir.data, dir.state; d != nil && d.identity.Generation == generation && !d.corrupt && !d.copied && d.member == state.Member() && !state.Assignment.RolledBack {
			left = append(left, d)
		}
	}
	for _, d := range left {
		c := d.applied.config
		if slices.ContainsFunc(left, func(other *data) bool { return other.last.isLaterThan(d.last) }) {
			continue
		}
		intact := slices.DeleteFunc(slices.Clone(left), func(d *data) bool { return !c.isVoter(d.member) })
		if c.isVoter(d.member) && len(intact) >= cluster.Majority(c.voterCount()) {
			return false
		}
	}
	return len(w.invariants.clusters) > 0
}

func (w *simulator) generation() cluster.Generation {
	var highest cluster.Generation
	for _, d := range w.disks() {
		if d.state != nil {
			highest = max(highest, d.state.Generation)
		}
	}
	return highest
}
