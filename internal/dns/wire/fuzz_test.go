package wire_test

import (
	"slices"
	"testing"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns/wire"
)

// roundTripSet packs set into a DNS message, unpacks it and returns the result.
func roundTripSet(set cluster.RecordSet) (cluster.RecordSet, error) {
	records, err := wire.ToRecords(set)
	if err != nil {
		return set, err
	}
	packed, err := (&dns.Msg{Answer: records}).Pack()
	if err != nil {
		return set, err
	}
	var received dns.Msg
	err = received.Unpack(packed)
	return wire.ToRecordSet(set.RecordKey, received.Answer), err
}

func FuzzValueRoundTrip(f *testing.F) {
	types := []cluster.RecordType{cluster.TypeA, cluster.TypeAAAA, cluster.TypeSRV, cluster.TypeTXT}
	for i, value := range []string{"192.0.2.1", "2001:DB8::1", "0 5 2379 Etcd-0.d.test.", "a \"b\" \\065 \x00\xff;"} {
		f.Add(uint8(i), value)
	}
	f.Fuzz(func(t *testing.T, kind uint8, value string) {
		set := cluster.RecordSet{Name: "d.test", Type: types[int(kind)%len(types)], Values: []string{value}}
		if _, err := wire.ToRecords(set); err != nil || len(value) > 60_000 {
			return
		}
		read, err := roundTripSet(set)
		if err != nil || len(read.Values) != 1 || set.Type == cluster.TypeTXT && read.Values[0] != value {
			t.Fatalf("%q round-tripped to %q, %v", value, read.Values, err)
		}
		// Otherwise a compare-and-swap on what was read would never succeed.
		if reread, err := roundTripSet(read); err != nil || !slices.Equal(reread.Values, read.Values) {
			t.Fatalf("%q round-tripped to %q, %v", read.Values, reread.Values, err)
		}
	})
}
