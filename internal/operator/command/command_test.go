package command

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/release"
)

func TestDetectClusterDomain(t *testing.T) {
	for search, want := range map[string]string{
		"apps.svc.corp.test svc.corp.test corp.test example.org": "corp.test",
		"svc.svc.Corp.Test. svc.Corp.Test. Corp.Test.":           "corp.test",
		"example.org example.com":                                "cluster.local",
	} {
		path := filepath.Join(t.TempDir(), "resolv.conf")
		if err := os.WriteFile(path, []byte("search "+search+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := detectClusterDomain(path); got != want {
			t.Errorf("search list %s: got domain %s", search, got)
		}
	}
}

func TestConvertAcceptsBOMAndCRLF(t *testing.T) {
	path := filepath.Join(t.TempDir(), "old.yaml")
	text := "\ufeff---\r\napiVersion: etcd.database.coreos.com/v1beta2\r\nkind: EtcdCluster\r\nmetadata:\r\n  name: a\r\nspec:\r\n  size: 3\r\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	for want, args := range map[int][]string{0: {"convert", path}, 2: {"convert", path + ".missing"}} {
		if got := Main(append([]string{"quorate-operator"}, args...)); got != want {
			t.Errorf("%v exited with status %d", args, got)
		}
	}
}

func TestVersionFlagPrintsRelease(t *testing.T) {
	var output strings.Builder
	root := newRootCommand()
	root.Writer = &output
	if err := root.Run(t.Context(), []string{"quorate-operator", "--version"}); err != nil || !strings.Contains(output.String(), release.Version()) {
		t.Errorf("got %q, %v", output.String(), err)
	}
}
