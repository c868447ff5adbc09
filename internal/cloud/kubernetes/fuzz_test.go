package kubernetes

import (
	"testing"

	"github.com/quorate-io/quorate/internal/fuzztest"
)

func FuzzParseRecords(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		records, err := ParseRecords(text)
		if err != nil {
			return
		}
		if reparsed, err := ParseRecords(records.String()); err != nil || reparsed.String() != records.String() {
			t.Fatalf("%s was reparsed as %s, %v", records, reparsed, err)
		}
	}, `{"format": 1, "domain": "d.test", "sets": [{"name": "a.d.test", "type": "TXT", "ttl": 5, "values": ["b"]}]}`, `{"format": 2}`, " ")
}
