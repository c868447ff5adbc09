//go:build lab

package doctor_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/test/lab"
)

var coreClaims = []string{
	"there is one cluster", "members hold the same data", "every member is running", "more voters are up than a quorum takes",
	"the cluster has a leader and a quorum", "members run one safe version", "no alarm is raised", "the database has room",
}

var tlsClaims = []string{
	"certificates are valid, and not about to expire", "certificates cover the names that are dialled",
	"certificates may be used as they are", "clients and members trust each other", "members accept each other's certificates",
}

func TestDoctorPassesPlaintextCluster(t *testing.T) {
	f := newFixture(t, 3)
	s := f.startClusterWithDNS()
	before := f.putKey(s.Members[0], "key", "value")
	f.waitForFindings("", "--endpoints", srvZone).requireMark(doctor.Pass, coreClaims...).
		requireMark(doctor.Pass, "SRV records and members match", "the resolver, the hosts file and the zone agree").
		requireMark(doctor.NotChecked, tlsClaims...)
	f.requireNoFindings("--endpoints", f.hosts[1].IP.String()).requireMark(doctor.Pass, coreClaims...)
	if after := f.putKey(s.Members[0], "key", "value"); after != before+1 {
		t.Errorf("the revision went from %d to %d, so the doctor wrote", before, after)
	}

	writer := f.operator.StartWriter(lab.WriterOptions{Endpoints: s.Endpoints(), Interval: 1})
	for range 5 {
		writer.WaitForWrites(10)
		f.requireNoFindings("--endpoints", srvZone).requireMark(doctor.Pass, coreClaims...)
	}
	writer.Verify()

	// Operators often have access to neither the peer ports nor the members' DNS server.
	f.BlockTraffic([]*lab.Host{f.operator}, f.hosts, lab.PeerPort)
	f.waitForFindings("", "--endpoints", srvZone).requireMark(doctor.Pass, coreClaims...)
	f.operator.SetResolvConf("nameserver 127.0.0.1\n")
	f.requireNoFindings("--endpoints", f.hosts[0].IP.String()).requireMark(doctor.NotChecked, "every name resolves").requireMark(doctor.Pass, "every member is running")
}

func TestDoctorPassesDebianEtcd(t *testing.T) {
	f := newFixture(t, 3)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{Command: []string{debianEtcd}})
	f.putKey(s.Members[0], "key", "value")
	f.waitForFindings("", endpointsFlag(s))
	f.requireNoFindings(endpointsFlag(s)).requireMark(doctor.Pass, coreClaims...).requireText("3.4 is past its end of life")
}

func TestDoctorPassesUnusualListeners(t *testing.T) {
	f := newFixture(t, 0)
	hosts := f.AddHosts("v6-", 3, lab.IPv6Only)
	s := f.StartUnmanaged(hosts, lab.UnmanagedOptions{PeerTLS: true, Flags: func(i int) []string {
		return []string{"--peer-auto-tls", "--listen-client-http-urls=http://" + hosts[i].Addr(8080)}
	}})
	f.requireNoFindings("--endpoints", s.Members[0].ClientURL).requireMark(doctor.Pass, coreClaims...)
}

func TestDoctorPassesClusterWithAuth(t *testing.T) {
	for name, command := range listEtcdReleases(t) {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 3)
			s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{Command: command, Flags: constantFlags("--bcrypt-cost=4")})
			for _, step := range []string{"user add root:secret", "user add app:secret", "role add root", "user grant-role root root", "auth enable"} {
				f.operator.MustRun(append([]string{lab.BuildEtcdctl(t), endpointsFlag(s)}, strings.Fields(step)...)...)
			}
			f.waitForFindings("", endpointsFlag(s), "--insecure", "--user=root:secret").requireMark(doctor.Pass, coreClaims...)
			for _, user := range []string{"", "app:secret"} {
				f.requireNoFindings("--endpoints", s.Members[0].ClientURL, "--insecure", "--user="+user).requireMark(doctor.NotChecked, "members hold the same data").
					requireMark(doctor.Pass, "there is one cluster", "every member is running", "the cluster has a leader and a quorum")
			}
			f.waitForFindings("auth-failed", endpointsFlag(s), "--insecure", "--user=root:wrong")
			// Without --insecure, the password is not sent, so etcd cannot reject it.
			r := f.requireNoFindings(endpointsFlag(s), "--user=root:wrong").requireMark(doctor.NotChecked, "members hold the same data")
			if name == "current" { // Older releases serve Status without authentication.
				r.requireText("The password was not sent")
			}
		})
	}
}

// Runs etcd with the exact certificates and manifests that kubeadm writes.
func TestDoctorPassesKubeadmCluster(t *testing.T) {
	f := newFixture(t, 3)
	kubeadm := lab.CondaBinaryPath(t, "kube-apiserver", "kubeadm")
	var initialMembers, manifests []string
	for i, h := range f.hosts {
		initialMembers = append(initialMembers, fmt.Sprintf("etcd-%d=https://%s", i, h.Addr(lab.PeerPort)))
	}
	caDir := f.hosts[0].Path("pki")
	for i, h := range f.hosts {
		config := h.WriteFile("kubeadm.yaml", fmt.Sprintf(kubeadmConfig, i, h.IP, h.Path("pki"), h.Path("data"), strings.Join(initialMembers, ",")))
		phases := []string{"etcd-ca", "etcd-server", "etcd-peer", "etcd-healthcheck-client"}
		if i > 0 {
			phases = phases[1:3]
			lab.NoError(f, os.MkdirAll(h.Path("pki/etcd"), 0o700))
			h.MustRun("cp", caDir+"/etcd/ca.crt", caDir+"/etcd/ca.key", h.Path("pki/etcd"))
		}
		for _, phase := range phases {
			h.MustRun(kubeadm, "init", "phase", "certs", phase, "--config", config)
		}
		// A dry run writes the manifest under this directory instead of /etc/kubernetes.
		h.Env = append(h.Env, "KUBEADM_INIT_DRYRUN_DIR="+h.Path("dry"))
		h.MustRun(kubeadm, "init", "phase", "etcd", "local", "--dry-run", "--config", config)
		matches, _ := filepath.Glob(h.Path("dry/*/etcd.yaml"))
		manifests = append(manifests, append(matches, h.Path("dry/etcd.yaml"))[0])
	}
	f.requireNoFindings(append([]string{"--etcd-config"}, manifests...)...).
		requireMark(doctor.Pass, "all members bootstrap the same cluster", "each member finds itself in a valid list", "each member listens where it says")

	files := pki.ClientFiles{CA: caDir + "/etcd/ca.crt", Cert: caDir + "/etcd/healthcheck-client.crt", Key: caDir + "/etcd/healthcheck-client.key"}
	tlsConfig, err := files.Load()
	lab.NoError(f, err)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{TLS: tlsConfig, PeerTLS: true, Flags: func(i int) (flags []string) {
		manifest, err := os.ReadFile(manifests[i])
		lab.NoError(f, err)
		for line := range strings.Lines(string(manifest)) {
			if flag, ok := strings.CutPrefix(strings.TrimSpace(line), "- --"); ok && !strings.Contains(flag, "experimental") && !strings.Contains(flag, "feature-gates") {
				flags = append(flags, "--"+flag)
			}
		}
		return flags
	}})
	credentials := []string{"--cacert", files.CA, "--cert", files.Cert, "--key", files.Key}
	f.waitForFindings("", append(credentials, endpointsFlag(s))...)
	f.requireNoFindings(append(credentials, endpointsFlag(s))...).requireMark(doctor.Pass, coreClaims...).requireMark(doctor.Pass, tlsClaims...)
	// Run the doctor on a member's host, where kubeadm users run etcdctl.
	f.operator = f.hosts[0]
	f.requireNoFindings(append(credentials, "--endpoints=https://127.0.0.1:2379", "--etcd-config", manifests[0])...).requireMark(doctor.Pass, coreClaims...)
}

const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration: {name: etcd-%[1]d, criSocket: "unix:///nonexistent"}
localAPIEndpoint: {advertiseAddress: %[2]s}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
encryptionAlgorithm: ECDSA-P256
certificatesDir: %[3]s
etcd:
  local:
    dataDir: %[4]s
    extraArgs: [{name: initial-cluster, value: "%[5]s"}]
`

func TestDoctorPassesManagedCluster(t *testing.T) {
	f := newFixture(t, 0)
	c := f.StartCluster(lab.ClusterOptions{DNS: f.StartKnot(zone).URL})
	args := []string{"--pki", c.PKI, "--endpoints", "srv://" + c.Naming.Domain}
	f.waitForFindings("", args...)
	f.requireNoFindings(args...).requireMark(doctor.Pass, coreClaims...).requireMark(doctor.Pass, tlsClaims...).requireMark(doctor.Pass, "SRV records and members match")

	_, followers := c.WaitForRoles()
	followers[0].Host.Kill()
	f.waitForFindings("member-stopped", args...).requireText("Start its agent")
	followers[1].Host.Kill()
	f.waitForFindings("member-stopped no-quorum", args...)
}

func TestDoctorPassesManagedClusterWithoutDNS(t *testing.T) {
	f := newFixture(t, 0)
	c := f.StartCluster(lab.ClusterOptions{})
	args := []string{"--pki", c.PKI, "--endpoints", strings.Join(c.Endpoints(), ",")}
	f.waitForFindings("", args...)
	f.requireNoFindings(args...).requireMark(doctor.Pass, coreClaims...).requireText("do not resolve on this machine")
}

// Without --pki and the cluster record, only the members themselves show that agents manage them.
func TestDoctorDetectsManagedClusterFromMembers(t *testing.T) {
	for name, insecure := range map[string]bool{"TLS": false, "plain": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 0)
			c := f.StartCluster(lab.ClusterOptions{DNS: f.StartKnot(zone).URL, Insecure: insecure})
			args := []string{"--endpoints", strings.Join(c.Endpoints(), ",")}
			if files := pki.AdminFiles(c.PKI); !insecure {
				args = append(args, "--cacert", files.CA, "--cert", files.Cert, "--key", files.Key)
			}
			_, followers := c.WaitForRoles()
			followers[0].Host.Kill()
			r := f.waitForFindings("member-stopped", append(args, "--timeout=20s")...).requireText("Start its agent")
			_, command, _ := strings.Cut(r.Findings[0].Fix, "\nquorate ")
			lab.WaitUntil(t, "the fix to reach the agents", func() error {
				if result := f.operator.Run("/bin/sh", "-c", lab.BuildQuorate(t)+" "+command); !strings.Contains(result.Stdout, "follower") {
					return errors.New(result.String())
				}
				return nil
			})
		})
	}
}

func TestDoctorPassesDevCluster(t *testing.T) {
	f := newFixture(t, 0)
	f.operator.Start("dev", lab.BuildQuorate(t), "dev", "--data-dir", f.operator.Path("dev")).WaitForOutput("/env")
	lab.WaitUntil(t, "a clean report through the gateway", func() error {
		result := f.operator.Run("/bin/sh", "-c", ". dev/env && "+lab.BuildQuorate(t)+" doctor")
		if !strings.Contains(result.Stdout, "every member is running (3 of 3)") || !strings.Contains(result.Stdout, "0 errors, 0 warnings") {
			return errors.New(result.String())
		}
		t.Log(result.Stdout)
		return nil
	})
}

func TestDoctorRunsAgentPreflight(t *testing.T) {
	f := newFixture(t, 1)
	knot := f.StartKnot(zone)
	h, dataDir := f.hosts[0], f.hosts[0].Path("data")
	f.operator = h
	config := func(dns, extraSettings string) string {
		return "--config=" + h.WriteFile("agent.yaml", fmt.Sprintf("domain: etcd.%s\ndata-dir: %s\npki: %s\npeers: [%s]\ndns: %q\n%s\n", zone, dataDir, h.Path("pki"), h.IP, dns, extraSettings))
	}
	f.requireFindings("agent-certificates", config(knot.URL, "size: 1"))
	h.MustRun(lab.BuildQuorate(t), "init", "--pki", h.Path("pki"))
	f.requireFindings("", config(knot.URL, "size: 1")).requireMark(doctor.Pass, "the ports are free", "the DNS provider allows writes", "the certificates can be used")
	if _, err := os.Stat(dataDir); err == nil {
		t.Error("the doctor created the data directory")
	}
	f.requireFindings("agent-settings", config(knot.URL, "size: 2")).requireText("choose 1 or 3")

	busy := h.Listen(lab.PeerPort)
	server, _, _ := strings.Cut(knot.URL, "?")
	wrongKey := server + "?key-file=" + h.WriteFile("wrong.key", `key "other" { algorithm hmac-sha256; secret "c2VjcmV0"; };`)
	f.requireFindings("agent-data-dir agent-ports agent-dns-provider", config(wrongKey, "require-mount: true")).requireText("not a mount point")
	lab.NoError(f, busy.Close())

	h.Start("agent", lab.BuildQuorate(t), "agent", config(knot.URL, "size: 1"))
	lab.WaitUntil(t, "the agent's state", func() error { _, err := os.Stat(filepath.Join(dataDir, "agent.json")); return err })
	f.requireFindings("", config(knot.URL, "size: 1")).requireMark(doctor.NotChecked, "the ports are free")
}
