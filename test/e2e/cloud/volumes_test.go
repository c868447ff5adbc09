//go:build lab

package cloud_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cloud/cloudfake"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

const replaceAfter = 2 * time.Second

func startClusterWithVolumes(t *testing.T, kind cloudfake.Kind) (fixture, *lab.Writer, admin.Status) {
	f := newFixture(t, kind, "--volumes", kind.Volumes, "--replace-after", replaceAfter.String())
	for zone := range 3 {
		f.AddVolume(zone)
	}
	f.LaunchInstances(0, 1, 2)
	initial := f.waitConverged(3, 0)
	return f, f.StartWriter(), initial
}

func (f fixture) requireSameMembers(initial admin.Status) {
	f.t.Helper()
	if current := f.waitConverged(3, 0); !slices.Equal(memberIDs(current), memberIDs(initial)) {
		f.t.Fatalf("before:\n%s\nafter:\n%s", initial.Text(), current.Text())
	}
}

func TestMembersMoveWithVolumes(t *testing.T) {
	forEachCloud(t, func(t *testing.T, kind cloudfake.Kind) {
		f, w, initial := startClusterWithVolumes(t, kind)
		for slot, member := range initial.Members {
			old := f.FindInstance(member)
			switch {
			case slot == 0:
				// The new instance starts first, as in a rolling update, and the response to its attach request is
				// lost.
				f.LaunchInstances(old.Zone)[0].Process.WaitForOutput("is in use")
				f.Cloud.DropReplies(1)
				f.PowerOffInstance(old, cloudfake.Terminated)
			case slot == 1 && kind.Name != cloudfake.DigitalOcean.Name:
				if kind.Name == cloudfake.AWS.Name {
					f.Cloud.ScaleIn(old.Number)
					f.waitForLifecycleHook(old)
				} else {
					f.Cloud.Preempt(old.Number)
					old.Process.WaitForOutput("Left the cluster")
				}
				if attached := f.Cloud.ListAttachedVolumes(old.Number); len(attached) > 0 {
					t.Fatalf("the instance has left the cluster, but still has volumes %v attached", attached)
				}
				fallthrough
			default:
				f.PowerOffInstance(old, cloudfake.Terminated)
				f.LaunchInstances(old.Zone)
			}
			f.requireSameMembers(initial)
			w.WaitForWrites(5)
		}

		// When all three instances are replaced at once, every address stored on the disks is stale.
		for _, member := range f.WaitHealthy().Members {
			f.PowerOffInstance(f.FindInstance(member), cloudfake.Terminated)
		}
		f.LaunchInstances(0, 1, 2)
		f.requireSameMembers(initial)

		f.Cloud.SetDown(true)
		status := f.WaitHealthy()
		restarted, rebooted := f.FindInstance(status.Members[0]), f.FindInstance(status.Members[1])
		restarted.Process.Stop()
		restarted.Start()
		f.requireSameMembers(initial)
		rebooted.Host.Kill()
		rebooted.Unmount()
		rebooted.Start()
		f.requireSameMembers(initial)
		w.WaitAndVerify()
	})
}

func TestMemberNotReplacedWhileVolumeExists(t *testing.T) {
	t.Parallel()
	f, w, initial := startClusterWithVolumes(t, cloudfake.AWS)
	terminated, running := f.FindInstance(initial.Members[0]), f.FindInstance(initial.Members[1])
	f.AddVolume(running.Zone)
	f.LaunchInstances(running.Zone)
	f.WaitForMembers(3, 1)
	volume := f.Cloud.ListAttachedVolumes(terminated.Number)[0]
	f.PowerOffInstance(terminated, cloudfake.Terminated)
	f.requireStableMembership(initial, running, 3*replaceAfter)
	f.WaitForStatus("the volume to block the replacement", func(s admin.Status) bool { return s.Cause.Has(reason.AwaitingVolumeAttach, reason.VolumeStillExists) })

	f.Cloud.DeleteVolume(volume)
	if current := f.waitConverged(3, 0); current.Members[0].ID == initial.Members[0].ID {
		t.Fatalf("the member was not replaced after its volume was deleted:\n%s", current.Text())
	}
	w.WaitAndVerify()
}

func TestSpareSwapsBlankVolumeForMemberVolume(t *testing.T) {
	t.Parallel()
	f, w, initial := startClusterWithVolumes(t, cloudfake.DigitalOcean)
	f.AddVolume(0)
	spare := f.LaunchInstances(0)[0]
	f.WaitForMembers(3, 1)
	f.PowerOffInstance(f.FindInstance(initial.Members[2]), cloudfake.Terminated)
	if f.requireSameMembers(initial); len(f.Cloud.ListAttachedVolumes(spare.Number)) != 1 {
		t.Errorf("the spare has volumes %v attached, want one", f.Cloud.ListAttachedVolumes(spare.Number))
	}
	w.WaitAndVerify()
}

func TestAgentExitsOnForeignVolume(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cloudfake.GCE, "--volumes", cloudfake.GCE.Volumes)
	_, device := f.AddVolume(0)
	if output, err := exec.Command("mkswap", device.Name()).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	i := f.LaunchInstances(0)[0]
	if code := i.Process.Wait(); code != 1 || !strings.Contains(i.Process.Output(), "it holds swap, not ext4, and was left as it is") {
		t.Errorf("exit status %d:\n%s", code, i.Process.Output())
	}
	if _, err := os.Stat(i.DataDir + "/agent.json"); err == nil {
		t.Error("the agent used the data directory without its volume")
	}
}
