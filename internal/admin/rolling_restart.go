package admin

import (
	"errors"
	"fmt"
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/reason"
)

// Restart starts each member's etcd anew, one at a time. Each reads its binary and its CA bundles again.
func (s ReportSet) Restart() (Operation, error) {
	return s.planRollingRestart(cluster.RollingRestart{}, Operation{
		Plan: "Restart etcd on each member of " + s.domain(), Result: "Every member has restarted.", undoCommand: "restart --cancel",
	})
}

// Defragment gives each member's free space back to its disk, one member at a time.
func (s ReportSet) Defragment() (Operation, error) {
	return s.planRollingRestart(cluster.RollingRestart{Defragment: true}, Operation{
		Plan: "Defragment each member of " + s.domain(), Result: "Every member is defragmented.", undoCommand: "defrag --cancel",
	})
}

func (s ReportSet) planRollingRestart(rolling cluster.RollingRestart, op Operation) (Operation, error) {
	if err := s.checkCanReconfigure(); err != nil {
		return Operation{}, err
	}
	voters := s.clusterState().Membership.Voters()
	op.Plan += ", one at a time and the leader last.\nEach is out of service meanwhile. The round stops at the first that does not come back."
	if current := s.clusterState().Desired.RollingRestart; len(current.Runs) > 0 {
		op.Plan += fmt.Sprintf("\nThis takes the place of the %s that is under way, and begins again with the first member.", describeRollingRestart(current))
	}
	if len(voters) == 1 {
		op.Plan += "\nThere is only one voter, so clients get NO SERVICE until it is back."
	}
	for _, m := range voters {
		r := s.findMemberReport(m.ID)
		if r == nil {
			continue // The leader's agent rejects the request, unless Quorate does not manage this member.
		}
		rolling.Runs = append(rolling.Runs, r.Run())
		if next := r.Maintenance.Next; next != "" && next != r.Etcd.Version {
			op.Plan += fmt.Sprintf("\n%s moves from etcd %s to %s.", r.Settings.Naming.MemberName(m), r.Etcd.Version, next)
		}
	}
	request, before := s.newRequest(cluster.RequestRollingRestart), s.clusterState().Desired.RollingRestartVersion.Version
	request.RollingRestart = rolling
	op.request = request
	op.checkFailure = func(s ReportSet) error {
		if desired := s.mergeDesired(); desired.RollingRestartVersion.Version > before {
			return checkRollingRestart(rolling, desired.RollingRestart)
		}
		return nil
	}
	// One version of the field starts the rolling restart, and the next ends it.
	isOver := func(s ReportSet) bool {
		return s.clusterState() != nil && s.clusterState().Desired.RollingRestartVersion.Version > before && len(s.clusterState().Desired.RollingRestart.Runs) == 0
	}
	op.isDone = func(s ReportSet) bool {
		return isOver(s) && s.AuthoritativeReport().IsLeader() && !slices.ContainsFunc(s.Reports, func(r *cluster.Report) bool { return rolling.Includes(r.Run()) })
	}
	return op, nil
}

// checkRollingRestart returns an error if current shows that requested was aborted or superseded.
func checkRollingRestart(requested, current cluster.RollingRestart) error {
	hasOtherRun := slices.ContainsFunc(current.Runs, func(run cluster.Run) bool { return !requested.Includes(run) })
	switch {
	case len(current.Runs) == 0 && current.Halted != "":
		cause := reason.First(current.HaltCause, reason.External(current.Halted))
		return fmt.Errorf("the round was stopped, and no other member is touched: %w", messages.AsError(cause))
	case hasOtherRun, len(current.Runs) > 0 && current.Defragment != requested.Defragment:
		return newSupersededError("started a %s", describeRollingRestart(current))
	}
	return nil
}

// CancelRollingRestart permits no further member to restart or defragment.
func (s ReportSet) CancelRollingRestart() (Operation, error) {
	if s.clusterState() == nil || len(s.clusterState().Desired.RollingRestart.Runs) == 0 {
		return Operation{}, errors.New("no round is under way")
	}
	request, name := s.newRequest(cluster.RequestRollingRestart), describeRollingRestart(s.clusterState().Desired.RollingRestart)
	before := s.clusterState().Desired.RollingRestartVersion.Version
	return Operation{
		Plan: "Call off the " + name + ". A member that has begun its turn finishes it.", Result: "The " + name + " is called off.",
		request: request,
		isDone:  newDurableCondition(func(i cluster.DesiredState) bool { return len(i.RollingRestart.Runs) == 0 }),
		checkFailure: func(s ReportSet) error {
			if desired := s.mergeDesired(); desired.RollingRestartVersion.Version > before && len(desired.RollingRestart.Runs) > 0 {
				return newSupersededError("started a %s", describeRollingRestart(desired.RollingRestart))
			}
			return nil
		},
	}, nil
}

func describeRollingRestart(rolling cluster.RollingRestart) string {
	if rolling.Defragment {
		return "defragmentation"
	}
	return "restart"
}
