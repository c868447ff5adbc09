package operator

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// exitUsage is the exit status of an agent that rejects its settings.
const exitUsage = 2

// buildSummary combines the Kubernetes status of a Pod whose agent does not respond with the agents' summary.
func (o *observation) buildSummary() string {
	var sentences []string
	for i := range o.pods {
		if pod := &o.pods[i]; describePodProblem(pod) != "" && o.findReport(pod) == nil {
			sentences = append(sentences, "Pod "+pod.Name+": "+strings.TrimSuffix(describePodProblem(pod), "."))
			break
		}
	}
	if ready := o.countReadyPods(); o.agentStatus.Healthy && ready < len(o.pods) {
		sentences = append(sentences, fmt.Sprintf("%d of %d Pods are ready", ready, len(o.pods)))
	} else if o.reportSet != nil {
		sentences = append(sentences, o.agentStatus.Summary)
	}
	if len(o.pods) < o.size() {
		sentences = append(sentences, fmt.Sprintf("%d of %d Pods exist; if this persists, `kubectl describe statefulset %s` shows the reason", len(o.pods), o.size(), o.Name))
	}
	return cmp.Or(strings.Join(sentences, ". "), fmt.Sprintf("No agent responds yet; if this persists, `kubectl describe pod %s` shows the reason", o.naming.SlotName(0)))
}

// findStartBlocker returns why a Pod cannot start with the current spec, or "". It omits the other agents' summary:
// they see only an unresponsive member, and suspect its volume.
func (o *observation) findStartBlocker() string {
	for i := range o.pods {
		pod := &o.pods[i]
		if !o.hasUpdateRevision() || o.isOutdated(pod) || o.findReport(pod) != nil {
			continue
		}
		for _, c := range pod.Status.ContainerStatuses {
			if cause := o.describeStartBlocker(c); cause != "" {
				return fmt.Sprintf("Pod %s cannot start: %s", pod.Name, cause)
			}
		}
	}
	return ""
}

func (rc resolvedCluster) describeStartBlocker(c corev1.ContainerStatus) string {
	if waiting := c.State.Waiting; waiting != nil {
		switch waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "InvalidImageName":
			if rc.Spec.Version != "" {
				return describeContainerProblem(c) + "; spec.version must be a release of Quorate, not of etcd"
			}
			return describeContainerProblem(c)
		case "CreateContainerConfigError":
			return describeContainerProblem(c)
		}
	}
	// A panic exits with the same status, but without the "quorate: " prefix.
	if terminated := findFailedTermination(c); terminated != nil && terminated.ExitCode == exitUsage {
		if cause, hasPrefix := strings.CutPrefix(lastLine(terminated.Message), "quorate: "); hasPrefix {
			return cause + ". Correct the spec, and the Pod is replaced"
		}
	}
	return ""
}

func describePodProblem(pod *corev1.Pod) string {
	for _, c := range pod.Status.ContainerStatuses {
		if problem := describeContainerProblem(c); problem != "" {
			return problem
		}
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return c.Message
		}
	}
	return ""
}

func describeContainerProblem(c corev1.ContainerStatus) string {
	if terminated := findFailedTermination(c); terminated != nil {
		return "exited: " + cmp.Or(lastLine(terminated.Message), terminated.Reason)
	}
	if waiting := c.State.Waiting; waiting != nil {
		return cmp.Or(waiting.Message, waiting.Reason+"; if this persists, `kubectl describe pod` shows the reason")
	}
	return ""
}

// findFailedTermination returns nil unless container c exited with a nonzero status and has not been ready since.
func findFailedTermination(c corev1.ContainerStatus) *corev1.ContainerStateTerminated {
	if terminated := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); terminated != nil && terminated.ExitCode != 0 && !c.Ready {
		return terminated
	}
	return nil
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndex(text, "\n")+1:]
}
