package coreos

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/fuzztest"
)

func FuzzConvert(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		manifest, _, err := Convert(text)
		if err != nil {
			return
		}
		for document := range strings.SplitSeq(manifest, "\n---\n") {
			var converted v1alpha1.EtcdCluster
			if err := yaml.UnmarshalStrict([]byte(document), &converted); err != nil || converted.Name == "" || converted.Spec.Size%2 != 1 {
				t.Fatalf("the output is not a valid EtcdCluster (%v):\n%s", err, document)
			}
		}
	}, append(fuzztest.ReadSeedFiles(f, "testdata/old.yaml"),
		"items: [null, {apiVersion: etcd.database.coreos.com/v1beta2, kind: EtcdCluster, metadata: {name: a}, spec: {SIZE: 2, pod: {tolerations: [{}]}}}]")...)
}
