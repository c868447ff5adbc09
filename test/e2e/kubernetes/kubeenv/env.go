// Package kubeenv runs a Kubernetes cluster in the lab: a real API server, controller manager and CoreDNS, with RBAC
// and the restricted Pod Security Standard enforced, and fakes for a node and for kube-proxy.
package kubeenv

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/quorate-io/quorate/test/lab"
)

// CoreDNS answers for both domains. Pods search the first.
const (
	Domain      = "cluster.local"
	OtherDomain = "corp.test"
)

// OperatorNamespace is the namespace into which InstallChart installs the operator.
const OperatorNamespace = "quorate"

const kubeconfig = `apiVersion: v1
kind: Config
clusters: [{name: lab, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: lab, user: {token: %s}}]
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
current-context: lab
`

const admissionConfig = `apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: PodSecurity
    configuration: {apiVersion: pod-security.admission.config.k8s.io/v1, kind: PodSecurityConfiguration, defaults: {enforce: restricted}}
`

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, userGroups: ["system:serviceaccounts"], verbs: [create, update, patch, delete, deletecollection]}]
`

// corefile caches answers, including negative ones, for 30 s, as kubeadm's Corefile does.
const corefile = `. {
	errors
	kubernetes %s %s in-addr.arpa ip6.arpa {
		kubeconfig %s lab
		ttl 30
	}
	cache 30
}
`

var controllers = []string{
	"deployment-controller", "replicaset-controller", "statefulset-controller", "disruption-controller", "endpointslice-controller",
	"serviceaccount-controller", "root-ca-certificate-publisher-controller", "garbage-collector-controller", "persistentvolumeclaim-protection-controller",
}

// Env is the whole Kubernetes cluster.
type Env struct {
	Lab *lab.Lab
	// ControlHost is the host of Server.
	ControlHost *lab.Host
	Server      *lab.APIServer
	// API is a client with admin permissions.
	API  kubernetes.Interface
	Node *Node
	// ClientHost is a host that reaches Pods, Services and DNS, for kubectl and for clients.
	ClientHost *lab.Host
	// Router receives all traffic for addresses outside the lab's network, and forwards none of it.
	Router     *lab.Host
	Kubeconfig string

	t          lab.TB
	ctx        context.Context
	goroutines sync.WaitGroup
}

// DeployPath returns the path of name under deploy/kubernetes.
func DeployPath(name string) string {
	_, source, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(source), "../../../../deploy/kubernetes", name)
}

// Start returns once the EtcdCluster resource is defined and DNS answers. It does not start the operator.
func Start(t lab.TB, apiServerFlags ...string) *Env {
	t.Helper()
	image := []string{lab.BuildQuorate(t), lab.BuildOperator(t)}
	l := lab.New(t)
	e := &Env{Lab: l, t: t, ControlHost: l.AddHost("control"), Router: l.AddHost("router")}
	e.ClientHost = e.AddHost("outside")
	e.startAPIServer(apiServerFlags)
	// The garbage collector discovers new kinds only every 30 s, so apply the CRD before it starts.
	e.MustRunKubectl("apply", "-f", DeployPath("crds"))
	lab.WaitUntil(t, "the resource to be served", func() error { return e.TryKubectl("get", "etcdclusters").Err() })
	e.ControlHost.Start("kube-controller-manager", lab.CondaBinaryPath(t, "kube-apiserver", "kube-controller-manager"),
		"--kubeconfig="+e.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500",
		"--root-ca-file="+e.Server.CAFile, "--controllers="+strings.Join(controllers, ","))
	l.DNS().Start("coredns", lab.CondaBinaryPath(t, "coredns", "coredns"), "-conf", l.DNS().WriteFile("Corefile", fmt.Sprintf(corefile, Domain, OtherDomain, e.Kubeconfig)))

	var stop func()
	e.ctx, stop = context.WithCancel(context.Background())
	t.Cleanup(func() {
		stop()
		e.goroutines.Wait()
	})
	e.Node = e.startNode(image)
	e.startProxy()
	lab.WaitUntil(t, "CoreDNS", func() error {
		_, err := e.ClientHost.Resolver().LookupHost(e.ctx, "kubernetes.default.svc."+Domain+".")
		return err
	})
	return e
}

func (e *Env) startAPIServer(flags []string) {
	h := e.ControlHost
	store := e.Lab.StartUnmanaged([]*lab.Host{h}, lab.UnmanagedOptions{Flags: func(int) []string { return []string{"--unsafe-no-fsync"} }})
	e.Server = h.StartAPIServer(append(flags, "--etcd-servers="+store.Members[0].ClientURL, "--authorization-mode=RBAC",
		"--admission-control-config-file="+h.WriteFile("admission.yaml", admissionConfig),
		"--audit-policy-file="+h.WriteFile("audit.yaml", auditPolicy), "--audit-log-path="+h.Path("audit.log"))...)
	e.Kubeconfig = h.WriteFile("kubeconfig", fmt.Sprintf(kubeconfig, e.Server.Addr, e.Server.CAFile, lab.AdminToken))
	e.ClientHost.Env = []string{"KUBECONFIG=" + e.Kubeconfig, "HOME=" + e.ClientHost.Dir}
	var err error
	e.API, err = kubernetes.NewForConfig(&rest.Config{
		Host: "https://" + e.Server.Addr, BearerToken: lab.AdminToken, CAFile: e.Server.CAFile,
		Dial: e.ClientHost.Dial, QPS: -1, WarningHandler: rest.NoWarnings{},
	})
	lab.RequireSuccess(e.t, "creating a client", err)
}

// AddHost adds a host with a route to the Services' addresses.
func (e *Env) AddHost(name string) *lab.Host {
	h := e.Lab.AddHost(name)
	h.MustRun("ip", "route", "add", "default", "via", e.Router.IP.String())
	return h
}

// InstallChart installs the chart with Helm. The fake node runs the operator's Pod like any other.
func (e *Env) InstallChart(helmFlags ...string) {
	e.t.Helper()
	e.RunHelm(append([]string{"install", "quorate", DeployPath("chart"), "--create-namespace"}, helmFlags...)...)
}

// RunHelm runs helm with args in the operator's namespace.
func (e *Env) RunHelm(args ...string) string {
	e.t.Helper()
	return e.ClientHost.MustRun(append([]string{lab.CondaBinaryPath(e.t, "helm", "helm"), "--namespace", OperatorNamespace}, args...)...)
}

// TryKubectl runs kubectl as an admin, and returns the result even if it fails.
func (e *Env) TryKubectl(args ...string) lab.Result {
	return e.ClientHost.Run(append([]string{lab.CondaBinaryPath(e.t, "kubectl", "kubectl")}, args...)...)
}

// MustRunKubectl runs kubectl as an admin, and fails the test on an error.
func (e *Env) MustRunKubectl(args ...string) string {
	e.t.Helper()
	result := e.TryKubectl(args...)
	lab.RequireSuccess(e.t, "kubectl "+strings.Join(args, " "), result.Err())
	return result.Stdout
}

// WriteManifest writes text to a file that kubectl can read, and returns its path.
func (e *Env) WriteManifest(text string) string {
	file, err := os.CreateTemp(e.ClientHost.Dir, "*.yaml")
	lab.RequireSuccess(e.t, "creating a manifest", err)
	defer file.Close()
	_, err = file.WriteString(text)
	lab.RequireSuccess(e.t, "writing a manifest", err)
	return file.Name()
}

// WriteRequest is a mutating request in the API server's audit log.
type WriteRequest struct {
	Verb           string
	User           struct{ Username string }
	ObjectRef      struct{ Resource, Namespace, Name string }
	ResponseStatus metav1.Status
}

// ReadOperatorWrites returns every mutating request that the operator has sent so far, including rejected ones.
func (e *Env) ReadOperatorWrites() []WriteRequest {
	text, err := os.ReadFile(e.ControlHost.Path("audit.log"))
	lab.RequireSuccess(e.t, "reading the audit log", err)
	var writes []WriteRequest
	for line := range strings.Lines(string(text)) {
		var write WriteRequest
		if strings.HasSuffix(line, "\n") {
			lab.RequireSuccess(e.t, "reading the audit log", json.Unmarshal([]byte(line), &write))
			writes = append(writes, write)
		}
	}
	return slices.DeleteFunc(writes, func(w WriteRequest) bool { return !strings.HasSuffix(w.User.Username, ":quorate-operator") })
}
