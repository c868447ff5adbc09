//go:build lab

package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/cloud/kubernetes"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/test/e2e/kubernetes/kubeenv"
	"github.com/quorate-io/quorate/test/lab"
)

const (
	namespace    = "fleet"
	templateName = "model"
	// podRange is reserved for benchmarks (RFC 2544).
	podRange = "198.18.0.0/16"
)

// fleet fakes more agents than one machine can run. Each has its own address and its cluster's certificates, and
// replays the report of an agent of one real cluster.
type fleet struct {
	t       lab.TB
	env     *kubeenv.Env
	records string
	addrs   []string
	reports []string
	// agents maps each IP address to its fakeAgent.
	agents sync.Map
}

type fakeAgent struct {
	report string
	tls    *tls.Config
}

func measureFleet(t lab.TB, env *kubeenv.Env, clusterCount int, idle time.Duration) {
	f := &fleet{t: t, env: env}
	f.captureTemplateCluster()
	f.serveReports()
	operators, err := env.API.CoreV1().Pods(kubeenv.OperatorNamespace).List(context.Background(), metav1.ListOptions{})
	lab.RequireSuccess(t, "finding the operator", err)
	operator, err := procfs.NewProc(env.Node.Pod(kubeenv.OperatorNamespace, operators.Items[0].Name).PID())
	lab.RequireSuccess(t, "finding the operator", err)

	var clusters []*kubeenv.Cluster
	var manifests []string
	for i := range clusterCount {
		clusters = append(clusters, env.NewCluster(t, namespace, fmt.Sprintf("c%04d", i)))
		manifests = append(manifests, clusters[i].RenderManifest("{size: 3, pod: {nodeSelector: {node: none}}}"))
	}
	start := time.Now()
	env.MustRunKubectl("create", "-f", env.WriteManifest(strings.Join(manifests, "---\n")))
	for i, c := range clusters {
		f.simulateCluster(c, i)
	}
	for _, c := range clusters {
		c.AwaitReady()
	}
	fmt.Printf("%d clusters ready after %.0f s\n", clusterCount, time.Since(start).Seconds())

	// The last events are sent after the status change that they describe.
	time.Sleep(2 * time.Second)
	before, err := operator.Stat()
	lab.RequireSuccess(t, "reading the operator's CPU time", err)
	writeCount := len(env.ReadOperatorWrites())
	time.Sleep(idle)
	after, err := operator.Stat()
	lab.RequireSuccess(t, "reading the operator's CPU time", err)
	memory := measure.ReadMemoryUsage(t, operator.PID)
	measure.OperatorMemory.RecordResult(memory.Peak, "%d clusters; %.0f MiB at rest", clusterCount, memory.Resident)
	measure.OperatorWrites.RecordResult(float64(len(env.ReadOperatorWrites())-writeCount), "over %s, using %.1f%% of a core", idle, 100*(after.CPUTime()-before.CPUTime())/idle.Seconds())
}

func (f *fleet) captureTemplateCluster() {
	template := f.env.NewCluster(f.t, namespace, templateName)
	template.Apply("{size: 3}")
	template.AwaitReady()
	config, err := pki.AdminFiles(template.SaveSecret(templateName + "-pki")).Load()
	lab.RequireSuccess(f.t, "loading the admin's certificate", err)
	for i := range 3 {
		host := template.Pod(i).Host
		response, err := host.NewHTTPClient(config).Get("https://" + host.Addr(cluster.DefaultPorts.Agent) + api.ReportPath)
		lab.RequireSuccess(f.t, "querying an agent", err)
		report, err := io.ReadAll(response.Body)
		lab.RequireSuccess(f.t, "reading a report", errors.Join(err, response.Body.Close()))
		f.addrs, f.reports = append(f.addrs, host.IP.String()), append(f.reports, string(report))
	}
	stored, err := f.env.API.CoreV1().ConfigMaps(namespace).Get(context.Background(), kubernetes.RecordsName(templateName), metav1.GetOptions{})
	lab.RequireSuccess(f.t, "reading the records", err)
	f.records = stored.Data[kubernetes.RecordsKey]
	template.RunKubectl("delete", "etcdcluster", templateName)
}

func (f *fleet) findAgent(addr net.Addr) fakeAgent {
	found, _ := f.agents.Load(addr.(*net.TCPAddr).IP.String())
	return found.(fakeAgent)
}

func (f *fleet) serveReports() {
	router := f.env.Router
	router.MustRun("ip", "route", "add", "local", podRange, "dev", "lo")
	var listener net.Listener
	lab.RequireSuccess(f.t, "listening as agents", router.RunInNetwork(func() (err error) {
		listener, err = net.Listen("tcp4", fmt.Sprint(":", cluster.DefaultPorts.Agent))
		return err
	}))
	config := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		return f.findAgent(hello.Conn.LocalAddr()).tls.GetConfigForClient(hello)
	}}
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, f.findAgent(r.Context().Value(http.LocalAddrContextKey).(net.Addr)).report)
	})}
	f.t.Cleanup(func() { _ = server.Close() })
	go func() { _ = server.Serve(tls.NewListener(listener, config)) }()
}

// simulateCluster makes the API writes that the kubelets and agents of c would make. index selects its addresses.
func (f *fleet) simulateCluster(c *kubeenv.Cluster, index int) {
	ctx, core := context.Background(), f.env.API.CoreV1()
	var pods *corev1.PodList
	lab.WaitUntil(f.t, "the Pods of "+c.Name, func() (err error) {
		if pods, err = core.Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: kubernetes.ClusterLabel + "=" + c.Name}); err == nil && len(pods.Items) < 3 {
			err = fmt.Errorf("%d Pods exist", len(pods.Items))
		}
		return err
	})
	replacements, addrs := []string{templateName, c.Name}, make([]string, 3)
	for i := range addrs {
		addrs[i] = netip.AddrFrom4([4]byte{198, 18, byte(index/50*4 + i), byte(1 + index%50)}).String()
		replacements = append(replacements, f.addrs[i], addrs[i])
	}
	replacer, pkiDir := strings.NewReplacer(replacements...), c.SaveSecret(c.Name+"-pki")
	machine, err := pki.OpenMachine(pkiDir, pkiDir+".issued", cluster.DefaultNaming(c.Name), nil, 0)
	lab.RequireSuccess(f.t, "issuing certificates", err)
	patch, err := json.Marshal(corev1.ConfigMap{Data: map[string]string{kubernetes.RecordsKey: replacer.Replace(f.records)}})
	lab.RequireSuccess(f.t, "encoding the records", err)
	_, err = core.ConfigMaps(namespace).Patch(ctx, kubernetes.RecordsName(c.Name), types.MergePatchType, patch, metav1.PatchOptions{})
	lab.RequireSuccess(f.t, "writing the records", err)
	for i, addr := range addrs {
		f.agents.Store(addr, fakeAgent{replacer.Replace(f.reports[i]), machine.AgentServerConfig()})
	}
	for i, pod := range pods.Items {
		pod.ResourceVersion, pod.Status = "", kubeenv.NewRunningStatus(addrs[i], corev1.ContainerStatus{Name: pod.Spec.Containers[0].Name, Ready: true})
		_, err := core.Pods(namespace).UpdateStatus(ctx, &pod, metav1.UpdateOptions{})
		lab.RequireSuccess(f.t, "updating a Pod's status", err)
	}
}
