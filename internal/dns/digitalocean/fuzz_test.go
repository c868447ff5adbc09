package digitalocean

import (
	"strings"
	"testing"

	"github.com/digitalocean/godo"

	"github.com/quorate-io/quorate/internal/fuzztest"
)

// FuzzGroupLinesByName appends a record to an arbitrary zone file, and checks that only the lines of that record's name
// change.
func FuzzGroupLinesByName(f *testing.F) {
	names := []string{"a.example.test", "b.example.test"}
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		file := "$TTL 30\nexample.test. IN NS ns.invalid.\n" + strings.TrimSuffix(text, "\n") + "\n"
		before := groupLinesByName(&godo.Domain{Name: "example.test", ZoneFile: file}, names)
		after := groupLinesByName(&godo.Domain{Name: "example.test", ZoneFile: file + "A.example.test. 30 IN A 192.0.2.1\n"}, names)
		if before[names[0]] == after[names[0]] || before[names[1]] != after[names[1]] {
			t.Fatalf("%q became %q", before, after)
		}
	}, "", "b.example.test. 30 IN TXT \"a.example.test. \\\"\"\r\na.example.test. 30 IN A 192.0.2.1")
}
