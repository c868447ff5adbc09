package kubeenv

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync/atomic"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/quorate-io/quorate/test/lab"
)

const restartDelay = time.Second

// Pod is a Pod that the node manages.
type Pod struct {
	Host *lab.Host
	// Started is the time when the container first started. Deleted is set once IsDeleted returns true.
	Started, Deleted time.Time

	node *Node
	spec *corev1.Pod
	// lifetimeCtx is canceled when the Pod is deleted.
	lifetimeCtx    context.Context
	cancelLifetime func()
	// claims maps each volume name to the UID of the claim that the Pod was scheduled with.
	claims     map[string]types.UID
	env        []string
	process    atomic.Pointer[lab.Process]
	firstReady atomic.Pointer[time.Time]
	state      corev1.ContainerStatus
}

func (p *Pod) container() *corev1.Container { return &p.spec.Spec.Containers[0] }

// IsDeleted reports whether the Pod's deletion has been requested.
func (p *Pod) IsDeleted() bool { return p.lifetimeCtx.Err() != nil }

// AwaitFirstReady waits until the Pod has passed its readiness probe, and returns the time when it first passed.
func (p *Pod) AwaitFirstReady() time.Time {
	lab.WaitUntil(p.node.kubeEnv.t, "Pod "+p.spec.Name+" to be ready", func() error {
		if p.firstReady.Load() == nil {
			return errPending
		}
		return nil
	})
	return *p.firstReady.Load()
}

// sleepContext sleeps for d. It returns false if ctx is canceled first.
func sleepContext(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// retryUntilDeleted retries step until it succeeds. It returns false if the Pod is deleted first.
func (p *Pod) retryUntilDeleted(step func() error) bool {
	for step() != nil {
		if !sleepContext(p.lifetimeCtx, 4*pollInterval) {
			return false
		}
	}
	return true
}

func (p *Pod) runLifecycle() {
	kubeEnv := p.node.kubeEnv
	p.claims, p.state.Name = map[string]types.UID{}, p.container().Name
	if p.retryUntilDeleted(p.schedule) && p.retryUntilDeleted(p.RefreshVolumes) {
		p.Host = kubeEnv.AddHost(fmt.Sprintf("%s.%s.%.4s", p.spec.Namespace, p.spec.Name, p.spec.UID))
		argv := p.prepareContainer()
		for p.runContainer(argv); sleepContext(p.lifetimeCtx, restartDelay); p.runContainer(argv) {
			p.state.RestartCount++
		}
		if kubeEnv.ctx.Err() == nil {
			// The address of a deleted Pod drops packets instead of refusing connections.
			p.Host.Disconnect()
		}
	}
	options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &p.spec.UID}}
	_ = kubeEnv.API.CoreV1().Pods(p.spec.Namespace).Delete(kubeEnv.ctx, p.spec.Name, options) // it may already be deleted
}

// schedule waits for the Pod's claims, as the scheduler does.
func (p *Pod) schedule() error {
	api := p.node.kubeEnv.API.CoreV1()
	for _, volume := range p.spec.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil {
			claim, err := api.PersistentVolumeClaims(p.spec.Namespace).Get(p.lifetimeCtx, source.ClaimName, metav1.GetOptions{})
			if err != nil || claim.DeletionTimestamp != nil {
				return errPending
			}
			p.claims[volume.Name] = claim.UID
		}
	}
	binding := &corev1.Binding{Name: p.spec.Name, UID: p.spec.UID, Target: corev1.ObjectReference{Kind: "Node", Name: NodeName}}
	return api.Pods(p.spec.Namespace).Bind(p.lifetimeCtx, binding, metav1.CreateOptions{})
}

// runContainer runs the container once, until it exits, fails its liveness probe or the Pod is deleted.
func (p *Pod) runContainer(argv []string) {
	kubeEnv, c := p.node.kubeEnv, p.container()
	process := p.Host.Start(c.Name, argv...)
	if p.process.Swap(process) == nil {
		p.Started = time.Now()
		p.node.mu.Lock()
		p.node.current[types.NamespacedName{Namespace: p.spec.Namespace, Name: p.spec.Name}] = p
		p.node.mu.Unlock()
	}
	p.state.State, p.state.Ready = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}, c.ReadinessProbe == nil
	p.reportStatus()
	liveness, readiness := prober{probe: c.LivenessProbe, passing: true}, prober{probe: c.ReadinessProbe, passing: p.state.Ready}
	for !process.Exited() && sleepContext(p.lifetimeCtx, pollInterval) && liveness.runIfDue(p) {
		if ready := readiness.runIfDue(p); ready != p.state.Ready {
			p.state.Ready = ready
			p.firstReady.CompareAndSwap(nil, new(time.Now()))
			p.reportStatus()
		}
	}
	if kubeEnv.ctx.Err() != nil {
		return
	}
	p.terminateContainer(process)
	output := process.Output()
	terminated := &corev1.ContainerStateTerminated{ExitCode: int32(process.Wait()), Reason: "Error", Message: output[max(0, len(output)-2048):]}
	p.state.State, p.state.LastTerminationState, p.state.Ready = corev1.ContainerState{Terminated: terminated}, corev1.ContainerState{Terminated: terminated}, false
	p.reportStatus()
}

func (p *Pod) terminateContainer(process *lab.Process) {
	deadline := time.Now().Add(time.Duration(*p.spec.Spec.TerminationGracePeriodSeconds) * time.Second)
	if pid := p.PID(); pid != 0 {
		_ = syscall.Kill(pid, syscall.SIGTERM) // it may just have exited
	}
	for !process.Exited() && time.Now().Before(deadline) && sleepContext(p.node.kubeEnv.ctx, pollInterval) {
		continue
	}
	process.Kill()
}

func (p *Pod) reportStatus() {
	// The UID prevents patching a replacement Pod with the same name. Errors are ignored, because a deleted Pod needs
	// no status.
	pod := corev1.Pod{UID: p.spec.UID, Status: NewRunningStatus(p.Host.IP.String(), p.state)}
	kubeEnv := p.node.kubeEnv
	patch, err := json.Marshal(pod)
	lab.RequireSuccess(kubeEnv.t, "encoding a status", err)
	_, _ = kubeEnv.API.CoreV1().Pods(p.spec.Namespace).Patch(kubeEnv.ctx, p.spec.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
}

// NewRunningStatus returns the status that a kubelet reports for a running Pod with ip and container.
func NewRunningStatus(ip string, container corev1.ContainerStatus) corev1.PodStatus {
	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if container.Ready {
		ready.Status = corev1.ConditionTrue
	}
	return corev1.PodStatus{
		Phase: corev1.PodRunning, PodIP: ip, PodIPs: []corev1.PodIP{{IP: ip}},
		Conditions: []corev1.PodCondition{ready}, ContainerStatuses: []corev1.ContainerStatus{container},
	}
}

// prober runs one HTTP probe, with its period, timeout and failure threshold.
type prober struct {
	probe    *corev1.Probe
	passing  bool
	failures int32
	last     time.Time
}

func (r *prober) runIfDue(p *Pod) bool {
	if r.probe == nil || time.Since(r.last) < time.Duration(r.probe.PeriodSeconds)*time.Second {
		return r.passing
	}
	r.last = time.Now()
	client, get := p.Host.NewHTTPClient(nil), r.probe.HTTPGet
	client.Timeout = time.Duration(r.probe.TimeoutSeconds) * time.Second
	response, err := client.Get("http://" + p.Host.Addr(uint16(get.Port.IntVal)) + get.Path)
	if err == nil {
		defer response.Body.Close()
	}
	if err == nil && response.StatusCode < http.StatusBadRequest {
		r.passing, r.failures = true, 0
	} else if r.failures++; r.failures >= r.probe.FailureThreshold {
		r.passing = false
	}
	return r.passing
}
