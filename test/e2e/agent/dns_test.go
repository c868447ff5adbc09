//go:build lab

package agent_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/test/lab"
)

func (s *fixture) runEtcdctl(args ...string) string {
	s.t.Helper()
	if s.PKI != "" {
		args = append(args, "--cacert", s.PKI+"/ca.crt", "--cert", s.PKI+"/client.crt", "--key", s.PKI+"/client.key")
	}
	var result lab.Result
	lab.WaitUntil(s.t, "etcdctl "+strings.Join(args, " "), func() error {
		result = s.Operator.Run(append([]string{lab.BuildEtcdctl(s.t)}, args...)...)
		return result.Err()
	})
	return result.Stdout
}

func TestEtcdToolsDiscoverCluster(t *testing.T) {
	for name, options := range map[string]lab.ClusterOptions{"TLS": {}, "plain": {Insecure: true}, "IPv6": {Hosts: []lab.HostOption{lab.IPv6Only}}} {
		t.Run(name, func(t *testing.T) {
			s, w, before := startFixture(t, 3, options)
			target := s.FindAgent(before.Members[0])
			target.WipeDisk()
			target.Start()
			waitForReplacement(t, s.Cluster, before, 0)

			if list := s.runEtcdctl("--discovery-srv", "etcd.example.test", "member", "list"); strings.Count(list, "started") != 3 {
				t.Fatal(list)
			}
			s.Operator.Start("etcd gateway", lab.BuildEtcd(t), "gateway", "start", "--listen-addr", "127.0.0.1:23790",
				"--endpoints", "etcd-0.etcd.example.test:2379,etcd-1.etcd.example.test:2379,etcd-2.etcd.example.test:2379")
			s.runEtcdctl("--endpoints", s.Naming.Scheme()+"://127.0.0.1:23790", "put", "through", "the gateway")
			if got := s.runEtcdctl("--endpoints", s.Naming.Scheme()+"://etcd-server.etcd.example.test:2379", "get", "through"); !strings.Contains(got, "the gateway") {
				t.Fatal(got)
			}
			if s.PKI != "" {
				s.Operator.MustRun(lab.BuildQuorate(t), "status", "--pki", s.PKI, "--endpoints", "srv://etcd.example.test")
				target.Host.MustRun(lab.BuildQuorate(t), "status", "--pki", s.PKI)
			}
			s.verifyWritesAndRecords(w)
		})
	}
}

func TestDNSPublishesIPv4AndIPv6(t *testing.T) {
	s := newFixture(t, lab.ClusterOptions{})
	for _, a := range s.Agents {
		a.Argv = append(a.Argv, "--address", a.Host.IP.String()+","+a.Host.IP6.String())
	}
	s.Start(s.Agents...)
	for _, m := range s.WaitHealthy().Members {
		addr := s.FindAgent(m).Host.IP6.String()
		if got := s.knot.Lookup(m.Name+".etcd.example.test", "AAAA"); !slices.Equal(got, []string{addr}) {
			t.Fatalf("%s is %v", m.Name, got)
		}
		s.runEtcdctl("--endpoints", "https://["+addr+"]:2379", "put", "over", "IPv6")
	}
	s.checkRecords()
}

func TestDNSRecordsAreRepaired(t *testing.T) {
	s, w, _ := startFixture(t, 3, lab.ClusterOptions{Flags: []string{"--dns-check-interval", "1s"}})
	s.knot.SetRecords("etcd-5.etcd.example.test", "A", "192.0.2.201")
	s.knot.DeleteRecords("_quorate.etcd.example.test", "TXT")
	s.knot.DeleteRecords("_etcd-client-ssl._tcp.etcd.example.test", "SRV")
	s.knot.SetRecords("etcd-1.etcd.example.test", "A", "192.0.2.200")
	lab.WaitUntil(t, "the repair", func() error {
		if got := s.knot.Lookup("etcd-1.etcd.example.test", "A"); slices.Contains(got, "192.0.2.200") {
			return fmt.Errorf("etcd-1 is %v", got)
		}
		return nil
	})
	if got := s.knot.Lookup("etcd-5.etcd.example.test", "A"); len(got) != 1 {
		t.Fatalf("a record that Quorate never published was changed: %v", got)
	}
	s.knot.DeleteRecords("etcd-5.etcd.example.test", "A")
	s.verifyWritesAndRecords(w)
}

func TestBuiltInDNSServerServesDomain(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s := &fixture{Cluster: l.StartCluster(lab.ClusterOptions{Machines: 4, Flags: []string{"--dns-listen", ":53"}}), t: t}
	before := s.WaitHealthy()
	s.Operator.SetResolvConf("nameserver " + s.Agents[1].Host.IP.String() + "\n")
	s.MustRunOperation("replace", "etcd-0")
	after := waitForReplacement(t, s.Cluster, before, 0)
	if got := s.runEtcdctl("--endpoints", "https://etcd-0.etcd.example.test:2379", "endpoint", "status"); !strings.Contains(got, after.Members[0].ID.String()) {
		t.Fatal(got)
	}
	if list := s.runEtcdctl("--discovery-srv", "etcd.example.test", "member", "list"); strings.Count(list, "started") != 3 {
		t.Fatal(list)
	}
}

func TestExternalDNSRecordsAreCheckedButNotWritten(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	knot, c := l.StartKnot("example.test"), l.PlanCluster(lab.ClusterOptions{Machines: 4})
	agentsBySlot := []*lab.Agent{c.Agents[3], c.Agents[0], c.Agents[2]}
	for slot, a := range agentsBySlot {
		knot.SetRecords(fmt.Sprintf("etcd-%d.etcd.example.test", slot), "A", a.Host.IP.String())
	}
	c.Start(c.Agents...)
	before := c.WaitHealthy()
	for slot, m := range before.Members {
		if c.FindAgent(m) != agentsBySlot[slot] || m.DNS != admin.DNSTrue {
			t.Fatalf("the slots do not follow the names:\n%s", before.Text())
		}
	}

	// The cluster keeps running with an outdated DNS record, and status reports which record it is.
	c.MustRunOperation("replace", "etcd-1")
	after := c.WaitForStatus("etcd-1's DNS record to be incorrect", func(s admin.Status) bool { return s.Healthy && s.Members[1].DNS == admin.DNSWrong })
	knot.SetRecords("etcd-1.etcd.example.test", "A", after.Members[1].Machine)
	c.WaitForStatus("etcd-1's DNS record to be correct again", func(s admin.Status) bool { return s.Healthy && s.Members[1].DNS == admin.DNSTrue })
	if record := knot.Lookup("_quorate.etcd.example.test", "TXT"); len(record) > 0 {
		t.Fatalf("something was published: %v", record)
	}
}

func TestExternalEtcdBinarySupportsReplace(t *testing.T) {
	for version, binary := range map[string]string{"3.5": lab.OlderEtcdPath(t, "3.5"), "3.6": lab.OlderEtcdPath(t, "3.6"), "3.7": lab.BuildEtcd(t)} {
		t.Run(version, func(t *testing.T) {
			s, w, before := startFixture(t, 4, lab.ClusterOptions{Machines: 4, Flags: []string{"--etcd-binary", binary}})
			if !strings.HasPrefix(before.Members[0].Version, version) {
				t.Fatal(before.Text())
			}
			s.MustRunOperation("replace", "etcd-1")
			waitForReplacement(t, s.Cluster, before, 1)
			s.verifyWritesAndRecords(w)
		})
	}
}
