package pki

import (
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/fuzztest"
)

// FuzzBundle checks that parseCertificates never drops a certificate from a bundle without an error.
func FuzzBundle(f *testing.F) {
	ca, err := newCAFiles(clientCAName, time.Now())
	if err != nil {
		f.Fatal(err)
	}
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		certs, err := parseCertificates("file", []byte(text))
		if err != nil && !strings.HasPrefix(err.Error(), "file ") {
			t.Fatalf("the error does not start with the file name: %v", err)
		}
		if err == nil && len(certs) < max(1, strings.Count(text, "-----BEGIN CERTIFICATE-----")) {
			t.Fatalf("parsed only %d certificates", len(certs))
		}
	}, ca.Bundle+ca.Key+ca.Bundle, ca.Bundle+ca.Bundle[:200], "# note\n"+ca.Bundle, "")
}
