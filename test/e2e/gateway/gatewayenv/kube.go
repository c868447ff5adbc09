package gatewayenv

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/test/lab"
)

const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: %s
nodeRegistration:
  name: node
  criSocket: unix:///none.sock
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
etcd:
  external:
    endpoints:
      - srv://%s
    caFile: %s
    certFile: %s
    keyFile: %s
`

// Kube is a control plane node that is set up by following the kubeadm guide. This package emulates the kubelet by
// running the commands in the two manifests.
type Kube struct {
	*lab.APIServer

	Gateway *Gateway
	// EtcdFlags are those that kubeadm gave the API server.
	EtcdFlags []string
	// GatewayPod is the manifest that `quorate kubeadm` wrote.
	GatewayPod string

	t lab.TB
}

// StartKube starts the gateway with the additional gatewayFlags, and waits until the API server is ready.
func StartKube(t lab.TB, h *lab.Host, c *lab.Cluster, gatewayFlags ...string) *Kube {
	t.Helper()
	k := &Kube{t: t}
	kubeadm, files := lab.CondaBinaryPath(t, "kube-apiserver", "kubeadm"), pki.AdminFiles(c.PKI)
	version := strings.TrimSpace(h.MustRun(kubeadm, "version", "-o", "short"))
	h.WriteFile("kubeadm.yaml", fmt.Sprintf(kubeadmConfig, h.IP, version, c.Naming.Domain, files.CA, files.Cert, files.Key))
	const manifests = "etc/kubernetes/manifests/"
	h.WriteFile("ready.yaml", h.MustRun(lab.BuildQuorate(t), "kubeadm", "kubeadm.yaml", "--image=quorate.test/quorate", "--manifest="+manifests+"gateway.yaml"))
	h.MustRun(kubeadm, "config", "validate", "--config=ready.yaml")
	h.MustRun(kubeadm, "init", "phase", "control-plane", "apiserver", "--config=/ready.yaml", "--rootfs="+h.Dir)

	var command []string
	k.GatewayPod, command = readPod(t, h.Path(manifests+"gateway.yaml"))
	process := h.Start("gateway", slices.Concat([]string{lab.BuildQuorate(t)}, command[1:], gatewayFlags)...)
	k.Gateway = WrapProcess(t, h, process, "127.0.0.1:2379", "127.0.0.1:23791")
	_, command = readPod(t, h.Path(manifests+"kube-apiserver.yaml"))
	k.EtcdFlags = slices.DeleteFunc(command, func(flag string) bool { return !strings.HasPrefix(flag, "--etcd-") })
	k.APIServer = h.StartAPIServer(append([]string{"--disable-admission-plugins=ServiceAccount"}, k.EtcdFlags...)...)
	return k
}

func readPod(t lab.TB, path string) (manifest string, command []string) {
	text, err := os.ReadFile(path)
	lab.RequireSuccess(t, "reading a manifest", err)
	var pod struct {
		Spec struct{ Containers []struct{ Command []string } }
	}
	lab.RequireSuccess(t, path, yaml.Unmarshal(text, &pod))
	return string(text), pod.Spec.Containers[0].Command
}
