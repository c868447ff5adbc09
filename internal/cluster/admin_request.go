package cluster

// RequestKind is the type of an AdminRequest.
type RequestKind string

// The request kinds.
const (
	RequestScale          RequestKind = "scale"
	RequestReplace        RequestKind = "replace"
	RequestCancelReplace  RequestKind = "cancel-replace"
	RequestPause          RequestKind = "pause"
	RequestResume         RequestKind = "resume"
	RequestRollingRestart RequestKind = "round"
	RequestBootstrap      RequestKind = "found"
	RequestFinishAdoption RequestKind = "finish-adoption"
	RequestReopenAdoption RequestKind = "reopen-adoption"

	// RequestEviction makes the receiving member ask the leader's agent for a permit with PurposeEvictPod.
	RequestEviction RequestKind = "evict"

	// The steps of a Change.
	RequestPrepare RequestKind = "prepare-change"
	RequestRenew   RequestKind = "renew-change"
	RequestReserve RequestKind = "reserve-change"
	RequestCommit  RequestKind = "commit-change"
	RequestCancel  RequestKind = "cancel-change"
)

// AdminRequest is an operator's command to an agent.
type AdminRequest struct {
	Kind RequestKind `json:"kind"`
	// Generation and ClusterID are those that the operator observed, so that a delayed or repeated request cannot
	// affect another cluster. A ClusterID of zero is not compared.
	Generation     Generation     `json:"generation"`
	ClusterID      ID             `json:"clusterID,omitempty"`
	Size           int            `json:"size,omitempty"`
	Member         ID             `json:"member,omitempty"`
	RollingRestart RollingRestart `json:"round,omitzero"`
	// Change is set in the steps of a Change.
	Change *Change `json:"change,omitempty"`
	// DryRun only checks whether the agent would accept the request.
	DryRun bool `json:"dryRun,omitempty"`
}
