//go:build lab

package adopt_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

func TestAdoptSRVClusterKeepsRecordsAndSurvivesDiskLoss(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	knot := l.StartKnot("example.test")
	c := l.PlanCluster(lab.ClusterOptions{Insecure: true, DNS: knot.URL})
	var hosts []*lab.Host
	var records []string
	// The host names are slot names, in the reverse order of the machines.
	hostName := func(i int) string { return fmt.Sprintf("etcd-%d.%s", 2-i, c.Naming.Domain) }
	for i, a := range c.Agents {
		knot.SetRecords(hostName(i), "A", a.Host.IP.String())
		hosts, records = append(hosts, a.Host), append(records, "0 0 2379 "+hostName(i)+".")
	}
	knot.SetRecords(c.Naming.ClientSRV(), "SRV", records...)
	records = knot.Lookup(c.Naming.ClientSRV(), "SRV")
	s := &fixture{Cluster: c, t: t, unmanaged: l.StartUnmanaged(hosts, lab.UnmanagedOptions{HostName: hostName}).Members}
	ids, urls := s.fetchIdentity()
	traffic := c.Operator.StartTraffic(nil, "--insecure", "--endpoints", "srv://"+c.Naming.Domain)

	s.adoptMember(0, 1)
	s.adoptMember(1, 2)
	s.requireIdentity(ids, urls)
	lab.RequireFailure(t, c.RunCLI("reset", "--force", "--yes"), "being adopted")
	if got := knot.Lookup(c.Naming.ClientSRV(), "SRV"); !slices.Equal(got, records) {
		t.Errorf("the clients' records are %v, want %v", got, records)
	}

	c.Agents[1].Process.Stop()
	lab.NoError(t, os.RemoveAll(c.Agents[1].DataDir))
	c.Agents[1].Start()
	lost := c.WaitForCause(reason.DataLost).Members[1]
	s.requireIdentity(ids, urls)
	lab.WaitUntil(t, "the manual removal", func() error {
		return c.Operator.Run(lab.BuildEtcdctl(t), "--endpoints", c.Endpoints()[0], "member", "remove", lost.ID.String()).Err()
	})
	// With two voters left, the last adoption stops writes for a moment.
	traffic.Verify()
	s.adoptMember(2, 2)
	c.MustRunOperation("adopt", "finish")
	c.WaitForCauseWith(reason.Healthy, reason.Args{Total: 3})
	if _, got := s.fetchIdentity(); !slices.Equal(got, urls) {
		t.Errorf("the peer URLs are %v, want %v", got, urls)
	}
}

func TestAdoptSingleMemberWithoutDNSAndScaleUp(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartKnot("example.test")
	c := l.PlanCluster(lab.ClusterOptions{Insecure: true})
	s := &fixture{Cluster: c, t: t, unmanaged: l.StartUnmanaged([]*lab.Host{c.Agents[0].Host}, lab.UnmanagedOptions{}).Members}
	ids, _ := s.fetchIdentity()
	writer := c.Operator.StartWriter(lab.WriterOptions{Endpoints: s.Endpoints()[:1]})
	writer.WaitForWrites(5)
	// The unmanaged data directory may be a separate volume, so the agent's data directory can be inside it.
	c.Agents[0].Argv = append(c.Agents[0].Argv, "--data-dir", s.unmanaged[0].DataDir+"/quorate")
	tmpfsDir, err := os.MkdirTemp("/dev/shm", "quorate") //nolint:usetesting // it must be on another mount
	lab.NoError(t, err)
	defer os.RemoveAll(tmpfsDir)
	lab.RequireFailure(t, s.runAdoptCommand(0, "member", "--yes", "--data-dir", tmpfsDir), "different mounts")
	lab.RequireContains(t, s.mustRunAdoptCommand(0, "member"), "NO SERVICE")
	s.adoptMember(0, 1)
	c.MustRunOperation("adopt", "finish")
	s.requireIdentity(ids, s.slotURLs()[:1])
	c.Agents[1].Start()
	c.Agents[2].Start()
	c.MustRunOperation("scale", "3")
	status := c.WaitForStatus("three voters", func(s admin.Status) bool { return lab.IsFullyHealthy(s) && len(s.Members) == 3 })
	if !strings.HasPrefix(ids[0], status.ClusterID.String()+"/") {
		t.Errorf("the cluster is %s, and was %s", status.ClusterID, ids[0])
	}
	writer.Verify()
}
