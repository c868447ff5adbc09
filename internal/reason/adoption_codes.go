package reason

// Reasons about the adoption of an unmanaged cluster.
const (
	BeingAdopted           Code = "being-adopted"
	NextFinishAdoption     Code = "next-finish-adoption"
	NextAdoptMember        Code = "next-adopt-member"
	ProblemsDuringAdoption Code = "problems-during-adoption"
	RejectedDuringAdoption Code = "rejected-during-adoption"
	NotAdopted             Code = "not-adopted"
	MemberNotAdopted       Code = "member-not-adopted"
	MemberNotHealthyVoter  Code = "member-not-healthy-voter"
	AdoptedUnderOtherSlot  Code = "adopted-under-other-slot"
	AdoptHasLearner        Code = "adopt-has-learner"
	AdoptTooLarge          Code = "adopt-too-large"
	AdoptUnhealthy         Code = "adopt-unhealthy"
	AdoptVersionDiffers    Code = "adopt-version-differs"
	AdoptQuotaTooSmall     Code = "adopt-quota-too-small"
	AdoptRecordNamesOther  Code = "adopt-record-names-other"
	AdoptKnowsOther        Code = "adopt-knows-other"
	AdoptOldCopy           Code = "adopt-old-copy"
	AdoptionFinished       Code = "adoption-finished"
	HandBackNoMember       Code = "hand-back-no-member"
	HandBackNotAdopted     Code = "hand-back-not-adopted"
	HandBackRolledBack     Code = "hand-back-rolled-back"
	HandBackFinished       Code = "hand-back-finished"
)
