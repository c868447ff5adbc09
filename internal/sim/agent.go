package sim

import (
	"fmt"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/quorum"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// This file executes the effects of plan.Node against the model, in place of I/O. It makes no decision.

const (
	noAnswer = "no answer"
	noSpace  = "no space left on device"
	// callerLifetime is how long an agent remembers another that requested its report.
	callerLifetime = 5 * time.Second
	// reportTimeout is how long an agent whose loop is blocked still serves its last report.
	reportTimeout = 8 * time.Second
)

// agent is one agent process.
type agent struct {
	node   *plan.Node
	config view.Config
	// state is the latest state that the node has published or stored.
	state                         cluster.PersistentState
	wakeAt                        time.Duration
	paused, isStopping, isListing bool

	// pending is the step in progress, and outcome is set once it has taken effect. A pause or a crash can precede both.
	pending *plan.Execute
	outcome *step.Outcome
	// events are the results of background steps that the node has not received yet.
	events    []plan.Event
	published *cluster.Report
	// readAt is the time of the last linearizable read.
	publishedAt, readAt, bootedAt time.Duration
	permit                        *activePermit
	samples
}

// samples are an agent's latest observations.
type samples struct {
	etcd         cluster.Etcd
	members      *cluster.Membership
	peers        []view.Peer
	probeTargets []observe.ProbeTarget
	probes       map[cluster.ID]view.Probe
	probedAt     time.Duration
	// calledAt is when each machine last requested this agent's report, or zero.
	calledAt [maxMachines]time.Duration
}

func (w *simulator) boot(m *machine) {
	if m.agent != nil || !w.claim(m) {
		return
	}
	state, mustSave := plan.InitialState(m.disk.state, cluster.DiskID(w.nonce()[:12]))
	if mustSave && w.saveState(m, state) != "" {
		return
	}
	config := view.Config{
		Settings: cluster.Settings{Naming: naming, Size: w.size, Publishes: w.dns != nil, NoSwap: w.dns != nil && w.dns.noSwap, BacksUp: w.store != nil},
		Machine:  cluster.Machine{Agent: m.addr}, ReplaceAfter: replaceAfter, TTL: 5, ZoneCheckInterval: 10 * time.Second,
		BackupInterval: backupInterval, Quota: quota, DefragmentAfter: defragmentAfter, Compacts: true,
	}
	if w.platform != nil {
		config.Placement, config.OnlySlot, config.ListInterval = m.placement, m.onlySlot, listInterval
		config.AutoSize, config.Expect = w.platform.desired > 0, len(w.machines)
	}
	m.agent = &agent{node: plan.NewNode(config, state), config: config, state: state, wakeAt: w.now, bootedAt: w.now, readAt: -never}
}

// crash ends the agent, and its etcd with it.
func (w *simulator) crash(m *machine) {
	w.stopEtcd(m)
	m.agent = nil
}

// wakeAgent makes an idle agent decide soon.
func (w *simulator) wakeAgent(m *machine) {
	if a := m.agent; a != nil && a.pending == nil {
		a.wakeAt = min(a.wakeAt, w.now+w.between(5*time.Millisecond, 120*time.Millisecond))
	}
}

// deliverEvent queues the result of a background step.
func (w *simulator) deliverEvent(a *agent, e plan.Event) {
	if a.events = append(a.events, e); a.pending == nil {
		a.wakeAt = min(a.wakeAt, w.now)
	}
}

// stepAgent does one of three things: it sends a Tick, executes the pending step, or reports that step's outcome.
func (w *simulator) stepAgent(m *machine) {
	switch a := m.agent; {
	case a.pending == nil:
		a.wakeAt = w.now + time.Millisecond
		w.sendEvent(m, plan.Tick{Observation: w.observeMachine(m)})
	case a.outcome == nil:
		a.outcome = new(w.executeStep(m, a.pending.Step))
		if w.chance(w.failureRate / 4) {
			a.wakeAt = w.now + w.between(0, replyTimeout(a.pending.Step))
		}
	default:
		w.endStep(m)
	}
}

// replyTimeout returns the longest time between the effect of s and its outcome.
func replyTimeout(s step.Step) time.Duration {
	switch s.(type) {
	case step.Check:
		return quorum.CheckTimeout
	case step.Reconfigure, step.MoveLeader:
		return 2 * time.Second
	}
	return 200 * time.Millisecond
}

func (w *simulator) endStep(m *machine) {
	a := m.agent
	ended, outcome := a.pending.Step, *a.outcome
	a.pending, a.outcome, a.wakeAt = nil, nil, w.now+time.Millisecond
	w.sendEvent(m, plan.StepEnded{Outcome: outcome})
	if outcome.HasFailed() {
		w.tracef(m, "failed: %s", outcome.Failure)
		a.wakeAt = w.now + w.between(200*time.Millisecond, 900*time.Millisecond)
	} else if _, isCheck := ended.(step.Check); !isCheck && !a.published.Converged {
		w.wakeOthers(m)
	}
}

func (w *simulator) wakeOthers(m *machine) {
	for _, other := range w.machines {
		if other != m {
			w.wakeAgent(other)
		}
	}
}

// sendEvent sends e to the node and executes its effects. It returns the rejection of an AdminRequest.
func (w *simulator) sendEvent(m *machine, e plan.Event) reason.Reason {
	a, isPublished := m.agent, false
	for _, effect := range a.node.Step(m.clock(w.now), e) {
		switch effect := effect.(type) {
		case plan.Poll:
			w.setPollTargets(m, effect)
		case plan.Publish:
			isPublished = true
			w.publishReport(m, effect)
		case plan.Start:
			w.traceDecision(m, effect.Step, effect.Reason)
			w.startBackgroundStep(m, effect.Step)
		case plan.Sleep:
			a.wakeAt = w.now + w.between(600*time.Millisecond, time.Second)
		case plan.Reply:
			w.checkNoPanic(m, effect.Rejection)
			return effect.Rejection
		case plan.Execute:
			if isPublished {
				w.scheduleStep(m, effect)
				break
			}
			// The save of a merged state or of a request takes no time.
			outcome := w.executeStep(m, effect.Step)
			if m.agent != a {
				return reason.AgentUnreachable.New()
			}
			return w.sendEvent(m, plan.StepEnded{Outcome: outcome})
		}
	}
	return reason.None
}

func (w *simulator) publishReport(m *machine, published plan.Publish) {
	a, r := m.agent, published.Report
	w.checkNoPanic(m, r.Cause)
	if a.published != nil && a.published.Maintenance.GrantedPermit == nil && r.Maintenance.GrantedPermit != nil {
		w.wakeOthers(m)
	}
	a.published, a.publishedAt, a.state = r, w.now, r.State
	if m.etcd != nil && r.State.ClusterState != nil {
		m.etcd.hosts = r.State.ClusterState.Locations
	}
	w.checkPermit(m, published)
}

func (w *simulator) checkNoPanic(m *machine, why reason.Reason) {
	if why.Code == reason.InternalError {
		w.failRun(fmt.Errorf("the node of %s panicked at %s: %s\n%s", m.name, w.now, why.Args.Detail, why.Args.Name))
	}
}

func (w *simulator) scheduleStep(m *machine, execute plan.Execute) {
	a := m.agent
	a.pending, a.wakeAt = &execute, w.now+w.between(time.Millisecond, 10*time.Millisecond)
	switch execute.Step.(type) {
	case step.StopEtcd, step.StopForMaintenance:
		// etcd keeps running until it has stopped, and the agent's loop is blocked meanwhile.
		if w.chance(w.failureRate / 2) {
			a.wakeAt += w.between(0, 4*time.Second)
		}
	}
	w.traceDecision(m, execute.Step, execute.Reason)
	w.injectBeforeStep(m, execute.Step)
}

func (w *simulator) traceDecision(m *machine, s step.Step, why reason.Reason) {
	switch s.(type) {
	case step.SaveCounter, step.DiscardImage:
		return // why is about something else
	}
	if w.trace == nil || !why.IsSet() {
		return
	}
	name := s.Name()
	switch why.Code {
	case reason.Publishing:
		name = "publish"
	case reason.Retrying:
		why = why.Causes[0]
	default:
	}
	w.tracef(m, "%s: %s", name, messages.Render(why))
}

func (w *simulator) startBackgroundStep(m *machine, s step.Step) {
	switch s := s.(type) {
	case step.ReadZone, step.WriteZone:
		w.startZoneStep(m, s)
	case step.ListMachines:
		w.startListing(m)
	case step.ListBackups:
		w.startBackupListing(m)
	case step.BackUp:
		w.startBackup(m)
	case step.SyncChannel:
		w.startChannelSync(m, s)
	default:
		panic("the model has no step " + s.Name())
	}
}

func (w *simulator) saveState(m *machine, state cluster.PersistentState) string {
	if m.full {
		return noSpace
	}
	old := m.disk.state
	if state.Successor != nil && (old == nil || old.Successor == nil) {
		w.checkCommit(m, *state.Successor)
		w.checkOverlap(*state.Successor)
		w.recordCluster(state.Successor.Identity())
	}
	if state.ClusterState != nil && state.Generation == 1 {
		w.recordCluster(state.Identity())
	}
	if m.disk.state = &state; m.agent != nil {
		m.agent.state = state
	}
	return ""
}

func (w *simulator) executeStep(m *machine, s step.Step) step.Outcome {
	switch s := s.(type) {
	case step.AcceptAssignment:
		m.disk.prepared = m.disk.prepared || !m.full
	case step.QuarantineData:
		w.quarantineData(m, s)
	case step.InstallImage:
		return w.installImage(m, s)
	case step.DiscardImage:
		if m.disk.image != nil && m.disk.image.Token == s.Token {
			m.disk.image = nil
		}
	case step.StartEtcd:
		if w.chance(w.failureRate / 10) {
			m.agent.permit = nil
			return step.Outcome{Failure: "cannot start the process"}
		}
		w.startEtcd(m, s)
	case step.StopEtcd:
		w.stopEtcd(m)
	case step.Exit:
		w.saveState(m, s.State)
		w.crash(m)
		w.handleAgentExit(m, s)
	case step.MoveLeader:
		return w.moveLeader(m, s)
	case step.Check:
		return w.check(m, s)
	case step.Reconfigure:
		return w.change(m, s)
	}
	w.executeMaintenance(m, s)
	state, stores := step.StoredState(s)
	switch {
	case !stores:
		return step.Outcome{}
	case w.chance(w.failureRate / 20):
		w.tracef(m, "crashes before it saves")
		w.crash(m)
		w.after(w.between(0, 2*time.Second), func() { w.boot(m) })
		return step.Outcome{}
	}
	return step.Outcome{Failure: w.saveState(m, state)}
}

// isIdle reports whether the agent can handle a request now. a may be nil.
func (a *agent) isIdle() bool { return a != nil && !a.paused && a.pending == nil && a.published != nil }

// sendRequest sends an operator's request to the agent of m, and returns its rejection or the zero Reason.
func (w *simulator) sendRequest(m *machine, request cluster.AdminRequest) reason.Reason {
	if !m.agent.isIdle() {
		return reason.AgentUnreachable.New(reason.External(noAnswer))
	}
	rejection := w.sendEvent(m, plan.AdminRequest{Observation: w.observeMachine(m), Request: request})
	if !rejection.IsSet() {
		w.invariants.recordRequest(request)
	}
	w.wakeAgent(m)
	return rejection
}
