package kubeenv

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/quorate-io/quorate/test/lab"
)

// NodeName is the name of the only node. A Pod with a nodeSelector is never scheduled.
const NodeName = "node"

const pollInterval = 25 * time.Millisecond

var errPending = errors.New("still pending")

// Node fakes the scheduler, the kubelet and a volume provisioner.
//
// Each Pod gets a host with a new address. Its one container runs as PID 1 of a namespace, as the requested user, in a
// read-only root, with its own command, environment, volumes and probes. Every image contains the two programs of this
// source tree. A claim is a directory. Node enforces no resource limits, and refreshes volumes only when RefreshVolumes
// is called.
type Node struct {
	kubeEnv *Env
	image   []string

	mu   sync.Mutex
	pods map[types.UID]*Pod
	// current is the most recently started Pod for each namespace and name.
	current map[types.NamespacedName]*Pod
}

func (e *Env) startNode(image []string) *Node {
	n := &Node{kubeEnv: e, image: image, pods: map[types.UID]*Pod{}, current: map[types.NamespacedName]*Pod{}}
	_, err := e.API.CoreV1().Nodes().Create(e.ctx, &corev1.Node{Name: NodeName}, metav1.CreateOptions{})
	lab.RequireSuccess(e.t, "registering the node", err)
	informer := informers.NewSharedInformerFactory(e.API, 0).Core().V1().Pods().Informer()
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(item any) { n.handlePodEvent(item.(*corev1.Pod), false) },
		UpdateFunc: func(_, item any) { n.handlePodEvent(item.(*corev1.Pod), false) },
		DeleteFunc: func(item any) {
			if pod, known := item.(*corev1.Pod); known {
				n.handlePodEvent(pod, true)
			}
		},
	})
	lab.RequireSuccess(e.t, "watching Pods", err)
	e.goroutines.Go(func() { informer.RunWithContext(e.ctx) })
	return n
}

func (n *Node) handlePodEvent(spec *corev1.Pod, deleted bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	pod := n.pods[spec.UID]
	if pod == nil {
		if len(spec.Spec.NodeSelector) > 0 {
			return
		}
		pod = &Pod{node: n, spec: spec}
		pod.lifetimeCtx, pod.cancelLifetime = context.WithCancel(n.kubeEnv.ctx)
		n.pods[spec.UID] = pod
		n.kubeEnv.goroutines.Go(pod.runLifecycle)
	}
	if (deleted || spec.DeletionTimestamp != nil) && !pod.IsDeleted() {
		pod.Deleted = time.Now()
		pod.cancelLifetime()
	}
}

// Pod waits until a Pod with namespace and name has started, and returns the most recent one.
func (n *Node) Pod(namespace, name string) *Pod {
	var pod *Pod
	lab.WaitUntil(n.kubeEnv.t, "Pod "+name+" to start", func() error {
		n.mu.Lock()
		defer n.mu.Unlock()
		if pod = n.current[types.NamespacedName{Namespace: namespace, Name: name}]; pod == nil {
			return errPending
		}
		return nil
	})
	return pod
}
