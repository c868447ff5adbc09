// Package layout_test checks that the source tree matches ARCHITECTURE.md.
package layout_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const modulePrefix = "github.com/quorate-io/quorate/"

// layers lists the product's packages from the top layer to the bottom. A package belongs to the longest entry that is
// a prefix of its path, and may import its own entry and those of lower layers.
var layers = [][]string{
	{"cmd"},
	{"internal/cli", "internal/operator"},
	{"internal/dev", "internal/doctor", "internal/kubeadm", "internal/sim"},
	{"internal/admin", "internal/agent", "internal/gateway"},
	{"internal/adopt", "internal/preflight"},
	{"internal/host"},
	{"internal/datadir"},
	{"internal/backup", "internal/agent/api"},
	{"internal/cloud/platforms", "internal/dns/providers", "internal/etcd"},
	{"internal/cloud/kubernetes"},
	{"internal/dns"},
	{"internal/cloud"},
	{"internal/recovery"},
	{"api", "internal/etcdrpc", "internal/pki", "internal/plan", "srv"},
	{"internal/cluster"},
	{"internal/atomicfile", "internal/filelock", "internal/fuzztest", "internal/netlimit", "internal/reason", "internal/release", "internal/sanitize", "internal/subprocess", "internal/textfile", "internal/yamltext"},
}

func findLayer(t *testing.T, path string) (entry string, layer int) {
	t.Helper()
	for i, entries := range layers {
		for _, e := range entries {
			if strings.HasPrefix(path+"/", modulePrefix+e+"/") && len(e) > len(entry) {
				entry, layer = e, i
			}
		}
	}
	if entry == "" {
		t.Fatalf("%s is in no layer: add it here and to ARCHITECTURE.md", path)
	}
	return entry, layer
}

// listPackages returns, for each package that matches patterns, its import path followed by the paths in the given
// field of `go list`.
func listPackages(t *testing.T, field string, patterns ...string) [][]string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list", "-f", "{{.ImportPath}} {{join ." + field + ` " "}}`}, patterns...)...)
	cmd.Dir = "../.."
	output, err := cmd.Output()
	if err != nil || len(output) == 0 {
		t.Fatalf("go list %v: %v", patterns, err)
	}
	var packages [][]string
	for line := range strings.Lines(string(output)) {
		packages = append(packages, strings.Fields(line))
	}
	return packages
}

func TestPackagesImportOnlyLowerLayers(t *testing.T) {
	for _, p := range listPackages(t, "Imports", "./api/...", "./cmd/...", "./internal/...", "./srv/...") {
		entry, layer := findLayer(t, p[0])
		for _, imported := range p[1:] {
			if !strings.HasPrefix(imported, modulePrefix) {
				continue
			}
			if other, otherLayer := findLayer(t, imported); other != entry && otherLayer <= layer {
				t.Errorf("%s imports %s, which is not below it", p[0], imported)
			}
		}
	}
}

func TestCommandsLinkNoForbiddenPackages(t *testing.T) {
	clouds := []string{"github.com/aws/", "github.com/Azure/", "github.com/digitalocean/", "google.golang.org/api/"}
	for pattern, forbidden := range map[string][]string{
		"./cmd/quorate":          {"k8s.io/api", "k8s.io/client-go", "sigs.k8s.io/controller-runtime", "testing"},
		"./cmd/quorate-operator": append([]string{"go.etcd.io/etcd/server/"}, clouds...),
	} {
		for _, linked := range listPackages(t, "Deps", pattern)[0][1:] {
			if slices.ContainsFunc(forbidden, func(prefix string) bool { return strings.HasPrefix(linked, prefix) }) {
				t.Errorf("%s links %s", pattern, linked)
			}
		}
	}
}
