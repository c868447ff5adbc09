package cluster

import (
	"reflect"
	"testing"

	"github.com/quorate-io/quorate/internal/fuzztest"
)

func FuzzRecord(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		record, err := ParseRecord(text)
		if err != nil {
			return
		}
		if again, err := ParseRecord(record.String()); err != nil || !reflect.DeepEqual(again, record) {
			t.Fatalf("%+v parsed back as %+v, %v", record, again, err)
		}
		if len(record.InitialDisks) > MaxSize || record.FirstSlot != nil && (*record.FirstSlot < 0 || *record.FirstSlot >= MaxSize) {
			t.Fatalf("%+v has an initial member without a slot", record)
		}
	},
		"v=quorate1 generation=1 lineage=l state=proposed token=t size=3 founders=a,b,c cluster=0",
		"v=quorate1 generation=2 lineage=l state=committed token=t size=5 founders=a cluster=C1D seed=4 later=1",
		"v=spf1 -all")
}

func FuzzVersion(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		if v := ParseVersion(text); ParseVersion(v.String()) != v {
			t.Fatalf("%v parsed back as %v", v, ParseVersion(v.String()))
		}
	}, "3.6.11", "3.7.0-rc.1", "4.0.0", "")
}
