package admin

import (
	"fmt"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
)

// Scale changes the number of voters.
func (s ReportSet) Scale(size int) (Operation, error) {
	if err := s.checkCanReconfigure(); err != nil {
		return Operation{}, err
	}
	naming := s.AuthoritativeReport().Settings.Naming
	var joining, leaving []string
	for slot := range cluster.Slot(cluster.MaxSize) {
		switch _, taken := s.clusterState().Membership.InSlot(slot); {
		case taken && int(slot) >= size:
			leaving = append(leaving, naming.SlotName(slot))
		case !taken && int(slot) < size:
			joining = append(joining, naming.SlotName(slot))
		}
	}
	plan := fmt.Sprintf("Change the size of %s from %d to %d.", s.domain(), s.clusterState().Size(), size)
	if size == s.clusterState().Size() {
		plan = fmt.Sprintf("Keep the size of %s at %d, and wait until its slots are filled.", s.domain(), size)
	}
	if len(joining) > 0 {
		plan += fmt.Sprintf("\nSpares join one at a time as %s. Spares waiting now: %d.", strings.Join(joining, ", "), len(s.Status().Spares))
	}
	if len(leaving) > 0 {
		plan += fmt.Sprintf("\n%s leave one at a time. Their machines become spares, with their data moved aside.", strings.Join(leaving, ", "))
	}
	request := s.newRequest(cluster.RequestScale)
	request.Size = size
	before := s.clusterState().Desired.SizeVersion.Version
	return Operation{
		Plan: plan, Result: fmt.Sprintf("The size is %d.", size), undoCommand: fmt.Sprintf("scale %d", s.clusterState().Size()),
		request: request,
		isDone:  func(s ReportSet) bool { return s.areSlotsFilled(size) && s.clusterState().Desired.Size == size },
		checkFailure: func(s ReportSet) error {
			if desired := s.mergeDesired(); desired.SizeVersion.Version > before && desired.Size != size {
				return newSupersededError("set the size to %d", desired.Size)
			}
			return nil
		},
	}, nil
}

// Replace gives a member's slot to a spare.
func (s ReportSet) Replace(name string) (Operation, error) {
	if err := s.checkCanReconfigure(); err != nil {
		return Operation{}, err
	}
	m, err := s.findMember(name)
	if err != nil {
		return Operation{}, err
	}
	name = s.AuthoritativeReport().Settings.Naming.MemberName(m)
	keepsSlot := m.Slot != cluster.NoSlot && int(m.Slot) < s.clusterState().Size()
	op := Operation{
		Plan: fmt.Sprintf("Replace %s on %s. It stops, and is removed once the others have shown that they manage without it.\n"+
			"A spare then takes its name. The old machine keeps its data aside, and does not take %[1]s back.", name, s.clusterState().Locations[m.ID].Machine),
		Result: name + " is replaced.", undoCommand: "replace --cancel " + m.ID.String(),
	}
	if !keepsSlot {
		op.Plan, op.Result = fmt.Sprintf("Remove %s (member %s). Nothing takes its place.", name, m.ID), name+" is removed."
	}
	request := s.newRequest(cluster.RequestReplace)
	request.Member = m.ID
	op.checkFailure = s.newReplacementCheck(m.ID, name, true)
	op.request, op.isDone = request, func(s ReportSet) bool {
		if s.clusterState() == nil || !s.AuthoritativeReport().IsLeader() {
			return false
		}
		_, listed := s.clusterState().Membership.Find(m.ID)
		return !listed && s.areRecordsCorrect() && (!keepsSlot || s.isServing(m.Slot))
	}
	return op, nil
}

// CancelReplace withdraws a replacement that has not yet removed its member.
func (s ReportSet) CancelReplace(name string) (Operation, error) {
	m, err := s.findMember(name)
	if err != nil {
		return Operation{}, err
	}
	if !s.clusterState().Desired.IsReplacementRequested(m.ID) {
		return Operation{}, fmt.Errorf("no replacement of %s is pending", name)
	}
	request := s.newRequest(cluster.RequestCancelReplace)
	request.Member = m.ID
	return Operation{
		Plan: fmt.Sprintf("Withdraw the replacement of %s.", name), Result: "The replacement is withdrawn.",
		request:      request,
		isDone:       newDurableCondition(func(i cluster.DesiredState) bool { return !i.IsReplacementRequested(m.ID) }),
		checkFailure: s.newReplacementCheck(m.ID, name, false),
	}, nil
}

// newReplacementCheck returns an Operation.checkFailure that detects the opposite request for a member that is still listed.
func (s ReportSet) newReplacementCheck(member cluster.ID, name string, isRequested bool) func(ReportSet) error {
	before := s.clusterState().Desired.ReplaceVersion.Version
	return func(s ReportSet) error {
		_, isListed := s.clusterState().Membership.Find(member)
		switch desired := s.mergeDesired(); {
		case !isListed || desired.ReplaceVersion.Version <= before || desired.IsReplacementRequested(member) == isRequested:
			return nil
		case isRequested:
			return newSupersededError("canceled the replacement of %s", name)
		}
		return newSupersededError("requested the replacement of %s again", name)
	}
}

// Pause stops or resumes changes of membership.
func (s ReportSet) Pause(paused bool) (Operation, error) {
	if s.clusterState() == nil {
		return Operation{}, fmt.Errorf("there is no cluster yet. %s", s.Status().Summary)
	}
	op := Operation{Plan: fmt.Sprintf("Resume %s: members may be added, promoted and removed again.", s.domain()), Result: "Resumed.", undoCommand: "pause"}
	request := s.newRequest(cluster.RequestResume)
	if paused {
		op = Operation{Plan: fmt.Sprintf("Pause %s: no member is added, promoted or removed, whatever fails.\nMembers still restart, and DNS still follows them.", s.domain()), Result: "Paused.", undoCommand: "resume"}
		request.Kind = cluster.RequestPause
	}
	op.request, op.isDone = request, newDurableCondition(func(i cluster.DesiredState) bool { return i.Paused == paused })
	before := s.clusterState().Desired.PauseVersion.Version
	op.checkFailure = func(s ReportSet) error {
		if desired := s.mergeDesired(); desired.PauseVersion.Version > before && desired.Paused != paused {
			return newSupersededError("run `quorate %s`", op.undoCommand)
		}
		return nil
	}
	return op, nil
}
