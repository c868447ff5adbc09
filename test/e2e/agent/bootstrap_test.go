//go:build lab

package agent_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

func TestBootstrapSucceedsInAnyStartOrder(t *testing.T) {
	for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		t.Run(fmt.Sprint(order), func(t *testing.T) {
			s := newFixture(t, lab.ClusterOptions{})
			for _, i := range order {
				s.Agents[i].Start()
				s.Agents[i].Process.WaitForOutput("Agent started")
			}
			s.WaitHealthy()
			s.verifyWritesAndRecords(s.StartWriter())
		})
	}
}

func TestBootstrapSucceedsWithOneMachineAbsent(t *testing.T) {
	s := newFixture(t, lab.ClusterOptions{})
	late := s.Agents[0]
	late.Host.Disconnect()
	s.Agents[1].Start()
	s.Agents[2].Start()
	before := s.WaitForCauseWith(reason.AwaitingSpare, reason.Args{Member: "etcd-2", Count: 2, Total: 3})
	w := s.StartWriter()

	// etcd rejects the new member at first, so the agent also has to retry.
	late.Host.Reconnect()
	late.Start()
	waitForReplacement(t, s.Cluster, before, 2)
	s.verifyWritesAndRecords(w)
}

// The machines have different --peers lists, and at first none can reach another.
func TestBootstrapCreatesOneClusterDespitePartitionAndPartialPeers(t *testing.T) {
	s := newFixture(t, lab.ClusterOptions{})
	s.knot.SetRecords("peers.example.test", "A", s.Agents[0].Host.IP.String(), s.Agents[1].Host.IP.String())
	s.Agents[0].Argv = replaceFlagValue(s.Agents[0].Argv, "--peers", "peers.example.test")
	for i, a := range s.Agents[:2] {
		s.lab.Partition(agentHosts(a), agentHosts(s.Agents[i+1:]...))
	}
	for _, a := range s.Agents {
		a.Start()
	}
	for _, a := range s.Agents {
		a.Process.WaitForOutput("with 1 here so far")
	}
	if record := s.knot.Lookup("_quorate.etcd.example.test", "TXT"); len(record) > 0 {
		t.Fatalf("a machine that reached no peer wrote %v", record)
	}
	s.lab.ClearFaults()
	s.WaitHealthy()
	s.verifyWritesAndRecords(s.StartWriter())
}

func TestBootstrapRefusedInWipedPartition(t *testing.T) {
	s, w, before := startFixture(t, 3, lab.ClusterOptions{})
	w.Stop()
	record := s.knot.Lookup("_quorate.etcd.example.test", "TXT")
	wiped, intact := s.Agents[:2], s.Agents[2]
	intact.Host.Disconnect()
	for _, a := range wiped {
		a.WipeDisk()
	}
	for _, a := range wiped {
		a.Start()
	}
	s.WaitForCause(reason.NoDiskReachable)
	lab.RequireFailure(t, s.RunCLI("found", "--yes"), "already exists")

	// Once the intact machine is reachable, the agents know which data is lost, and still repair nothing.
	intact.Host.Reconnect()
	status := s.WaitForCause(reason.QuorumLost)
	for _, a := range wiped {
		if !strings.Contains(status.Summary, a.Host.IP.String()+" has lost its data") || strings.Contains(a.Process.Output(), "start-etcd") {
			t.Fatalf("%s in\n%s", a.Host.Name, status.Text())
		}
	}
	if current := s.knot.Lookup("_quorate.etcd.example.test", "TXT"); status.ClusterID != before.ClusterID || len(status.Quarantined) > 0 || current[0] != record[0] {
		t.Fatalf("the record is %v, and status:\n%s", current, status.Text())
	}
	if result := s.RunCLI("status"); result.Code != 1 {
		t.Fatal(result)
	}

	// The intact machine's old data does not prevent a new bootstrap.
	s.MustRunOperation("reset")
	if after := s.WaitHealthy(); after.Generation != 2 || after.ClusterID == before.ClusterID || len(after.Quarantined) != 1 {
		t.Fatal(after.Text())
	}
	s.verifyWritesAndRecords(s.StartWriter())
}

func TestBootstrapRefusedAfterAllDisksAreWiped(t *testing.T) {
	s, w, before := startFixture(t, 3, lab.ClusterOptions{})
	w.Stop()
	wipeAll := func() {
		for _, a := range s.Agents {
			a.WipeDisk()
		}
		for _, a := range s.Agents {
			a.Start()
		}
	}
	s.knot.Stop()
	wipeAll()
	s.WaitForCause(reason.NotBootstrapping, reason.RecordUnreadable)
	s.knot.Start()
	s.WaitForStatus("status to report the lost cluster", func(current admin.Status) bool {
		return current.ClusterID == before.ClusterID && current.Cause.Has(reason.NoDiskReachable)
	})

	// No cluster is bootstrapped even after the cluster record is deleted.
	s.knot.DeleteRecords("_quorate.etcd.example.test", "TXT")
	wipeAll()
	s.WaitForCause(reason.SRVWithoutRecord)
	s.MustRunOperation("found")
	s.verifyWritesAndRecords(s.StartWriter())
}

func TestClusterRecordStopsMembersOfOldGeneration(t *testing.T) {
	s, w, before := startFixture(t, 3, lab.ClusterOptions{Machines: 5, Flags: []string{"--dns-check-interval", "1s", "--replace-after", "1h"}})
	w.Stop()
	old, rest := s.Agents[:2], s.Agents[2:]
	s.lab.Partition(agentHosts(old...), append(agentHosts(rest...), s.Operator))
	rest[1].Start()
	rest[2].Start()
	s.WaitForStatus("the minority partition to lose its leader", func(current admin.Status) bool { return !current.Quorum && len(current.Spares) == 2 })
	// The old majority still reaches the DNS provider.
	lab.RequireFailure(t, s.RunCLI("reset", "--yes"), "has rejected the takeover")
	s.MustRunOperation("reset", "--force", "--cluster-id", before.ClusterID.String())
	for _, a := range old {
		a.Process.WaitForLoggedCause(reason.QuarantiningForGeneration)
	}
	s.lab.ClearFaults()
	if after := s.WaitForSpares(3, 2); after.ClusterID == before.ClusterID || len(after.Quarantined) != 3 {
		t.Fatal(after.Text())
	}
	s.verifyWritesAndRecords(s.StartWriter())
}

func TestResetRefusedFromFirewalledMachine(t *testing.T) {
	s, w, _ := startFixture(t, 3, lab.ClusterOptions{Machines: 4})
	newAgent := s.Agents[3]
	s.lab.Partition(agentHosts(newAgent), agentHosts(s.Agents[:3]...))
	newAgent.Start()
	lab.WaitUntil(t, "the new agent to have polled every peer", func() error {
		if result := newAgent.Host.Run(lab.BuildQuorate(t), "status", "--pki", s.PKI); strings.Count(result.Stdout, ":2382") != 3 {
			return errors.New(result.String())
		}
		return nil
	})
	lab.RequireFailure(t, newAgent.Host.Run(lab.BuildQuorate(t), "reset", "--yes", "--force", "--pki", s.PKI), "takes at least 2 machines, and 1 can take part")
	s.verifyWritesAndRecords(w)
}
