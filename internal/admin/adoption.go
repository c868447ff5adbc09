package admin

import (
	"errors"
	"fmt"

	"github.com/quorate-io/quorate/internal/cluster"
)

// FinishAdoption makes an adopted cluster like any other.
func (s ReportSet) FinishAdoption() (Operation, error) {
	return s.planAdoption(cluster.RequestFinishAdoption, Operation{
		Plan: fmt.Sprintf("Finish the adoption of %s. One at a time, each member's peer URL becomes its slot's name; none restarts.\n"+
			"From then on the agents publish every record, and replace members that fail.", s.domain()),
		Result: "The adoption is finished.", undoCommand: "adopt reopen",
	})
}

// ReopenAdoption makes the cluster one that unmanaged members can be part of again.
func (s ReportSet) ReopenAdoption() (Operation, error) {
	op := Operation{
		Plan: fmt.Sprintf("Reopen the adoption of %s. One at a time, each member gets back the peer URL that it came with, or its machine's address.\n"+
			"From then on the agents replace no member, whatever fails.", s.domain()),
		Result: "The adoption is open again. Hand each member back with `quorate adopt undo` on its machine.", undoCommand: "adopt finish",
	}
	if trust := s.AuthoritativeReport().Trust; trust != nil && !trust.Shared {
		op.Plan += "\nThe members' CA has changed since. Before you hand one back, undo that with `quorate rotate-ca`, or give unmanaged etcd new certificates."
	}
	return s.planAdoption(cluster.RequestReopenAdoption, op)
}

func (s ReportSet) planAdoption(kind cluster.RequestKind, op Operation) (Operation, error) {
	if err := s.checkCanReconfigure(); err != nil {
		return Operation{}, err
	}
	finished := kind == cluster.RequestFinishAdoption
	// An --etcd-binary is about to look the names up, and a resolver would remember one as missing.
	if finished && s.clusterState().Desired.Adoption.IsOpen() && !s.areRecordsCorrect() {
		return Operation{}, errors.New("the members' names are not published yet: see `quorate status`")
	}
	op.request, op.isCheckedByAll = s.newRequest(kind), true
	before := s.clusterState().Desired.AdoptionVersion.Version
	op.checkFailure = func(s ReportSet) error {
		switch desired := s.mergeDesired(); {
		case desired.AdoptionVersion.Version <= before || desired.Adoption.IsOpen() != finished:
			return nil
		case finished:
			return newSupersededError("reopened the adoption")
		}
		return newSupersededError("finished the adoption")
	}
	op.isDone = func(s ReportSet) bool {
		if s.clusterState() == nil || !s.AuthoritativeReport().IsLeader() || !s.areRecordsCorrect() {
			return false
		}
		// Each machine decides from its own disk whether it may be handed back.
		for _, m := range s.clusterState().Membership.Members {
			r := s.findMemberReport(m.ID)
			if r == nil || r.State.ClusterState.Desired.Adoption.IsOpen() == finished || len(r.State.ClusterState.MembersWithStaleURLs(r.Settings.Naming)) > 0 {
				return false
			}
		}
		return true
	}
	return op, nil
}
