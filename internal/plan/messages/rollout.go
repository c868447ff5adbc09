package messages

import "github.com/quorate-io/quorate/internal/reason"

var rolloutMessages = map[reason.Code]string{
	reason.ReplacingFailedPod:     "Replacing $member, which was created from an earlier spec and is out of service",
	reason.ReplacingPermittedPod:  "Replacing $member, which was created from an earlier spec and holds the disruption permit",
	reason.ReplacingWithoutPermit: "Replacing $member, which was created from an earlier spec; its agent or the leader's is too old for a disruption permit",
	reason.AwaitingEvictionPermit: "$member is replaced once it holds the disruption permit",
	reason.RolloutPaused:          "Changes wait until spec.paused is false",
	reason.RolloutAwaitsHealth:    "The next Pod is replaced once every voter is in service",
	reason.RolloutWouldLoseData:   "Replacing the only Pod would lose its ephemeral data: scale to 3 first, or revert the change",
}
