package providers_test

import (
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/dns/dnstest"
	"github.com/quorate-io/quorate/internal/dns/providers"
)

func TestRFC2136PassesSuiteOnFakeServer(t *testing.T) {
	provider, err := providers.Open(dnstest.NewServer(t, "127.0.0.1:0", "example.test").URL)
	if err != nil {
		t.Fatal(err)
	}
	dnstest.RunSuite(t, provider, "example.test")
}

func TestOpenNeedsNoServer(t *testing.T) {
	server := dnstest.NewServer(t, "127.0.0.1:0", "example.test")
	server.Stop()
	if _, err := providers.Open(" " + strings.Replace(server.URL, "rfc", "RFC", 1) + "\r\n"); err != nil {
		t.Error(err)
	}
}

func TestOpenErrorsIncludeFixAndOmitSecrets(t *testing.T) {
	for url, want := range map[string]string{
		"":                                     "known provider",
		"192.0.2.1/example.test":               "known provider",
		"bind://k:hunter2@192.0.2.1":           "known provider",
		"rfc2136://k:hunter2@[::1":             "not a URL",
		"rfc2136:///example.test?key-file=k":   "no server",
		"rfc2136://ns:0/z.test?key-file=k":     "0 is not a port",
		"rfc2136://ns:65536/z.test?key-file=k": "65536 is not a port",
		"rfc2136://ns?key-file=k":              "name of a zone",
		"rfc2136://ns/a/b?key-file=k":          "name of a zone",
		"rfc2136://ns/z.test":                  "one TSIG key file",
		"rfc2136://ns/z?key-file=a&key-file=b": "exactly one value",
		"rfc2136://ns/z?key-file=a#b":          "%23",
		"rfc2136://ns/z?secret=hunter2":        "other than key-file",
		"rfc2136://k:hunter2@ns/z?key-file=k":  "no user",
		"rfc2136://2001:db8::1/z?key-file=k":   "",
	} {
		provider, err := providers.Open(url)
		if provider != nil || err == nil {
			t.Fatalf("%q was accepted", url)
		}
		text := err.Error()
		if !strings.Contains(text, want) || !strings.Contains(text, "rfc2136://SERVER") || strings.Contains(text, "hunter2") {
			t.Errorf("Open(%q) returned: %v", url, err)
		}
	}
}
