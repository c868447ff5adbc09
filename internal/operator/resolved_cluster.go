// Package operator creates the Kubernetes objects of an EtcdCluster, and reports the status of its agents. The agents
// manage membership, so a cluster heals while the operator is down.
package operator

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/cloud/kubernetes"
	"github.com/quorate-io/quorate/internal/cluster"
)

// The operator's name, and the label that restricts its cache to the objects that it created.
const (
	operatorName   = "quorate-operator"
	managedByLabel = "app.kubernetes.io/managed-by"
)

// Defaults are the values for fields that a spec omits.
type Defaults struct {
	Image         string
	ClusterDomain string
}

// resolvedCluster is an EtcdCluster with its names and defaults resolved.
type resolvedCluster struct {
	*v1alpha1.EtcdCluster
	naming cluster.Naming
	image  string
}

// resolveCluster prefers the cluster's original domain, from storedDomain or the status, because its disks are bound to
// that domain.
func resolveCluster(resource *v1alpha1.EtcdCluster, defaults Defaults, storedDomain string) resolvedCluster {
	domain := resource.Name + "." + resource.Namespace + ".svc." + cmp.Or(resource.Spec.ClusterDomain, defaults.ClusterDomain)
	naming := cluster.DefaultNaming(cmp.Or(storedDomain, resource.Status.Domain, domain))
	naming.SlotTemplate, naming.TLS = resource.Name+"-%d", !resource.Spec.TLS.Disabled
	return resolvedCluster{resource, naming, cmp.Or(resource.Spec.Image, withTag(defaults.Image, resource.Spec.Version))}
}

// hasOwnDomain returns false if the domain came from objects that were copied from another namespace. Agents with that
// domain would treat the original cluster's agents as peers, and forward admin requests to them.
func (rc resolvedCluster) hasOwnDomain() bool {
	return strings.HasPrefix(rc.naming.Domain, rc.Name+"."+rc.Namespace+".svc.")
}

func withTag(image, tag string) string {
	if tag == "" {
		return image
	}
	image, _, _ = strings.Cut(image, "@")
	// A colon before the last slash is a registry's port.
	if colon := strings.LastIndex(image, ":"); colon > strings.LastIndex(image, "/") {
		image = image[:colon]
	}
	return image + ":" + tag
}

func (rc resolvedCluster) size() int { return int(rc.Spec.Size) }

func (rc resolvedCluster) clientName() string  { return rc.Name + "-client" }
func (rc resolvedCluster) accountName() string { return rc.Name + "-agent" }

func (rc resolvedCluster) selector() map[string]string {
	return map[string]string{kubernetes.ClusterLabel: rc.Name}
}

func (rc resolvedCluster) labels() map[string]string {
	return map[string]string{
		kubernetes.ClusterLabel: rc.Name, managedByLabel: operatorName,
		"app.kubernetes.io/name": "etcd", "app.kubernetes.io/instance": rc.Name,
	}
}

func (rc resolvedCluster) ownerReference() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: v1alpha1.GroupVersion.String(), Kind: v1alpha1.Kind, Name: rc.Name, UID: rc.UID}
}

func (rc resolvedCluster) newObjectMeta(name string) metav1.ObjectMeta {
	owner := rc.ownerReference()
	owner.Controller = new(true)
	return metav1.ObjectMeta{Namespace: rc.Namespace, Name: name, Labels: rc.labels(), OwnerReferences: []metav1.OwnerReference{owner}}
}

// serverNames returns the names that clients dial and that the agent does not add to its certificate by default.
func (rc resolvedCluster) serverNames() []string {
	inNamespace := "." + rc.Namespace + ".svc"
	names := []string{rc.clientName() + strings.TrimPrefix(rc.naming.Domain, rc.Name), "*." + rc.Name + inNamespace}
	for _, service := range []string{rc.Name, rc.clientName()} {
		names = append(names, service, service+"."+rc.Namespace, service+inNamespace)
	}
	for _, name := range rc.Spec.TLS.ServerNames {
		names = append(names, cluster.CanonicalName(name))
	}
	return names
}
