package plan

import (
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/diagnose"
	"github.com/quorate-io/quorate/internal/plan/generation"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/spares"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/reason"
)

// decide returns what the agent does now.
func (n *Node) decide() step.Decision {
	v := n.v
	d := n.decideByPhase()
	if d.Step == nil && n.participant.ShouldDiscardImage() {
		d.Step = step.DiscardImage{Token: v.Image.Token}
	}
	if _, stores := step.StoredState(d.Step); stores && !v.CanSave() {
		return step.Wait(reason.CannotSave.New(reason.External(v.DiskError)))
	}
	if _, writes := d.Step.(step.WriteZone); writes && n.isZoneBusy {
		return step.Wait(reason.AwaitingProvider.New())
	}
	return d
}

func (n *Node) decideByPhase() step.Decision {
	v := n.v
	switch successor, phase := generation.FindSuccessor(v), v.State.Phase(); {
	case v.Stopping:
		return n.member.ShutDown()
	case successor != nil:
		return generation.Enter(v, successor)
	case phase == cluster.Assigned:
		return n.decideAsMember()
	case !v.Data.IsEmpty():
		return step.Wait(reason.UnknownData.New())
	case phase == cluster.Spare:
		return n.decideAsSpare()
	case n.participant.Pending() != nil:
		// A bootstrap that committed now would have another lineage than the Change, and neither would replace the other.
		return step.Wait(reason.ChangeInProgress.New())
	}
	return n.bootstrap.Decide()
}

func (n *Node) decideAsSpare() step.Decision {
	v := n.v
	if r := observe.FindServingForeignCluster(v); r != nil && n.participant.Pending() == nil {
		args := reason.Args{ID: r.State.Identity().ClusterID.String(), Generation: uint64(r.State.Generation), Count: int(v.State.Generation)}
		return step.Do(step.Save{State: v.State.Reinitialize(v.NewDiskID(), r.State.ClusterState)}, reason.SwitchingCluster.With(args))
	}
	return n.spare.Decide()
}

func (n *Node) decideAsMember() step.Decision {
	d, isDecided := n.member.Decide()
	if isDecided {
		return d
	}
	if n.v.Self.IsLeader() {
		d = n.decideAsLeader()
		// Whatever else the leader waits for must not hide that no client can write.
		if alarm := n.alarms.Explain(); d.Step == nil && alarm.IsSet() && d.Reason.Code != alarm.Code {
			d.Reason = reason.Meanwhile.New(d.Reason, alarm)
		}
	} else {
		d = n.member.Follow()
	}
	if d.Step == nil {
		d.Step = n.member.NextCounter()
	}
	return d
}

// decideAsLeader is for the agent of the etcd leader, the only one that changes membership or grants a permit.
func (n *Node) decideAsLeader() step.Decision {
	v := n.v
	explainer := diagnose.Explainer{View: v, Detector: n.detector, Pool: n.pool, Alarms: n.alarms}
	if d, isDecided := n.takeover.Decide(); isDecided {
		return d
	}
	if v.Desired().Adoption.IsOpen() {
		if d, isDecided := n.reconfig.DecidePeerURLs(); isDecided {
			return d
		}
		return step.Wait(explainer.ExplainAdoption())
	}
	for _, decide := range []func() (step.Decision, bool){n.reconfig.FollowPlatform, n.decideAlarms, n.reconfig.Decide, n.decideMaintenance} {
		if d, isDecided := decide(); isDecided {
			return d
		}
	}
	// Only the leader's agent publishes.
	publisher, found := spares.SelectLeader(v, func(m cluster.Member) bool {
		r := v.MemberReport(m.ID)
		return r != nil && r.Settings.Publishes
	})
	if found && !v.Config.Publishes && n.verifier.IsReady() {
		return step.Do(step.MoveLeader{From: v.State.Member(), To: publisher.ID}, reason.TransferringToPublisher.With(reason.Args{Member: v.Name(publisher)}))
	}
	return explainer.ExplainCluster()
}

// decideAlarms does not interrupt a removal, because any other decision would let the stopped member run again.
func (n *Node) decideAlarms() (step.Decision, bool) {
	if n.reconfig.IsStoppingMember() {
		return step.Decision{}, false
	}
	return n.alarms.Decide()
}

func (n *Node) decideMaintenance() (step.Decision, bool) {
	d, isDecided := n.scheduler.Decide()
	// Only a single voter is granted a permit while it leads.
	if d.Permit != nil && d.Permit.Member == n.v.State.Member() {
		return n.member.UsePermit(*d.Permit), true
	}
	return d, isDecided
}
