package cluster

import (
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.uber.org/zap"
)

func TestInitialMemberIDsMatchEtcd(t *testing.T) {
	n := DefaultNaming("etcd.example.test")
	for initialDisks := 1; initialDisks <= MaxSize; initialDisks++ {
		list, clusterID := Record{Token: "token", InitialDisks: make([]DiskID, initialDisks)}.InitialMembers(n)
		urls := types.URLsMap{}
		for _, m := range list.Members {
			urls[n.SlotName(m.Slot)] = types.MustNewURLs(m.PeerURLs)
		}
		theirs, err := membership.NewClusterFromURLsMap(zap.NewNop(), "token", urls)
		if err != nil || ID(theirs.ID()) != clusterID {
			t.Fatalf("%d initial members: cluster ID %s, but etcd derives %v (%v)", initialDisks, clusterID, theirs, err)
		}
		for _, m := range list.Members {
			if want := ID(theirs.MemberByName(n.SlotName(m.Slot)).ID); m.ID != want {
				t.Errorf("slot %d has ID %s, but etcd derives %s", m.Slot, m.ID, want)
			}
		}
	}
}

// The text is a stored format: every later release must read it.
func TestRecordTextRoundTrip(t *testing.T) {
	const text = "v=quorate1 generation=4 lineage=first state=committed token=tok size=3 founders=aaa,bbb cluster=c1d"
	want := Record{Generation: 4, Lineage: "first", State: RecordCommitted, Token: "tok", Size: 3, InitialDisks: []DiskID{"aaa", "bbb"}, ClusterID: 0xc1d}
	if got, err := ParseRecord(text + " later=field"); err != nil || !reflect.DeepEqual(got, want) || want.String() != text {
		t.Fatalf("%+v, %v", got, err)
	}
	for old, broken := range map[string]string{
		"quorate1": "quorate2", "generation=4": "generation=0", "committed": "done", "token=tok": "", "size=3": "size=1", "founders=aaa,bbb": "", "c1d": "xyz",
	} {
		if got, err := ParseRecord(strings.Replace(text, old, broken, 1)); err == nil {
			t.Errorf("with %q for %q it read %+v", broken, old, got)
		}
	}
	largest := Record{Generation: 1<<64 - 1, Lineage: "12345678", State: RecordCommitted, Token: strings.Repeat("t", 20), Size: MaxSize, ClusterID: 1<<64 - 1}
	largest.InitialDisks = slices.Repeat([]DiskID{"dddddddddddd"}, MaxSize)
	if len(largest.String()) > 255 {
		t.Errorf("%s does not fit in one TXT string", largest)
	}
}

func TestDesiredRecordsListLearnerOnlyForPeers(t *testing.T) {
	n := DefaultNaming("a.test")
	list, _ := Record{Token: "token", InitialDisks: make([]DiskID, 2)}.InitialMembers(n)
	list.Members[1].Learner = true
	zone := DesiredRecords(n, &State{Membership: list, Locations: map[ID]MemberLocation{
		list.Members[0].ID: {Machine: Machine{Agent: netip.MustParseAddrPort("192.0.2.1:2382")}},
		list.Members[1].ID: {Machine: Machine{Agent: netip.MustParseAddrPort("192.0.2.2:9000")}},
	}}, 5)
	for key, want := range map[RecordKey][]string{
		{"etcd-1.a.test", TypeA}:                  {"192.0.2.2"},
		{"etcd-server.a.test", TypeA}:             {"192.0.2.1"},
		{"_etcd-client-ssl._tcp.a.test", TypeSRV}: {"0 1 2379 etcd-0.a.test"},
		{"_etcd-server-ssl._tcp.a.test", TypeSRV}: {"0 1 2380 etcd-0.a.test", "0 1 2380 etcd-1.a.test"},
		{"_quorate._tcp.a.test", TypeSRV}:         {"0 1 2382 etcd-0.a.test", "0 1 9000 etcd-1.a.test"},
	} {
		if got := zone[key].Values; !slices.Equal(got, want) {
			t.Errorf("%v is %v, want %v", key, got, want)
		}
	}
}
