// Package plan makes every decision of one agent. It does no I/O and reads no clock: time, randomness and all
// observations come in as events. The agent and the simulation run the same Node.
//
// The caller's contract:
//
//  1. Send each finished background event, then a Tick or an AdminRequest.
//  2. Execute the returned effects in order. After an Execute, send StepEnded, and execute what that returns.
//  3. When no effect is left, repeat from 1. After an Exit step, stop.
//
// docs/safety.md has the states, and the argument for each safety rule.
package plan

import (
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/backups"
	"github.com/quorate-io/quorate/internal/plan/bootstrap"
	"github.com/quorate-io/quorate/internal/plan/dnssync"
	"github.com/quorate-io/quorate/internal/plan/generation"
	"github.com/quorate-io/quorate/internal/plan/maintenance"
	"github.com/quorate-io/quorate/internal/plan/member"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/permit"
	"github.com/quorate-io/quorate/internal/plan/quorum"
	"github.com/quorate-io/quorate/internal/plan/reconfig"
	"github.com/quorate-io/quorate/internal/plan/spares"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/takeover"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// saveBackoff is the wait after a write to the data directory has failed.
const saveBackoff = time.Second

// parts are the planner's components whose state is valid for one assignment in one generation.
type parts struct {
	merger      *observe.Merger
	detector    *observe.Detector
	pool        *spares.Pool
	verifier    *quorum.Verifier
	grantor     *permit.Grantor
	permits     *permit.User
	bootstrap   *bootstrap.Planner
	participant *generation.Participant
	spare       *member.Spare
	member      *member.Planner
	reconfig    *reconfig.Planner
	upgrade     *maintenance.Upgrade
	space       *maintenance.Space
	alarms      *maintenance.Alarms
	scheduler   *maintenance.Scheduler
	publisher   *dnssync.Publisher
}

// newParts returns parts with no history. detector is reset and reused, because the lister outlives the parts.
func newParts(v *view.View, detector *observe.Detector, unassignedAt time.Time) parts {
	detector.Reset()
	p := parts{
		merger: observe.NewMerger(v), detector: detector, verifier: quorum.NewVerifier(v), permits: permit.NewUser(v),
		bootstrap: bootstrap.NewPlanner(v), participant: generation.NewParticipant(v), space: maintenance.NewSpace(v),
		spare: member.NewSpare(v, detector, unassignedAt),
	}
	p.pool = spares.NewPool(v, detector, p.merger)
	p.grantor = permit.NewGrantor(v, p.verifier)
	p.upgrade = maintenance.NewUpgrade(v, p.permits)
	p.alarms = maintenance.NewAlarms(v, p.verifier)
	p.scheduler = maintenance.NewScheduler(v, detector, p.grantor, p.space)
	p.reconfig = reconfig.NewPlanner(v, detector, p.pool, p.verifier, p.grantor)
	p.publisher = dnssync.NewPublisher(v, p.pool, p.merger)
	p.member = member.NewPlanner(v, member.Parts{Detector: detector, Verifier: p.verifier, Permits: p.permits, Upgrade: p.upgrade, Participant: p.participant})
	return p
}

// Node is the state machine of one agent. It is not safe for concurrent use.
type Node struct {
	parts
	v        *view.View
	lister   *observe.Lister
	backups  *backups.Scheduler
	takeover *takeover.Monitor

	// onStepEnded continues after the Execute that the caller is working on.
	onStepEnded func(step.Outcome) []Effect
	report      *cluster.Report

	observedAt, savedAt, unassignedAt time.Time
	isZoneBusy                        bool
	// hasLeft is set once the agent has decided to stop for the machine's termination.
	hasLeft bool
	// panicked is set after a panic, and ends all decisions.
	panicked reason.Reason
}

// NewNode returns the Node of an agent whose data directory holds state, as InitialState returned it.
func NewNode(config view.Config, state cluster.PersistentState) *Node {
	v := &view.View{Config: config, State: state}
	n := &Node{v: v, parts: newParts(v, observe.NewDetector(v), time.Time{}), backups: backups.NewScheduler(v), takeover: takeover.NewMonitor(v)}
	n.lister = observe.NewLister(v, n.detector)
	return n
}

// InitialState returns the state with which an agent starts, and whether it must be saved first. stored is nil for a
// new data directory. A disk that no other agent knows gets the ID id, because it may be one of many made from an image.
func InitialState(stored *cluster.PersistentState, id cluster.DiskID) (cluster.PersistentState, bool) {
	state := cluster.PersistentState{Generation: 1}
	if stored != nil {
		state = *stored
	}
	if state.Phase() != cluster.Uninitialized {
		return state, false
	}
	state.ID = id
	return state, true
}

// Report returns the report of the last Publish, or nil before the first. The caller must not modify it.
func (n *Node) Report() *cluster.Report { return n.report }

// Step handles one event at time now, and returns the effects to execute.
//
// A panic ends all decisions, and leaves etcd running. The cluster state is copied between agents, so a state that
// ended the process could stop every member.
func (n *Node) Step(now time.Time, event Event) (effects []Effect) {
	n.v.Now = now
	if n.panicked.IsSet() {
		return n.stepAfterPanic(event)
	}
	defer func() {
		if cause := recover(); cause != nil {
			n.panicked = reason.InternalError.With(reason.Args{Detail: fmt.Sprint(cause), Name: string(debug.Stack())})
			effects = n.stepAfterPanic(event)
		}
	}()
	switch event := event.(type) {
	case Tick:
		return n.observe(event.Observation, n.decideAndExecute)
	case AdminRequest:
		return n.observe(event.Observation, func() []Effect { return n.handleRequest(event) })
	case StepEnded:
		return n.onStepEnded(event.Outcome)
	default:
		n.recordResult(event)
		return nil
	}
}

// stepAfterPanic reports the panic, rejects requests, and still lets the agent stop.
func (n *Node) stepAfterPanic(event Event) []Effect {
	v := n.v
	switch event := event.(type) {
	case AdminRequest:
		return []Effect{Reply{n.panicked}}
	case Tick:
		n.report = &cluster.Report{
			Protocol: cluster.Protocol, Machine: v.Config.Machine, Placement: v.Config.Placement, Settings: v.Config.Settings, State: v.State,
			Data: event.Data, Etcd: event.Etcd, Stopping: event.Stopping, DiskError: string(reason.InternalError), Cause: n.panicked,
		}
		n.report.Etcd.Working = false
		publish := Publish{Report: n.report, BackupAccess: backups.Access{SourceBlocker: n.panicked, WriteBlocker: n.panicked}}
		switch {
		case !event.Stopping:
			return []Effect{publish, Sleep{Converged: true}}
		case event.Etcd.State != cluster.EtcdStopped:
			return []Effect{publish, Execute{Step: step.StopEtcd{}}}
		}
		return []Effect{publish, Execute{Step: step.Exit{State: v.State}}}
	}
	return nil
}

// execute returns the effect that executes d.Step. When the step has ended, it records the outcome and calls next.
func (n *Node) execute(d step.Decision, next func(step.Outcome) []Effect) Effect {
	began := n.v.Now
	n.onStepEnded = func(outcome step.Outcome) []Effect {
		n.recordOutcome(d.Step, outcome, began)
		return next(outcome)
	}
	return Execute{Step: d.Step, Reason: d.Reason}
}

// decideAndExecute publishes the decision before its step runs, so that peers learn of a stop before it happens.
func (n *Node) decideAndExecute() []Effect {
	d := n.decide()
	n.grantor.RecordDecision(d)
	n.reconfig.RecordDecision(d)
	n.report = n.buildFinalReport(d)
	effects := []Effect{Publish{Report: n.report, Step: d.Step, BackupAccess: backups.DecideAccess(n.v)}}
	switch d.Step.(type) {
	case nil:
		return append(append(effects, n.startBackgroundSteps()...), Sleep{Converged: d.Converged})
	case step.WriteZone, step.CompareData, step.BackUpForUpgrade:
		n.recordOutcome(d.Step, step.Outcome{}, n.v.Now)
		return append(effects, Start{Step: d.Step, Reason: d.Reason})
	}
	return append(effects, n.execute(d, func(step.Outcome) []Effect {
		if _, stores := step.StoredState(d.Step); stores {
			// The whole report is needed: without its StoreBlocker, a clone would take a backup after each save.
			n.refresh()
			n.completeSelf()
		}
		return n.startBackgroundSteps()
	}))
}

// startBackgroundSteps returns the slow steps that are due. None of them delays a decision.
func (n *Node) startBackgroundSteps() []Effect {
	var effects []Effect
	if !n.isZoneBusy {
		mayPublish := generation.FindSuccessor(n.v) == nil && !n.takeover.FindNamesBlocker().IsSet() && n.participant.Pending() == nil
		commit := n.participant.RecordToCommit()
		if n.takeover.FindCommitBlocker().IsSet() {
			commit = nil
		}
		if d := n.publisher.NextStep(commit, mayPublish); d.Step != nil {
			n.isZoneBusy, effects = true, append(effects, Start{Step: d.Step, Reason: d.Reason})
		}
	}
	for _, s := range slices.Concat([]step.Step{n.lister.NextStep()}, n.backups.NextSteps(n.pool), n.takeover.NextSteps()) {
		if s != nil {
			effects = append(effects, Start{Step: s})
		}
	}
	return effects
}
