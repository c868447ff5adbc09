package kubeadm

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

const (
	clusterDocument = `# ours
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
etcd:
  external:
    endpoints: [ "srv://etcd.example.test" ]   # é srv://etcd.example.test
    caFile: /pki/ca.crt
    certFile: "/pki/$(HOME): #.pem"
    keyFile: "/pki/$(HOME): #.pem"
---
kind: KubeletConfiguration
note: |
   endpoints: srv://etcd.example.test
---
`
	initHeader = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n"
	gatewayURL = "https://127.0.0.1:2379"
)

func rewriteConfig(text, url string) (string, error) {
	config, err := Parse(text)
	if err != nil {
		return "", err
	}
	return config.RewriteEndpoint(url)
}

func TestRewriteChangesOnlyEndpointAndPreflightList(t *testing.T) {
	const (
		registration = initHeader + "nodeRegistration:"
		list         = registration + "\n  ignorePreflightErrors:"
		join         = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n"
		all          = list + " [All]\n"
	)
	for input, want := range map[string]string{
		initHeader:                        initHeader + "nodeRegistration: {ignorePreflightErrors: [CHECK]}\n",
		registration + "\n":               registration + ` {"ignorePreflightErrors": ["CHECK"]}` + "\n",
		registration + " # none\nx: 1":    registration + ` {"ignorePreflightErrors": ["CHECK"]} # none` + "\nx: 1",
		registration + " {}":              registration + ` {"ignorePreflightErrors": ["CHECK"]}`,
		registration + " {name: é}":       registration + ` {"ignorePreflightErrors": ["CHECK"], name: é}`,
		registration + "\n    name: a\n":  registration + "\n    ignorePreflightErrors: [CHECK]\n    name: a\n",
		list + " null\n":                  list + `  ["CHECK"]` + "\n",
		list + " [Swap]\n":                list + ` ["CHECK", Swap]` + "\n",
		list + "\n  - Swap # why\n":       list + "\n  - CHECK\n  - Swap # why\n",
		list + " [externaletcdversion]\n": list + " [externaletcdversion]\n",
		all + "---\n" + join:              all + "---\n" + join,

		all + "---\n" + join + "controlPlane: {}\n": all + "---\n" + join + "nodeRegistration: {ignorePreflightErrors: [CHECK]}\ncontrolPlane: {}\n",

		"kind: Other\n": "kind: Other\n---\napiVersion: \"kubeadm.k8s.io/v1beta4\"\nkind: InitConfiguration\nnodeRegistration:\n  ignorePreflightErrors: [CHECK]\n",
	} {
		want = strings.Replace(clusterDocument, "srv://etcd.example.test", gatewayURL, 1) + strings.ReplaceAll(want, "CHECK", preflightCheck)
		if got, err := rewriteConfig(clusterDocument+input, gatewayURL); err != nil || got != want {
			t.Errorf("with\n%s\nthe result is %v\n%s\nwant\n%s", input, err, got, want)
		}
	}
}

func TestRewriteQuotesIPv6Address(t *testing.T) {
	plain := strings.Replace(clusterDocument, `"srv://etcd.example.test"`, "srv://etcd.example.test", 1)
	if got, err := rewriteConfig(plain, "https://[::1]:2379"); err != nil || !strings.Contains(got, `[ "https://[::1]:2379" ]`) {
		t.Errorf("the result is %v\n%s", err, got)
	}
}

func TestRewriteErrorsNameCause(t *testing.T) {
	replaceOnce := func(old, changed string) string { return strings.Replace(clusterDocument, old, changed, 1) }
	for input, want := range map[string]string{
		"":                                "no document of kind ClusterConfiguration",
		"a: [":                            "not valid YAML",
		clusterDocument + clusterDocument: "line 16: kubeadm takes only one",
		replaceOnce("external", "local"):  "no etcd.external.endpoints",
		replaceOnce(`"srv:`, `"https:`):   "line 6: etcd.external.endpoints must be a list with srv://",
		replaceOnce(`test" ]`, `test", "https://a" ]`):                                    "as its one item",
		replaceOnce(`test" ]`, `test,https://a" ]`):                                       "as its one item",
		replaceOnce(`test" ]`, `test:1" ]`):                                               "no port",
		replaceOnce("/pki/ca", "ca"):                                                      "absolute path",
		replaceOnce("caFile: /pki/ca.crt", "<<: {caFile: /a}"):                            "line 7: write out",
		replaceOnce("etcd:\n", "apiServer: {extraArgs: {etcd-servers: a}}\netcd:\n"):      "line 4: with etcd-servers",
		replaceOnce("etcd:\n", "apiServer: {extraArgs: [{name: etcd-servers}]}\netcd:\n"): "line 4: with etcd-servers",
		replaceOnce("keyFile", "key"):                                                     "both certFile and keyFile",
		replaceOnce(`[ "srv`, `[ &shared "srv`):                                           "line 6 cannot be changed safely",
		replaceOnce(`[ "srv`, `&shared [ "srv`):                                           "have no anchor",
		replaceOnce(`"srv://etcd`, `"srv://\x65tcd`):                                      "line 6 cannot be changed safely",
		replaceOnce("---\n", "---\n"+initHeader+"a: &a {}\nnodeRegistration: *a\n---\n"):  "cannot be changed safely",
	} {
		if got, err := rewriteConfig(input, gatewayURL); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with\n%s\nthe error is %v, not %q, and the result\n%s", input, err, want, got)
		}
	}
}

func TestManifestKeepsPathsAsText(t *testing.T) {
	config, err := Parse(clusterDocument)
	if err != nil {
		t.Fatal(err)
	}
	address := netip.MustParseAddrPort("127.0.0.1:1")
	text, err := config.RenderManifest(Pod{Binary: "/bin/quorate", PauseTag: "3.10", Listen: address, Metrics: address})
	if err != nil || !IsManifest([]byte(text)) {
		t.Fatal(text, err)
	}
	var pod struct {
		Spec struct {
			Containers []struct {
				Image   string
				Command []string
			}
			Volumes []struct {
				HostPath struct{ Path string } `yaml:"hostPath"`
			}
		}
	}
	if err := yaml.Unmarshal([]byte(text), &pod); err != nil {
		t.Fatal(err)
	}
	var mounted []string
	for _, volume := range pod.Spec.Volumes {
		mounted = append(mounted, volume.HostPath.Path)
	}
	container := pod.Spec.Containers[0]
	if container.Image != "registry.k8s.io/pause:3.10" || container.Command[0] != "/bin/quorate" ||
		!slices.Contains(container.Command, "--key=/pki/$$(HOME): #.pem") ||
		!slices.Equal(mounted, []string{"/bin/quorate", "/pki/$(HOME): #.pem", "/pki/ca.crt"}) {
		t.Errorf("the manifest is\n%s", text)
	}
}

func TestParseMatchesKubeadmBehavior(t *testing.T) {
	const added = "ignorePreflightErrors: [" + preflightCheck + "]\n"
	rewritten := strings.Replace(clusterDocument, "srv://etcd.example.test", gatewayURL, 1)
	for name, test := range map[string]struct{ input, want string }{
		"files with a BOM, joined by cat": {
			"\ufeff# init\n" + initHeader + "nodeRegistration:\n  name: a\n",
			"# init\n" + initHeader + "nodeRegistration:\n  " + added + "  name: a\n",
		},
		"a pasted line separator": {
			"# a\u2028\n" + initHeader + "nodeRegistration:\n  taints:\n  - key: a\n",
			"# a\u2028\n" + initHeader + "nodeRegistration:\n  " + added + "  taints:\n  - key: a\n",
		},
		"the last of two keys counts": {
			initHeader + "nodeRegistration: {}\nnodeRegistration:\n  name: a\n",
			initHeader + "nodeRegistration: {}\nnodeRegistration:\n  " + added + "  name: a\n",
		},
	} {
		if got, err := rewriteConfig(clusterDocument+test.input, gatewayURL); err != nil || got != rewritten+test.want {
			t.Errorf("%s: the result is %v\n%s", name, err, got)
		}
	}
}
