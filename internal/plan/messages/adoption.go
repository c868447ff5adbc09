package messages

import "github.com/quorate-io/quorate/internal/reason"

var adoptionMessages = map[reason.Code]string{
	reason.BeingAdopted:           "Being adopted, so nothing is healed: agents run $count of ${total:member}; $1",
	reason.NextFinishAdoption:     "next, run `quorate adopt finish`",
	reason.NextAdoptMember:        "next, run `quorate adopt member` on the machine of $1",
	reason.ProblemsDuringAdoption: "$list; a member that is lost for good goes with `etcdctl member remove`",
	reason.RejectedDuringAdoption: "the cluster is being adopted, and until `quorate adopt finish` the agents leave its members alone: finish that first; if quorum is lost for good, `quorate adopt undo` gives a member back to unmanaged etcd and its own tools",
	reason.NotAdopted:             "cluster $id was not adopted: Quorate bootstrapped it",
	reason.MemberNotAdopted:       "$1 is not adopted yet: run `quorate adopt member` on its machine",
	reason.MemberNotHealthyVoter:  "every member must be a healthy voter under an agent, and $member is not: see `quorate status`",
	reason.AdoptedUnderOtherSlot:  "$machine was adopted as $other, and is now known as $member: run `quorate adopt undo` there, and adopt it again",
	reason.AdoptHasLearner:        "member $id is a learner: promote or remove it first",
	reason.AdoptTooLarge:          "the cluster has $count members, and Quorate runs at most $total: remove some first",
	reason.AdoptUnhealthy:         "every member must be healthy, and work with this machine's settings, before one stops: $detail",
	reason.AdoptVersionDiffers:    "the member runs etcd $required and the agent would run $version, after which no rollback would be possible: give --etcd-binary an etcd 3.$count, and upgrade when the adoption is finished",
	reason.AdoptQuotaTooSmall:     "the member allows its database $needed bytes and the agent would allow $count, which could stop all writes: add `-- --quota-backend-bytes=$needed` to the agent's settings",
	reason.AdoptRecordNamesOther:  "$name names another cluster, $id: give this one a --domain of its own",
	reason.AdoptKnowsOther:        "an agent or its data directory knows of another cluster under $name: give this one a --domain and a --data-dir of its own",
	reason.AdoptOldCopy:           "$name is an old copy of member $id's data: its log ends at entry $count, and the member had reached $needed; give the directory that etcd ran on as --stock-data-dir",
	reason.AdoptionFinished:       "the adoption of this cluster is finished: run `quorate adopt reopen` first",
	reason.HandBackNoMember:       "this data directory holds no member, so there is nothing to hand back",
	reason.HandBackNotAdopted:     "cluster $id was not adopted, so there is no unmanaged etcd to hand it back to",
	reason.HandBackRolledBack:     "this disk went back in time, and lacks writes that member $id has acknowledged: hand back the later disk, or run `etcdctl member remove $id` and add an empty member",
	reason.HandBackFinished:       "the members have Quorate's peer URLs, and the agents would replace one that left: run `quorate adopt reopen` first, with every agent running",
}
