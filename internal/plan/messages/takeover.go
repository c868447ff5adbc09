package messages

import "github.com/quorate-io/quorate/internal/reason"

var takeoverMessages = map[reason.Code]string{
	reason.RecordName:             "$name $other",
	reason.Publishing:             "Publishing $list",
	reason.RecordNamesOther:       "$name names another cluster, $id: give this one its own --domain, or delete that record if its cluster is gone",
	reason.TakeoverPending:        "Waiting up to $duration for cluster $id to show that it is alive, before taking over its DNS names and backups",
	reason.TakeoverRejected:       "cluster $id is alive on machines that cannot be reached from here, and has rejected the takeover of its DNS names and backups",
	reason.TakeoverUnverifiable:   "it cannot be checked whether the cluster is alive on machines that cannot be reached from here: $1",
	reason.ChannelNotConfigured:   "it polls the $name channel, which this agent does not have; give it the same --dns and --backup",
	reason.NoOwnerDocument:        "it has published no owner document, as an earlier release of Quorate does not",
	reason.OwnedByLaterGeneration: "generation $generation has replaced this cluster",
	reason.ChangeFailsTakeover:    "$1; for a drill, run `quorate restore --isolated`; otherwise stop that cluster, or add $name",
	reason.OwnedByOtherMachines:   "this cluster writes no DNS records or backups, because they belong to other machines: $1; if these machines are copies, stop them; if those machines are gone for good, run `quorate recover --force`",
	reason.RejectedTakeover:       "$machine, which this cluster cannot reach, asked to take over its DNS names and backups, and was rejected; if that is a drill or a clone, use `quorate restore --isolated` there",
	reason.CheckingStoreOwner:     "the leader's agent has not yet confirmed that this cluster owns the backup store: try again",
	reason.ClearingRejection:      "Resuming DNS records and backups: no other machines own them any more",
}
