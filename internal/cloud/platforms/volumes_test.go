package platforms_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/quorate-io/quorate/internal/cloud/cloudfake"
	"github.com/quorate-io/quorate/internal/cloud/volume"
	"github.com/quorate-io/quorate/internal/cluster"
)

func (f *fixture) addVolumes(n int) {
	for range n {
		f.AddVolume(cloudfake.Volume{Zone: f.Zones[0]})
	}
}

// requireClaim fails the test unless m ends with exactly one volume, attached and mounted. It returns the volume's ID
// and number.
func (f *fixture) requireClaim(m *machine, preferred cluster.VolumeID) (cluster.VolumeID, int) {
	f.t.Helper()
	id, err := m.claimVolume(f.t.Context(), preferred)
	attached := f.ListAttachedVolumes(m.number)
	if err != nil || len(attached) != 1 || !m.host.HasDevice(m.host.mounted) || !strings.HasSuffix(string(id), fmt.Sprint(attached[0])) {
		f.t.Fatalf("claimed %q, %v; attached volumes are %v, and the mounted device is %q", id, err, attached, m.host.mounted)
	}
	return id, attached[0]
}

func TestConcurrentClaimsGetOneVolumeEach(t *testing.T) {
	forEachCloud(t, func(t *testing.T, f *fixture) {
		f.addVolumes(6)
		var machines []*machine
		for range 6 {
			machines = append(machines, f.startMachineInZone(0))
		}
		all, err := machines[0].volumeManager.List(t.Context())
		requireNoError(t, err)
		var wg sync.WaitGroup
		for _, m := range machines {
			wg.Go(func() { _, _ = m.claimVolume(t.Context(), all[0].ID) })
		}
		wg.Wait()
		calls := f.CallCount()
		for _, m := range machines {
			f.requireClaim(m, "")
		}
		if f.CallCount() != calls {
			t.Error("a machine had not mounted its volume")
		}
		f.startMachineInZone(0).requireClaimWaitsFor(t, "is in use")
	})
}

func TestClaimAttachesOneVolumeDespiteLostReplyAndStaleListing(t *testing.T) {
	forEachCloud(t, func(t *testing.T, f *fixture) {
		f.addVolumes(8)
		m := f.startMachineInZone(0)
		unfreeze := f.FreezeListings()
		f.DropReplies(1)
		// Neither the listing nor the machine shows the attachment, and the agent restarts repeatedly.
		delayedHost := &fakeHost{}
		f.hosts.Store(m.number, delayedHost)
		m.requireClaimWaitsFor(t, "attaching volume")
		for range 4 {
			m.requireClaimWaitsFor(t, "refused")
		}
		waitUntil(t, "the attachment", func() (attached bool) {
			delayedHost.devices.Range(func(device, _ any) bool { m.host.devices.Store(device, true); attached = true; return false })
			return attached
		})
		unfreeze()
		f.requireClaim(m, "")
	})
}

func TestClaimAbandonsUndeliveredAttachRequest(t *testing.T) {
	forEachCloud(t, func(t *testing.T, f *fixture) {
		f.addVolumes(1)
		m, other := f.startMachineInZone(0), f.startMachineInZone(0)
		store := m.volumeManager.Store
		m.volumeManager.Store = attachTimeoutStore{store}
		m.requireClaimWaitsFor(t, "attaching volume")
		m.volumeManager.Store = store
		f.requireClaim(other, "")
		f.addVolumes(1)
		m.requireClaimWaitsFor(t, "an earlier request may yet attach")
		m.volumeManager.SettleTimeout = 0
		f.requireClaim(m, "")
	})
}

type attachTimeoutStore struct{ volume.Store }

func (attachTimeoutStore) Attach(context.Context, volume.Volume) error {
	return context.DeadlineExceeded
}

func TestClaimMountsAttachedVolumeWithoutAPI(t *testing.T) {
	forEachCloud(t, func(t *testing.T, f *fixture) {
		f.addVolumes(2)
		m := f.startMachineInZone(0)
		id, _ := f.requireClaim(m, "")
		calls := f.CallCount()
		restarted, _ := f.requireClaim(m, "")
		m.host.mounted = ""
		rebooted, _ := f.requireClaim(m, "")
		if restarted != id || rebooted != id || f.CallCount() != calls {
			t.Errorf("claimed %s, %s and %s, with %d more calls", id, restarted, rebooted, f.CallCount()-calls)
		}
		m.host.mounted, m.host.uuidSuffix = "", "-another"
		if f.requireClaim(m, ""); f.CallCount() == calls {
			t.Error("another file system with the same device name was mounted without querying the cloud")
		}
	})
}

func TestClaimVolumeSelectionOrder(t *testing.T) {
	forEachCloud(t, func(t *testing.T, f *fixture) {
		f.AddVolume(cloudfake.Volume{Zone: f.Zones[0], Foreign: true})
		f.AddVolume(cloudfake.Volume{Zone: f.Zones[3]})
		first := f.startMachineInZone(0)
		first.requireClaimWaitsFor(t, "no volume in this machine's zone")

		f.addVolumes(20)
		used, number := f.requireClaim(first, "")
		requireNoError(t, first.volumeManager.Release(t.Context(), first.dir))
		if entries, _ := os.ReadDir(first.dir); len(f.ListAttachedVolumes(first.number)) > 0 || first.host.mounted != "" || len(entries) > 0 {
			t.Fatalf("after Release, attached volumes are %v, and the directory contains %v", f.ListAttachedVolumes(first.number), entries)
		}
		all, err := first.volumeManager.List(t.Context())
		requireNoError(t, err)
		blank := all[slices.IndexFunc(all, func(v cluster.Volume) bool { return v.ID != used && v.Zone == first.Zone })].ID
		if got, _ := f.requireClaim(first, blank); got != blank {
			t.Errorf("claimed %s, want the preferred volume %s", got, blank)
		}
		second := f.startMachineInZone(0)
		if got, _ := f.requireClaim(second, blank); got != used {
			t.Errorf("claimed %s, want the previously used volume %s", got, used)
		}

		f.SetState(second.number, cloudfake.Terminated)
		f.DeleteVolume(number)
		after, err := first.volumeManager.List(t.Context())
		isIncorrect := func(v cluster.Volume) bool { return v.ID == used || v.Free == (v.ID == blank) }
		if err != nil || len(after) != len(all)-1 || slices.ContainsFunc(after, isIncorrect) {
			t.Errorf("with %s deleted and %s attached, the volumes are %v, %v", used, blank, after, err)
		}
	})
}

func TestReleaseToleratesLostReplyAndStaleListing(t *testing.T) {
	forEachCloud(t, func(t *testing.T, f *fixture) {
		f.addVolumes(1)
		m := f.startMachineInZone(0)
		f.FreezeListings()
		f.requireClaim(m, "")
		f.DropReplies(1)
		requireNoError(t, m.volumeManager.Release(t.Context(), m.dir))
		if attached := f.ListAttachedVolumes(m.number); len(attached) > 0 {
			t.Errorf("volumes %v are still attached", attached)
		}
	})
}

func TestClaimReportsBlockers(t *testing.T) {
	attachPermissions := map[string]string{"aws": "ec2:AttachVolume", "gce": "compute.instances.attachDisk", "digitalocean": "block_storage_action:create"}
	forEachCloud(t, func(t *testing.T, f *fixture) {
		m := f.startMachineInZone(0)
		if f.Name != "digitalocean" {
			f.AddVolume(cloudfake.Volume{Zone: f.Zones[0], Shared: true})
			m.requireClaimWaitsFor(t, "turn multi-attach off")
		}
		f.addVolumes(1)
		f.DenyPermission(attachPermissions[f.Name])
		m.requireClaimWaitsFor(t, attachPermissions[f.Name])
		f.DenyPermission("")
		requireNoError(t, os.WriteFile(filepath.Join(m.dir, "agent.json"), nil, 0o600))
		if _, err := m.claimVolume(t.Context(), ""); err == nil || !strings.Contains(err.Error(), `holds "agent.json"`) {
			t.Errorf("with data in the directory: %v", err)
		}
		if attached := f.ListAttachedVolumes(m.number); len(attached) > 0 {
			t.Errorf("volumes %v are attached, want none", attached)
		}
	})
}
