//go:build lab

package cloud_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cloud/cloudfake"
	"github.com/quorate-io/quorate/internal/plan/takeover"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/e2e/cloud/cloudenv"
	"github.com/quorate-io/quorate/test/lab"
)

func TestClusterSurvivesSequentialInstanceReplacement(t *testing.T) {
	forEachCloud(t, func(t *testing.T, kind cloudfake.Kind) {
		f := newFixture(t, kind, "--replace-after", longReplaceAfter)
		f.LaunchInstances(0, 1, 2)
		initial := f.waitConverged(3, 0)
		w := f.StartWriter()
		for slot, member := range initial.Members {
			old := f.FindInstance(member)
			switch slot {
			case 0:
				// An unresponsive instance that is missing from the listing may still return.
				f.LaunchInstances(old.Zone)
				f.WaitForMembers(3, 1)
				f.PowerOffInstance(old, cloudfake.Unlisted)
				f.requireStableMembership(initial, f.FindInstance(initial.Members[1]), 4*time.Second)
				f.Cloud.SetState(old.Number, cloudfake.Terminated)
			case 1:
				// A graceful shutdown announces a stop, which by itself would delay the replacement by ten minutes.
				old.Process.Stop()
				fallthrough
			default:
				f.PowerOffInstance(old, cloudfake.Terminated)
				f.LaunchInstances(old.Zone)
			}
			if current := f.waitConverged(3, 0); current.Members[slot].ID == member.ID || current.ClusterID != initial.ClusterID {
				t.Fatalf("before:\n%s\nafter:\n%s", initial.Text(), current.Text())
			}
			w.WaitForWrites(5)
		}
		w.WaitAndVerify()
	})
}

func TestClusterBootstrapsOnceAndRecoversWithAPIsDown(t *testing.T) {
	forEachCloud(t, func(t *testing.T, kind cloudfake.Kind) {
		var flags []string
		if kind.Name == cloudfake.DigitalOcean.Name {
			flags = []string{"--expect", "6"}
		}
		f := newFixture(t, kind, flags...)
		instances := f.raceBootstrap(len(flags) > 0)
		initial := f.waitConverged(3, 3)
		bootstrapped := slices.DeleteFunc(slices.Clone(instances), func(i *cloudenv.Instance) bool { _, err := os.Stat(i.EtcdDir() + "/member"); return err != nil })
		if record := f.DNS.Lookup("_quorate."+f.Naming.Domain, "TXT"); len(bootstrapped) != 3 || len(record) != 1 || !strings.Contains(record[0], fmt.Sprint(initial.ClusterID)) {
			t.Fatalf("%d machines have run etcd, and the record is %v:\n%s", len(bootstrapped), record, initial.Text())
		}

		w := f.StartWriter()
		f.Cloud.SetDown(true)
		f.DNS.SetDown(true)
		wiped := f.FindInstance(initial.Members[1])
		wiped.Host.Kill()
		if err := os.RemoveAll(wiped.DataDir); err != nil {
			t.Fatal(err)
		}
		wiped.Start()
		f.waitForReplacement(initial, 1)
		// A terminated instance's slot moves to another address, so the records must be updated later.
		f.PowerOffInstance(f.FindInstance(initial.Members[2]), cloudfake.Terminated)
		f.waitForReplacement(initial, 2)
		if stale := f.lookupAddresses("etcd-2"); !slices.Equal(stale, []string{initial.Members[2].Machine}) {
			t.Fatalf("with the DNS API down, etcd-2 became %v", stale)
		}
		f.Cloud.SetDown(false)
		f.DNS.SetDown(false)
		f.waitConverged(3, 2)
		w.WaitAndVerify()
	})
}

// raceBootstrap starts two groups of three instances. Each group's listing shows only that group, until the bootstrap
// has completed or, with expectBlocked, is blocked.
func (f fixture) raceBootstrap(expectBlocked bool) []*cloudenv.Instance {
	var instances []*cloudenv.Instance
	for n := range 6 {
		instances = append(instances, f.AddInstance(n%3))
	}
	for n, i := range instances {
		group := instances[n/3*3:]
		f.Cloud.SetVisibleMachines(i.Host.IP, group[0].Number, group[1].Number, group[2].Number)
	}
	for _, i := range instances {
		i.Start()
	}
	if expectBlocked {
		f.WaitForCauseWith(reason.UnexpectedMachineCount, reason.Args{Needed: 6, Count: 3})
		if record := f.DNS.Lookup("_quorate."+f.Naming.Domain, "TXT"); len(record) > 0 {
			f.t.Fatalf("three of six expected machines wrote %v", record)
		}
	} else {
		f.WaitForStatus("the cluster to bootstrap", func(status admin.Status) bool { return status.Healthy })
	}
	for _, i := range instances {
		f.Cloud.SetVisibleMachines(i.Host.IP)
	}
	return instances
}

func (f fixture) waitForReplacement(before admin.Status, slot int) {
	f.t.Helper()
	f.WaitForStatus(fmt.Sprint("a new member in slot ", slot), func(current admin.Status) bool {
		isNonVoter := func(m admin.MemberStatus) bool { return m.Role != admin.RoleLeader && m.Role != admin.RoleFollower }
		return len(current.Members) == 3 && current.Members[slot].ID != before.Members[slot].ID && !slices.ContainsFunc(current.Members, isNonVoter)
	})
}

func TestClusterFollowsInstanceGroupSize(t *testing.T) {
	t.Parallel()
	for _, kind := range []cloudfake.Kind{cloudfake.AWS, cloudfake.GCE} {
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, kind, "--peers", kind.ByGroup, "--size", "auto", "--replace-after", longReplaceAfter)
			f.Cloud.SetDesired(4)
			late := f.AddInstance(2)
			f.LaunchInstances(0, 0, 1)
			f.WaitForCauseWith(reason.AwaitingZone, reason.Args{Name: kind.Zones[2]})
			late.Start()
			f.requireVotersPerZone(f.waitConverged(3, 1), 1, 1, 1)
			w := f.StartWriter()

			f.LaunchInstances(0, 0, 1)
			f.WaitForMembers(3, 4)
			f.Cloud.SetDesired(6)
			f.requireVotersPerZone(f.waitConverged(5, 2), 2, 2, 1)

			f.Cloud.SetDesired(1)
			last := f.waitConverged(3, 4)
			f.requireStableMembership(last, f.FindInstance(last.Members[0]), 2*time.Second)
			w.WaitAndVerify()
		})
	}
}

func (f fixture) requireVotersPerZone(status admin.Status, want ...int) {
	f.t.Helper()
	got := make([]int, len(want))
	for _, m := range status.Members {
		got[f.FindInstance(m).Zone]++
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("the zones have %v voters, want %v:\n%s", got, want, status.Text())
	}
}

func TestLifecycleHookWaitsForReplacement(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cloudfake.AWS, "--peers", "aws://", "--replace-after", longReplaceAfter)
	f.LaunchInstances(0, 1, 2)
	initial := f.waitConverged(3, 0)
	w := f.StartWriter()
	slot := slices.IndexFunc(initial.Members, func(m admin.MemberStatus) bool { return m.Role == admin.RoleLeader })
	leader, other := f.FindInstance(initial.Members[slot]), f.FindInstance(initial.Members[(slot+1)%3])

	f.Cloud.ScaleIn(leader.Number)
	leader.Process.WaitForOutput("about to end this machine")
	if f.requireStableMembership(initial, other, 2*time.Second); f.Cloud.IsHookCompleted(leader.Number, cloudfake.Hook) {
		t.Fatal("the hook was completed without a replacement member")
	}
	f.LaunchInstances(leader.Zone)
	f.waitForLifecycleHook(leader)
	members := f.ListMembers(other.Agent).Members
	for _, m := range members {
		if len(members) != 3 || m.IsLearner || m.ID == uint64(initial.Members[slot].ID) {
			t.Fatalf("the hook was completed while the members were %v", members)
		}
	}
	f.PowerOffInstance(leader, cloudfake.Terminated)
	f.waitConverged(3, 0)
	w.WaitAndVerify()
}

// A group that scales in does not necessarily terminate the instances in the highest slots.
func TestScaleInRemovesTwoLowSlotsConcurrently(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cloudfake.AWS, "--peers", "aws://etcd", "--size", "auto", "--replace-after", longReplaceAfter)
	f.Cloud.SetDesired(5)
	f.LaunchInstances(0, 1, 2, 0, 1)
	initial := f.waitConverged(5, 0)
	w := f.StartWriter()
	terminating := []*cloudenv.Instance{f.FindInstance(initial.Members[0]), f.FindInstance(initial.Members[1])}
	f.Cloud.SetDesired(3)
	for _, i := range terminating {
		f.Cloud.ScaleIn(i.Number)
	}
	for _, i := range terminating {
		f.waitForLifecycleHook(i)
		f.PowerOffInstance(i, cloudfake.Terminated)
	}
	f.waitConverged(3, 0)
	w.WaitAndVerify()
}

func TestPreemptedMemberIsReplaced(t *testing.T) {
	t.Parallel()
	for _, kind := range []cloudfake.Kind{cloudfake.AWS, cloudfake.GCE} {
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, kind, "--replace-after", longReplaceAfter)
			f.LaunchInstances(0, 1, 2, 0)
			initial := f.waitConverged(3, 1)
			w := f.StartWriter()
			terminating := f.FindInstance(initial.Members[0])
			f.Cloud.Preempt(terminating.Number)
			terminating.Process.WaitForOutput("Left the cluster")
			f.waitForReplacement(initial, 0)
			f.PowerOffInstance(terminating, cloudfake.Terminated)
			f.waitConverged(3, 0)
			w.WaitAndVerify()
		})
	}
}

// The interval is a tenth of the default. Each check of the records, and each poll for a takeover request, may take one call.
func TestIdleClusterLimitsDNSCalls(t *testing.T) {
	forEachCloud(t, func(t *testing.T, kind cloudfake.Kind) {
		const interval = 3 * time.Second
		f := newFixture(t, kind, "--dns-check-interval", interval.String())
		f.LaunchInstances(0, 1, 2)
		f.waitConverged(3, 0)
		// An overloaded machine can cause an election, which adds calls, so one idle period is sufficient.
		lab.WaitUntil(t, "checks and polls of one call each", func() error {
			since, before := time.Now(), f.DNS.CallCount()
			time.Sleep(3 * interval)
			calls, elapsed := f.DNS.CallCount()-before, time.Since(since)
			if checks, polls := int(elapsed/interval), int(elapsed/takeover.PollInterval); calls == 0 || calls > checks+polls {
				return fmt.Errorf("%d calls in %d check intervals and %d poll intervals", calls, checks, polls)
			}
			return nil
		})
	})
}
