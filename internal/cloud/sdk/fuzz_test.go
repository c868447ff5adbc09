package sdk

import (
	"errors"
	"strings"
	"testing"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/quorate-io/quorate/internal/fuzztest"
)

// FuzzParseErrorAndToken parses the input as an SDK error and as a token file.
func FuzzParseErrorAndToken(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		if message := []rune(ParseError(errors.New(text)).Error()); len(message) > 401 || strings.ContainsFunc(string(message), unicode.IsControl) {
			t.Fatalf("the message is not one short line: %q", string(message))
		}
		if token, err := parseToken(text, "the file"); err == nil && !httpguts.ValidHeaderFieldValue(token.AccessToken) {
			t.Fatalf("token %q is not a valid header value", token.AccessToken)
		}
	}, "denied\x1b[2J, request id: 1-a. The Canonical String\nsecret", "read tcp 192.0.2.1:5->192.0.2.2:443: reset", " \"dop_v1_a\"\r\n", "dop\x7f")
}
