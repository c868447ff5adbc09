package operator

import (
	"cmp"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/cloud/kubernetes"
	"github.com/quorate-io/quorate/internal/cluster"
)

var defaultVolumeSize = resource.MustParse("8Gi")

// buildServices returns the headless and client Services. They are applied first, because their names are the most
// likely to conflict with existing objects.
func (rc resolvedCluster) buildServices() []client.Object {
	// The port names determine the SRV records that etcd and Quorate look up.
	suffix := ""
	if rc.naming.TLS {
		suffix = "-ssl"
	}
	ports := cluster.DefaultPorts
	clientPort := newServicePort("etcd-client"+suffix, ports.Client)
	return []client.Object{
		&corev1.Service{ObjectMeta: rc.newObjectMeta(rc.Name), Spec: corev1.ServiceSpec{
			Selector: rc.selector(), ClusterIP: corev1.ClusterIPNone,
			// A member's name must resolve while it has no quorum, too.
			PublishNotReadyAddresses: true,
			Ports: []corev1.ServicePort{
				clientPort, newServicePort("etcd-server"+suffix, ports.Peer), newServicePort("metrics", ports.Metrics), newServicePort("quorate", ports.Agent),
			},
		}},
		// Only voters become ready, so this Service never routes to a learner.
		&corev1.Service{ObjectMeta: rc.newObjectMeta(rc.clientName()), Spec: corev1.ServiceSpec{Selector: rc.selector(), Ports: []corev1.ServicePort{clientPort}}},
	}
}

func newServicePort(name string, port uint16) corev1.ServicePort {
	return corev1.ServicePort{Name: name, Protocol: corev1.ProtocolTCP, Port: int32(port), TargetPort: intstr.FromInt32(int32(port))}
}

// buildRBACObjects returns the ServiceAccount, Role and RoleBinding that let the agents read their spec, list their
// peers, and update their records.
func (rc resolvedCluster) buildRBACObjects() []client.Object {
	name := rc.accountName()
	return []client.Object{
		&corev1.ServiceAccount{ObjectMeta: rc.newObjectMeta(name)},
		&rbacv1.Role{ObjectMeta: rc.newObjectMeta(name), Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{v1alpha1.GroupVersion.Group}, Resources: []string{"etcdclusters"}, ResourceNames: []string{rc.Name}, Verbs: []string{"get"}},
			{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}},
			{APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{kubernetes.RecordsName(rc.Name)}, Verbs: []string{"get", "patch"}},
		}},
		&rbacv1.RoleBinding{
			ObjectMeta: rc.newObjectMeta(name),
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: rc.Namespace, Name: name}},
		},
	}
}

func (rc resolvedCluster) buildDisruptionBudget(replicas int) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{ObjectMeta: rc.newObjectMeta(rc.Name), Spec: policyv1.PodDisruptionBudgetSpec{
		Selector:     &metav1.LabelSelector{MatchLabels: rc.selector()},
		MinAvailable: new(intstr.FromInt32(int32(cluster.Majority(replicas)))),
	}}
}

func (rc resolvedCluster) buildStatefulSet(replicas int) *appsv1.StatefulSet {
	storage := rc.Spec.Storage
	set := &appsv1.StatefulSet{ObjectMeta: rc.newObjectMeta(rc.Name), Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(replicas)), ServiceName: rc.Name, Template: rc.buildPodTemplate(),
		Selector: &metav1.LabelSelector{MatchLabels: rc.selector()},
		// No Pod is ready until a majority runs, so the Pods cannot start sequentially.
		PodManagementPolicy: appsv1.ParallelPodManagement,
		// Kubernetes does not know which Pod is the leader, so the operator replaces the Pods.
		UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
	}}
	if !storage.Ephemeral {
		set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{
			Name: dataVolume, Labels: rc.labels(),
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, StorageClassName: storage.StorageClassName,
				Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: *cmp.Or(storage.Size, &defaultVolumeSize)}},
			},
		}}
	}
	return set
}
