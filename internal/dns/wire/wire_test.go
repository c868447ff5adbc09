package wire_test

import (
	"slices"
	"testing"

	"github.com/miekg/dns"
	"pgregory.net/rapid"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns/wire"
)

func roundTripValue(t *testing.T, recordType cluster.RecordType, value string) []string {
	t.Helper()
	set := cluster.RecordSet{Name: "a.test", Type: recordType, Values: []string{value}}
	records, err := wire.ToRecords(set)
	if err != nil {
		t.Fatal(err)
	}
	var received dns.Msg
	packet, err := (&dns.Msg{Answer: records}).Pack()
	if err == nil {
		err = received.Unpack(packet)
	}
	if err != nil {
		t.Fatal(err)
	}
	return wire.ToRecordSet(set.RecordKey, received.Answer).Values
}

func TestTXTRoundTripPreservesAnyBytes(t *testing.T) {
	byteGenerator := rapid.OneOf(rapid.Byte(), rapid.SampledFrom([]byte(`\"019`)))
	text := rapid.Custom(func(t *rapid.T) string {
		length := rapid.IntRange(0, 800).Draw(t, "length")
		return string(rapid.SliceOfN(byteGenerator, length, length).Draw(t, "bytes"))
	})
	for seed := range 200 {
		value := text.Example(seed)
		if got := roundTripValue(t, cluster.TypeTXT, value); !slices.Equal(got, []string{value}) {
			t.Fatalf("%q round-tripped to %q", value, got)
		}
	}
}

func TestRoundTripCanonicalizesValues(t *testing.T) {
	for _, c := range []struct {
		recordType  cluster.RecordType
		value, want string
	}{
		{cluster.TypeA, "192.0.2.1", "192.0.2.1"},
		{cluster.TypeAAAA, "2001:DB8:0::1", "2001:db8::1"},
		{cluster.TypeAAAA, "::ffff:192.0.2.1", "::ffff:192.0.2.1"},
		{cluster.TypeSRV, "1  2 3 Host.Test.", "1 2 3 host.test"},
		{cluster.TypeSRV, "0 0 0 .", "0 0 0 ."},
	} {
		if got := roundTripValue(t, c.recordType, c.value); !slices.Equal(got, []string{c.want}) {
			t.Errorf("%q round-tripped to %q, want %q", c.value, got, c.want)
		}
	}
}
