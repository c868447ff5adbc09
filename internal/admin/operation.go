package admin

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

const pollInterval = 100 * time.Millisecond

// Operation is an operator's command that has been planned against the cluster's reports, and not yet started.
type Operation struct {
	// Plan describes what it will do, and Result what holds once it is done.
	Plan, Result string

	// Either change or request is set.
	change  *change
	request cluster.AdminRequest
	// expires is set for a request that agents keep only briefly. It is sent to every agent repeatedly, until a cluster
	// exists. Any other request is sent once, to the authoritative agent.
	expires bool
	// isCheckedByAll is set for a request that any member's agent may reject.
	isCheckedByAll bool
	isDone         func(ReportSet) bool
	// checkFailure, if set, returns an error once the operation has been superseded or aborted.
	checkFailure func(ReportSet) error
	// undoCommand cancels a pending request.
	undoCommand string
	basis       planBasis
}

// Check asks whether the agents would accept op, and changes nothing.
func (c *Client) Check(ctx context.Context, s ReportSet, op Operation) error {
	if op.change != nil {
		return c.checkChange(ctx, op.change)
	}
	request := op.request
	request.DryRun = true
	for _, r := range s.Reports {
		if op.isCheckedByAll && r.IsAssigned() && s.findMemberReport(r.State.Member()) == r {
			if err := c.api.SendRequest(ctx, r.Machine.Agent.String(), request); err != nil {
				return err
			}
		}
	}
	return c.api.SendRequest(ctx, s.AuthoritativeReport().Machine.Agent.String(), request)
}

// Run submits op and waits for its result. It calls progress with each new summary of the cluster.
func (c *Client) Run(ctx context.Context, s ReportSet, op Operation, progress func(string)) error {
	summary, clusterID, generation := s.Status().Summary, s.clusterID, op.request.Generation
	// A new generation has no leader at first, and its summary would advise a recovery.
	var quietUntil time.Time
	switch {
	case op.change != nil:
		if err := c.runChange(ctx, op.change, progress); err != nil {
			return err
		}
		quietUntil = time.Now().Add(view.LongestElection)
		c.skipUnreachable(s)
		next := op.change.coordinator.Plan().Change.Next
		summary, clusterID, generation = "See `quorate status`", next.ClusterID, next.Generation
	case !op.expires:
		if err := c.submitRequest(ctx, s, op.request); err != nil {
			return err
		}
	}
	for isRepeating := op.expires; ; {
		if isRepeating = isRepeating && s.clusterState() == nil; isRepeating {
			c.broadcastRequest(ctx, s, op.request)
		}
		if !sleepContext(ctx, pollInterval) {
			return op.describeInterruption(summary)
		}
		latest, err := c.CollectReports(ctx)
		if err != nil {
			continue
		}
		s = latest
		s.clusterID = clusterID
		if isDone, err := op.evaluate(s, generation); isDone || err != nil {
			return err
		}
		if current := s.Status().Summary; current != summary && time.Now().After(quietUntil) {
			summary = current
			progress(summary)
		}
	}
}

// evaluate reports whether op, which ends in generation, is done, or why it never will be.
func (op Operation) evaluate(s ReportSet, generation cluster.Generation) (bool, error) {
	if r := s.AuthoritativeReport(); r.IsLeader() && r.State.Generation > generation {
		return false, messages.AsError(reason.ReplacedMeanwhile.With(reason.Args{Generation: uint64(r.State.Generation)}))
	}
	if op.checkFailure != nil && s.clusterState() != nil {
		if err := op.checkFailure(s); err != nil {
			return false, err
		}
	}
	return op.isDone(s), nil
}

// sleepContext reports whether delay elapsed before ctx was done.
func sleepContext(ctx context.Context, delay time.Duration) bool {
	select {
	case <-time.After(delay):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

func (c *Client) submitRequest(ctx context.Context, s ReportSet, request cluster.AdminRequest) error {
	err := c.api.SendRequest(ctx, s.AuthoritativeReport().Machine.Agent.String(), request)
	if err != nil && ctx.Err() != nil {
		return errors.New("stopped waiting before the agent answered, and it may have accepted the request: see `quorate status`")
	}
	return err
}

// broadcastRequest ignores rejections: an agent may be past the request or not yet ready for it, and the summary names
// the blocker.
func (c *Client) broadcastRequest(ctx context.Context, s ReportSet, request cluster.AdminRequest) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	var requests sync.WaitGroup
	for _, r := range s.Reports {
		requests.Go(func() { _ = c.api.SendRequest(ctx, r.Machine.Agent.String(), request) })
	}
	requests.Wait()
}

func (op Operation) describeInterruption(summary string) error {
	switch {
	case op.change != nil:
		return fmt.Errorf("stopped waiting, but the cluster has been replaced, and the agents finish by themselves. %s", summary)
	case op.undoCommand == "":
		return fmt.Errorf("stopped waiting before it was done. %s", summary)
	}
	return fmt.Errorf("stopped waiting; the request is still pending. To cancel it, run `quorate %s`. %s", op.undoCommand, summary)
}

// newRequest returns a request that only the agents of the authoritative report's cluster accept.
func (s ReportSet) newRequest(kind cluster.RequestKind) cluster.AdminRequest {
	r := s.AuthoritativeReport()
	request := cluster.AdminRequest{Kind: kind, Generation: r.State.Generation}
	if r.Protocol > 0 {
		request.ClusterID = r.State.Identity().ClusterID
	}
	return request
}

// checkCanReconfigure rejects a request that would stay pending indefinitely.
func (s ReportSet) checkCanReconfigure() error {
	switch status := s.Status(); {
	case !status.Quorum:
		return fmt.Errorf("the cluster has no leader, so its members cannot change. %s", status.Summary)
	case status.Paused:
		return errors.New("the cluster is paused: run `quorate resume` first")
	}
	return nil
}

// newDurableCondition returns an Operation.isDone that waits until a desired state that matches is durable.
func newDurableCondition(matches func(cluster.DesiredState) bool) func(ReportSet) bool {
	return func(s ReportSet) bool {
		return s.clusterState() != nil && s.Reports.IsDurable(s.clusterState(), matches)
	}
}

// mergeDesired returns the newest value of each field among the agents of the cluster, which must exist. The agent that
// accepted a request may not be the authoritative one any more.
func (s ReportSet) mergeDesired() cluster.DesiredState {
	desired := s.clusterState().Desired
	for _, r := range s.Reports.InCluster(s.clusterState().Record.Identity()) {
		desired = desired.Merge(r.State.ClusterState.Desired)
	}
	return desired
}

// newSupersededError describes the request of another operator that has replaced this one.
func newSupersededError(format string, args ...any) error {
	return fmt.Errorf("this request was superseded: another command has %s meanwhile; see `quorate status`", fmt.Sprintf(format, args...))
}
