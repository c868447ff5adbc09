package coreos

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/cluster"
)

// oldSpec has only the fields that are converted. Every other field in a manifest produces a warning.
type oldSpec struct {
	Size   int32
	Paused bool
	Pod    struct {
		Labels, Annotations, NodeSelector map[string]string
		Affinity                          *corev1.Affinity
		AntiAffinity                      bool
		Resources                         corev1.ResourceRequirements
		Tolerations                       []corev1.Toleration
		SecurityContext                   *corev1.PodSecurityContext
		EtcdEnv                           []corev1.EnvVar
		ClusterDomain                     string
		PersistentVolumeClaimSpec         *struct {
			StorageClassName *string
			AccessModes      []corev1.PersistentVolumeAccessMode
			Resources        struct {
				Requests struct{ Storage *resource.Quantity }
			}
		}
	}
}

// adviceByPathPrefix maps the lowercase path prefix of a dropped field to a specific explanation.
var adviceByPathPrefix = map[string]string{
	"spec.version":                "Quorate has etcd built in, and its spec.version is a release of Quorate",
	"spec.repository":             "the image must hold Quorate; set spec.image if you mirror that",
	"spec.tls":                    "the operator generates certificates; to keep your CA, see tls.secretName and tls.certManager",
	"spec.pod.busyboximage":       "there is no init container",
	"spec.pod.dnstimeoutinsecond": "members do not wait for DNS",
}

// supportedEtcdFlags are the etcd flags that users may set and whose meaning has not changed.
var supportedEtcdFlags = strings.Fields(`auto-compaction-mode auto-compaction-retention auth-token auth-token-ttl backend-batch-interval backend-batch-limit
	bcrypt-cost cipher-suites cors election-timeout enable-pprof grpc-keepalive-interval grpc-keepalive-min-time grpc-keepalive-timeout
	heartbeat-interval log-level max-concurrent-streams max-request-bytes max-txn-ops max-wals metrics pre-vote quota-backend-bytes snapshot-count`)

type conversion struct {
	objectName string
	warnings   []string
}

func (c *conversion) addWarning(text string) { c.warnings = append(c.warnings, c.objectName+": "+text) }

func (c *conversion) warnDropped(path, reason string) {
	c.addWarning(strings.TrimSuffix(path+" is not carried over: "+reason, ": "))
}

func (c *conversion) convertDocument(object json.RawMessage) (string, error) {
	var old struct {
		Metadata metav1.ObjectMeta
		Spec     oldSpec
	}
	if err := json.Unmarshal(object, &old); err != nil {
		return "", err
	}
	if old.Metadata.Name == "" || old.Spec.Size < 1 || old.Spec.Size > cluster.MaxSize {
		return "", fmt.Errorf("metadata.name and a spec.size from 1 to %d are required", cluster.MaxSize)
	}
	var original struct{ Spec any }
	var decoded any
	text, err := json.Marshal(old.Spec)
	if err = errors.Join(err, json.Unmarshal(text, &decoded), json.Unmarshal(object, &original)); err != nil {
		return "", err
	}
	droppedPaths, err := findDroppedPaths("spec", original.Spec, decoded)
	if err != nil {
		return "", err
	}
	for _, path := range droppedPaths {
		c.warnDropped(path, findAdvice(path))
	}
	hadTLS := slices.ContainsFunc(droppedPaths, func(path string) bool { return strings.HasPrefix(strings.ToLower(path), "spec.tls") })
	text, err = yaml.Marshal(v1alpha1.EtcdCluster{
		APIVersion: v1alpha1.GroupVersion.String(), Kind: v1alpha1.Kind,
		ObjectMeta: c.convertMetadata(old.Metadata), Spec: c.convertSpec(old.Spec, hadTLS),
	})
	return string(text), err
}

func findAdvice(path string) string {
	for prefix, text := range adviceByPathPrefix {
		if strings.HasPrefix(strings.ToLower(path), prefix) {
			return text
		}
	}
	return "Quorate has no such setting"
}

func (c *conversion) convertMetadata(old metav1.ObjectMeta) metav1.ObjectMeta {
	delete(old.Annotations, corev1.LastAppliedConfigAnnotation)
	for _, name := range slices.Sorted(maps.Keys(old.Annotations)) {
		if strings.HasPrefix(name, oldGroup+"/") {
			c.warnDropped("the annotation "+name, "only the CoreOS operator reads it")
			delete(old.Annotations, name)
		}
	}
	if len(old.OwnerReferences) > 0 {
		c.warnDropped("metadata.ownerReferences", "they belong to the old object")
	}
	if len(old.Finalizers) > 0 {
		c.warnDropped("metadata.finalizers", "they belong to the old object")
	}
	return metav1.ObjectMeta{Name: old.Name, Namespace: old.Namespace, Labels: old.Labels, Annotations: old.Annotations}
}

func (c *conversion) convertSpec(old oldSpec, hadTLS bool) v1alpha1.Spec {
	pod := old.Pod
	spec := v1alpha1.Spec{
		Size: old.Size, Paused: old.Paused, ClusterDomain: strings.Trim(pod.ClusterDomain, "."), Storage: c.convertStorage(old),
		Pod: v1alpha1.Pod{
			Labels: pod.Labels, Annotations: pod.Annotations, NodeSelector: pod.NodeSelector, Affinity: pod.Affinity,
			Resources: pod.Resources, Tolerations: pod.Tolerations, SecurityContext: pod.SecurityContext,
		},
	}
	if old.Size%2 == 0 {
		spec.Size++
		c.addWarning(fmt.Sprintf("spec.size %d becomes %d: an even number survives no more failures than the odd one below it", old.Size, spec.Size))
	}
	if pod.AntiAffinity {
		spec.Pod.AntiAffinity = v1alpha1.AntiAffinityRequired
	}
	if pod.Affinity != nil && pod.Affinity.PodAntiAffinity != nil {
		c.addWarning("spec.pod.affinity is kept, but the labels app, etcd_cluster and etcd_node are no longer set: select quorate.io/cluster")
	}
	if !hadTLS {
		spec.TLS.Disabled = true
		c.addWarning("spec.TLS was not set, so this is plain text too: remove tls.disabled for mutual TLS")
	}
	for _, variable := range pod.EtcdEnv {
		name, forEtcd := strings.CutPrefix(variable.Name, "ETCD_")
		switch flag := strings.ToLower(strings.ReplaceAll(name, "_", "-")); {
		case !forEtcd:
			spec.Pod.Env = append(spec.Pod.Env, variable)
		case variable.ValueFrom != nil || variable.Value == "" || strings.Contains(variable.Value, "$("):
			c.warnDropped("spec.pod.etcdEnv "+variable.Name, "etcdOptions take plain values only")
		case slices.Contains(supportedEtcdFlags, flag):
			spec.EtcdOptions = append(spec.EtcdOptions, "--"+flag+"="+variable.Value)
		default:
			c.warnDropped("spec.pod.etcdEnv "+variable.Name, "the agent may set that itself, or etcd have dropped it; if not, add --"+flag+" to etcdOptions")
		}
	}
	return spec
}

func (c *conversion) convertStorage(old oldSpec) v1alpha1.Storage {
	claim := old.Pod.PersistentVolumeClaimSpec
	if claim == nil {
		c.addWarning("spec.pod.persistentVolumeClaimSpec was not set, so data still lives only as long as the Pods: remove storage.ephemeral for volumes")
		return v1alpha1.Storage{Ephemeral: true}
	}
	if slices.ContainsFunc(claim.AccessModes, func(mode corev1.PersistentVolumeAccessMode) bool { return mode != corev1.ReadWriteOnce }) {
		c.warnDropped("spec.pod.persistentVolumeClaimSpec.accessModes", "volumes are ReadWriteOnce")
	}
	size := claim.Resources.Requests.Storage
	if minSize := resource.MustParse("256Mi"); size != nil && size.Cmp(minSize) < 0 {
		c.addWarning(fmt.Sprintf("the volumes' size %s becomes %s, the minimum: it cannot be changed later", size, &minSize))
		size = &minSize
	}
	return v1alpha1.Storage{Size: size, StorageClassName: claim.StorageClassName}
}
