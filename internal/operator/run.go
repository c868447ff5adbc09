package operator

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/cloud/kubernetes"
)

// workerCount is high because querying a cluster with an unreachable Pod takes one or two seconds, almost all of it I/O
// wait.
const workerCount = 16

// Config is the operator's settings.
type Config struct {
	Defaults
	// Namespace is the only namespace to watch. Empty means all.
	Namespace string
	// HealthListen and MetricsListen are listen addresses. Empty disables the endpoint.
	HealthListen, MetricsListen string
}

// Run runs the operator until ctx is canceled. It uses no leader election, because renewing a Lease causes constant
// writes. Two overlapping operators make the same decisions, and every write that matters is conditional.
func Run(ctx context.Context, api *rest.Config, config Config) error {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(v1alpha1.AddToScheme, corev1.AddToScheme, appsv1.AddToScheme, policyv1.AddToScheme, rbacv1.AddToScheme)
	if err := groups.AddToScheme(scheme); err != nil {
		return err
	}
	// Disable client-side rate limiting: the API server's priority and fairness works better.
	api.QPS, api.UserAgent = -1, operatorName
	mgr, err := manager.New(api, manager.Options{
		Scheme: scheme, Cache: newCacheOptions(config.Namespace),
		Metrics: metrics.Options{BindAddress: "0"}, // startHTTPServers serves metrics, with connection limits
	})
	if meta.IsNoMatchError(err) {
		return errors.New("the EtcdCluster resource is not defined in this Kubernetes cluster: apply deploy/kubernetes/crds first")
	} else if err != nil {
		return fmt.Errorf("cannot use the API server at %s: %w", api.Host, err)
	}
	r := &reconciler{client: mgr.GetClient(), uncached: mgr.GetAPIReader(), events: mgr.GetEventRecorder(operatorName), defaults: config.Defaults}
	watcher := builder.ControllerManagedBy(mgr).WithOptions(controller.Options{MaxConcurrentReconciles: workerCount}).
		For(&v1alpha1.EtcdCluster{}, builder.WithPredicates(predicate.GenerationChangedPredicate{}))
	for _, kind := range []client.Object{
		&appsv1.StatefulSet{}, &corev1.Pod{}, &corev1.PersistentVolumeClaim{}, &corev1.Service{}, &corev1.ConfigMap{}, &corev1.Secret{},
		&corev1.ServiceAccount{}, &rbacv1.Role{}, &rbacv1.RoleBinding{}, &policyv1.PodDisruptionBudget{},
	} {
		watcher.Watches(kind, handler.EnqueueRequestsFromMapFunc(mapObjectToRequests))
	}
	if err := errors.Join(watcher.Complete(r), startHTTPServers(ctx, config)); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func mapObjectToRequests(_ context.Context, object client.Object) []reconcile.Request {
	return []reconcile.Request{{Namespace: object.GetNamespace(), Name: object.GetLabels()[kubernetes.ClusterLabel]}}
}

// newCacheOptions restricts the cache to the objects that the operator manages, and strips the fields that it does not
// read.
func newCacheOptions(namespace string) cache.Options {
	options := cache.Options{
		DefaultLabelSelector: labels.SelectorFromSet(labels.Set{managedByLabel: operatorName}),
		ByObject:             map[client.Object]cache.ByObject{&v1alpha1.EtcdCluster{}: {Label: labels.Everything()}},
		DefaultTransform: func(item any) (any, error) {
			if pod, isPod := item.(*corev1.Pod); isPod {
				pod.Spec = corev1.PodSpec{}
			}
			return cache.TransformStripManagedFields()(item)
		},
	}
	if namespace != "" {
		options.DefaultNamespaces = map[string]cache.Config{namespace: {}}
	}
	return options
}
