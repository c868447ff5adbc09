package platforms_test

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cloud/cloudfake"
	"github.com/quorate-io/quorate/internal/cloud/platforms"
	"github.com/quorate-io/quorate/internal/cluster"
)

type states = map[cluster.InstanceID]cluster.InstanceState

func (m *machine) requireListing(t *testing.T, want states, watched ...cluster.InstanceID) {
	t.Helper()
	listing, err := m.List(t.Context(), watched)
	requireNoError(t, err)
	got := states{}
	for _, i := range listing.Instances {
		got[i.ID] = i.State
	}
	if !maps.Equal(got, want) || len(listing.Instances) != len(want) {
		t.Fatalf("listed %+v, want %v", listing.Instances, want)
	}
}

func TestListIsCompleteAcrossPages(t *testing.T) {
	forEachCloud(t, func(t *testing.T, f *fixture) {
		want := map[netip.Addr]string{}
		for i := range 260 {
			m := cloudfake.Machine{Zone: f.Zones[i%3], Foreign: i%5 == 0}
			if _, addr := f.launchMachine(m); !m.Foreign {
				want[addr] = m.Zone
			}
		}
		f.SetDesired(5)
		for peers, desired := range map[string]int{f.ByTag: 0, f.ByGroup: 5} {
			if peers == "" {
				continue
			}
			m := f.startMachine(peers, cloudfake.Machine{Zone: f.Zones[1]})
			want[m.Addr] = m.Zone
			f.ThrottleCalls(1)
			listing, err := m.List(t.Context(), nil)
			requireNoError(t, err)
			got := map[netip.Addr]string{}
			for _, i := range listing.Instances {
				if got[i.Addr] = i.Zone; i.Addr == m.Addr && i != m.Instance {
					t.Errorf("%s lists %+v, but DescribeSelf returned %+v", peers, i, m.Instance)
				}
			}
			if !maps.Equal(got, want) || len(listing.Instances) != len(want) || listing.Desired != desired {
				t.Errorf("%s lists %d of %d machines, with desired capacity %d", peers, len(listing.Instances), len(want), listing.Desired)
			}
		}
	})
}

func TestListReusesConnections(t *testing.T) {
	forEachCloud(t, func(t *testing.T, f *fixture) {
		m := f.startMachineInZone(0)
		for range 30 {
			m.requireListing(t, states{m.ID: cluster.InstanceRunning})
		}
		if opened := f.connections.Load(); opened > 15 {
			t.Errorf("30 listings opened %d connections", opened)
		}
	})
}

func TestListReportsOnlyConfirmedTerminations(t *testing.T) {
	forEachCloud(t, func(t *testing.T, f *fixture) {
		stopped, missing, terminated, unwatched, m := f.startMachineInZone(0), f.startMachineInZone(1), f.startMachineInZone(2), f.startMachineInZone(2), f.startMachineInZone(0)
		f.SetState(stopped.number, cloudfake.Stopped)
		f.SetState(missing.number, cloudfake.Unlisted)
		f.SetState(terminated.number, cloudfake.Terminated)
		f.SetState(unwatched.number, cloudfake.Terminated)
		m.requireListing(t, states{m.ID: cluster.InstanceRunning, stopped.ID: cluster.InstanceStopped, terminated.ID: cluster.InstanceTerminated},
			m.ID, stopped.ID, missing.ID, terminated.ID, terminated.ID, "another-platforms")
	})
}

func TestListDoesNotTreatNameReuseAsTermination(t *testing.T) {
	f := newFixture(t, cloudfake.GCE)
	named := cloudfake.Machine{Zone: f.Zones[0], Name: "etcd-x"}
	first, m := f.startMachine(f.ByGroup, named), f.startMachine(f.ByGroup, cloudfake.Machine{Zone: f.Zones[1]})
	unfreeze := f.FreezeListings()
	f.SetState(first.number, cloudfake.Terminated)
	second := f.startMachine(f.ByGroup, named)
	m.requireListing(t, states{m.ID: cluster.InstanceRunning, first.ID: cluster.InstanceRunning}, second.ID)
	unfreeze()
	m.requireListing(t, states{m.ID: cluster.InstanceRunning, first.ID: cluster.InstanceTerminated, second.ID: cluster.InstanceRunning}, first.ID, second.ID)
}

func TestListScopeForEachURLFormat(t *testing.T) {
	for _, c := range []struct {
		kind            cloudfake.Kind
		peers           string
		listed, desired int
	}{
		{cloudfake.AWS, "aws://etcd", 3, 2},
		{cloudfake.AWS, "AWS://etcd/?Region=us-east-2,EU-WEST-1", 4, 4},
		{cloudfake.AWS, "aws://?tag=quorate-cluster=etcd&region=us-east-2", 4, 0},
		{cloudfake.GCE, "gce://lab-project/europe-west1/etcd", 3, 2},
		{cloudfake.GCE, "gce:///europe-west1-b/etcd/", 1, 2},
		{cloudfake.GCE, "gce://lab-project?label=quorate-cluster=etcd", 4, 0},
		{cloudfake.DigitalOcean, "digitalocean://QUORATE-CLUSTER-ETCD/", 4, 0},
	} {
		t.Run(c.peers, func(t *testing.T) {
			f := newFixture(t, c.kind)
			f.SetDesired(2)
			for _, zone := range f.Zones[1:] {
				f.launchMachine(cloudfake.Machine{Zone: zone})
			}
			m := f.startMachine(c.peers, cloudfake.Machine{Zone: f.Zones[0]})
			listing, err := m.List(t.Context(), nil)
			if err != nil || len(listing.Instances) != c.listed || listing.Desired != c.desired || m.HasCapacity() != (c.desired > 0) {
				t.Errorf("got %+v, %v", listing, err)
			}
		})
	}
}

func TestListErrorsAreStableAndIncludeCause(t *testing.T) {
	requiredPermissions := map[string][]string{
		"aws":          {"ec2:DescribeInstances", "autoscaling:DescribeAutoScalingGroups"},
		"gce":          {"compute.instances.list", "compute.instanceGroupManagers.get", "compute.instanceGroupManagers.list", "compute.zoneOperations.list"},
		"digitalocean": {"droplet:read", "actions:read"},
	}
	forEachCloud(t, func(t *testing.T, f *fixture) {
		t.Setenv("AWS_MAX_ATTEMPTS", "1")
		terminated := f.startMachineInZone(0)
		f.SetState(terminated.number, cloudfake.Terminated)
		m := f.startMachine(cmp.Or(f.ByGroup, f.ByTag), cloudfake.Machine{Zone: f.Zones[0]})
		for _, permission := range requiredPermissions[f.Name] {
			f.DenyPermission(permission)
			_, err := m.List(t.Context(), []cluster.InstanceID{terminated.ID})
			_, secondErr := m.List(t.Context(), []cluster.InstanceID{terminated.ID})
			if !errors.Is(err, cloud.ErrRejected) || strings.Count(err.Error(), permission) != 2 || err.Error() != secondErr.Error() || strings.Contains(err.Error(), cloudfake.Token) {
				t.Errorf("without %s: %v\nand then: %v", permission, err, secondErr)
			}
		}
		f.DenyPermission("")
		f.SetDown(true)
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		if listing, err := m.List(ctx, nil); err == nil || errors.Is(err, cloud.ErrRejected) || listing.Instances != nil {
			t.Errorf("during an outage: got %+v, %v", listing, err)
		}
	})
}

func TestListFailsForMissingGroup(t *testing.T) {
	for _, c := range []struct {
		kind        cloudfake.Kind
		peers, want string
	}{
		{cloudfake.AWS, "aws://typo", `no auto-scaling group "typo"`},
		{cloudfake.AWS, "aws://", "in no auto-scaling group"},
		{cloudfake.GCE, "gce:///europe-west1/typo", `no managed instance group "typo" in europe-west1`},
		{cloudfake.GCE, "gce://", "in no managed instance group"},
	} {
		t.Run(c.peers, func(t *testing.T) {
			m := newFixture(t, c.kind).startMachine(c.peers, cloudfake.Machine{Zone: c.kind.Zones[0], Foreign: true})
			if _, err := m.List(t.Context(), nil); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestReadTerminationDeadlineMakesNoAPICalls(t *testing.T) {
	forEachCloud(t, func(t *testing.T, f *fixture) {
		m := f.startMachineInZone(0)
		if deadline, err := m.ReadTerminationDeadline(t.Context()); err != nil || !deadline.IsZero() {
			t.Fatalf("before any notice: %v, %v", deadline, err)
		}
		before := time.Now()
		f.Preempt(m.number)
		deadline, err := m.ReadTerminationDeadline(t.Context())
		secondDeadline, _ := m.ReadTerminationDeadline(t.Context())
		if sendsNotice := f.Name != "digitalocean"; err != nil || deadline.After(before) != sendsNotice || !deadline.Equal(secondDeadline) {
			t.Errorf("after a preemption: %v and then %v, %v", deadline, secondDeadline, err)
		}
		if err := m.CompleteTermination(t.Context()); err != nil || f.CallCount() > 0 {
			t.Errorf("CompleteTermination returned %v after %d API calls", err, f.CallCount())
		}
	})
}

func TestCompleteTerminationCompletesOnlyQuorateHook(t *testing.T) {
	f := newFixture(t, cloudfake.AWS)
	m := f.startMachineInZone(0)
	f.DropReplies(1)
	f.ScaleIn(m.number)
	if deadline, err := m.ReadTerminationDeadline(t.Context()); err != nil || deadline.IsZero() {
		t.Fatalf("ReadTerminationDeadline returned %v, %v", deadline, err)
	}
	requireNoError(t, m.CompleteTermination(t.Context()))
	if !f.IsHookCompleted(m.number, cloudfake.Hook) || f.IsHookCompleted(m.number, cloudfake.UnrelatedHook) {
		t.Error("the wrong hooks are complete")
	}
}

func TestOpenRejectsInvalidOptionsWithoutLeakingSecrets(t *testing.T) {
	for _, c := range [][3]string{
		{"aws://?tag=s3cret", "", "a key and a value"},
		{"aws://etcd?tag=a=b", "", "both a group and a tag"},
		{"aws://?tag=a=b&tag=c=d", "", "exactly one value"},
		{"aws://?region=eu-west-1a", "", "not a region"},
		{"aws://key:s3cret@etcd", "", "no user or password"},
		{"aws:etcd", "", "lacks the //"},
		{"aws://?tag=a=b#s3cret", "", "%23"},
		{"aws://", "etcd", "KEY=VALUE"},
		{"gce://etcd", "", "neither a group nor a label"},
		{"gce://project/etcd", "", "zone or region"},
		{`gce://?label=a=b")OR(x`, "", "lower-case"},
		{"gce://", "Cluster=etcd", "lower-case"},
		{"digitalocean://", "", "a tag is made of"},
		{"digitalocean://etcd?token=s3cret", "", "other than token-file"},
		{"digitalocean://etcd?token-file=s3cret", "", "no such file"},
		{"digitalocean://etcd", "quorate-cluster=etcd", "the volumes' tag"},
	} {
		if _, _, err := platforms.Open(c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("--peers %s --volumes %q: %v", c[0], c[1], err)
		}
	}
}

func TestTokenFileIsTrimmedAndReloaded(t *testing.T) {
	f, file := newFixture(t, cloudfake.DigitalOcean), filepath.Join(t.TempDir(), "token")
	requireNoError(t, os.WriteFile(file, []byte("expired\n"), 0o600))
	m := f.startMachine(f.ByTag+"?token-file="+file, cloudfake.Machine{Zone: f.Zones[0]})
	if _, err := m.List(t.Context(), nil); !errors.Is(err, cloud.ErrRejected) || !strings.Contains(err.Error(), "revoked") {
		t.Errorf("with a wrong token: %v", err)
	}
	requireNoError(t, os.WriteFile(file, []byte("\ufeff"+cloudfake.Token+"\r\n\r\n"), 0o600))
	m.requireListing(t, states{m.ID: cluster.InstanceRunning})
}
