package messages

import "github.com/quorate-io/quorate/internal/reason"

var commonMessages = map[reason.Code]string{
	reason.Sequence:         "$sequence",
	reason.List:             "$list",
	reason.WithDetail:       "$1 ($2)",
	reason.ExternalError:    "$detail",
	reason.OnMachine:        "$machine: $1",
	reason.AgentUnreachable: "$detail",
	reason.InternalError:    "The agent makes no more decisions after an internal error ($detail), and leaves etcd as it is: restart the agent, and report this with its log",
	reason.CannotSave:       "Cannot write to the data directory: $1",
	reason.UnknownData:      "The data directory has etcd data that this agent did not put there, or cannot read: check it, and move it away if it is not needed",
	reason.AgentOutdated:    "the agent on $machine runs an earlier release of Quorate: upgrade it",
	reason.AcceptedRequest:  "An operator requested $name",
	reason.UnknownRequest:   "this agent does not know the request \"$name\": use the same release of Quorate for the command and the agent",
	reason.WrongGeneration:  "the request is for generation $generation, and this agent is in generation $count: run the command again",
	reason.WrongCluster:     "this agent is in another cluster, $id: run the command again",
	reason.ClusterExists:    "cluster $id already exists; if it is lost, run `quorate recover` or `quorate restore`, or to start again empty, `quorate reset`",
	reason.AgentNotMember:   "this agent is not a member of a cluster: see `quorate status`",
}
