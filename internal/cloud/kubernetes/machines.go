package kubernetes

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"time"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cluster"
)

// Labels and environment variables that the operator and the agent share.
const (
	// ClusterLabel holds the EtcdCluster's name on each of its objects.
	ClusterLabel = "quorate.io/cluster"
	// ZoneLabel is copied from a node to its Pods by the Kubernetes versions that support this.
	ZoneLabel = "topology.kubernetes.io/zone"

	PodNameVariable = "POD_NAME"
	PodIPVariable   = "POD_IP"
	PodZoneVariable = "POD_ZONE"
)

// ParsePodSlot returns the ordinal of pod if it belongs to the cluster clusterName, and otherwise NoSlot.
func ParsePodSlot(clusterName, pod string) cluster.Slot {
	for slot := range cluster.Slot(cluster.MaxSize) {
		if pod == fmt.Sprintf("%s-%d", clusterName, slot) {
			return slot
		}
	}
	return cluster.NoSlot
}

// Machines are an EtcdCluster's Pods.
type Machines struct{ *Cluster }

// OpenMachines opens the platform for a kubernetes:// --peers URL.
func OpenMachines(peers *url.URL, volumes string) (cloud.Machines, cloud.VolumeManager, error) {
	if volumes != "" {
		return nil, nil, fmt.Errorf("%s takes no --volumes: Kubernetes mounts each Pod's own", URLFormat)
	}
	c, err := Open(peers)
	if err != nil {
		return nil, nil, err
	}
	return Machines{c}, nil, nil
}

// DescribeSelf returns the Pod that the downward API describes.
func (m Machines) DescribeSelf(context.Context) (cluster.Instance, error) {
	self, inCluster := m.convertPod(os.Getenv(PodNameVariable), os.Getenv(PodIPVariable), os.Getenv(PodZoneVariable))
	if !inCluster || !self.Addr.IsValid() {
		return self, fmt.Errorf("%w: %s must be %s-0 to %[3]s-%d and %s the Pod's address, as quorate-operator sets them",
			cloud.ErrRejected, PodNameVariable, m.name, cluster.MaxSize-1, PodIPVariable)
	}
	return self, nil
}

func (m Machines) convertPod(name, ip, zone string) (_ cluster.Instance, inCluster bool) {
	slot := ParsePodSlot(m.name, name)
	instance := cluster.Instance{ID: cluster.InstanceID(name), Zone: zone, State: cluster.InstanceStopped, Slot: &slot}
	if addr, err := netip.ParseAddr(ip); err == nil {
		instance.Addr, instance.State = addr, cluster.InstanceRunning
	}
	return instance, slot != cluster.NoSlot
}

type etcdCluster struct {
	Spec struct {
		Size   int
		Paused bool
	}
}

type podList struct {
	Items []struct {
		Metadata struct {
			Name   string
			Labels map[string]string
		}
		Status struct{ Phase, PodIP string }
	}
}

// List reports no Pod as terminated: a deleted Pod is recreated with the same name, usually with its volume.
func (m Machines) List(ctx context.Context, _ []cluster.InstanceID) (cluster.Listing, error) {
	resource, err := getObject[etcdCluster](ctx, m.Cluster, m.resourcePath("/apis/quorate.io/v1alpha1", "etcdclusters/"+m.name))
	if err != nil {
		return cluster.Listing{}, markIfPermanent(err, cloud.ErrRejected)
	}
	// resourceVersion 0 is served from the API server's cache. A stale address only costs one failed attempt.
	query := url.Values{"labelSelector": {ClusterLabel + "=" + m.name}, "resourceVersion": {"0"}}
	pods, err := getObject[podList](ctx, m.Cluster, m.resourcePath("/api/v1", "pods?"+query.Encode()))
	if err != nil {
		return cluster.Listing{}, markIfPermanent(err, cloud.ErrRejected)
	}
	listing := cluster.Listing{Desired: resource.Spec.Size, Paused: &resource.Spec.Paused}
	for _, pod := range pods.Items {
		if pod.Status.Phase == "Failed" || pod.Status.Phase == "Succeeded" {
			pod.Status.PodIP = "" // the address may have been reassigned to another Pod
		}
		if instance, inCluster := m.convertPod(pod.Metadata.Name, pod.Status.PodIP, pod.Metadata.Labels[ZoneLabel]); inCluster {
			listing.Instances = append(listing.Instances, instance)
		}
	}
	return listing, nil
}

// HasCapacity always returns true: the capacity is the EtcdCluster's size.
func (Machines) HasCapacity() bool { return true }

// ReadTerminationDeadline always returns zero: a Pod's only termination notice is SIGTERM.
func (Machines) ReadTerminationDeadline(context.Context) (time.Time, error) { return time.Time{}, nil }

// CompleteTermination does nothing: there is no hook to complete.
func (Machines) CompleteTermination(context.Context) error { return nil }
