package rfc2136

import (
	"bytes"
	"testing"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/fuzztest"
)

func FuzzParseKey(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		k, err := parseKey(text)
		commented, commentedErr := parseKey("# key \"old\" {\n" + text)
		if (err == nil) != (commentedErr == nil) {
			t.Fatalf("a comment changes the error from %v to %v", err, commentedErr)
		}
		if err != nil {
			return
		}
		if k.name != commented.name || !bytes.Equal(k.newMAC().Sum(nil), commented.newMAC().Sum(nil)) {
			t.Fatal("a comment changes the key")
		}
		message := new(dns.Msg).SetUpdate("example.test.").SetTsig(k.name, k.algorithm, 300, 1)
		if _, _, err := dns.TsigGenerateWithProvider(message, k, "", false); err != nil {
			t.Fatalf("%v cannot sign: %v", k, err)
		}
	}, generatedKey, `/* a */ KEY a.b.{Secret "c2Vj cmV0";ALGORITHM HMAC-MD5} // b`, generatedKey+generatedKey, "hmac-sha256:agents:"+encodedSecret)
}
