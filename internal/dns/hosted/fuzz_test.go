package hosted

import (
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/fuzztest"
)

func FuzzEncodingRoundTrip(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		for _, escapeBase := range []EscapeBase{Decimal, Octal} {
			for _, value := range []string{text, escapeBase.unquote(text)} {
				if got := escapeBase.unquote(escapeBase.quote(value)); got != value {
					t.Fatalf("in base %d, %q round-tripped to %q", escapeBase, value, got)
				}
			}
		}
		if canonical := CanonicalizeValue(cluster.TypeAAAA, text); CanonicalizeValue(cluster.TypeAAAA, canonical) != canonical {
			t.Fatalf("%q is not canonical", canonical)
		}
	}, "", `"a\"b" "\\\065" c\999`, "\x00\n\xff", "2001:DB8:0::1")
}
