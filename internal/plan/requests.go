package plan

import (
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/adoption"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/reason"
)

// handleRequest accepts or rejects an operator's request. A request holds once its step, if any, has succeeded.
func (n *Node) handleRequest(event AdminRequest) []Effect {
	d, rejection := n.decideRequest(event.Request)
	rejection = reason.First(rejection, reason.External(event.LocalFailure))
	if rejection.IsSet() || event.Request.DryRun || d.Step == nil {
		return []Effect{Reply{rejection}}
	}
	return []Effect{n.execute(d, func(outcome step.Outcome) []Effect { return []Effect{Reply{reason.External(outcome.Failure)}} })}
}

func (n *Node) decideRequest(request cluster.AdminRequest) (step.Decision, reason.Reason) {
	v := n.v
	if rejection := adoption.CheckRequest(v, request.Kind); rejection.IsSet() {
		return step.Decision{}, rejection
	}
	if request.Change != nil {
		return n.handleChangeRequest(request)
	}
	switch own := v.State.Identity(); {
	case request.Generation != v.State.Generation:
		return step.Decision{}, reason.WrongGeneration.With(reason.Args{Generation: uint64(request.Generation), Count: int(v.State.Generation)})
	case request.ClusterID != 0 && request.ClusterID != own.ClusterID:
		return step.Decision{}, reason.WrongCluster.With(reason.Args{ID: own.ClusterID.String()})
	case request.Kind == cluster.RequestBootstrap && !own.IsZero():
		return step.Decision{}, reason.ClusterExists.With(reason.Args{ID: own.ClusterID.String()})
	case request.Kind == cluster.RequestBootstrap:
		if !request.DryRun {
			n.bootstrap.Allow()
		}
		return step.Decision{}, reason.None
	case !v.Self.IsAssigned():
		return step.Decision{}, reason.AgentNotMember.New()
	case request.Kind == cluster.RequestEviction:
		if !request.DryRun {
			n.permits.RequestEviction()
		}
		return step.Decision{}, reason.None
	}
	desired, rejection := n.changeDesired(request)
	return step.Do(step.Save{State: v.State.WithDesired(desired)}, reason.AcceptedRequest.With(reason.Args{Name: string(request.Kind)})), rejection
}

func (n *Node) handleChangeRequest(request cluster.AdminRequest) (step.Decision, reason.Reason) {
	switch request.Kind {
	case cluster.RequestPrepare:
		// The record decides whether the Change can commit, and a follower's read of it may be old.
		n.publisher.MarkStale()
	case cluster.RequestRenew, cluster.RequestReserve, cluster.RequestCommit, cluster.RequestCancel:
	default:
		return step.Decision{}, reason.UnknownRequest.With(reason.Args{Name: string(request.Kind)})
	}
	return n.participant.HandleRequest(request, n.takeover.FindCommitBlocker())
}

func (n *Node) changeDesired(request cluster.AdminRequest) (cluster.DesiredState, reason.Reason) {
	switch request.Kind {
	case cluster.RequestPause, cluster.RequestResume:
		return n.reconfig.SetPaused(request.Kind == cluster.RequestPause)
	case cluster.RequestScale:
		return n.reconfig.SetSize(request.Size)
	case cluster.RequestReplace:
		return n.reconfig.RequestReplacement(request.Member)
	case cluster.RequestCancelReplace:
		return n.reconfig.CancelReplacement(request.Member), reason.None
	case cluster.RequestRollingRestart:
		return n.scheduler.RequestRollingRestart(request.RollingRestart)
	case cluster.RequestFinishAdoption, cluster.RequestReopenAdoption:
		return adoption.SetFinished(n.v, request.Kind == cluster.RequestFinishAdoption)
	default:
		return n.v.Desired(), reason.UnknownRequest.With(reason.Args{Name: string(request.Kind)})
	}
}
