//go:build lab

package agent_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

var fastReplaceFlags = []string{"--replace-after", "4s"}

func TestRepairReplacesWipedMember(t *testing.T) {
	for _, role := range []string{"follower", "leader"} {
		t.Run(role, func(t *testing.T) {
			s, w, before := startFixture(t, 3, lab.ClusterOptions{})
			target, followers := s.WaitForRoles()
			if role == "follower" {
				target = followers[0]
			}
			target.WipeDisk()
			target.Start()
			slot := findSlot(t, before, target)
			if after := waitForReplacement(t, s.Cluster, before, slot); after.Members[slot].Machine != before.Members[slot].Machine {
				t.Fatal(after.Text())
			}
			s.verifyWritesAndRecords(w)
		})
	}
}

func TestRepairReplacesWipedMemberWhileDNSIsDown(t *testing.T) {
	s, w, before := startFixture(t, 3, lab.ClusterOptions{})
	s.knot.Host.Disconnect()
	target := s.FindAgent(before.Members[1])
	target.WipeDisk()
	target.Start()
	s.WaitForStatus("a new voter", func(current admin.Status) bool {
		return len(current.Members) == 3 && current.Members[1].ID != before.Members[1].ID && current.Members[1].Role == admin.RoleFollower && current.Members[1].Problem == ""
	})
	w.WaitForWrites(5)
	s.knot.Host.Reconnect()
	s.verifyWritesAndRecords(w)
}

func TestRepairReplacesUnresponsiveMemberAndQuarantinesEvictedDisk(t *testing.T) {
	s, w, before := startFixture(t, 3, lab.ClusterOptions{Machines: 4, Flags: fastReplaceFlags})
	_, followers := s.WaitForRoles()
	target, spare := followers[0], s.Agents[3]
	slot := findSlot(t, before, target)

	// Without a spare the failure is only reported.
	target.Host.PowerOff()
	s.WaitForCause(reason.NoSpareWaiting)
	spare.Start()
	after := waitForReplacement(t, s.Cluster, before, slot)
	if s.FindAgent(after.Members[slot]) != spare {
		t.Fatal(after.Text())
	}
	w.WaitForWrites(5)
	s.checkRecords()

	target.Host.Reconnect()
	target.Start()
	returned := s.WaitForSpares(3, 1)
	if len(returned.Quarantined) != 1 || strings.Contains(target.Process.Output(), "start-etcd") {
		t.Fatalf("the evicted disk started etcd, or was not quarantined:\n%s", returned.Text())
	}
	s.WaitSameMembers(after)

	// The returned machine is an ordinary spare, so it replaces the leader when that fails.
	leader, _ := s.WaitForRoles()
	leader.Host.PowerOff()
	waitForReplacement(t, s.Cluster, after, findSlot(t, after, leader))
	s.verifyWritesAndRecords(w)
}

func TestSlotsFollowMovedDisksWhileDNSIsDown(t *testing.T) {
	s, w, before := startFixture(t, 3, lab.ClusterOptions{Machines: 6})
	s.knot.Host.Disconnect()
	for _, a := range s.Agents[:3] {
		a.Host.PowerOff()
	}
	for i, a := range s.Agents[:3] {
		a.MoveDisk(s.Agents[5-i])
		s.Agents[5-i].Start()
	}
	w.WaitForWrites(5)
	lab.RequireContains(t, s.WaitForStatus("a healthy etcd with unconfirmed DNS records", func(current admin.Status) bool {
		return current.Cause.Has(reason.Healthy) && !current.Healthy
	}).Summary, "etcd is healthy, but its DNS records")

	s.knot.Host.Reconnect()
	after := s.WaitSameMembers(before)
	for i, a := range s.Agents[:3] {
		if s.FindAgent(after.Members[findSlot(t, before, a)]) != s.Agents[5-i] {
			t.Fatalf("a slot did not follow its disk:\n%s", after.Text())
		}
	}
	s.verifyWritesAndRecords(w)
}

func TestSlotFollowsDiskToNewAddress(t *testing.T) {
	s, w, before := startFixture(t, 3, lab.ClusterOptions{Machines: 4})
	from, to := s.FindAgent(before.Members[1]), s.Agents[3]
	from.Host.PowerOff()
	from.MoveDisk(to)
	to.Start()
	s.WaitForStatus("etcd-1 on its new machine", func(current admin.Status) bool {
		return lab.IsFullyHealthy(current) && current.Members[1].Machine == to.Host.IP.String()
	})
	s.WaitSameMembers(before)
	s.verifyWritesAndRecords(w)
}

func TestClusterSurvivesFullRestart(t *testing.T) {
	s, w, before := startFixture(t, 3, lab.ClusterOptions{})
	for _, stopSignal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		for _, a := range s.Agents {
			a.Process.Signal(stopSignal)
		}
		for _, a := range s.Agents {
			if code := a.Process.Wait(); stopSignal == syscall.SIGTERM && code != 0 {
				t.Fatalf("exit status %d", code)
			}
		}
		for _, a := range s.Agents {
			a.Start()
		}
		s.WaitSameMembers(before)
		w.WaitForWrites(5)
	}
	s.verifyWritesAndRecords(w)
}

func TestRolledBackDiskCannotUndoWrite(t *testing.T) {
	s, w, before := startFixture(t, 3, lab.ClusterOptions{})
	a, b, c := s.Agents[0], s.Agents[1], s.Agents[2]
	snapshot := b.Host.Path("snapshot")
	b.Process.Kill()
	lab.NoError(t, os.CopyFS(snapshot, os.DirFS(b.DataDir)))
	b.Start()
	s.WaitHealthy()
	waitForStoredCounter(t, b, c)

	// c is down, a and b acknowledge more writes, a fails, and b is rolled back to the disk snapshot.
	c.Host.Kill()
	w.WaitForWrites(20)
	a.Host.PowerOff()
	b.WipeDisk()
	lab.NoError(t, os.Rename(snapshot, b.DataDir))
	b.Start()
	b.Process.WaitForOutput("No quorum")
	c.Start()
	s.WaitForCause(reason.DiskRolledBack)
	if strings.Contains(b.Process.Output(), "start-etcd") {
		t.Fatal("the rolled-back disk started etcd")
	}

	a.Host.Reconnect()
	a.Start()
	waitForReplacement(t, s.Cluster, before, findSlot(t, before, b))
	s.verifyWritesAndRecords(w)
}

// waitForStoredCounter returns when peer has stored a counter for member that is higher than the counter in member's
// disk snapshot.
func waitForStoredCounter(t *testing.T, member, peer *lab.Agent) {
	t.Helper()
	readState := func(path string) (state struct{ Disk cluster.PersistentState }) {
		text, err := os.ReadFile(filepath.Join(path, "agent.json"))
		lab.NoError(t, errors.Join(err, json.Unmarshal(text, &state)))
		return state
	}
	old := readState(member.Host.Path("snapshot")).Disk.Assignment
	lab.WaitUntil(t, "a higher counter on the peer's disk", func() error {
		if got := readState(peer.DataDir).Disk.ClusterState.Locations[old.Member].Counter; got <= old.Counter {
			return fmt.Errorf("the stored counter is %d", got)
		}
		return nil
	})
}

func TestRepairProceedsWhileLeaderAgentHangs(t *testing.T) {
	s, w, before := startFixture(t, 3, lab.ClusterOptions{})
	leader, followers := s.WaitForRoles()
	leader.Process.Signal(syscall.SIGSTOP)
	followers[1].WipeDisk()
	followers[1].Start()
	slot := findSlot(t, before, followers[1])
	s.WaitForStatus("a repair without that agent", func(current admin.Status) bool {
		return current.Cause.Has(reason.MemberAgentUnreachable) && current.Members[slot].ID != before.Members[slot].ID && current.Members[slot].Role == admin.RoleFollower
	})
	leader.Process.Signal(syscall.SIGCONT)
	waitForReplacement(t, s.Cluster, before, slot)
	s.verifyWritesAndRecords(w)
}

func TestRepairReplacesCrashLoopingMember(t *testing.T) {
	s, w, before := startFixture(t, 3, lab.ClusterOptions{Machines: 4, Flags: fastReplaceFlags})
	target := s.FindAgent(before.Members[2])
	target.Process.Kill()
	target.Argv = append(target.Argv, "--", "--heartbeat-interval=900")
	target.Start()
	s.WaitForCause(reason.MemberExiting)
	s.Agents[3].Start()
	waitForReplacement(t, s.Cluster, before, 2)
	s.verifyWritesAndRecords(w)
}

// The new machine's agent responds, but its etcd is unreachable. As a voter it would stop the cluster.
func TestUnreachableLearnerIsRemoved(t *testing.T) {
	s, w, before := startFixture(t, 2, lab.ClusterOptions{Size: 1, Machines: 4})
	member := s.FindAgent(before.Members[0])
	unreachable := s.Agents[0]
	if unreachable == member {
		unreachable = s.Agents[1]
	}
	s.lab.Partition(agentHosts(unreachable), agentHosts(member), lab.PeerPort)
	s.Agents[2].Start()
	s.Agents[3].Start()
	s.WaitForSpares(1, 3)

	if output := s.MustRunOperation("scale", "3"); !strings.Contains(member.Process.Output(), "Removing the learner etcd-1: it has made no progress") {
		t.Fatal(output)
	}
	s.verifyWritesAndRecords(w)
}

func TestLateMountIsNotTreatedAsDataLoss(t *testing.T) {
	s, w, before := startFixture(t, 3, lab.ClusterOptions{})
	a := s.FindAgent(before.Members[1])
	volume := a.Host.Path("volume")
	a.Process.Kill()
	lab.NoError(t, errors.Join(os.Rename(a.DataDir, volume), os.Mkdir(a.DataDir, 0o700)))
	a.Argv = append(a.Argv, "--require-mount")
	a.Start()
	a.Process.WaitForOutput("Waiting until the data directory is a mount point")
	s.WaitForCauseWith(reason.MemberUnreachable, reason.Args{Member: "etcd-1", Machine: a.Host.IP.String()})

	a.Host.MustRun("nsenter", "--target", strconv.Itoa(a.Process.PID), "--mount", "mount", "--bind", volume, a.DataDir)
	s.WaitSameMembers(before)
	s.verifyWritesAndRecords(w)
}

func TestMemberWithPeerHostNamesRestartsWhileDNSIsDown(t *testing.T) {
	s := newFixture(t, lab.ClusterOptions{})
	for i, a := range s.Agents {
		s.knot.SetRecords(fmt.Sprintf("m%d.example.test", i), "A", a.Host.IP.String())
		a.Argv = replaceFlagValue(a.Argv, "--peers", "m0.example.test,m1.example.test,m2.example.test")
	}
	s.Start(s.Agents...)
	w, before := s.StartWriter(), s.WaitHealthy()
	s.knot.Stop()
	for _, a := range s.Agents {
		a.Process.Kill()
	}
	for _, a := range s.Agents {
		a.Start()
	}
	w.WaitForWrites(5)
	s.knot.Start()
	s.WaitSameMembers(before)
	s.verifyWritesAndRecords(w)
}

// The member's peer port still responds, from memory.
func TestRepairReplacesMemberWithHungDisk(t *testing.T) {
	s := newFixture(t, lab.ClusterOptions{Machines: 4, Flags: fastReplaceFlags})
	target := s.Agents[2]
	image := target.Host.Path("image")
	lab.NoError(t, os.Mkdir(target.DataDir, 0o700))
	target.Host.MustRun("mkfs.ext4", "-q", image, "400M")
	// The mount is in the agent's own namespace, and ends with it.
	target.Argv = append([]string{"unshare", "--mount", "sh", "-c", `mount -o loop "$1" "$2" && shift 2 && exec "$@"`, "sh", image, target.DataDir}, target.Argv...)
	s.Start(s.Agents[:3]...)
	w, before := s.StartWriter(), s.WaitHealthy()
	s.Agents[3].Start()

	volume := fmt.Sprintf("/proc/%d/root%s", target.Process.PID, target.DataDir)
	target.Host.MustRun("fsfreeze", "--freeze", volume)
	defer target.Host.MustRun("fsfreeze", "--unfreeze", volume)
	waitForReplacement(t, s.Cluster, before, findSlot(t, before, target))
	s.verifyWritesAndRecords(w)
}
