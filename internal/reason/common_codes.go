package reason

// Reasons that combine or wrap other reasons.
const (
	Sequence         Code = "sequence"
	List             Code = "list"
	WithDetail       Code = "with-detail"
	ExternalError    Code = "external-error"
	OnMachine        Code = "on-machine"
	AgentUnreachable Code = "agent-unreachable"
	InternalError    Code = "internal-error"
	CannotSave       Code = "cannot-save"
	UnknownData      Code = "unknown-data"
	AgentOutdated    Code = "agent-outdated"
	AcceptedRequest  Code = "accepted-request"
	UnknownRequest   Code = "unknown-request"
	WrongGeneration  Code = "wrong-generation"
	WrongCluster     Code = "wrong-cluster"
	ClusterExists    Code = "cluster-exists"
	AgentNotMember   Code = "agent-not-member"
)
