package admin

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/recovery"
)

// planTimeout bounds the wait for agents that are still starting.
const planTimeout = 10 * time.Second

// planBasis is the facts to which an operator's confirmation applies.
type planBasis struct {
	identity  cluster.Identity
	hasLeader bool
	desired   cluster.DesiredState
	members   []memberBasis
	change    changeBasis
}

type memberBasis struct {
	id      cluster.ID
	machine cluster.Machine
	// nextVersion is the etcd version that a restart would start.
	nextVersion string
}

// Plan collects the reports and returns the operation that prepare makes of them, with the cluster ID and the machines
// in its Plan. If clusterID is not zero, it rejects any other cluster. It retries while the agents are starting.
func (c *Client) Plan(ctx context.Context, clusterID cluster.ID, prepare func(ReportSet) (Operation, error)) (ReportSet, Operation, error) {
	for deadline := time.Now().Add(planTimeout); ; {
		s, err := c.CollectClusterReports(ctx, clusterID)
		if err != nil {
			return s, Operation{}, err
		}
		op, err := prepare(s)
		if err == nil {
			op.Plan, op.basis = s.DescribeTarget()+"\n"+op.Plan, s.computeBasis(op)
			return s, op, nil
		}
		blocker, _ := errors.AsType[messages.Error](err)
		if !recovery.IsRetryable(blocker.Reason) || time.Now().After(deadline) || !sleepContext(ctx, pollInterval) {
			return s, Operation{}, err
		}
	}
}

// HasSameBasis reports whether op and other, which Client.Plan returned for one command, have the same effect.
func (op Operation) HasSameBasis(other Operation) bool {
	return reflect.DeepEqual(op.basis, other.basis)
}

func (s ReportSet) computeBasis(op Operation) planBasis {
	authoritative := s.AuthoritativeReport()
	basis := planBasis{identity: authoritative.State.Identity(), hasLeader: authoritative.HasLeader()}
	if op.change != nil {
		basis.change = op.change.computeBasis()
	}
	state := s.clusterState()
	if state == nil {
		return basis
	}
	basis.desired = state.Desired
	for _, m := range state.Membership.Members {
		member := memberBasis{id: m.ID, machine: state.Locations[m.ID].Machine}
		if r := s.findMemberReport(m.ID); r != nil {
			member.nextVersion = r.Maintenance.Next
		}
		basis.members = append(basis.members, member)
	}
	return basis
}

// DescribeTarget returns one line that names the cluster ID and the machines that a command acts on.
func (s ReportSet) DescribeTarget() string {
	identity := s.AuthoritativeReport().State.Identity()
	var machines []string
	for _, r := range s.Reports {
		switch {
		case r.IsAssigned() && r.State.Identity().RelationTo(identity) == cluster.Foreign:
			continue
		case r.Machine.Agent.Port() == cluster.DefaultPorts.Agent:
			machines = append(machines, r.Machine.String())
		default:
			machines = append(machines, r.Machine.Agent.String())
		}
	}
	name := s.domain()
	if service := s.AuthoritativeReport().Settings.Naming.Service; service != "" {
		name += "/" + service
	}
	if identity.IsZero() {
		return fmt.Sprintf("Target: %s, with no cluster, on %s.", name, strings.Join(machines, ", "))
	}
	return fmt.Sprintf("Target: cluster %s of %s, generation %d, on %s.", identity.ClusterID, name, identity.Generation, strings.Join(machines, ", "))
}
