package rfc2136

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const (
	// The two slashes must not start a comment.
	encodedSecret = "c2Vj////cmV0"
	rawSecret     = "sec\xff\xff\xffret"
	generatedKey  = "key \"agents\" {\n\talgorithm hmac-sha256;\n\tsecret \"" + encodedSecret + "\";\n};\n"
)

func readKeyText(t *testing.T, text string) (key, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "tsig.key")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return readKey(path)
}

func replaceInKey(from, to string) string { return strings.ReplaceAll(generatedKey, from, to) }

func TestReadKeyAcceptsFormatVariants(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(generatedKey)
	if err != nil {
		t.Fatal(err)
	}
	want := hmac.New(sha256.New, []byte(rawSecret)).Sum(nil)
	for _, text := range []string{
		generatedKey, utf16, "\ufeff" + generatedKey, replaceInKey("\n", "\r\n"), replaceInKey("\n", ""), replaceInKey(`"`, ""),
		replaceInKey("agents", "Agents."), replaceInKey("c2Vj", "c2Vj\n\t\t"), replaceInKey("\t", "\u00a0\u00a0"),
		"# key \"old\" {\n/* key \"older\" {\n}; */\n" + replaceInKey(";\n", "; // it's \"new\n"),
		`KEY agents{Secret "` + encodedSecret + `";ALGORITHM "HMAC-SHA256"}`,
	} {
		k, err := readKeyText(t, text)
		if err != nil {
			t.Errorf("%q: %v", text, err)
		} else if k.name != "agents." || k.algorithm != "hmac-sha256." || !bytes.Equal(k.newMAC().Sum(nil), want) {
			t.Errorf("%q was misread as %#v", text, k)
		}
	}
}

func TestReadKeyErrorsIncludeCauseAndOmitSecret(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\n":                                  "holds no key",
		encodedSecret:                                  "not a key statement",
		"hmac-sha256:agents:" + encodedSecret:          "not a key statement",
		replaceInKey("algorithm hmac-sha256;", ""):     "not a key statement",
		replaceInKey("};", ""):                         "not a key statement",
		generatedKey + replaceInKey("agents", "other"): "after its first key",
		replaceInKey("hmac-sha256", encodedSecret):     "the algorithm is not",
		replaceInKey("agents", "a..b"):                 "not a DNS name",
		replaceInKey("cmV0", "cmV0!"):                  "not base64",
		replaceInKey(encodedSecret, ""):                "secret is missing",
		generatedKey + strings.Repeat(" ", 1<<16):      "larger than 64 KiB",
	} {
		_, err := readKeyText(t, text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(strings.ToLower(err.Error()), "c2vj") {
			t.Errorf("%.100q: got %v, want %q", text, err, want)
		}
	}
}

func TestProviderFormattingOmitsSecret(t *testing.T) {
	k, err := readKeyText(t, generatedKey)
	if err != nil {
		t.Fatal(err)
	}
	printed := fmt.Sprintf("%v %+[1]v %#[1]v", &Provider{key: k})
	for _, encoding := range []string{encodedSecret, rawSecret, "115 101 99", "0x73, 0x65, 0x63"} {
		if strings.Contains(printed, encoding) {
			t.Errorf("%q is in %s", encoding, printed)
		}
	}
}
