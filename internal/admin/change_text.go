package admin

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/plan/version"
	"github.com/quorate-io/quorate/internal/recovery"
)

func formatTime(t time.Time) string { return t.UTC().Format(time.DateTime + " MST") }

// describeChange returns the text of plan. source is the backup of a restore.
func (s ReportSet) describeChange(plan *recovery.Plan, source cluster.Backup) string {
	var lines []string
	switch plan.Change.Source {
	case cluster.SourceBackup:
		lines = describeRestore(plan, source)
	case cluster.SourceLocalData:
		lines = describeRecovery(plan)
	case cluster.SourceEmpty:
		lines = describeReset(plan)
	}
	next := plan.Change.Next
	lines = append(lines, fmt.Sprintf("It becomes generation %d, with a new cluster ID. Revisions jump ahead, so watchers list again.", next.Generation),
		"Every agent stops its etcd and quarantines its data.")
	committer := plan.Participants.At(plan.Change.Committer)
	for _, r := range plan.Participants {
		if blocker := version.CheckFollower(committer, r); blocker.IsSet() {
			lines = append(lines, fmt.Sprintf("%s cannot join, as %s.", r.Machine, messages.Render(blocker)))
		}
	}
	if next.Isolated {
		return strings.Join(append(lines, "It is ISOLATED: it never writes DNS records or backups, and stops no member of the cluster that the data came from."), "\n")
	}
	if unreachable := s.UnreachableMachines(); len(unreachable) > 0 {
		lines = append(lines, fmt.Sprintf("No answer from %s. Members that still run there may take writes until they hear of generation %d, and those are LOST too.",
			strings.Join(unreachable, ", "), next.Generation))
	}
	return strings.Join(append(lines, describeTakeoverCheck(plan, committer)...), "\n")
}

func describeTakeoverCheck(plan *recovery.Plan, committer *cluster.Report) []string {
	switch hasChannel := committer.Settings.Publishes || committer.Settings.BacksUp; {
	case hasChannel && plan.Change.Abandons != 0:
		return []string{fmt.Sprintf("The DNS names and backups are taken over even if cluster %s shows that it is alive on other machines.", plan.Change.Abandons)}
	case plan.Target.HasLeader():
		return nil
	case !hasChannel:
		return []string{"The agents have neither --dns nor --backup, so no check is possible of whether the cluster is alive on machines that they cannot reach."}
	}
	return []string{"If the cluster shows that it is alive on machines that these cannot reach, nothing is changed."}
}

func describeRestore(plan *recovery.Plan, source cluster.Backup) []string {
	first := fmt.Sprintf("Restore %s from %s", plan.Target.Settings.Naming.Domain, source.Name)
	if !source.TakenAt.IsZero() {
		first += fmt.Sprintf(",\nwhich was taken at %s, at revision %d of generation %d", formatTime(source.TakenAt), source.Revision, source.Generation)
	}
	lines := []string{first + "."}
	if !plan.Change.Next.Isolated || !plan.Change.Replaces.IsZero() {
		lines = append(lines, "Every write since that backup is LOST.")
	}
	if latest := plan.LatestBackup; latest != nil && latest.HasLaterDataThan(source) {
		lines = append(lines, fmt.Sprintf("There is a later backup, %s.", latest.Name))
	}
	if r := plan.Participants.Find(hasIntactData); r != nil && !plan.Target.HasLeader() {
		lines = append(lines, fmt.Sprintf("%s still has data, which may be newer: `quorate recover` would keep that.", r.Machine))
	}
	return lines
}

func hasIntactData(r *cluster.Report) bool { return r.Data == cluster.DataWritten && !r.HasDataLoss() }

func describeReset(plan *recovery.Plan) []string {
	lines := []string{fmt.Sprintf("Give up generation %d of %s and create an EMPTY cluster as generation %d. Clients will find no keys.",
		plan.Target.State.Generation, plan.Target.Settings.Naming.Domain, plan.Change.Next.Generation)}
	if r := plan.Participants.Find(hasIntactData); r != nil && !plan.Target.HasLeader() {
		lines = append(lines, fmt.Sprintf("%s still has data: `quorate recover` would keep that.", r.Machine))
	}
	if latest := plan.LatestBackup; latest != nil {
		lines = append(lines, fmt.Sprintf("There is a backup from %s: `quorate restore %s` would bring that back.", formatTime(latest.TakenAt), latest.Name))
	}
	return lines
}

func describeRecovery(plan *recovery.Plan) []string {
	chosen := plan.Chosen
	lines := []string{fmt.Sprintf("Rebuild %s from %s, with every write in its log.", plan.Target.Settings.Naming.Domain, messages.Render(chosen.Describe()))}
	if !plan.Target.HasLeader() {
		for _, c := range plan.Candidates {
			lines = append(lines, fmt.Sprintf("  %s: up to entry %d of term %d", messages.Render(c.Describe()), c.Position.Index, c.Position.Term))
		}
	}
	for _, r := range plan.Participants {
		hasData := r.IsAssigned() && r.State.Assignment.Written && !r.Data.IsEmpty()
		if hasData && !slices.ContainsFunc(plan.Candidates, func(c recovery.Candidate) bool { return c.Report == r && c.QuarantinePath == "" }) {
			lines = append(lines, fmt.Sprintf("The data on %s is passed over, as it is damaged, empty or unreadable. It may be newer.", r.Machine))
		}
	}
	if chosen.HasCorruptAlarm {
		lines = append(lines, "A CORRUPT alarm names that member, so some of its keys may be wrong.")
	}
	switch current := plan.Change.Replaces; {
	case chosen.Identity.RelationTo(current) == cluster.Older:
		lines = append(lines, fmt.Sprintf("That data is from before generation %d, EVERY write of which is LOST.", current.Generation))
	case !current.IsZero() && !chosen.Identity.Is(current):
		lines = append(lines, fmt.Sprintf("That data is of cluster %s. EVERY write of cluster %s is LOST.", chosen.Identity.ClusterID, current.ClusterID))
	}
	lines = append(lines, "Writes that only the other members had are LOST, even if they were acknowledged.")
	if latest := plan.LatestBackup; latest != nil && !plan.Change.Force {
		lines = append(lines, fmt.Sprintf("If the backup of %s, at revision %d, proves newer, nothing is changed.", formatTime(latest.TakenAt), latest.Revision))
	}
	if plan.StoreFailure.IsSet() {
		lines = append(lines, fmt.Sprintf("The backup store may hold newer data, and cannot say (%s).", messages.Render(plan.StoreFailure)))
	}
	return lines
}

func describeChangeResult(plan *recovery.Plan) string {
	next := plan.Change.Next
	result := fmt.Sprintf("Generation %d is serving", next.Generation)
	if plan.Change.Source == cluster.SourceEmpty {
		result = fmt.Sprintf("Generation %d is serving, and empty", next.Generation)
	}
	if plan.ExpectedVoters < plan.Size() {
		result += fmt.Sprintf(", with %d of %d voters: start agents on more machines, and they join", plan.ExpectedVoters, plan.Size())
	}
	if next.Isolated {
		result += ". It is isolated, so DNS does not lead to it: connect to the machines' addresses"
	}
	return result + "."
}
