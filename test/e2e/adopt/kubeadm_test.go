//go:build lab

package adopt_test

import (
	"crypto/tls"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/test/lab"
)

const (
	kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %s}
nodeRegistration: {name: %s, criSocket: "unix:///none.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
`
	etcdPKI = "etc/kubernetes/pki/etcd"
)

// generateKubeadmFlags runs the real kubeadm to generate the certificates and etcd manifest of node h, and returns the
// flags in the manifest.
func generateKubeadmFlags(t *testing.T, h, first *lab.Host) []string {
	kubeadm := lab.CondaBinaryPath(t, "kube-apiserver", "kubeadm")
	version := strings.TrimSpace(h.MustRun(kubeadm, "version", "-o", "short"))
	h.WriteFile("kubeadm.yaml", fmt.Sprintf(kubeadmConfig, h.IP, h.Name, version))
	phases := []string{"certs etcd-ca", "certs apiserver-etcd-client", "certs etcd-server", "certs etcd-peer", "etcd local"}
	if h != first {
		phases = phases[2:]
		lab.NoError(t, os.MkdirAll(h.Path(etcdPKI), 0o700))
		h.MustRun("cp", first.Path(etcdPKI+"/ca.crt"), first.Path(etcdPKI+"/ca.key"), h.Path(etcdPKI))
	}
	for _, phase := range phases {
		h.MustRun(slices.Concat([]string{kubeadm, "init", "phase"}, strings.Fields(phase), []string{"--config=/kubeadm.yaml", "--rootfs=" + h.Dir})...)
	}
	text, err := os.ReadFile(h.Path("etc/kubernetes/manifests/etcd.yaml"))
	lab.NoError(t, err)
	var pod struct {
		Spec struct{ Containers []struct{ Command []string } }
	}
	lab.NoError(t, yaml.Unmarshal(text, &pod))
	flags := pod.Spec.Containers[0].Command[1:]
	for i := range flags {
		flags[i] = strings.Replace(flags[i], "=/", "="+h.Dir+"/", 1)
	}
	return flags
}

// startKubeadm runs the manifests' commands, as the kubelet would. It returns the API server's client certificate
// files.
func startKubeadm(t *testing.T, l *lab.Lab, c *lab.Cluster, etcd string) (*fixture, pki.ClientFiles) {
	var hosts []*lab.Host
	var flags [][]string
	var initialCluster []string
	for _, a := range c.Agents {
		hosts = append(hosts, a.Host)
		flags = append(flags, generateKubeadmFlags(t, a.Host, hosts[0]))
		initialCluster = append(initialCluster, a.Host.Name+"=https://"+a.Host.Addr(lab.PeerPort))
	}
	client := hosts[0].Path("etc/kubernetes/pki/apiserver-etcd-client")
	files := pki.ClientFiles{CA: hosts[0].Path(etcdPKI + "/ca.crt"), Cert: client + ".crt", Key: client + ".key"}
	unmanaged := l.PlanUnmanaged(hosts, lab.UnmanagedOptions{TLS: loadTLSConfig(t, files), PeerTLS: true})
	for i, m := range unmanaged.Members {
		m.DataDir, m.Argv = m.Host.Path("var/lib/etcd"), slices.Concat([]string{etcd}, flags[i], []string{"--initial-cluster=" + strings.Join(initialCluster, ",")})
		m.Start()
		// As on kubeadm's first node, a later start on an empty data directory would bootstrap a single-member cluster.
		m.Argv = m.Argv[:len(m.Argv)-1]
	}
	unmanaged.WaitReady()
	return &fixture{Cluster: c, t: t, unmanaged: unmanaged.Members}, files
}

func loadTLSConfig(t *testing.T, files pki.ClientFiles) *tls.Config {
	t.Helper()
	config, err := files.Load()
	lab.NoError(t, err)
	return config
}

func sendHTTPSGet(t *testing.T, from *lab.Host, config *tls.Config, address, path string) error {
	client := from.NewHTTPClient(config)
	client.Timeout = lab.WaitTimeout
	defer client.CloseIdleConnections()
	response, err := client.Get("https://" + address + path) //nolint:noctx // the client has a timeout
	if err == nil {
		lab.NoError(t, response.Body.Close())
	}
	return err
}

func TestAdoptKubeadmClusterRepairsAndRollsBack(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	etcd := lab.OlderEtcdPath(t, "3.6")
	c := l.PlanCluster(lab.ClusterOptions{DNS: l.StartKnot("example.test").URL, Flags: []string{"--etcd-binary", etcd}})
	s, apiServer := startKubeadm(t, l, c, etcd)
	node := c.Agents[0].Host
	lab.RequireFailure(t, s.runAdoptCommand(0, "member", "--yes"), "unknown authority")
	initPKI := []string{lab.BuildQuorate(t), "init", "--pki", c.PKI, "--stock-ca", node.Path(etcdPKI)}
	lab.RequireFailure(t, node.Run(initPKI...), "already has a CA")
	lab.NoError(t, os.RemoveAll(c.PKI))
	node.MustRun(initPKI...)
	c.TLS = loadTLSConfig(t, apiServer)
	ids, urls := s.fetchIdentity()

	gatewayFlags := []string{"--cacert", apiServer.CA, "--cert", apiServer.Cert, "--key", apiServer.Key, "--endpoints", strings.Join(c.Endpoints(), ",")}
	traffic := c.Operator.StartTraffic(c.TLS, gatewayFlags...)
	// This writer acts like kube-apiserver: it knows only the loopback address, which is served by etcd, then a
	// gateway, then etcd again.
	localWriter := node.StartWriter(lab.WriterOptions{Endpoints: []string{"https://127.0.0.1:2379"}, TLS: c.TLS, Timeout: time.Minute, Interval: 50 * time.Millisecond})
	var gateway *lab.Process
	s.afterStop = func(i int) {
		if i == 0 {
			gateway = node.Start("gateway", append([]string{lab.BuildQuorate(t), "gateway", "--cut-after=3s"}, gatewayFlags...)...)
		}
	}
	s.beforeStart = func(i int) {
		if i == 0 {
			gateway.Stop()
		}
	}

	lab.RequireContains(t, s.mustRunAdoptCommand(0, "member"), "start `quorate gateway` on 127.0.0.1:2379")
	s.adoptMember(0, 1)
	localWriter.WaitForWrites(3)
	lab.RequireFailure(t, c.RunCLI("rotate-ca", "trust", "--yes"), "being adopted")
	s.adoptMember(1, 2)
	s.adoptMember(2, 3)
	c.MustRunOperation("adopt", "finish")
	s.requireIdentity(ids, s.slotURLs())

	t.Log("The manifest is restored by mistake, and its etcd does not bootstrap a cluster.")
	s.Agents[2].Process.Stop()
	lab.RequireFailure(t, s.unmanaged[2].Host.Run(s.unmanaged[2].Argv...), "not a directory")
	s.Agents[2].Start()
	c.WaitHealthy()

	t.Log("Clients that address a member by its host name still verify its certificate.")
	hostNameConfig := c.TLS.Clone()
	hostNameConfig.ServerName = node.Name
	lab.NoError(t, sendHTTPSGet(t, c.Operator, hostNameConfig, node.Addr(lab.ClientPort), "/version"))

	t.Log("A client certificate is rejected by agents, but accepted as a peer until the CAs are separated. Status and doctor report this.")
	clientConfig := pki.NewAgentClientConfig(c.TLS)
	if sendHTTPSGet(t, c.Operator, clientConfig, node.Addr(2382), "/v1/report") == nil {
		t.Error("an agent accepted the API server's certificate")
	}
	// Test only whether the peer port accepts the client, regardless of the certificate that the port presents.
	clientConfig.VerifyConnection = nil
	lab.NoError(t, sendHTTPSGet(t, c.Operator, clientConfig, node.Addr(lab.PeerPort), "/members"))
	lab.RequireContains(t, c.WaitHealthy().Text(), "Any client certificate can act as an etcd peer")
	lab.RequireContains(t, c.RunCLI("doctor").Stdout, "tls-shared-ca")

	wipeFollowerAndAwaitRepair(c)
	runRotationStep(t, c, "trust", "--keep-client-ca")
	c.MustRunOperation("restart")
	runRotationStep(t, c, "switch")
	runRotationStep(t, c, "drop")
	c.MustRunOperation("restart")
	runRotationStep(t, c)
	c.WaitForStatus("no warning", func(s admin.Status) bool { return lab.IsFullyHealthy(s) && len(s.Warnings) == 0 })
	if sendHTTPSGet(t, c.Operator, clientConfig, node.Addr(lab.PeerPort), "/members") == nil {
		t.Error("the peer port still accepts the API server's certificate")
	}
	if report := c.RunCLI("doctor").Stdout; strings.Contains(report, "tls-shared-ca") {
		t.Error(report)
	}

	t.Log("Roll back a finished adoption, with a member that joined after it.")
	runRotationStep(t, c, "switch")
	c.MustRunOperation("restart")
	runRotationStep(t, c, "trust")
	runRotationStep(t, c, "cancel")
	ids, _ = s.fetchIdentity()
	c.MustRunOperation("adopt", "reopen")
	for i := range s.unmanaged {
		s.undoAdoption(i)
	}
	s.requireIdentity(ids, urls)
	traffic.Verify()
	localWriter.WaitForWrites(3)
	localWriter.Verify()
	t.Logf("on the loopback address, %d writes were acknowledged and %d failed", len(localWriter.Acknowledged()), len(localWriter.Failed()))
}
