package operator

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/cloud/kubernetes"
	"github.com/quorate-io/quorate/internal/cluster"
)

const (
	containerName = "etcd"

	dataVolume = "data"
	dataDir    = "/var/lib/quorate"
	pkiVolume  = "pki"
	pkiDir     = "/etc/quorate/pki"

	nonRootID int64 = 65532
)

func (rc resolvedCluster) buildPodTemplate() corev1.PodTemplateSpec {
	pod := rc.Spec.Pod
	labels := map[string]string{}
	maps.Copy(labels, pod.Labels)
	maps.Copy(labels, rc.labels())
	volumes, mounts := rc.buildVolumes()
	return corev1.PodTemplateSpec{
		Labels: labels, Annotations: pod.Annotations,
		Spec: corev1.PodSpec{
			ServiceAccountName: rc.accountName(), SecurityContext: buildPodSecurityContext(pod.SecurityContext),
			// A Service named quorate would otherwise set QUORATE_* variables, which the agent reads as flags.
			EnableServiceLinks: new(false),
			Affinity:           rc.buildAffinity(), NodeSelector: pod.NodeSelector, Tolerations: pod.Tolerations,
			TopologySpreadConstraints: pod.TopologySpreadConstraints, PriorityClassName: pod.PriorityClassName,
			ImagePullSecrets: pod.ImagePullSecrets, Volumes: volumes,
			Containers: []corev1.Container{rc.buildContainer(mounts)},
		},
	}
}

func (rc resolvedCluster) buildContainer(mounts []corev1.VolumeMount) corev1.Container {
	ports := cluster.DefaultPorts
	return corev1.Container{
		Name: containerName, Image: rc.image, Command: []string{"quorate", "agent"}, Args: rc.buildArgs(),
		Env: rc.buildEnv(), EnvFrom: rc.Spec.Pod.EnvFrom, Resources: rc.Spec.Pod.Resources, VolumeMounts: mounts,
		Ports: []corev1.ContainerPort{
			newContainerPort("client", ports.Client), newContainerPort("peer", ports.Peer),
			newContainerPort("metrics", ports.Metrics), newContainerPort("agent", ports.Agent),
		},
		// /livez checks only the agent, and passes while etcd loads, defragments or has no quorum.
		LivenessProbe:  newHTTPProbe("/livez", 10, 6),
		ReadinessProbe: newHTTPProbe("/readyz", 1, 2),
		// The agent's last log lines then reach the resource's status.
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}

func newContainerPort(name string, port uint16) corev1.ContainerPort {
	return corev1.ContainerPort{Name: name, Protocol: corev1.ProtocolTCP, ContainerPort: int32(port)}
}

func newHTTPProbe(path string, period, failures int32) *corev1.Probe {
	get := &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(int32(cluster.DefaultPorts.Metrics))}
	return &corev1.Probe{HTTPGet: get, PeriodSeconds: period, TimeoutSeconds: 3, FailureThreshold: failures}
}

// buildArgs omits spec.size and spec.paused, which agents read from the spec, so that changing them restarts no Pod.
func (rc resolvedCluster) buildArgs() []string {
	clusterURL := "kubernetes://" + rc.Namespace + "/" + rc.Name
	args := []string{"--domain=" + rc.naming.Domain, "--slot-name=" + rc.naming.SlotTemplate, "--size=auto", "--dns=" + clusterURL, "--peers=" + clusterURL}
	// --peers-interval determines how soon the leader sees a change to the spec.
	args = append(args, "--peers-interval=3s")
	if rc.naming.TLS {
		args = append(args, "--server-names="+strings.Join(rc.serverNames(), ","))
	}
	// --await-restore only prevents a bootstrap, so it is harmless once the restore is done.
	if rc.Spec.Restore != nil {
		args = append(args, "--await-restore")
	}
	if len(rc.Spec.EtcdOptions) > 0 {
		args = append(args, "--")
	}
	for _, option := range rc.Spec.EtcdOptions {
		args = append(args, escapeVarReferences(option))
	}
	return args
}

// buildEnv returns the settings that commands under `kubectl exec` need too.
func (rc resolvedCluster) buildEnv() []corev1.EnvVar {
	operatorEnv := []corev1.EnvVar{
		newFieldRefEnvVar(kubernetes.PodNameVariable, "metadata.name"), newFieldRefEnvVar(kubernetes.PodIPVariable, "status.podIP"),
		newFieldRefEnvVar(kubernetes.PodZoneVariable, "metadata.labels['"+kubernetes.ZoneLabel+"']"),
	}
	setEnv := func(name, value string) {
		if value != "" {
			operatorEnv = append(operatorEnv, corev1.EnvVar{Name: name, Value: escapeVarReferences(value)})
		}
	}
	setEnv("QUORATE_DATA_DIR", dataDir)
	if rc.naming.TLS {
		setEnv("QUORATE_PKI", pkiDir)
	} else {
		setEnv("QUORATE_INSECURE", "true")
	}
	if backup := rc.Spec.Backup; backup != nil {
		setEnv("QUORATE_BACKUP", backup.URL)
		setEnv("QUORATE_BACKUP_INTERVAL", backup.Interval)
		setEnv("QUORATE_BACKUP_RECIPIENTS", strings.Join(backup.Recipients, ","))
		setEnv("QUORATE_BACKUP_KEEP_HOURLY", formatOptionalInt(backup.Keep.Hourly))
		setEnv("QUORATE_BACKUP_KEEP_DAILY", formatOptionalInt(backup.Keep.Daily))
		setEnv("QUORATE_BACKUP_KEEP_WEEKLY", formatOptionalInt(backup.Keep.Weekly))
		if backup.Keep.All {
			setEnv("QUORATE_BACKUP_KEEP_ALL", "true")
		}
	}
	// The API server rejects an apply with duplicate variable names.
	return append(operatorEnv, slices.DeleteFunc(slices.Clone(rc.Spec.Pod.Env), func(userVar corev1.EnvVar) bool {
		return slices.ContainsFunc(operatorEnv, func(operatorVar corev1.EnvVar) bool { return operatorVar.Name == userVar.Name })
	})...)
}

func formatOptionalInt(n *int32) string {
	if n == nil {
		return ""
	}
	return strconv.Itoa(int(*n))
}

func newFieldRefEnvVar(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: path}}}
}

// escapeVarReferences prevents the kubelet from expanding $(NAME) in text.
func escapeVarReferences(text string) string { return strings.ReplaceAll(text, "$", "$$") }

func (rc resolvedCluster) buildVolumes() (volumes []corev1.Volume, mounts []corev1.VolumeMount) {
	emptyDir := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	// `quorate backup verify` unpacks under /tmp.
	volumes = []corev1.Volume{{Name: "tmp", VolumeSource: emptyDir}}
	mounts = []corev1.VolumeMount{{Name: dataVolume, MountPath: dataDir}, {Name: "tmp", MountPath: "/tmp"}}
	if rc.Spec.Storage.Ephemeral {
		volumes = append(volumes, corev1.Volume{Name: dataVolume, VolumeSource: emptyDir})
	}
	if rc.naming.TLS {
		volumes = append(volumes, corev1.Volume{Name: pkiVolume, Projected: &corev1.ProjectedVolumeSource{Sources: rc.pkiSources()}})
		mounts = append(mounts, corev1.VolumeMount{Name: pkiVolume, MountPath: pkiDir, ReadOnly: true})
	}
	return append(volumes, rc.Spec.Pod.Volumes...), append(mounts, rc.Spec.Pod.VolumeMounts...)
}

// buildPodSecurityContext returns a context that meets the restricted Pod Security Standard, unless userContext
// overrides that.
func buildPodSecurityContext(userContext *corev1.PodSecurityContext) *corev1.PodSecurityContext {
	security := cmp.Or(userContext.DeepCopy(), &corev1.PodSecurityContext{RunAsUser: new(nonRootID), RunAsGroup: new(nonRootID), FSGroup: new(nonRootID)})
	security.RunAsNonRoot = cmp.Or(security.RunAsNonRoot, new(security.RunAsUser == nil || *security.RunAsUser != 0))
	security.SeccompProfile = cmp.Or(security.SeccompProfile, &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault})
	// Otherwise each mount would make the agent's keys and etcd's data accessible to the whole group.
	security.FSGroupChangePolicy = cmp.Or(security.FSGroupChangePolicy, new(corev1.FSGroupChangeOnRootMismatch))
	return security
}

func (rc resolvedCluster) buildAffinity() *corev1.Affinity {
	pod := rc.Spec.Pod
	if pod.AntiAffinity == v1alpha1.AntiAffinityNone {
		return pod.Affinity
	}
	affinity := cmp.Or(pod.Affinity.DeepCopy(), &corev1.Affinity{})
	affinity.PodAntiAffinity = cmp.Or(affinity.PodAntiAffinity, &corev1.PodAntiAffinity{})
	required, preferred := &affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, &affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	newAffinityTerm := func(key string) corev1.PodAffinityTerm {
		return corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchLabels: rc.selector()}}
	}
	if pod.AntiAffinity == v1alpha1.AntiAffinityRequired {
		*required = append(*required, newAffinityTerm(corev1.LabelHostname))
	} else {
		*preferred = append(*preferred, corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: newAffinityTerm(corev1.LabelHostname)})
	}
	*preferred = append(*preferred, corev1.WeightedPodAffinityTerm{Weight: 50, PodAffinityTerm: newAffinityTerm(corev1.LabelTopologyZone)})
	return affinity
}
