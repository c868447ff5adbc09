//go:build lab

package gateway_test

import (
	"flag"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

var kubeGatewayFlag = flag.String("kube-gateway", longCutAfterFlag, "a flag for the API server's gateway; the default allows for an overloaded machine")

func TestKubernetesSurvivesReplacingAllEtcdMachines(t *testing.T) {
	l := lab.New(t)
	c := l.StartCluster(lab.ClusterOptions{DNS: l.StartKnot(domain).URL, Machines: 6})
	kube := gatewayenv.StartKube(t, l.AddHost("node"), c, *kubeGatewayFlag)
	files := pki.AdminFiles(c.PKI)
	want := []string{"--etcd-cafile=" + files.CA, "--etcd-certfile=" + files.Cert, "--etcd-keyfile=" + files.Key, "--etcd-servers=https://127.0.0.1:2379"}
	if !slices.Equal(kube.EtcdFlags, want) {
		t.Errorf("kubeadm gave the API server %v", kube.EtcdFlags)
	}
	lab.RequireSuccess(t, "validating the gateway's Pod",
		kube.SendRequest(lab.NewContext(t), http.MethodPost, "/api/v1/namespaces/kube-system/pods?dryRun=All&fieldValidation=Strict", kube.GatewayPod))

	load := kube.StartLoad(50 * time.Millisecond)
	transfers := replaceEveryMachine(t, c, kube.Gateway, load)
	frozenAt := time.Now()
	_, followers := c.WaitForRoles()
	followers[0].Process.SignalChildren(syscall.SIGSTOP)
	kube.Gateway.WaitForState("failed", followers[0].Host)
	load.WaitForRequests(30)

	requests, toleratedCount := load.StopAndVerify(), 0
	for _, r := range requests {
		switch {
		case r.Err == nil || r.End.After(frozenAt) && r.Created != "":
		case r.Created != "" && isLeaderTransferError(r.Err) && slices.ContainsFunc(transfers, func(transfer timeRange) bool { return r.End.After(transfer.from) && r.Start.Before(transfer.to) }):
			toleratedCount++
		default:
			t.Errorf("at %s: %v", r.Start.Format(time.StampMilli), r.Err)
		}
	}
	t.Logf("%d requests; %d writes failed in %d leadership transfers", len(requests), toleratedCount, len(transfers))
	if kube.Exited() || kube.Gateway.Exited() {
		t.Error("the API server or the gateway has exited")
	}
}

func isLeaderTransferError(err error) bool {
	return strings.Contains(err.Error(), "proposal dropped") || strings.Contains(err.Error(), "etcdserver: request timed out") ||
		strings.Contains(err.Error(), "leader changed")
}

type timeRange struct{ from, to time.Time }

// replaceEveryMachine replaces each member, and returns the time ranges of the replacements that transferred
// leadership.
func replaceEveryMachine(t *testing.T, c *lab.Cluster, g *gatewayenv.Gateway, load *gatewayenv.KubeLoad) (transfers []timeRange) {
	for _, old := range c.WaitHealthy().Members {
		leader, _ := c.WaitForRoles()
		start := time.Now()
		c.MustRunOperation("replace", old.Name)
		if after, _ := c.WaitForRoles(); after != leader {
			transfers = append(transfers, timeRange{start, time.Now()})
		}
		c.FindAgent(old).Host.PowerOff()
		status := c.WaitHealthy()
		replacement := status.Members[slices.IndexFunc(status.Members, func(m admin.MemberStatus) bool { return m.Name == old.Name })]
		g.WaitForState("serving", c.FindAgent(replacement).Host)
		load.WaitForRequests(10)
	}
	assertNoCuts(t, g)
	return transfers
}
