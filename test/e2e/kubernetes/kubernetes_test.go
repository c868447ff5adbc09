//go:build lab

package kubernetes_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/quorate-io/quorate/api/v1alpha1"
	"github.com/quorate-io/quorate/test/e2e/kubernetes/kubeenv"
	"github.com/quorate-io/quorate/test/lab"
)

// TestOperatorScenarios shares one control plane among its cases, because it takes longer to start than most cases take
// to run.
func TestOperatorScenarios(t *testing.T) {
	env := kubeenv.Start(t)
	env.InstallChart()
	// The cases mostly wait, so more run at once than t.Parallel would allow. The longest start first.
	var cases errgroup.Group
	cases.SetLimit(4)
	runCase := func(name string, test func(*testing.T, *kubeenv.Env)) {
		cases.Go(func() error {
			t.Run(name, func(t *testing.T) { test(t, env) })
			return nil
		})
	}
	runCase("heals", testSelfHealing)
	runCase("restores", testRestore)
	runCase("scales", testScaling)
	runCase("ephemeral", testEphemeralStorage)
	runCase("new-ca", testCARotation)
	runCase("cert-manager", testCertManager)
	runCase("names", testNameConflict)
	runCase("set-deleted", testStatefulSetDeleted)
	runCase("drain", testRolloutDuringDrain)
	runCase("manual-claim", testManuallyCreatedClaim)
	runCase("copied", testCopiedRecords)
	runCase("secret", testUserProvidedSecret)
	runCase("schema", testSchemaValidation)
	runCase("misconfiguration", testMisconfiguration)
	runCase("agent-api", testAgentAPI)
	runCase("manifests", testManifestsUpToDate)
	_ = cases.Wait() // failures are reported to t
	t.Run("operator-stopped", func(t *testing.T) { testOperatorStopped(t, env) })
	for _, write := range env.ReadOperatorWrites() {
		if write.ResponseStatus.Code == http.StatusForbidden {
			t.Errorf("the chart's roles forbade %+v", write)
		}
	}
}

func testOperatorStopped(t *testing.T, env *kubeenv.Env) {
	c := env.NewCluster(t, "alone", "etcd")
	c.Apply("{size: 3}")
	before := c.AwaitReady()
	writer := startWriter(t, c)

	env.RunHelm("uninstall", "quorate")
	awaitOperators(t, env, 0)
	deleteVolumes(t, c, 1)
	c.RunKubectl("delete", "configmap", "etcd-records")
	config, endpoint := c.LoadClientConfig()
	client := env.ClientHost.NewEtcdClient(config, endpoint)
	defer client.Close()
	lab.WaitUntil(t, "a new voter in the slot", func() error {
		members, err := listMembers(t, client)
		if m := members["etcd-1"]; err == nil && (m == nil || m.IsLearner || fmt.Sprintf("%x", m.ID) == before.Status.Members[1].ID) {
			err = fmt.Errorf("the members are %v", members)
		}
		return err
	})
	checkWithoutAPIServer(t, c, writer)
	writer.Verify()

	env.InstallChart("--set", "watchNamespace="+c.Namespace)
	awaitEvent(t, c, "RecordPutBack")
	lab.WaitUntil(t, "the status to show the new member ID", func() error { return checkMemberIDs(before, c.AwaitReady(), true, false, true) })

	// A new operator reconciles every object, and must write nothing.
	env.MustRunKubectl("-n", kubeenv.OperatorNamespace, "delete", "pods", "--all")
	writeCount := len(listOperatorWrites(env, c.Namespace))
	operator := env.Node.Pod(kubeenv.OperatorNamespace, awaitOperators(t, env, 1)[0].Name)
	lab.WaitUntil(t, "two reconciles", func() error {
		count, err := fetchReconcileCount(operator)
		if err == nil && count < 2 {
			err = fmt.Errorf("%d reconciles are done", count)
		}
		return err
	})
	if writes := listOperatorWrites(env, c.Namespace)[writeCount:]; len(writes) > 0 {
		t.Errorf("nothing changed, but the operator wrote %+v", writes)
	}
	if ready := c.AwaitCondition(v1alpha1.ConditionQuorum, "HasLeader"); ready.Status.Record != before.Status.Record {
		t.Errorf("the record changed from %q to %q", before.Status.Record, ready.Status.Record)
	}

	env.RunHelm("uninstall", "quorate")
	awaitOperators(t, env, 0)
	externalOperator := env.AddHost("laptop").Start("operator", lab.BuildOperator(t), "--kubeconfig", env.Kubeconfig)
	c.Apply("{size: 3, paused: true}")
	c.AwaitReady()
	if code := externalOperator.Stop(); code != 0 {
		t.Errorf("the operator exited with status %d on SIGTERM", code)
	}
}

// checkWithoutAPIServer kills every container while no Pod can reach the API server.
func checkWithoutAPIServer(t *testing.T, c *kubeenv.Cluster, writer *lab.Writer) {
	pods := []*kubeenv.Pod{c.Pod(0), c.Pod(1), c.Pod(2)}
	unblock := c.Lab.BlockTraffic([]*lab.Host{pods[0].Host, pods[1].Host, pods[2].Host}, []*lab.Host{c.ControlHost})
	defer unblock()
	for _, pod := range pods {
		pod.Process().Kill()
	}
	writer.WaitForWrites(5)
	for i, pod := range pods {
		if c.Pod(i) != pod {
			t.Errorf("Pod %d was replaced", i)
		}
	}
}

// testManifestsUpToDate checks that the files that `make manifests` copies or renders are up to date.
func testManifestsUpToDate(t *testing.T, env *kubeenv.Env) {
	env.ClientHost.MustRun("diff", "-r", kubeenv.DeployPath("crds"), kubeenv.DeployPath("chart/crds"))
	plain, err := os.ReadFile(kubeenv.DeployPath("operator.yaml"))
	lab.RequireSuccess(t, "reading the plain manifests", err)
	if !strings.HasSuffix(string(plain), env.RunHelm("template", "quorate", kubeenv.DeployPath("chart"))) {
		t.Error("operator.yaml is not what the chart renders: run `make manifests`")
	}
	env.MustRunKubectl("apply", "--dry-run=server", "-f", kubeenv.DeployPath("operator.yaml"))
}

func listOperatorWrites(env *kubeenv.Env, namespace string) (writes []kubeenv.WriteRequest) {
	for _, write := range env.ReadOperatorWrites() {
		if write.ObjectRef.Namespace == namespace && write.ObjectRef.Resource != "events" {
			writes = append(writes, write)
		}
	}
	return writes
}

func awaitOperators(t *testing.T, env *kubeenv.Env, want int) (pods []corev1.Pod) {
	lab.WaitUntil(t, fmt.Sprint(want, " operators"), func() error {
		list, err := env.API.CoreV1().Pods(kubeenv.OperatorNamespace).List(t.Context(), metav1.ListOptions{})
		if pods = list.Items; err == nil && len(pods) != want {
			err = fmt.Errorf("%d operator Pods exist", len(pods))
		}
		return err
	})
	return pods
}

var reconcileCountPattern = regexp.MustCompile(`\ncontroller_runtime_reconcile_time_seconds_count\S* (\d+)`)

func fetchReconcileCount(operator *kubeenv.Pod) (int, error) {
	response, err := operator.Host.NewHTTPClient(nil).Get("http://" + operator.Host.Addr(8080) + "/metrics")
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	match := reconcileCountPattern.FindSubmatch(body)
	if match == nil {
		return 0, errors.Join(err, errors.New("the metrics contain no reconcile count"))
	}
	return strconv.Atoi(string(match[1]))
}
