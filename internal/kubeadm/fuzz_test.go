package kubeadm

import (
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/quorate-io/quorate/internal/fuzztest"
)

// collectScalars returns the non-null scalar values in nodes and their descendants, in order.
func collectScalars(nodes []*yaml.Node) (values []string) {
	for _, node := range nodes {
		if node.Kind == yaml.ScalarNode && node.Tag != "!!null" {
			values = append(values, node.Value)
		}
		values = append(values, collectScalars(node.Content)...)
	}
	return values
}

func FuzzEdit(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		if strings.Contains(text, "\r") {
			return // textfile.Read removes carriage returns
		}
		before, err := Parse(text)
		if err != nil {
			return
		}
		edited, err := before.RewriteEndpoint(gatewayURL)
		if err != nil {
			return
		}
		documents, err := parseDocuments(strings.TrimSuffix(edited, "\n") + "\n")
		if err != nil {
			t.Fatalf("%v:\n%s", err, edited)
		}
		after := &Config{documents: documents}
		endpoints := lookupNode(lookupNode(lookupNode(after.findDocuments("ClusterConfiguration")[0], "etcd"), "external"), "endpoints")
		if !slices.Equal(collectScalars(endpoints.Content), []string{gatewayURL}) || len(after.findDocuments("InitConfiguration")) == 0 {
			t.Fatalf("the endpoint or the InitConfiguration is missing:\n%s", edited)
		}
		for _, document := range after.findDocuments("InitConfiguration") {
			ignored := lookupNode(lookupNode(document, "nodeRegistration"), "ignorePreflightErrors")
			if ignored == nil || !slices.ContainsFunc(collectScalars(ignored.Content), func(name string) bool {
				return strings.EqualFold(name, preflightCheck) || strings.EqualFold(name, "all")
			}) {
				t.Fatalf("the preflight check is still enabled:\n%s", edited)
			}
		}
		// kubeadm appends a final newline before it parses, which affects the value of a block scalar.
		if before, err = Parse(strings.TrimSuffix(text, "\n") + "\n"); err != nil {
			return
		}
		before.endpoint.Value = gatewayURL
		rest := collectScalars(documents)
		for _, value := range collectScalars(before.documents) {
			i := slices.Index(rest, value)
			if i < 0 {
				t.Fatalf("%q was changed or lost:\n%s", value, edited)
			}
			rest = rest[i+1:]
		}
	},
		clusterDocument, clusterDocument+initHeader,
		clusterDocument+initHeader+"nodeRegistration:\n  name: &n a\n  ignorePreflightErrors:\n  - Swap\n",
		clusterDocument+initHeader+"nodeRegistration: {ignorePreflightErrors: [Swap]}\nnote: |\n  a\n",
		clusterDocument+initHeader+"nodeRegistration:\n  ignorePreflightErrors: ~\n",
		clusterDocument+"apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\ncontrolPlane: {}\nnodeRegistration:\n")
}
