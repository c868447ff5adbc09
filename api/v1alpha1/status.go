package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The types of condition.
const (
	// ConditionReady is true when every slot has a healthy voter and no change is pending.
	ConditionReady = "Ready"
	// ConditionQuorum is true while the cluster has a leader.
	ConditionQuorum = "Quorum"
	// ConditionDataLost is true when a cluster existed and no Pod has any of its data.
	ConditionDataLost = "DataLost"
	// ConditionBackedUp is true while the last backup is recent and backups are not failing. It is absent without
	// spec.backup.
	ConditionBackedUp = "BackedUp"
)

// Status is the state of the cluster that its agents last reported.
type Status struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Domain is the DNS domain to use with --discovery-srv and srv://.
	// +kubebuilder:validation:MaxLength=253
	Domain string `json:"domain,omitempty"`
	// Selector matches the cluster's Pods.
	Selector string `json:"selector,omitempty"`
	// Voters counts the voting members.
	// +optional
	Voters int32 `json:"voters"`
	// Serving counts the voters that are the leader or follow a leader.
	// +optional
	Serving int32  `json:"serving"`
	Leader  string `json:"leader,omitempty"`
	// +listType=atomic
	Members []Member `json:"members,omitempty"`
	// Warnings are the warnings of `quorate status`: problems that do not stop the cluster from working.
	// +listType=atomic
	Warnings []string `json:"warnings,omitempty"`

	// Operation is the planned change that is in progress. It is kept until the cluster is healthy again.
	Operation Operation `json:"operation,omitempty"`
	// Record is a copy of the cluster record, from which the operator restores a deleted ConfigMap.
	Record  string         `json:"record,omitempty"`
	Restore *RestoreStatus `json:"restore,omitempty"`
}

// Operation is a planned change to the cluster.
type Operation string

// The operations. Each is also the reason of the Ready condition while it is in progress.
const (
	OperationStarting  Operation = "Starting"
	OperationRestoring Operation = "Restoring"
	OperationScaling   Operation = "Scaling"
	OperationRolling   Operation = "Rolling"
)

// Member is one slot, as `quorate status` shows it.
type Member struct {
	Name string `json:"name"`
	ID   string `json:"id,omitempty"`
	Role string `json:"role"`
	// Version is the member's etcd version.
	Version string `json:"version,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// RestorePhase is the progress of spec.restore.
type RestorePhase string

// The restore phases. Done and Skipped are final.
const (
	RestoreOrdered RestorePhase = "Ordered"
	RestoreDone    RestorePhase = "Done"
	// RestoreSkipped means that the cluster had data.
	RestoreSkipped RestorePhase = "Skipped"
)

// RestoreStatus prevents spec.restore from running twice.
type RestoreStatus struct {
	// Backup is the value of spec.restore.backup that this status refers to.
	Backup string       `json:"backup"`
	Phase  RestorePhase `json:"phase"`
	// Replaces is the cluster record at the time when the restore was requested.
	Replaces string `json:"replaces,omitempty"`
}
