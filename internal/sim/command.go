package sim

import (
	"net/netip"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/internal/recovery"
)

// This file is the transport of `recover`, `restore` and `reset`. recovery.Coordinator makes every decision.

const (
	// requestTimeout is how long a request waits for an agent whose loop is blocked.
	requestTimeout = 5 * time.Second
	// commandTimeout is the command's --timeout.
	commandTimeout = time.Minute
)

// command is one run of an operator's command.
type command struct {
	*recovery.Coordinator
	backup                  cluster.Backup
	isKilled, isInterrupted bool
	// interruptAfter is the number of responses after which the operator interrupts the command, or zero.
	interruptAfter int
	// hasSentCommit is set once the coordinator has requested the commit.
	hasSentCommit bool
	// lastDeliveredAt is when a request last reached the committer.
	lastDeliveredAt time.Duration
}

func (c *command) isRunning() bool {
	return !c.isKilled && c.Phase() != recovery.Committed && c.Phase() != recovery.Failed
}

func (w *simulator) hasRunningCommand() bool {
	return slices.ContainsFunc(w.commands, (*command).isRunning)
}

func (w *simulator) lastCommand() *command { return w.commands[len(w.commands)-1] }

// startCommand plans request with the agents of reachable that answer. It returns the running command, or why it is refused.
func (w *simulator) startCommand(request recovery.Request, reachable []*machine) (*command, reason.Reason) {
	set := recovery.ReportSet{Candidates: map[netip.AddrPort][]cluster.RecoveryCandidate{}}
	for _, m := range w.machines {
		if r := w.fetchReport(m); r != nil && slices.Contains(reachable, m) {
			set.Reports = append(set.Reports, r)
			set.Candidates[m.addr], _ = m.disk.listCandidates()
		}
	}
	if set.UnreachableCount = len(w.machines) - len(set.Reports); len(set.Reports) == 0 {
		return nil, reason.AgentUnreachable.New()
	}
	if request.Token = w.nonce(); request.Source == cluster.SourceBackup {
		// Without a backup in the store, the operator has a plain snapshot file.
		request.Backup = cluster.Backup{Revision: 1}
		if latest := set.Reports.LatestBackup(); latest != nil {
			request.Backup, request.ReadsStore = *latest, true
		}
	}
	coordinator, blocker := recovery.NewCoordinator(set, request)
	if blocker.IsSet() {
		w.traceCommand("%s is refused: %s", request.Source, messages.Error{Reason: blocker})
		return nil, blocker
	}
	c, planned := &command{Coordinator: coordinator, backup: request.Backup}, coordinator.Plan()
	var names []string
	for _, r := range planned.Participants {
		names = append(names, w.machineAt(r.Machine.Agent).name)
	}
	w.traceCommand("%s starts generation %d with %s (force: %t)", request.Source, planned.Change.Next.Generation, names, request.Force)
	w.commands = append(w.commands, c)
	w.invariants.smallestSize = min(w.invariants.smallestSize, planned.Size())
	w.sendAgentRequests(c, c.Start())
	return c, reason.None
}

func (w *simulator) traceCommand(format string, args ...any) {
	w.tracef(&machine{name: "command"}, format, args...)
}

// cancelCommand is Ctrl-C.
func (w *simulator) cancelCommand(c *command) {
	w.traceCommand("is canceled")
	c.isInterrupted = true
	w.sendAgentRequests(c, c.Cancel(reason.Interrupted.New()))
}

// killCommand ends the command with no further request, as a second Ctrl-C or a lost connection does.
func (w *simulator) killCommand(c *command) {
	w.traceCommand("is killed")
	c.isInterrupted, c.isKilled = true, true
}

func (w *simulator) sendAgentRequests(c *command, requests []recovery.AgentRequest) {
	for _, request := range requests {
		c.hasSentCommit = c.hasSentCommit || request.Admin.Kind == cluster.RequestCommit
		w.after(request.Delay, func() {
			if !c.isRunning() {
				return
			}
			latency, limit := w.between(time.Millisecond, 40*time.Millisecond), 2*time.Second
			if request.Call == recovery.CallStage {
				// Staging a large database takes longer than a prepared Change lasts without renewal.
				limit = 2 * view.RequestLifetime
			}
			if w.chance(w.failureRate / 2) {
				latency = w.between(0, limit)
			}
			w.after(latency, func() { w.deliverAgentRequest(c, request, w.now+requestTimeout) })
		})
	}
}

// deliverAgentRequest waits until deadline for an agent that is executing a step. The response may be lost.
func (w *simulator) deliverAgentRequest(c *command, request recovery.AgentRequest, deadline time.Duration) {
	m, unreachable := w.machineAt(request.Agent), reason.AgentUnreachable.New(reason.External(noAnswer))
	if request.Call == recovery.CallAdmin && m.agent != nil && !m.agent.isIdle() && w.now < deadline {
		w.after(w.between(time.Millisecond, 50*time.Millisecond), func() { w.deliverAgentRequest(c, request, deadline) })
		return
	}
	response := recovery.AgentResponse{Request: request}
	switch r := w.fetchReport(m); {
	case r == nil:
		response.Failure = unreachable
	case request.Call == recovery.CallReport:
		response.Report = r
	case request.Call == recovery.CallCandidates:
		response.Candidates, _ = m.disk.listCandidates()
	case request.Call == recovery.CallStage:
		response.Image, response.Failure = w.stageImage(m, request.Stage, c.backup)
	default:
		if request.Agent == c.Plan().Change.Committer {
			c.lastDeliveredAt = w.now
		}
		response.Failure = w.sendRequest(m, request.Admin)
	}
	if w.chance(w.failureRate / 30) {
		response = recovery.AgentResponse{Request: request, Failure: unreachable}
	}
	if c.isRunning() {
		w.handleAgentResponse(c, response)
	}
}

func (w *simulator) handleAgentResponse(c *command, response recovery.AgentResponse) {
	w.sendAgentRequests(c, c.Step(startTime.Add(w.now), response))
	switch c.interruptAfter--; {
	case c.Phase() == recovery.Committed:
		w.traceCommand("has committed")
	case c.Phase() == recovery.Failed:
		w.traceCommand("has failed: %s", messages.Error{Reason: c.Failure()})
	case c.interruptAfter == 0 && w.chance(0.5):
		w.cancelCommand(c)
	case c.interruptAfter == 0:
		w.killCommand(c)
	}
}

// setCommandDeadline cancels c if it still runs at deadline.
func (w *simulator) setCommandDeadline(c *command, deadline time.Duration) {
	switch {
	case !c.isRunning():
	case w.now >= deadline:
		w.cancelCommand(c)
	default:
		w.after(time.Second, func() { w.setCommandDeadline(c, deadline) })
	}
}

func (w *simulator) randomSource() cluster.Source {
	return []cluster.Source{cluster.SourceLocalData, cluster.SourceLocalData, cluster.SourceBackup, cluster.SourceEmpty}[w.rand.IntN(4)]
}

// startRandomCommand is an operator on the network of m who runs any command, whatever the state of the cluster.
func (w *simulator) startRandomCommand(m *machine) {
	reachable := slices.DeleteFunc(slices.Clone(w.machines), func(to *machine) bool { return w.blocked[m.index][to.index] })
	if c, _ := w.startCommand(recovery.Request{Source: w.randomSource(), Force: w.chance(0.6)}, reachable); c != nil {
		w.setCommandDeadline(c, w.now+commandTimeout)
		if w.chance(0.4) {
			c.interruptAfter = 1 + w.rand.IntN(6*len(reachable))
		}
	}
}

// replaceLostCluster is the operator's answer to lost quorum. It uses --force only after a refusal that suggests it.
func (w *simulator) replaceLostCluster() {
	suggestsForce := func(why reason.Reason) bool {
		return why.Has(reason.NeedsForce, reason.QuorumCanReturn, reason.TakeoverUnverifiable, reason.BackupIsNewer)
	}
	request := recovery.Request{Source: w.randomSource(), Force: len(w.commands) > 0 && suggestsForce(w.lastCommand().Failure())}
	c, blocker := w.startCommand(request, w.machines)
	if suggestsForce(blocker) {
		request.Force = true
		c, _ = w.startCommand(request, w.machines)
	}
	if c != nil {
		w.setCommandDeadline(c, w.now+commandTimeout)
	}
}
