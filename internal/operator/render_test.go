package operator

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/internal/pki"
)

func TestWithTagReplacesOnlyTag(t *testing.T) {
	for image, want := range map[string]string{
		"quorate": "quorate:v2", "example.org:5000/quorate": "example.org:5000/quorate:v2",
		"example.org:5000/quorate:v1": "example.org:5000/quorate:v2", "quorate:v1@sha256:abc": "quorate:v2",
	} {
		if got := withTag(image, "v2"); got != want {
			t.Errorf("withTag(%s) = %s", image, got)
		}
	}
}

func TestPodTemplateMergesUserSettings(t *testing.T) {
	userAffinity := &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: "rack"}}}}
	rc := newTestCluster(v1alpha1.Spec{Size: 3, Pod: v1alpha1.Pod{
		Labels: map[string]string{"team": "a", managedByLabel: "helm"}, AntiAffinity: v1alpha1.AntiAffinityRequired, Affinity: userAffinity,
		SecurityContext: &corev1.PodSecurityContext{}, Env: []corev1.EnvVar{{Name: "QUORATE_DATA_DIR", Value: "/tmp"}},
	}})
	before := rc.Spec.DeepCopy()
	pod := rc.buildPodTemplate()
	if !reflect.DeepEqual(before, &rc.Spec) {
		t.Error("rendering changed the spec")
	}
	if pod.Labels["team"] != "a" || pod.Labels[managedByLabel] != operatorName {
		t.Errorf("the labels are %v", pod.Labels)
	}
	if terms := pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution; len(terms) != 2 || terms[1].TopologyKey != corev1.LabelHostname {
		t.Errorf("the required terms are %v", terms)
	}
	if security := pod.Spec.SecurityContext; security.RunAsUser != nil || !*security.RunAsNonRoot || security.SeccompProfile == nil {
		t.Errorf("an empty security context became %v", security)
	}
	for _, variable := range pod.Spec.Containers[0].Env {
		if variable.Name == "QUORATE_DATA_DIR" && variable.Value != dataDir {
			t.Errorf("QUORATE_DATA_DIR was overridden with %s", variable.Value)
		}
	}
}

func TestNeedsRenewal(t *testing.T) {
	initPKI := func(yearsAgo int) func(string) []byte {
		dir := t.TempDir()
		if _, err := pki.Init(dir, time.Now().AddDate(-yearsAgo, 0, 0)); err != nil {
			t.Fatal(err)
		}
		return func(name string) []byte {
			content, _ := os.ReadFile(filepath.Join(dir, name))
			return content
		}
	}
	recent, old := initPKI(3), initPKI(4)
	got := []bool{
		needsRenewal(recent(caCert), recent(adminCert), recent(adminKey)), needsRenewal(old(caCert), old(adminCert), old(adminKey)),
		needsRenewal(old(caCert), recent(adminCert), recent(adminKey)), needsRenewal(recent(caCert), nil, nil),
	}
	if !reflect.DeepEqual(got, []bool{false, true, true, true}) {
		t.Errorf("needsRenewal for a recent, an old, another CA's and a missing certificate = %v", got)
	}
}
