package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/internal/recovery"
)

// requestTimeout allows for an agent that is stopping its etcd. It does not apply to staging.
const requestTimeout = 6 * time.Second

// checkChange asks every participant whether it would prepare ch.
func (c *Client) checkChange(ctx context.Context, ch *change) error {
	var requests errgroup.Group
	for _, request := range ch.coordinator.DryRunRequests() {
		requests.Go(func() error {
			failure := c.callAgent(ctx, request, ch.source).Failure
			if !failure.IsSet() || failure.Has(reason.TakeoverPending) {
				return nil
			}
			return messages.AsError(reason.OnMachine.With(reason.Args{Machine: request.Agent.Addr().String()}, failure))
		})
	}
	return requests.Wait()
}

// runChange transports the coordinator's requests until ch has committed or failed. When ctx is done, it cancels ch and
// continues, so that the agents are told and a commit that was already sent is still reported.
func (c *Client) runChange(ctx context.Context, ch *change, progress func(string)) error {
	callCtx, stopCalls := context.WithCancel(context.WithoutCancel(ctx))
	defer stopCalls()
	responses := make(chan recovery.AgentResponse)
	dispatch := func(requests []recovery.AgentRequest) {
		for _, request := range requests {
			go func() {
				if !sleepContext(callCtx, request.Delay) {
					return
				}
				select {
				case responses <- c.callAgent(callCtx, request, ch.source):
				case <-callCtx.Done():
				}
			}()
		}
	}
	coordinator, interrupted, lastProgress := ch.coordinator, ctx.Done(), ""
	dispatch(coordinator.Start())
	for coordinator.Phase() != recovery.Committed && coordinator.Phase() != recovery.Failed {
		select {
		case <-interrupted:
			interrupted = nil
			dispatch(coordinator.Cancel(reason.Interrupted.New()))
		case response := <-responses:
			// An interrupt takes precedence over a response that would lead to the commit.
			if ctx.Err() != nil {
				dispatch(coordinator.Cancel(reason.Interrupted.New()))
			}
			dispatch(coordinator.Step(time.Now(), response))
		}
		if text := messages.Render(coordinator.Progress()); text != lastProgress {
			lastProgress = text
			progress(text)
		}
	}
	err := messages.AsError(coordinator.Failure())
	if coordinator.Failure().Has(reason.Interrupted) && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w; a large database may need a longer --timeout", err)
	}
	return err
}

func (c *Client) callAgent(ctx context.Context, request recovery.AgentRequest, source Source) recovery.AgentResponse {
	response, addr := recovery.AgentResponse{Request: request}, request.Agent.String()
	boundedCtx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var err error
	switch request.Call {
	case recovery.CallAdmin:
		err = c.api.SendRequest(boundedCtx, addr, request.Admin)
	case recovery.CallReport:
		response.Report, _, err = c.api.FetchReport(boundedCtx, addr, nil)
	case recovery.CallCandidates:
		response.Candidates, err = c.api.FetchRecoveryCandidates(boundedCtx, addr)
	case recovery.CallStage:
		response.Image, err = c.stageImage(ctx, addr, request.Stage, source)
	}
	if err != nil {
		response.Failure = api.FailureReason(err)
	}
	return response
}

// stageImage sends the secret key and the backup's content only to the agent that reads the source.
func (c *Client) stageImage(ctx context.Context, addr string, request cluster.StageRequest, source Source) (cluster.RestoreImage, error) {
	if request.CopyFrom.IsValid() {
		return c.api.Stage(ctx, addr, request, nil)
	}
	request.Identities = source.Identities
	var upload io.Reader
	if source.Open != nil {
		content, err := source.Open(ctx)
		if err != nil {
			return cluster.RestoreImage{}, messages.AsError(reason.External(err.Error()))
		}
		defer content.Close()
		upload = content
	}
	return c.api.Stage(ctx, addr, request, upload)
}
