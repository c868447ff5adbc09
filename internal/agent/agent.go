// Package agent is the loop that runs on every machine. It samples observations, passes them to a plan.Node, and
// executes the effects that the Node returns. It makes no decisions.
package agent

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/datadir"
	"github.com/quorate-io/quorate/internal/host"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// Events wake the loop. These intervals are the fallback, and serve the planner's timers.
const (
	idleInterval   = time.Second
	activeInterval = 100 * time.Millisecond
)

type agent struct {
	*host.Host
	// terminateBy is the platform's termination deadline. It is nil without a platform.
	terminateBy *atomic.Pointer[time.Time]

	// These fields are shared with the goroutines that observe and serve.
	stagingArea *datadir.StagingArea
	reports     *reportPoller
	probes      *pollers[observe.ProbeTarget, view.Probe]
	metrics     *metrics
	published   atomic.Pointer[publication]
	wakeUp      signal
	requests    chan pendingRequest
	events      eventQueue
	// backupSemaphore allows one backup at a time.
	backupSemaphore chan struct{}

	// Only the loop uses these fields.
	node *plan.Node
	// state is the latest state that the Node has published or stored.
	state       cluster.PersistentState
	quarantined []string

	binaryWatch          binaryWatch
	data                 dataSample
	member               *localMember
	clients              map[netip.Addr]memberClient
	decisionLog, zoneLog decisionLog
}

func newAgent(config host.Config, log *slog.Logger) *agent {
	a := &agent{
		Host:        host.New(config, log),
		decisionLog: decisionLog{log: log}, zoneLog: decisionLog{log: log},
		clients: map[netip.Addr]memberClient{},
		wakeUp:  newSignal(), requests: make(chan pendingRequest), backupSemaphore: make(chan struct{}, 1),
	}
	a.metrics, a.ListRecords = newMetrics(a), a.listServedRecords
	return a
}

// loop is the state of one call of run.
type loop struct {
	*agent
	// backupCtx ends as soon as the agent is told to stop, because an open snapshot would delay etcd's exit.
	backupCtx    context.Context
	startServers func()
	// request is the admin request that the next iteration handles, or nil.
	request *pendingRequest
	exit    *step.Exit
}

// run feeds the Node and executes its effects, until it decides to exit. It returns the volume to continue with, if any.
func (a *agent) run(stop context.Context) (cluster.VolumeID, error) {
	// Work continues after the signal, for as long as a graceful stop takes.
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	var servers sync.WaitGroup
	defer servers.Wait()
	defer cancel()
	defer func() { _ = a.stopEtcd(step.StopEtcd{}) }()
	backupCtx, cancelBackups := context.WithCancel(stop)
	defer cancelBackups()
	context.AfterFunc(stop, a.wakeUp.send)
	a.Log.Info("Agent started", "domain", a.Config.Naming.Domain, "address", a.Machine, "disk", a.state.ID, "etcd", a.Binary.Version)
	a.reports, a.probes = a.newReportPoller(ctx), a.newProbes(ctx)
	l := loop{agent: a, backupCtx: backupCtx, startServers: sync.OnceFunc(func() {
		servers.Go(func() { a.serveAPI(ctx) })
		servers.Go(func() { a.serveHealth(ctx) })
		servers.Go(func() { a.runPeriodicTasks(ctx) })
	})}
	for l.exit == nil {
		observation := a.sampleObservation()
		observation.Stopping = stop.Err() != nil
		if a.DataDir.HasVanished() {
			return "", datadir.ErrVanished
		}
		var event plan.Event = plan.Tick{Observation: observation}
		if l.request != nil {
			event = plan.AdminRequest{Observation: observation, Request: l.request.AdminRequest, LocalFailure: errorText(a.checkLocally(ctx, l.request.AdminRequest))}
		}
		l.executeEffects(ctx, a.node.Step(time.Now(), event))
	}
	return l.exit.ForVolume, nil
}

func (l *loop) executeEffects(ctx context.Context, effects []plan.Effect) {
	// isLogged is set after a Publish, which logs the step that it announces.
	isLogged := false
	for len(effects) > 0 {
		effect := effects[0]
		effects = effects[1:]
		switch effect := effect.(type) {
		case plan.Poll:
			l.reports.setTargets(effect.Peers)
			l.probes.setTargets(effect.Probes)
			l.probeReturnedMembers()
		case plan.Publish:
			l.publish(effect)
			l.startServers()
			l.decisionLog.logDecision(effect.Step, effect.Report.Cause, effect.Report.Converged)
			isLogged = effect.Step != nil
		case plan.Execute:
			if !isLogged && effect.Reason.IsSet() {
				l.decisionLog.logDecision(effect.Step, effect.Reason, false)
			}
			isLogged, effects = false, l.execute(ctx, effect.Step)
		case plan.Start:
			if !isLogged && effect.Reason.IsSet() {
				l.zoneLog.logDecision(effect.Step, effect.Reason, false)
			}
			l.startStep(ctx, effect.Step)
		case plan.Reply:
			l.request.reply <- effect.Rejection
			l.request = nil
		case plan.Sleep:
			l.sleep(effect.Converged)
		}
	}
}

// execute executes s, and returns the effects that follow.
func (l *loop) execute(ctx context.Context, s step.Step) []plan.Effect {
	if exit, isExit := s.(step.Exit); isExit {
		_ = l.DataDir.Save(exit.State) // without it, the other members only get less time to return
		l.exit = &exit
		return nil
	}
	outcome, err := l.executeStep(ctx, s)
	outcome.Failure = errorText(err)
	if state, stores := step.StoredState(s); stores && err == nil {
		l.state = state
	}
	l.metrics.countStep(s, err)
	l.decisionLog.logOutcome(s, err)
	return l.node.Step(time.Now(), plan.StepEnded{Outcome: outcome})
}

func (l *loop) sleep(isConverged bool) {
	interval := activeInterval
	if isConverged {
		interval = idleInterval
	}
	select {
	case <-l.wakeUp:
	case <-time.After(interval):
	case request := <-l.requests:
		l.request = &request
	}
}
