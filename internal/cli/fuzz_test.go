package cli

import (
	"cmp"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/internal/cloud/platforms"
	"github.com/quorate-io/quorate/internal/dns/providers"
	"github.com/quorate-io/quorate/internal/fuzztest"
)

func FuzzConfig(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		settings, err := parseConfig("file", text)
		if err != nil && !strings.HasPrefix(err.Error(), "file") {
			t.Fatalf("the error does not start with the file name: %v", err)
		}
		for _, s := range settings {
			if !strings.HasPrefix(s.origin, "file:") || !s.isList && len(s.values) > 1 {
				t.Fatalf("got %+v", s)
			}
		}
	},
		"# note\ndomain: etcd.example.test\nsize: 3\npeers: [192.0.2.1, \"[::1]\"]\netcd-flags:\n  - --a=1.10\n  - 'b'\ninsecure: no\npki:\n",
		"%YAML 1.2\n---\na: |\n  b\nc: >-\n  d\n...\n---\ne: f\n", "? a\n: &b !!str c\n<<: *b\n", "{a: {b: [.inf, ~]}}")
}

// FuzzURL tries each URL as --dns, --peers and --backup. Opening one uses no network.
func FuzzURL(f *testing.F) {
	const password = "hunter2"
	f.Chdir(f.TempDir())
	f.Setenv("KUBERNETES_SERVICE_HOST", "")
	f.Setenv("DIGITALOCEAN_TOKEN", password)
	if err := os.WriteFile("key", []byte(`key k { algorithm hmac-sha256; secret "`+password+`A"; };`), 0o600); err != nil {
		f.Fatal(err)
	}
	checkOpen := func(t *testing.T, text string) {
		t.Helper()
		provider, dnsErr := providers.Open(text)
		machines, _, peersErr := platforms.Open(text, "a=b")
		store, backupErr := backup.Open(text)
		if dnsErr == nil && provider == nil || peersErr == nil && machines == nil || backupErr == nil && store == nil {
			t.Fatalf("opening %q returned neither a result nor an error", text)
		}
		for _, err := range []error{dnsErr, peersErr, backupErr} {
			if err != nil && strings.Contains(err.Error(), password) {
				t.Fatalf("the error for %q contains the password: %v", text, err)
			}
		}
	}
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		if strings.Contains(strings.ToLower(text), password) || hasNonLocalFile(text) {
			return
		}
		checkOpen(t, text)
		if u, err := url.Parse(text); err == nil {
			u.User = url.UserPassword("me", password)
			checkOpen(t, u.String())
		}
	},
		"rfc2136://[::1]:53/example.test?key-file=key", "route53://Z123", "clouddns://project/zone", "digitalocean://example.test?token-file=key",
		"aws://group?region=eu-west-1,eu-west-2", "aws://?tag=a=b", "gce://project/europe-west1-b/group", "gce://?label=a=b", "kubernetes://space/name",
		"file:///backups", "s3://bucket/a?region=r&endpoint=http://127.0.0.1:1", "gs://bucket/a", "azblob://container/a?account=a")
}

// hasNonLocalFile reports whether a file option in the URL text points outside the working directory, which the fuzzer
// must not leave.
func hasNonLocalFile(text string) bool {
	_, query, _ := strings.Cut(text, "?")
	settings, _ := url.ParseQuery(query)
	for name, files := range settings {
		for _, file := range files {
			if strings.Contains(name, "file") && !filepath.IsLocal(cmp.Or(strings.TrimSpace(file), ".")) {
				return true
			}
		}
	}
	return false
}
