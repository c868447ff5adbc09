package operator

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/plan/rollout"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/internal/sanitize"
)

// The reasons of conditions, and of the corresponding events.
const (
	reasonHealthy     = "Healthy"
	reasonHasLeader   = "HasLeader"
	reasonHasData     = "NoLossKnown"
	reasonRestoring   = string(v1alpha1.OperationRestoring)
	reasonScaling     = string(v1alpha1.OperationScaling)
	reasonRolling     = string(v1alpha1.OperationRolling)
	reasonApplying    = "Applying"
	reasonPaused      = "Paused"
	reasonDegraded    = "Degraded"
	reasonBlocked     = "Blocked"
	reasonUnreachable = "AgentsUnreachable"
	reasonQuorumLost  = "QuorumLost"
	reasonVolumesLost = "AllVolumesLost"

	reasonBackupRecent  = "Recent"
	reasonBackupPending = "NoneYet"
	reasonBackupFailing = "Failing"
	reasonBackupStale   = "Stale"
	reasonBackupUnknown = "Unknown"
)

// maxMessageBytes is the maximum length of an event's note.
const maxMessageBytes = 1024

// computeStatus omits values that change in a stable cluster, such as sizes and lag, so that the status is rarely
// written. blocker is the error that stopped the reconcile, or nil.
func (o *observation) computeStatus(blocker error) v1alpha1.Status {
	status := *o.Status.DeepCopy()
	status.ObservedGeneration, status.Domain, status.Record = o.Generation, o.naming.Domain, o.committedRecord()
	status.Selector = labels.Set(o.selector()).String()
	status.Restore, status.Operation = o.computeRestoreStatus(), o.computeOperation()
	if !o.isIncomplete {
		o.copyAgentStatus(&status)
	}
	quorum := o.quorumCondition(status.Operation)
	conditions := map[string]metav1.Condition{
		v1alpha1.ConditionReady: o.readyCondition(status.Operation, quorum, blocker), v1alpha1.ConditionQuorum: quorum, v1alpha1.ConditionDataLost: o.dataLossCondition(),
	}
	if o.Spec.Backup != nil {
		conditions[v1alpha1.ConditionBackedUp] = backupCondition(o.agentStatus.Backups)
	} else {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionBackedUp)
	}
	for conditionType, condition := range conditions {
		condition.Type, condition.ObservedGeneration, condition.Message = conditionType, o.Generation, truncateMessage(condition.Message)
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	slices.SortFunc(status.Conditions, func(a, b metav1.Condition) int { return strings.Compare(b.Type, a.Type) })
	return status
}

// copyAgentStatus replaces the fields of status that agents report.
func (o *observation) copyAgentStatus(status *v1alpha1.Status) {
	status.Members, status.Leader = nil, ""
	for _, m := range o.agentStatus.Members {
		member := v1alpha1.Member{Name: m.Name, Role: string(m.Role), Version: m.Version, Problem: truncateMessage(m.Problem)}
		if m.ID != 0 {
			member.ID = m.ID.String()
		}
		if m.Role == admin.RoleLeader {
			status.Leader = m.Name
		}
		status.Members = append(status.Members, member)
	}
	status.Warnings = nil
	for _, warning := range o.agentStatus.Warnings {
		status.Warnings = append(status.Warnings, truncateMessage(warning))
	}
	serving, voters := o.countVoters()
	status.Serving, status.Voters = int32(serving), int32(voters)
}

func truncateMessage(text string) string {
	text = sanitize.Line(text)
	return strings.ToValidUTF8(text[:min(len(text), maxMessageBytes)], "")
}

func (o *observation) countVoters() (serving, voters int) {
	for _, m := range o.agentStatus.Members {
		switch m.Role {
		case admin.RoleLeader, admin.RoleFollower:
			serving++
			voters++
		case admin.RoleVoter:
			voters++
		default:
		}
	}
	return serving, voters
}

func trueCondition(conditionReason, message string) metav1.Condition {
	return metav1.Condition{Status: metav1.ConditionTrue, Reason: conditionReason, Message: message}
}

func falseCondition(conditionReason, message string) metav1.Condition {
	return metav1.Condition{Status: metav1.ConditionFalse, Reason: conditionReason, Message: message}
}

// backupCondition does not affect the Ready condition, because a cluster serves and heals without its backup store.
func backupCondition(backups *admin.BackupStatus) metav1.Condition {
	switch {
	case backups == nil:
		return metav1.Condition{Status: metav1.ConditionUnknown, Reason: reasonBackupUnknown, Message: "No agent that takes backups responds"}
	case backups.Error != "":
		return falseCondition(reasonBackupFailing, backups.Error)
	case backups.Last == nil && backups.Stale:
		return falseCondition(reasonBackupStale, "The first backup is overdue")
	case backups.Last == nil:
		return falseCondition(reasonBackupPending, "The first backup is taken once the cluster serves")
	case backups.Stale:
		return falseCondition(reasonBackupStale, "The last backup is over two intervals old: "+backups.Last.Name)
	}
	return trueCondition(reasonBackupRecent, "The last backup is "+backups.Last.Name)
}

// isDataLost returns true from the time that every Pod has reported an empty disk until a Pod has data again.
func (o *observation) isDataLost() bool {
	if o.restoring || slices.ContainsFunc(o.reports(), func(r *cluster.Report) bool { return !rollout.IsDiskEmpty(r) }) {
		return false
	}
	return o.committedRecord() != "" && o.areAllPodsEmpty() || meta.IsStatusConditionTrue(o.Status.Conditions, v1alpha1.ConditionDataLost)
}

func (o *observation) dataLossCondition() metav1.Condition {
	if !o.isDataLost() {
		return falseCondition(reasonHasData, "")
	}
	restoreAdvice := "set spec.restore"
	if o.Spec.Restore != nil && !o.isRestorePending() {
		restoreAdvice = "remove spec.restore, which has already been used, and set it again"
	}
	return trueCondition(reasonVolumesLost, fmt.Sprintf("No Pod has any of the cluster's data, and no empty cluster is bootstrapped automatically. "+
		"Reattach the volumes, or %s, or start empty with `kubectl exec %s -- quorate reset --yes`", restoreAdvice, o.naming.SlotName(0)))
}

func (o *observation) quorumCondition(operation v1alpha1.Operation) metav1.Condition {
	switch {
	case o.agentStatus.Quorum:
		return trueCondition(reasonHasLeader, "")
	case o.isIncomplete:
		return metav1.Condition{Status: metav1.ConditionUnknown, Reason: reasonUnreachable, Message: "The agents were not queried: " + o.queryErr.Error()}
	case o.isQuorumUnknown():
		message := "Pods are ready, but the operator cannot reach their agents"
		if o.queryErr != nil {
			// The text after the cause is advice for the command line.
			cause, _, _ := strings.Cut(o.queryErr.Error(), ": give --")
			message += fmt.Sprintf(": %s. Any NetworkPolicy must let it reach port %d", cause, cluster.DefaultPorts.Agent)
		}
		return metav1.Condition{Status: metav1.ConditionUnknown, Reason: reasonUnreachable, Message: message}
	case o.restoreBlocker.IsSet():
		return falseCondition(reasonRestoring, "The restore waits: "+messages.Render(o.restoreBlocker))
	case o.restoring, o.canRestore():
		// The agents' summary would ask for a restore request, which the operator sends itself.
		return falseCondition(reasonRestoring, "Restoring from "+o.Spec.Restore.Backup)
	case o.isRestorePending() && o.Spec.Paused:
		return falseCondition(reasonRestoring, "The restore waits until spec.paused is false")
	case o.isRestorePending():
		return falseCondition(reasonRestoring, o.buildSummary())
	case o.isDataLost():
		return falseCondition(reasonVolumesLost, o.dataLossCondition().Message)
	case operation == v1alpha1.OperationStarting, operation == v1alpha1.OperationRestoring:
		return falseCondition(string(operation), o.buildSummary())
	}
	return falseCondition(reasonQuorumLost, o.buildSummary())
}

func (o *observation) readyCondition(operation v1alpha1.Operation, quorum metav1.Condition, blocker error) metav1.Condition {
	_, voters := o.countVoters()
	outdatedCount, startBlocker, rolloutReason := o.countOutdatedPods(), o.findStartBlocker(), o.buildRolloutState().Decide().Reason
	scalingMessage := fmt.Sprintf("Going from %d to %d voters", voters, o.size())
	switch {
	case blocker != nil:
		return falseCondition(reasonBlocked, blocker.Error())
	case startBlocker != "":
		return falseCondition(reasonBlocked, startBlocker)
	case quorum.Status == metav1.ConditionFalse && operation == v1alpha1.OperationRolling:
		return falseCondition(reasonRolling, "Nothing serves while the only Pod is replaced. "+quorum.Message)
	case quorum.Status != metav1.ConditionTrue:
		return quorum
	case o.Spec.Paused && (outdatedCount > 0 || o.isScaling() || voters != o.size()):
		return falseCondition(reasonPaused, messages.Render(reason.RolloutPaused.New()))
	case o.size() == 1 && o.agentStatus.Size > 1:
		return falseCondition(reasonBlocked, fmt.Sprintf("The volumes hold a cluster of size %d, which cannot shrink to 1: increase spec.size", o.agentStatus.Size))
	case o.isScaling():
		return falseCondition(reasonScaling, scalingMessage)
	case operation == v1alpha1.OperationScaling && voters != o.size():
		return falseCondition(reasonScaling, scalingMessage+". "+o.buildSummary())
	case rolloutReason.Code == reason.RolloutWouldLoseData:
		return falseCondition(reasonBlocked, messages.Render(rolloutReason))
	case outdatedCount > 0:
		return falseCondition(reasonRolling, fmt.Sprintf("%d of %d Pods are yet to be replaced. %s. %s", outdatedCount, o.size(), o.buildSummary(), messages.Render(rolloutReason)))
	case !o.hasUpdateRevision():
		return falseCondition(reasonApplying, "Waiting for Kubernetes to observe the StatefulSet")
	case o.isFullyHealthy():
		return trueCondition(reasonHealthy, o.agentStatus.Summary)
	case operation != "":
		return falseCondition(string(operation), o.buildSummary())
	}
	return falseCondition(reasonDegraded, o.buildSummary())
}
