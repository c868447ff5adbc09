package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EtcdCluster is an etcd cluster that forms and heals by itself.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=ec
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.size,statuspath=.status.voters,selectorpath=.status.selector
// +kubebuilder:printcolumn:name=Size,type=integer,JSONPath=.spec.size
// +kubebuilder:printcolumn:name=Serving,type=integer,JSONPath=.status.serving
// +kubebuilder:printcolumn:name=Quorum,type=string,JSONPath=`.status.conditions[?(@.type=="Quorum")].status`
// +kubebuilder:printcolumn:name=Leader,type=string,JSONPath=.status.leader
// +kubebuilder:printcolumn:name=Status,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Backups,type=string,JSONPath=`.status.conditions[?(@.type=="BackedUp")].reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=.metadata.creationTimestamp
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,50}[a-z0-9])?$')",message="the name must start with a letter, and have at most 52 letters, digits and hyphens, since Services and Pods are named after it"
// +kubebuilder:validation:XValidation:rule="!has(self.spec.clusterDomain) || has(oldSelf.spec.clusterDomain) && self.spec.clusterDomain == oldSelf.spec.clusterDomain || has(oldSelf.status) && has(oldSelf.status.domain) && [oldSelf.status.domain, oldSelf.status.domain + '.'].exists(d, d.endsWith('.svc.' + self.spec.clusterDomain.lowerAscii()))",message="clusterDomain cannot change: it is part of each member's name, as status.domain shows"
type EtcdCluster struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec Spec `json:"spec"`
	// +optional
	Status Status `json:"status,omitzero"`
}

// EtcdClusterList is a list of EtcdClusters.
//
// +kubebuilder:object:root=true
type EtcdClusterList struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []EtcdCluster `json:"items"`
}

// Spec is the desired state of the cluster.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.version) && has(self.image))",message="give version or image, not both"
// +kubebuilder:validation:XValidation:rule="!has(self.restore) || has(self.backup)",message="restore reads the store that backup.url names: set that too"
type Spec struct {
	// Size is the number of voters.
	// +kubebuilder:validation:XValidation:rule="self in [0, 1, 3, 5, 7]",message="choose 1, 3, 5 or 7: an even number survives no more failures than the odd one below it"
	// +kubebuilder:validation:XValidation:rule="self != 0",message="choose 1, 3, 5 or 7: to stop a cluster, delete the resource, which keeps its volumes unless storage says otherwise"
	// +kubebuilder:validation:XValidation:rule="self != 1 || oldSelf == 1",message="a cluster cannot shrink to 1, since neither of two voters can be removed safely: restore a backup into a new one"
	Size int32 `json:"size"`

	// Paused stops all membership changes, and the replacement of Pods after a change to the spec.
	Paused bool `json:"paused,omitempty"`

	// Version is a release of Quorate, used as a tag of the operator's own image. It is not a version of etcd, which is
	// built in.
	// +kubebuilder:validation:Pattern=`^\w[\w.-]{0,127}$`
	Version string `json:"version,omitempty"`
	// Image is the container image of the members. It must have quorate on its PATH. The default is the operator's own
	// image.
	// +kubebuilder:validation:Pattern=`^\S+$`
	Image string `json:"image,omitempty"`

	// ClusterDomain is the Kubernetes cluster's DNS domain. The default is the domain that the operator detects. A
	// cluster keeps its original domain, so after creation this field must be omitted or equal that domain.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?(\.[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*\.?$`
	ClusterDomain string `json:"clusterDomain,omitempty"`

	// +optional
	// +kubebuilder:default={}
	Storage Storage `json:"storage,omitzero"`
	// +optional
	// +kubebuilder:default={}
	TLS TLS `json:"tls,omitzero"`
	// +optional
	Pod Pod `json:"pod,omitzero"`

	Backup  *Backup  `json:"backup,omitempty"`
	Restore *Restore `json:"restore,omitempty"`

	// EtcdOptions are etcd's own flags, each as --name or --name=value.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=2048
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^--[a-z0-9][-a-z0-9]*(=.*)?$')",message="write each option as one item, --name=value or --name"
	EtcdOptions []string `json:"etcdOptions,omitempty"`
}

// Storage is where members keep their data.
//
// +kubebuilder:validation:XValidation:rule="self.?ephemeral.orValue(false) == oldSelf.?ephemeral.orValue(false) && has(self.storageClassName) == has(oldSelf.storageClassName) && (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)",message="ephemeral and storageClassName cannot change: restore a backup into a new cluster"
// +kubebuilder:validation:XValidation:rule="quantity(has(self.size) ? string(self.size) : '8Gi').compareTo(quantity(has(oldSelf.size) ? string(oldSelf.size) : '8Gi')) == 0",message="size cannot change here: resize the PersistentVolumeClaims themselves"
// +kubebuilder:validation:XValidation:rule="!self.?ephemeral.orValue(false) || !has(self.size) && !has(self.storageClassName)",message="ephemeral storage has no size or storageClassName"
type Storage struct {
	// Ephemeral keeps each member's data only for as long as its Pod lives.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// Size of each volume. The default is 8Gi.
	// +kubebuilder:validation:XValidation:rule="quantity(string(self)).compareTo(quantity('256Mi')) >= 0",message="etcd needs at least 256Mi: is the unit missing?"
	Size *resource.Quantity `json:"size,omitempty"`
	// +kubebuilder:validation:MaxLength=253
	StorageClassName *string `json:"storageClassName,omitempty"`
	// WhenDeleted says whether the volumes are retained or deleted when the resource is deleted. The default is Retain.
	// +kubebuilder:validation:Enum=Retain;Delete
	WhenDeleted string `json:"whenDeleted,omitempty"`
}

// TLS says where certificates come from. By default the operator generates the CAs.
//
// +kubebuilder:validation:XValidation:rule="[self.?disabled.orValue(false), has(self.secretName), has(self.certManager)].filter(set, set).size() <= 1",message="give only one of disabled, secretName and certManager"
// +kubebuilder:validation:XValidation:rule="self.?disabled.orValue(false) == oldSelf.?disabled.orValue(false) && has(self.secretName) == has(oldSelf.secretName) && (!has(self.secretName) || self.secretName == oldSelf.secretName) && has(self.certManager) == has(oldSelf.certManager)",message="the source of certificates cannot change, since old and new Pods would not trust each other: restore a backup into a new cluster"
type TLS struct {
	// Disabled means plain text: anyone who can reach a Pod can read, write and send admin requests.
	Disabled bool `json:"disabled,omitempty"`
	// SecretName is a Secret with the files of a --pki directory. Its contents may change, but its name may not.
	// +kubebuilder:validation:MinLength=1
	SecretName string `json:"secretName,omitempty"`
	// CertManager makes cert-manager issue the server and client certificates.
	CertManager *CertManager `json:"certManager,omitempty"`
	// ServerNames are DNS names that clients dial, besides those of the Services.
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:Pattern=`^(\*\.)?[A-Za-z0-9]([-A-Za-z0-9.]{0,250})$`
	ServerNames []string `json:"serverNames,omitempty"`
}

// CertManager references an issuer that writes its CA to ca.crt. Any client with a certificate from that issuer may use
// the cluster.
type CertManager struct {
	IssuerRef IssuerRef `json:"issuerRef"`
}

// IssuerRef has the same fields as the issuerRef of a cert-manager Certificate.
type IssuerRef struct {
	// +kubebuilder:validation:MinLength=1
	Name  string `json:"name"`
	Kind  string `json:"kind,omitempty"`
	Group string `json:"group,omitempty"`
}

// AntiAffinity is how strictly members are scheduled onto different nodes.
//
// +kubebuilder:validation:Enum=Preferred;Required;None
type AntiAffinity string

// The kinds of anti-affinity.
const (
	AntiAffinityPreferred AntiAffinity = "Preferred"
	AntiAffinityRequired  AntiAffinity = "Required"
	AntiAffinityNone      AntiAffinity = "None"
)

// Pod holds settings for the members' Pods, as Kubernetes defines them.
type Pod struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	// AntiAffinity adds to affinity. The default is Preferred. Unless it is None, different zones are preferred too.
	AntiAffinity              AntiAffinity                      `json:"antiAffinity,omitempty"`
	Affinity                  *corev1.Affinity                  `json:"affinity,omitempty"`
	NodeSelector              map[string]string                 `json:"nodeSelector,omitempty"`
	Tolerations               []corev1.Toleration               `json:"tolerations,omitempty"`
	TopologySpreadConstraints []corev1.TopologySpreadConstraint `json:"topologySpreadConstraints,omitempty"`
	PriorityClassName         string                            `json:"priorityClassName,omitempty"`
	ImagePullSecrets          []corev1.LocalObjectReference     `json:"imagePullSecrets,omitempty"`
	// SecurityContext replaces the default user and group, 65532.
	SecurityContext *corev1.PodSecurityContext `json:"securityContext,omitempty"`
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
	// Env can set any flag of the agent that the operator does not, as a QUORATE_* variable.
	Env          []corev1.EnvVar        `json:"env,omitempty"`
	EnvFrom      []corev1.EnvFromSource `json:"envFrom,omitempty"`
	Volumes      []corev1.Volume        `json:"volumes,omitempty"`
	VolumeMounts []corev1.VolumeMount   `json:"volumeMounts,omitempty"`
}

// Backup makes the agents take backups. Put the credentials in pod.envFrom, or on the cluster's ServiceAccount.
type Backup struct {
	// URL is the store, as for --backup.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:XValidation:rule="self.matches('^(s3|gs|azblob|file)://.+$')",message="give s3://BUCKET/PATH, gs://BUCKET/PATH, azblob://CONTAINER/PATH or file:///DIR"
	URL string `json:"url"`
	// Interval is the time between backups, such as 30m. The default is 1h.
	// +kubebuilder:validation:MaxLength=24
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}(h|m|s))+$') && duration(self) >= duration('1s') && duration(self) <= duration('168h')",message="give from 1s to 168h, in h, m and s: a day is 24h"
	Interval string `json:"interval,omitempty"`
	// Recipients are the public age keys to which backups are encrypted.
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=4096
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^age1[a-z0-9]+$')",message="give a public age key, as `age-keygen -y key.txt` prints it"
	Recipients []string `json:"recipients,omitempty"`
	// +optional
	Keep Keep `json:"keep,omitzero"`
}

// Keep is the retention policy: the number of hours, days and weeks whose last backup is kept. The defaults are 24, 7
// and 4.
type Keep struct {
	// +kubebuilder:validation:Minimum=0
	Hourly *int32 `json:"hourly,omitempty"`
	// +kubebuilder:validation:Minimum=0
	Daily *int32 `json:"daily,omitempty"`
	// +kubebuilder:validation:Minimum=0
	Weekly *int32 `json:"weekly,omitempty"`
	// All keeps every backup.
	All bool `json:"all,omitempty"`
}

// Restore restores a backup from the backup store into a cluster that has no data, because it is new or has lost every
// volume. It runs once. To run it again, remove it and set it again.
type Restore struct {
	// Backup is a name that `quorate backup list` shows, or latest, which considers only the backups of the cluster
	// with this name and namespace.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Backup string `json:"backup"`
	// Identity holds the secret age key of an encrypted backup.
	Identity *SecretKey `json:"identity,omitempty"`
}

// SecretKey is one entry of a Secret in the cluster's namespace.
type SecretKey struct {
	// +kubebuilder:validation:MinLength=1
	SecretName string `json:"secretName"`
	// +kubebuilder:validation:MinLength=1
	Key string `json:"key"`
}
