//go:build lab

package kubernetes_test

import (
	"strings"
	"testing"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/test/e2e/kubernetes/kubeenv"
)

// testMisconfiguration checks that the error for each common mistake in a spec states the correct value.
func testMisconfiguration(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "mistaken", "etcd")
	c.Apply(`{size: 1, etcdOptions: ["--quota-backend-bytes=8GB"]}`)
	awaitMessage(t, c, `Pod etcd-0 cannot start: etcd refuses the flags`)
	c.AwaitCondition(v1alpha1.ConditionReady, "Blocked")
	awaitEvent(t, c, "Blocked")

	for spec, want := range map[string]string{
		"{size: 0}":                                                             "to stop a cluster, delete the resource",
		"{size: 1, storage: {size: 8Gi}}":                                       "",
		"{size: 1, storage: {size: 10Gi}}":                                      "size cannot change here",
		"{size: 1, etcdOptions: [--snapshot-count 5000]}":                       "--name=value",
		"{size: 1, backup: {url: bucket/path}}":                                 "give s3://BUCKET/PATH",
		"{size: 1, backup: {url: 's3://b', interval: 1d}}":                      "a day is 24h",
		"{size: 1, backup: {url: 's3://b', interval: 0s}}":                      "from 1s to 168h",
		"{size: 1, backup: {url: 's3://b', interval: 1h30m}}":                   "",
		"{size: 1, backup: {url: 's3://b', recipients: [AGE-SECRET-KEY-1AAA]}}": "give a public age key",
	} {
		result := env.TryKubectl("apply", "--dry-run=server", "-f", env.WriteManifest(c.RenderManifest(spec)))
		if (result.Code == 0) != (want == "") || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: want %q, got %v", spec, want, result)
		}
	}

	c.Apply("{size: 1, storage: {size: 8Gi}}")
	c.AwaitReady()
	deleteCluster(c)
}
