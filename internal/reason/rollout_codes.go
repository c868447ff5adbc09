package reason

// Reasons for the replacement of Kubernetes Pods.
const (
	ReplacingFailedPod     Code = "replacing-failed-pod"
	ReplacingPermittedPod  Code = "replacing-permitted-pod"
	ReplacingWithoutPermit Code = "replacing-without-permit"
	AwaitingEvictionPermit Code = "awaiting-eviction-permit"
	RolloutPaused          Code = "rollout-paused"
	RolloutAwaitsHealth    Code = "rollout-awaits-health"
	RolloutWouldLoseData   Code = "rollout-would-lose-data"
)
