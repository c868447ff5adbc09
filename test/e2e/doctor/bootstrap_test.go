//go:build lab

package doctor_test

import (
	"context"
	"os"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/test/lab"
)

func (f *fixture) planSRVCluster(flags ...string) *lab.UnmanagedCluster {
	f.publishAddresses()
	s := f.PlanUnmanaged(f.hosts, lab.UnmanagedOptions{HostName: hostName, Flags: constantFlags(flags...)})
	enableSRVDiscovery(s.Members...)
	return s
}

// Each machine starts as soon as its own records exist, as under Terraform.
func TestDoctorReportsDuplicateNameWithClusterIDMismatch(t *testing.T) {
	f := newFixture(t, 3)
	s := f.planSRVCluster("--name=etcd")
	var published []int
	for i, m := range s.Members {
		published = append(published, i)
		f.publishSRV(published...)
		startMembers(m)
	}
	s.Members[2].Process.WaitForOutput("cluster ID mismatch")
	f.waitForFindings("duplicate-name cluster-id-mismatch", "--endpoints", srvZone).requireText("3 members were started with the same --name, etcd")
	f.waitForFindings("config-duplicate-name", "--etcd-config", writeEnvFile(s.Members[0]), writeEnvFile(s.Members[1]), writeEnvFile(s.Members[2])).requireText("ETCD_NAME=etcd-2")
}

// The member name is not an input to any ID, so this cluster does bootstrap once every record is published.
func TestDoctorReportsDuplicateName(t *testing.T) {
	f := newFixture(t, 3)
	s := f.planSRVCluster("--name=etcd")
	f.publishSRV(0, 1, 2)
	startMembers(s.Members...)
	s.WaitReady()
	f.waitForFindings("duplicate-name", "--endpoints", srvZone)
}

func TestDoctorReportsDuplicateNameInPeerURL(t *testing.T) {
	f := newFixture(t, 3)
	s := f.planSRVCluster("--name=etcd-0", "--initial-advertise-peer-urls=http://"+hostName(0)+":2380")
	f.publishSRV(0, 1, 2)
	startMembers(s.Members...)
	f.waitForFindings("duplicate-name no-quorum", "--endpoints", srvZone).requireText("the same --name, etcd-0")
}

func TestDoctorReportsMissingAddressRecord(t *testing.T) {
	f := newFixture(t, 2)
	s := f.planSRVCluster()
	f.publishSRV(0, 1)
	f.knot.DeleteRecords(hostName(1), "A")
	startMembers(s.Members[0])
	s.Members[1].Start()
	s.Members[1].Process.WaitForOutput("no such host")
	f.waitForFindings("dns-no-address", "--endpoints", srvZone).requireText(hostName(1)+" has no A or AAAA record", "discovery drops a peer", "member add")
}

func TestDoctorReportsWipedMember(t *testing.T) {
	f := newFixture(t, 3)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{})
	wiped := s.Members[0]
	wiped.Process.Kill()
	lab.NoError(f, os.RemoveAll(wiped.DataDir))
	wiped.Start()
	wiped.Process.WaitForOutput("has already been bootstrapped")
	wiped.Process.Wait()
	f.waitForFindings("member-stopped", endpointsFlag(s)).requireText("etcd-0", "has already been bootstrapped")

	f.operator = wiped.Host
	f.waitForFindings("member-wiped", endpointsFlag(s), "--etcd-config", writeEnvFile(wiped))
	lab.NoError(f, os.RemoveAll(wiped.DataDir)) // The failed start recreated the directory.
	r := f.waitForFindings("member-wiped", endpointsFlag(s), "--etcd-config", writeEnvFile(wiped)).requireText("etcd-0", "has lost its data")
	_, initialCluster, _ := strings.Cut(f.runFixCommands(r, "member remove", "member add"), `ETCD_INITIAL_CLUSTER="`)
	initialCluster, _, _ = strings.Cut(initialCluster, `"`)
	f.waitForFindings("learner-stuck even-size", "--endpoints", s.Members[1].ClientURL).requireText("not catching up")

	lab.NoError(f, os.RemoveAll(wiped.DataDir))
	wiped.Argv = append(wiped.Argv, "--initial-cluster="+initialCluster, "--initial-cluster-state=existing")
	wiped.Start()
	wiped.Process.WaitForOutput("ready to serve client requests")
	f.runFixCommands(f.waitForFindings("learner-stuck even-size", endpointsFlag(s)).requireText("until someone promotes it"), "member promote")
	f.waitForFindings("", endpointsFlag(s))
}

func TestDoctorReportsEvenSize(t *testing.T) {
	f := newFixture(t, 2)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{})
	f.waitForFindings("even-size", endpointsFlag(s)).requireText("a cluster of 2 needs 2 members up")
	s.Members[1].Process.Kill()
	f.waitForFindings("member-stopped even-size no-quorum", endpointsFlag(s))
}

func TestDoctorReportsDifferingInitialClusters(t *testing.T) {
	f := newFixture(t, 3)
	s := f.PlanUnmanaged(f.hosts, lab.UnmanagedOptions{})
	faulty := s.Members[0]
	faulty.Argv = append(faulty.Argv, "--initial-cluster=etcd-0="+faulty.PeerURL+",etcd-1="+s.Members[1].PeerURL)
	f.waitForFindings("config-lists-differ", "--etcd-config", writeEnvFile(faulty), writeEnvFile(s.Members[1]), writeEnvFile(s.Members[2]))
	startMembers(s.Members...)
	f.waitForFindings("cluster-id-mismatch", endpointsFlag(s)).requireText("the initial member lists differed in " + s.Members[2].PeerURL)
}

func TestDoctorReportsDifferingTokens(t *testing.T) {
	f := newFixture(t, 3)
	s := f.PlanUnmanaged(f.hosts, lab.UnmanagedOptions{Flags: func(i int) []string { return []string{"--initial-cluster-token=" + f.hosts[i].Name} }})
	startMembers(s.Members...)
	f.waitForFindings("cluster-id-mismatch no-quorum", "--endpoints", s.Members[0].ClientURL).requireText("3 separate clusters", "--initial-cluster-token differed")
}

// The doctor reports the space even if it comes from a line continuation, so this test confirms that etcd rejects it.
func TestDoctorReportsSpaceInInitialCluster(t *testing.T) {
	f := newFixture(t, 3)
	m := f.PlanUnmanaged(f.hosts, lab.UnmanagedOptions{}).Members[1]
	last := len(m.Argv) - 1
	m.Argv[last] = strings.ReplaceAll(m.Argv[last], ",", ", ")
	m.Start()
	m.Process.WaitForOutput("couldn't find local name")
	f.waitForFindings("config-not-listed", "--etcd-config", writeEnvFile(m)).requireText("a space has become part of the name")
}

func TestDoctorReportsMemberAddedOnlyInDNS(t *testing.T) {
	f := newFixture(t, 4)
	s := f.planSRVCluster()
	f.publishSRV(0, 1, 2)
	startMembers(s.Members[:3]...)
	f.publishSRV(0, 1, 2, 3)
	startMembers(s.Members[3])
	f.waitForFindings("cluster-id-mismatch", "--endpoints", srvZone).requireText(s.Members[3].PeerURL+" is in DNS but was never added", "member add etcd-3 --learner")
}

func TestDoctorReportsSeparatelyBootstrappedMembers(t *testing.T) {
	f := newFixture(t, 3)
	s := f.PlanUnmanaged(f.hosts, lab.UnmanagedOptions{})
	for _, m := range s.Members {
		m.Argv = append(m.Argv, "--initial-cluster="+m.Name+"="+m.PeerURL)
	}
	startMembers(s.Members...)
	s.WaitReady()
	f.waitForFindings("cluster-id-mismatch", endpointsFlag(s)).requireText("3 separate clusters")
}

func TestDoctorReportsSplitBrain(t *testing.T) {
	f := newFixture(t, 3)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{})
	faulty := s.Members[2]
	faulty.Process.Kill()
	// The other members would exit if they learned that this member has removed them.
	f.Partition(f.hosts[:2], f.hosts[2:])
	faulty.Argv = append(faulty.Argv, "--force-new-cluster")
	faulty.Start()
	f.waitForFindings("split-brain", endpointsFlag(s)).requireText("2 clusters share the ID", "member add etcd-2")
}

func TestDoctorReportsUnstartedVoter(t *testing.T) {
	f := newFixture(t, 2)
	s := f.StartUnmanaged(f.hosts[:1], lab.UnmanagedOptions{})
	f.callWithRetry(s.Members[0], func(ctx context.Context, c *clientv3.Client) error {
		_, err := c.MemberAdd(ctx, []string{"http://" + f.hosts[1].Addr(lab.PeerPort)})
		return err
	})
	f.waitForFindings("member-unstarted no-quorum even-size", endpointsFlag(s)).requireText(f.hosts[1].Addr(lab.PeerPort), "has never started", "--initial-cluster-state=existing")
}

// A member that starts without a quorum answers only on its peer and metrics ports.
func TestDoctorReportsQuorumLossWithUnresponsiveClientPort(t *testing.T) {
	f := newFixture(t, 3)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{})
	// A member syncs the commit index that covers the other members' published attributes only when it writes later
	// entries.
	f.putKey(s.Members[0], "key", "1")
	f.putKey(s.Members[0], "key", "2")
	for _, m := range s.Members {
		m.Process.Kill()
	}
	f.waitForFindings("endpoint-down", endpointsFlag(s)).requireText("no etcd answers")
	startMembers(s.Members[0])
	f.waitForFindings("member-stopped no-quorum", "--endpoints", s.Members[0].ClientURL).requireText("etcd-", "takes a quorum")
}

func TestDoctorReportsRemovedMemberInDNS(t *testing.T) {
	f := newFixture(t, 3)
	s := f.startClusterWithDNS()
	f.callWithRetry(s.Members[0], func(ctx context.Context, c *clientv3.Client) error {
		status, err := c.Status(ctx, s.Members[2].ClientURL)
		if err == nil {
			_, err = c.MemberRemove(ctx, status.Header.MemberId)
		}
		return err
	})
	s.Members[2].Process.Wait()
	f.waitForFindings("srv-stale-target even-size", "--endpoints", srvZone).requireText(hostName(2), "is not a member")
}

func TestDoctorReportsStalePeerURL(t *testing.T) {
	f := newFixture(t, 4)
	s := f.StartUnmanaged(f.hosts[:3], lab.UnmanagedOptions{})
	moved, newHost := s.Members[1], f.hosts[3]
	moved.Process.Kill()
	for i, arg := range moved.Argv {
		moved.Argv[i] = strings.ReplaceAll(arg, moved.Host.IP.String()+":", newHost.IP.String()+":")
	}
	moved.Host, moved.ClientURL = newHost, "http://"+newHost.Addr(lab.ClientPort)
	moved.Start()
	f.runFixCommands(f.waitForFindings("peer-url-stale", endpointsFlag(s)).requireText("has moved to "+newHost.IP.String()), "member update")
	f.waitForFindings("", endpointsFlag(s))
}

func TestDoctorReportsLocalhostInMemberList(t *testing.T) {
	f := newFixture(t, 3)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{Flags: func(i int) []string {
		return map[int][]string{2: {"--advertise-client-urls=http://0.0.0.0:2379"}}[i]
	}})
	f.callWithRetry(s.Members[0], func(ctx context.Context, c *clientv3.Client) error {
		status, err := c.Status(ctx, s.Members[0].ClientURL)
		if err == nil {
			_, err = c.MemberUpdate(ctx, status.Header.MemberId, []string{"http://localhost:2380"})
		}
		return err
	})
	f.runFixCommands(f.waitForFindings("peer-url-local client-url-local", endpointsFlag(s)).requireText("--peer-urls="+s.Members[0].PeerURL), "member update")
	f.waitForFindings("client-url-local", endpointsFlag(s)).requireText("--advertise-client-urls=" + s.Members[2].ClientURL)
}
