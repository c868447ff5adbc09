package coreos

import (
	"flag"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite testdata/new.yaml")

func TestConvertMatchesGoldenFile(t *testing.T) {
	old, err := os.ReadFile("testdata/old.yaml")
	if err != nil {
		t.Fatal(err)
	}
	manifest, warnings, err := Convert(string(old))
	if err != nil {
		t.Fatal(err)
	}
	got := "# " + strings.Join(warnings, "\n# ") + "\n" + manifest
	if *update {
		_ = os.WriteFile("testdata/new.yaml", []byte(got), 0o644) // the comparison below detects a failed write
	}
	if want, _ := os.ReadFile("testdata/new.yaml"); got != string(want) {
		t.Errorf("the output differs from testdata/new.yaml:\n%s", got)
	}
}

func TestConvertRaisesVolumeSizeToMinimum(t *testing.T) {
	manifest, warnings, err := Convert(`{apiVersion: etcd.database.coreos.com/v1beta2, kind: EtcdCluster, metadata: {name: a},
  spec: {size: 3, pod: {persistentVolumeClaimSpec: {resources: {requests: {storage: 100Mi}}}}}}`)
	if err != nil || !strings.Contains(manifest, "size: 256Mi") || !strings.Contains(strings.Join(warnings, "\n"), "100Mi becomes 256Mi") {
		t.Errorf("got %s%q, %v", manifest, warnings, err)
	}
}

func TestConvertRejectsInvalidManifests(t *testing.T) {
	const head = "apiVersion: etcd.database.coreos.com/v1beta2\nkind: EtcdCluster\nmetadata: {name: a}\n"
	for text, want := range map[string]string{
		"":                                  "no EtcdCluster",
		"some words":                        "not a Kubernetes object",
		"a: [":                              "line 1",
		head:                                "spec.size from 1 to 7",
		head + "spec: {size: 9}":            "spec.size from 1 to 7",
		head + "spec: {size: three}":        "size",
		head + "spec: {size: 3, size: 5}":   "already set",
		head + "spec: {size: 3, Size: 5}":   "differ only in case",
		head + "spec: {size: 3, pod: [1]}":  "pod",
		"{apiVersion: quorate.io/v1alpha1}": "no EtcdCluster",
	} {
		if _, _, err := Convert(text); err == nil || !strings.Contains(strings.ToLower(err.Error()), strings.ToLower(want)) {
			t.Errorf("Convert(%q) returned %v, want %q", text, err, want)
		}
	}
}
