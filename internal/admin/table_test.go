package admin

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
)

// A member that someone added by hand chooses its own name.
func TestStatusWithoutQuorum(t *testing.T) {
	naming := cluster.DefaultNaming("a.test")
	machine := func(last string) cluster.Machine {
		return cluster.Machine{Agent: netip.MustParseAddrPort("192.0.2." + last + ":2382")}
	}
	clusterState := &cluster.State{
		Record: cluster.Record{ClusterID: 0xc1}, Desired: cluster.DesiredState{Size: 5},
		Membership: cluster.Membership{Members: []cluster.Member{
			{ID: 9, Slot: cluster.NoSlot, Name: "x\x1b[2J\ty", PeerURLs: []string{"https://b.test:2380"}}, {ID: 1}, {ID: 2, Slot: 1}, {ID: 3, Slot: 2}, {ID: 4, Slot: 3},
		}},
		Locations: map[cluster.ID]cluster.MemberLocation{1: {Machine: machine("1")}, 2: {Disk: "old", Machine: machine("2")}, 3: {Machine: machine("3"), Stopped: true}, 4: {Machine: machine("4")}},
	}
	settings := cluster.Settings{Naming: naming, Publishes: true}
	reports := ReportSet{Absent: map[string]string{"192.0.2.4:2382": "no answer"}, Reports: []*cluster.Report{
		{
			Machine: machine("1"), Settings: settings, Data: cluster.DataWritten, Reason: "No quorum",
			State: cluster.PersistentState{Generation: 1, Assignment: &cluster.Assignment{Member: 1}, ClusterState: clusterState},
			Etcd:  cluster.Etcd{State: cluster.EtcdServing, Version: "3.7.4", DBSize: 3 << 20},
			DNS:   cluster.DNS{Checked: true, Wrong: []cluster.RecordKey{{Name: "etcd-1.a.test"}}},
		},
		{Machine: machine("2"), Settings: settings, Reason: "No quorum", Quarantined: []string{"/data/aside/1"}, State: cluster.PersistentState{ID: "new", Generation: 1, ClusterState: clusterState}},
	}}
	want := strings.TrimPrefix(`
No quorum.

a.test: cluster c1, generation 1, size 5

SLOT         MACHINE              ROLE    LAG  VERSION  SIZE     DNS    STATE
etcd-0       192.0.2.1            voter   -    3.7.4    3.0 MiB  ok     no leader
etcd-1       192.0.2.2            voter   -    -        -        wrong  its disk is not on this machine
etcd-2       192.0.2.3            voter   -    -        -        ok     stopped
etcd-3       192.0.2.4            voter   -    -        -        ok     no answer
etcd-4       -                    vacant  -    -        -        ok     no member
x\x1b[2J\ty  https://b.test:2380  voter   -    -        -        none   not managed by Quorate

SPARE      STATE
192.0.2.2  waiting, as above

UNREACHABLE     STATE
192.0.2.4:2382  no answer

MACHINE    OLD DATA, KEPT UNTIL YOU DELETE IT
192.0.2.2  /data/aside/1
`, "\n")
	if status := reports.Status(); status.Text() != want || status.Healthy || status.Quorum {
		t.Fatalf("got\n%s", status.Text())
	}
}
