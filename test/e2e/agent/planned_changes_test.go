//go:build lab

package agent_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

func TestScaleUpAndDownKeepsExistingMembers(t *testing.T) {
	s, w, before := startFixture(t, 5, lab.ClusterOptions{Size: 1, Machines: 5})
	s.knot.SetRecords("www.etcd.example.test", "A", "192.0.2.200")
	for _, size := range []int{3, 5, 3} {
		s.MustRunOperation("scale", fmt.Sprint(size))
		// The command returns only when the DNS records are published.
		if got := s.knot.Lookup("_etcd-client-ssl._tcp.etcd.example.test", "SRV"); len(got) != size {
			t.Fatalf("after scale %d: %v", size, got)
		}
		after := s.WaitHealthy()
		for i := range min(size, len(before.Members)) {
			if after.Members[i].ID != before.Members[i].ID || after.Members[i].Machine != before.Members[i].Machine {
				t.Fatalf("slot %d changed:\n%s", i, after.Text())
			}
		}
		before = after
		w.WaitForWrites(5)
		s.checkRecords()
	}
	if got := s.knot.Lookup("www.etcd.example.test", "A"); len(got) != 1 {
		t.Fatalf("a record that Quorate did not publish was changed: %v", got)
	}
	s.verifyWritesAndRecords(w)
}

func TestReplaceMovesEachMemberToNewMachine(t *testing.T) {
	s, w, before := startFixture(t, 3, lab.ClusterOptions{Machines: 6})
	for slot := range 3 {
		old, successor := s.FindAgent(before.Members[slot]), s.Agents[3+slot]
		// The new agent has no --peers, so it must discover the cluster from the DNS records.
		i := slices.Index(successor.Argv, "--peers")
		successor.Argv = append(slices.Delete(successor.Argv, i, i+2), "--address", successor.Host.IP.String())
		successor.Start()
		s.WaitForSpares(3, 1)

		s.MustRunOperation("replace", before.Members[slot].Name)
		before = waitForReplacement(t, s.Cluster, before, slot)
		if s.FindAgent(before.Members[slot]) != successor {
			t.Fatal(before.Text())
		}
		old.Process.Stop()
		s.WaitForSpares(3, 0)
		w.WaitForWrites(5)
		s.checkRecords()
	}
	s.verifyWritesAndRecords(w)
}

// etcd counts a member as connected for seconds after it was disconnected, and would allow this removal.
func TestReplaceWaitsWhileOtherMemberIsDown(t *testing.T) {
	s, w, _ := startFixture(t, 4, lab.ClusterOptions{Machines: 4, Flags: []string{"--replace-after", "1h"}})
	leader, followers := s.WaitForRoles()
	before := s.WaitHealthy()
	slot := findSlot(t, before, followers[0])
	followers[1].Host.Disconnect()
	replace := s.Operator.Start("replace", lab.BuildQuorate(t), "replace", before.Members[slot].Name, "--yes", "--pki", s.PKI, "--endpoints", leader.Host.IP.String())
	replace.WaitForOutput("A spare then takes its name")

	waitForResponse(t, s.Cluster, leader, "/metrics", "quorate_settled 0")
	lab.WaitUntil(t, "the leader to have the request", func() error { return s.RunCLI("replace", "--cancel", "--dry-run", before.Members[slot].Name).Err() })
	w.WaitForWrites(50)
	if list := s.ListMembers(leader); len(list.Members) != 3 || strings.Contains(followers[0].Process.Output(), "step=stop-etcd") {
		t.Fatalf("the member was stopped or removed: %v", list.Members)
	}

	followers[1].Host.Reconnect()
	if code := replace.Wait(); code != 0 {
		t.Fatalf("exit status %d", code)
	}
	after := waitForReplacement(t, s.Cluster, before, slot)

	// The old machine does not take the slot back.
	s.FindAgent(after.Members[slot]).Host.PowerOff()
	s.WaitForStatus("no successor", func(current admin.Status) bool {
		return current.Cause.Has(reason.NoSpareWaiting, reason.AwaitingSuccessor) && len(current.Spares) == 1
	})
	w.WaitAndVerify()
}

// The other follower responds to every probe, but has just lost its connection to the leader.
func TestReplaceRestartsStoppedMemberIfQuorumNeedsIt(t *testing.T) {
	s, w, _ := startFixture(t, 4, lab.ClusterOptions{Machines: 4, Flags: []string{"--replace-after", "1h"}})
	leader, followers := s.WaitForRoles()
	before := s.WaitHealthy()
	target, other := followers[0], followers[1]
	slot := findSlot(t, before, target)

	// The request to stop is blocked until the leader's agent has found every member healthy.
	unblockStopRequest := s.lab.BlockTraffic(agentHosts(target), agentHosts(leader), 2382)
	replace := s.Operator.Start("replace", lab.BuildQuorate(t), "replace", before.Members[slot].Name, "--yes", "--pki", s.PKI, "--endpoints", leader.Host.IP.String())
	lab.WaitUntil(t, "the request to stop", func() error {
		page := s.Operator.FetchURL(pki.NewAgentClientConfig(s.TLS), "https://"+leader.Host.Addr(2382)+"/v1/report")
		if !strings.Contains(page, `"dismiss":`) {
			return errors.New(page)
		}
		return nil
	})
	endPartition := s.lab.Partition(agentHosts(other), agentHosts(leader), lab.PeerPort)
	unblockStopRequest()

	target.Process.WaitForLoggedCause(reason.AboutToBeRemoved)
	target.Process.WaitForLoggedCause(reason.StartingFromDisk)
	if strings.Contains(leader.Process.Output(), "step=remove") {
		t.Fatal("a removal was proposed, which would commit now that the member is back")
	}
	w.WaitForWrites(5)

	endPartition()
	if code := replace.Wait(); code != 0 {
		t.Fatalf("exit status %d", code)
	}
	waitForReplacement(t, s.Cluster, before, slot)
	s.verifyWritesAndRecords(w)
}
