//go:build lab

package guides

import (
	"strings"
	"testing"

	"github.com/quorate-io/quorate/test/lab"
)

// Runs the guides for clients and certificates against the README's cluster, with BIND as the DNS server.
func TestClientAndCertificateGuidesRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 4)
	f.startBIND()
	workstation := f.workstation
	workstation.runCommand("README.md: quorate init")
	f.copyPKI()
	f.dns.copyTo("/etc/quorate/tsig.key", "tsig.key", f.machines...)
	for _, m := range f.machines {
		// The example status shows a pending replacement, which must not start before the test has seen that status.
		m.Env = append(m.Env, "QUORATE_REPLACE_AFTER=1h")
	}
	f.machines[0].startCommand("rfc2136.md: quorate agent")
	for _, m := range f.machines[1:3] {
		m.startCommand("README.md: quorate agent")
	}
	workstation.retryCommand("README.md: quorate status")
	workstation.retryCommand("clouds.md: quorate status")
	workstation.retryCommand("endpoints.md: quorate endpoints")
	workstation.retryCommand("runbook.md: quorate status", "status", "status --endpoints srv://etcd.example.org --pki pki")
	workstation.retryCommand("runbook.md: quorate doctor", "doctor", "doctor --endpoints srv://etcd.example.org --pki pki")

	workstation.runCommand("tls.md: quorate init")
	workstation.runCommand("tls.md: quorate cert")
	lab.RequireContains(t, workstation.retryCommand("tls.md: member list"), "started, etcd-2")

	workstation.writeFile("prometheus.yaml", FindBlockText(t, "monitoring.md", "scrape_configs"))
	workstation.runScript("cp deploy/monitoring/alerts.yaml . && promtool check config prometheus.yaml")

	f.runGatewayGuide()
	f.runKubeadmGuide()
	f.rotateCAs()

	f.machines[3].startCommand("README.md: quorate agent")
	workstation.retryScript("quorate status --endpoints srv://etcd.example.org --pki pki | grep '3 voters and 1 spare'")
	f.machines[2].PowerOff()
	workstation.waitForFailure("operating.md: quorate status", "a spare takes over")
}

// copyPKI copies the workstation's PKI directory to every machine, at both paths that the guides use.
func (f *fixture) copyPKI() {
	f.workstation.copyTo("pki", "pki", f.machines...)
	f.workstation.copyTo("pki", "/etc/quorate/pki", f.machines...)
}

func (f *fixture) runGatewayGuide() {
	app := f.machines[3]
	app.runScript("cp pki/ca.crt pki/client.crt pki/client.key .")
	app.retryCommand("doctor.md: srv://")
	app.retryScript(etcdctlCommand + "put greeting hello")
	defer app.startCommand("gateway.md: quorate gateway").Stop()
	lab.RequireContains(f.t, app.retryCommand("gateway.md: get greeting"), "hello")
}

func (f *fixture) runKubeadmGuide() {
	node := f.machines[3]
	node.installPrograms(lab.CondaBinaryPath(f.t, "kube-apiserver", "kubeadm"))
	node.runCommand("kubeadm.md: quorate cert")
	node.copyTo("/etc/quorate/pki/ca.crt", "/etc/kubernetes/pki/etcd/ca.crt", node)
	node.copyTo("/etc/quorate/pki/kube-apiserver.crt", "/etc/kubernetes/pki/apiserver-etcd-client.crt", node)
	node.copyTo("/etc/quorate/pki/kube-apiserver.key", "/etc/kubernetes/pki/apiserver-etcd-client.key", node)
	version := strings.TrimSpace(node.runScript("kubeadm version -o short"))
	// Without a version, kubeadm fetches one from the internet. Without a default route, it finds no address.
	node.writeFile("kubeadm.yaml", FindBlockText(f.t, "kubeadm.md", "ClusterConfiguration")+"kubernetesVersion: "+version+"\n")
	node.runScript("ip route add default dev eth0")
	// The lab's quorate binary is not statically linked.
	node.runCommand("kubeadm.md: quorate kubeadm", "--manifest", "--image quorate:dev --manifest")
	node.runScript("kubeadm config validate --config ready.yaml && grep -q srv://etcd.example.org /etc/kubernetes/manifests/quorate-gateway.yaml")
}

func (f *fixture) rotateCAs() {
	const restart = "quorate restart --yes --endpoints srv://etcd.example.org --pki pki"
	workstation := f.workstation
	workstation.runCommand("tls.md: export")
	workstation.retryCommand("tls.md: rotate-ca trust")
	f.copyPKI()
	workstation.retryScript(restart)
	workstation.retryCommand("tls.md: rotate-ca switch")
	f.copyPKI()
	workstation.runScript("rm pki/kube-apiserver.* && quorate cert kube-apiserver --pki pki")
	workstation.retryCommand("tls.md: rotate-ca drop")
	f.copyPKI()
	workstation.retryScript(restart)
	workstation.retryCommand("tls.md: quorate rotate-ca")
}
