package operator

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cloud/kubernetes"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/srv"
)

// observation is the state of one cluster at one moment. Only queryAgents and requestPermit do I/O.
type observation struct {
	resolvedCluster
	// statefulSet is nil if the StatefulSet does not exist.
	statefulSet *appsv1.StatefulSet
	// revisionPending is true if statefulSet has just been changed.
	revisionPending bool
	// pods is sorted by slot.
	pods   []corev1.Pod
	claims []corev1.PersistentVolumeClaim
	// configMap has only its name set if the ConfigMap does not exist.
	configMap *corev1.ConfigMap
	// records are the records in configMap, including those in repairedRecords.
	records cluster.RecordSets
	// repairedRecords is the text to write to configMap, or "" if it needs no change. isRecordRestored is true if it has
	// the cluster record from the status.
	repairedRecords  string
	isRecordRestored bool
	// observedAt is when the observation began.
	observedAt time.Time
	// isIncomplete is true if queryErr prevented querying the agents.
	isIncomplete bool
	// agents is nil if no agent was queried. tlsConfig is nil for plain text.
	agents    *admin.Client
	tlsConfig *tls.Config
	// reportSet is nil if no agent responds, and agentStatus is then empty.
	reportSet   *admin.ReportSet
	agentStatus admin.Status
	// restoring is true while a restore request is running.
	restoring bool
	// restoreBlocker is why a restore that may start is waiting for the agents.
	restoreBlocker reason.Reason
	// queryErr is the reason why reportSet is nil. It is nil if no Pod has an address.
	queryErr error
}

// observeCluster reads the state of resource, and writes nothing. It returns an observation even on error, so that the
// error can be reported in the status.
func (r *reconciler) observeCluster(ctx context.Context, resource *v1alpha1.EtcdCluster) (*observation, error) {
	o, err := r.observeObjects(ctx, resource)
	if err != nil {
		o.isIncomplete, o.queryErr = true, err
		return o, err
	}
	if endpoints := o.listAgentEndpoints(); len(endpoints.Fixed) > 0 {
		// reconcileCertificates repairs or reports a Secret that cannot be used.
		if o.tlsConfig, o.queryErr = r.readAdminTLSConfig(ctx, o.resolvedCluster); o.queryErr == nil {
			o.queryAgents(ctx, endpoints)
		} else {
			o.isIncomplete = true
		}
	}
	o.restoring = r.restores.isRunning(o)
	return o, r.observeRecords(ctx, o)
}

func (r *reconciler) observeObjects(ctx context.Context, resource *v1alpha1.EtcdCluster) (*observation, error) {
	newObjectMeta := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: resource.Namespace, Name: name}
	}
	o := &observation{
		resolvedCluster: resolveCluster(resource, r.defaults, ""), observedAt: time.Now(),
		configMap: &corev1.ConfigMap{ObjectMeta: newObjectMeta(kubernetes.RecordsName(resource.Name))},
	}
	if _, err := r.getOwnedObject(ctx, o.Name, o.configMap); err != nil {
		return o, err
	}
	records, _ := kubernetes.ParseRecords(o.configMap.Data[kubernetes.RecordsKey]) // observeRecords handles the error
	stored := resolveCluster(resource, r.defaults, records.Domain)
	if !stored.hasOwnDomain() {
		return o, fmt.Errorf("the ConfigMap %s or the status is a copy from %s, and a cluster cannot change its name: "+
			"delete the copied objects and claims, and use spec.restore", o.configMap.Name, stored.naming.Domain)
	}
	o.resolvedCluster, o.records = stored, records.Sets
	statefulSet := &appsv1.StatefulSet{ObjectMeta: newObjectMeta(o.Name)}
	if found, err := r.getOwnedObject(ctx, o.Name, statefulSet); err != nil {
		return o, err
	} else if found {
		o.statefulSet = statefulSet
	}
	var claims corev1.PersistentVolumeClaimList
	err := r.client.List(ctx, &claims, client.InNamespace(o.Namespace), client.MatchingLabels(o.selector()))
	o.claims = slices.DeleteFunc(claims.Items, func(claim corev1.PersistentVolumeClaim) bool { return !slices.Contains(o.claimNames(), claim.Name) })
	if err == nil {
		o.pods, err = listPods(ctx, r.client, o.resolvedCluster)
	}
	return o, err
}

func listPods(ctx context.Context, reader client.Reader, rc resolvedCluster) ([]corev1.Pod, error) {
	var list corev1.PodList
	err := reader.List(ctx, &list, client.InNamespace(rc.Namespace), client.MatchingLabels(rc.selector()))
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return rc.podSlot(&pod) == cluster.NoSlot })
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods, err
}

func (rc resolvedCluster) podSlot(pod *corev1.Pod) cluster.Slot {
	return kubernetes.ParsePodSlot(rc.Name, pod.Name)
}

// podAddr returns the IP address of pod. It is invalid if the Pod has none, or has terminated and so no longer owns it.
func podAddr(pod *corev1.Pod) netip.Addr {
	if pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded {
		return netip.Addr{}
	}
	addr, _ := netip.ParseAddr(pod.Status.PodIP)
	return addr
}

func (o *observation) listAgentEndpoints() (endpoints srv.List) {
	for i := range o.pods {
		if addr := podAddr(&o.pods[i]); addr.IsValid() {
			endpoints.Fixed = append(endpoints.Fixed, srv.Endpoint{Host: addr.String(), Port: cluster.DefaultPorts.Agent})
		}
	}
	return endpoints
}

// queryAgents collects the agents' reports into o.
func (o *observation) queryAgents(ctx context.Context, endpoints srv.List) {
	o.agents = admin.NewClient(ctx, endpoints, cluster.DefaultPorts.Agent, o.tlsConfig)
	switch reportSet, err := o.agents.CollectReports(ctx); {
	case err != nil:
		o.queryErr = err
	case reportSet.AuthoritativeReport().Settings.Naming.Domain != o.naming.Domain:
		o.queryErr = fmt.Errorf("an agent of %s answers at a Pod's address", reportSet.AuthoritativeReport().Settings.Naming.Domain)
	default:
		o.reportSet, o.agentStatus = &reportSet, reportSet.Status()
	}
}

func (o *observation) reports() []*cluster.Report {
	if o.reportSet == nil {
		return nil
	}
	return o.reportSet.Reports
}

// findReport returns the report of pod's agent, or nil if it did not respond. It checks the slot too, because after a
// node restart another Pod may have the address in pod's status.
func (o *observation) findReport(pod *corev1.Pod) *cluster.Report {
	for _, report := range o.reports() {
		if report.Machine.Agent.Addr() == podAddr(pod) && report.CanHoldSlot(o.podSlot(pod)) {
			return report
		}
	}
	return nil
}

// committedRecord returns the last committed cluster record, or "" if no cluster is known to have existed.
func (o *observation) committedRecord() string {
	if record, _ := o.records.Record(o.naming); record != nil && record.State == cluster.RecordCommitted {
		return record.String()
	}
	return o.Status.Record
}

func (o *observation) areAllPodsEmpty() bool {
	return o.buildRolloutState().AreAllPodsEmpty(o.computeReplicas())
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (o *observation) countReadyPods() (ready int) {
	for i := range o.pods {
		if isReady(&o.pods[i]) {
			ready++
		}
	}
	return ready
}
