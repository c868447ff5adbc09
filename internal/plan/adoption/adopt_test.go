package adoption

import (
	"fmt"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

var testNaming = cluster.DefaultNaming("etcd.example.test")

// newUnmanaged returns a cluster that has members with these names, IDs from 1 and peer URLs by address. It is seen from the first.
func newUnmanaged(names ...string) Unmanaged {
	var members []cluster.Member
	for i, name := range names {
		members = append(members, cluster.Member{ID: cluster.ID(i + 1), Name: name, PeerURLs: []string{fmt.Sprintf("https://192.0.2.%d:2380", i+1)}})
	}
	return Unmanaged{Cluster: 0xc1, Member: 1, Members: cluster.NewMembership(testNaming, 9, members), Versions: map[cluster.ID]string{1: "3.6.5"}}
}

func mustAdopt(t *testing.T, u Unmanaged) cluster.PersistentState {
	t.Helper()
	state, blocker := Adopt(u, Adopter{Naming: testNaming, Version: "3.6.17", State: cluster.PersistentState{ID: "disk"}})
	if err := state.Validate(); blocker.IsSet() || err != nil {
		t.Fatalf("Adopt returned the blocker %+v, and a state with the error %v", blocker, err)
	}
	return state
}

func formatSlots(disk cluster.PersistentState) string {
	var names []string
	for _, m := range disk.ClusterState.Membership.Members {
		names = append(names, fmt.Sprint(m.Slot, "=", m.Name))
	}
	return strings.Join(names, " ")
}

func TestAdoptAssignsSlots(t *testing.T) {
	byURL := newUnmanaged("a", "b", "c")
	byURL.Members.Members[2].PeerURLs = []string{testNaming.PeerURL(0)}
	byURL.Members = cluster.NewMembership(testNaming, 9, byURL.Members.Members)
	changed := newUnmanaged("c", "a", "b", "a0")
	changed.Known = []cluster.PersistentState{mustAdopt(t, newUnmanaged("c", "a", "b"))}
	for want, unmanaged := range map[string]Unmanaged{
		"0=cp1 1=cp2 2=cp3":          newUnmanaged("cp3", "cp1", "cp2"),
		"0=etcd-3 1=etcd-1 2=etcd-2": newUnmanaged("etcd-1", "etcd-2", "etcd-3"),
		"0=c 1=a 2=b":                byURL,
		"0=a 1=b 2=c 3=a0":           changed,
	} {
		if got := formatSlots(mustAdopt(t, unmanaged)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAdoptDerivesSameValidRecordOnEachMachine(t *testing.T) {
	for members := 1; members <= cluster.MaxSize; members++ {
		first, last := newUnmanaged(make([]string, members)...), newUnmanaged(make([]string, members)...)
		last.Member, last.Versions[cluster.ID(members)] = cluster.ID(members), "3.6.5"
		text := mustAdopt(t, first).ClusterState.Record.String()
		record, err := cluster.ParseRecord(text)
		if err != nil || record.ClusterID != first.Cluster || record.Size < members || text != mustAdopt(t, last).ClusterState.Record.String() {
			t.Errorf("with %d members, %s gives %v, %v", members, text, record, err)
		}
	}
}

func TestAdoptRejectsUnsafeClusters(t *testing.T) {
	finished, foreign := mustAdopt(t, newUnmanaged("a")), newUnmanaged("a")
	finished.ClusterState.Desired.Adoption.Finished, foreign.Cluster = true, 0xc2
	for _, c := range []struct {
		want reason.Reason
		edit func(*Unmanaged)
	}{
		{reason.AdoptHasLearner.With(reason.Args{ID: "2"}), func(u *Unmanaged) { u.Members.Members[1].Learner = true }},
		{reason.AdoptTooLarge.With(reason.Args{Count: 8, Total: 7}), func(u *Unmanaged) { *u = newUnmanaged(make([]string, 8)...) }},
		{reason.AdoptUnhealthy.With(reason.Args{Detail: "b is down"}), func(u *Unmanaged) { u.Problems = []string{"b is down"} }},
		{reason.AdoptVersionDiffers.With(reason.Args{Required: "3.5.21", Version: "3.6.17", Count: 5}), func(u *Unmanaged) { u.Versions[1] = "3.5.21" }},
		{reason.AdoptQuotaTooSmall.With(reason.Args{Needed: 8}), func(u *Unmanaged) { u.Quota = 8 }},
		{
			reason.AdoptRecordNamesOther.With(reason.Args{Name: testNaming.RecordName(), ID: "c2"}),
			func(u *Unmanaged) { u.Record = &mustAdopt(t, foreign).ClusterState.Record },
		},
		{reason.AdoptKnowsOther.With(reason.Args{Name: testNaming.Domain}), func(u *Unmanaged) { u.Known = []cluster.PersistentState{mustAdopt(t, foreign)} }},
		{reason.AdoptKnowsOther.With(reason.Args{Name: testNaming.Domain}), func(u *Unmanaged) { u.Known = []cluster.PersistentState{{Generation: 2}} }},
		{reason.AdoptionFinished.New(), func(u *Unmanaged) { u.Known = []cluster.PersistentState{finished} }},
	} {
		unmanaged := newUnmanaged("a", "b", "c")
		c.edit(&unmanaged)
		if _, got := Adopt(unmanaged, Adopter{Naming: testNaming, Version: "3.6.17"}); got.Code != c.want.Code || got.Args != c.want.Args {
			t.Errorf("got %+v, want %+v", got, c.want)
		}
	}
}

func TestCheckHandBackRejectsRolledBackDisk(t *testing.T) {
	marked, outdated := mustAdopt(t, newUnmanaged("a", "b", "c")), mustAdopt(t, newUnmanaged("a", "b", "c"))
	if blocker := CheckHandBack(testNaming, marked); blocker.IsSet() {
		t.Fatalf("an intact disk has the blocker %+v", blocker)
	}
	marked.Assignment.RolledBack = true
	outdated.ClusterState.Locations[outdated.Member()] = cluster.MemberLocation{Counter: outdated.Assignment.Counter + 1}
	for _, state := range []cluster.PersistentState{marked, outdated} {
		if got := CheckHandBack(testNaming, state); got.Code != reason.HandBackRolledBack {
			t.Errorf("%+v: got %+v, want %s", state.Assignment, got, reason.HandBackRolledBack)
		}
	}
}
