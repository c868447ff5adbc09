//go:build lab

package guides

import (
	"fmt"
	"testing"

	"github.com/quorate-io/quorate/test/lab"
)

// kubeadmNodeScript makes kubeadm write a node's etcd certificates and static Pod manifest.
const kubeadmNodeScript = `
cat >kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $1}
nodeRegistration: {criSocket: "unix:///none.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version -o short)
END
for phase in "certs etcd-ca" "certs etcd-server" "certs etcd-peer" "etcd local"; do kubeadm init phase $phase --config kubeadm.yaml; done
`

// staticPodScript runs the manifest's command, as a kubelet would.
const staticPodScript = `exec etcd $(sed -n 's/^ *- --/--/p' /etc/kubernetes/manifests/etcd.yaml) \
	--initial-cluster=machine0=https://10.0.0.1:2380,machine1=https://10.0.0.2:2380,machine2=https://10.0.0.3:2380`

func TestAdoptionGuideAdoptsKubeadmCluster(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 3)
	f.startKnot()
	first := f.machines[0]
	pods := f.startKubeadmEtcd()

	first.runCommand("adoption.md: quorate init")
	first.copyTo("/etc/quorate/pki", "pki", append(f.machines[1:3:3], f.workstation)...)
	for i, m := range f.machines {
		m.writeFile("config.yaml", FindBlockText(t, "adoption.md", "domain:"))
		if m != first {
			m.runScript("systemd-sysusers - <deploy/systemd/quorate.sysusers") // as the package does
			m.runCommand("install.md: cp -R pki")
		}
		m.runCommand("install.md: editor")
		m.installUnit()

		m.runCommand("adoption.md: export")
		m.retryCommand("adoption.md: quorate adopt member")
		m.runCommand("adoption.md: mv ")
		pods[i].Stop()
		lab.RequireContains(t, m.runCommand("adoption.md: quorate adopt member"), "Now start `quorate agent`")
		m.runCommand("adoption.md: systemctl enable")
		m.retryScript("curl -f http://" + m.Addr(2381) + "/readyz")
		m.waitForFailure("adoption.md: quorate status", fmt.Sprintf("agents run %d of", i+1))
	}
	first.startCommand("adoption.md: quorate gateway")
	first.retryCommand("adoption.md: adopt finish")
	f.waitHealthy()
	first.retryScript("cd /etc/quorate/pki && etcdctl --cacert ca.crt --cert client.crt --key client.key --endpoints https://127.0.0.1:2379 put greeting hello")
	first.retryCommand("adoption.md: rotate-ca trust")
}

func (f *fixture) startKubeadmEtcd() (pods []*lab.Process) {
	for i, m := range f.machines {
		m.installPrograms(lab.CondaBinaryPath(f.t, "kube-apiserver", "kubeadm"))
		m.runScript(`cp "$1" /usr/local/bin/`, lab.OlderEtcdPath(f.t, "3.6")) // the quorate user cannot follow a symlink into the cache directory
		m.runScript(kubeadmNodeScript, m.IP.String())
		if i == 0 {
			m.copyTo("/etc/kubernetes/pki/etcd/ca.crt", "/etc/kubernetes/pki/etcd/ca.crt", f.machines[1:]...)
			m.copyTo("/etc/kubernetes/pki/etcd/ca.key", "/etc/kubernetes/pki/etcd/ca.key", f.machines[1:]...)
		}
		pods = append(pods, m.Start("etcd", "bash", "-c", staticPodScript))
	}
	return pods
}
