package admin

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/cluster"
)

func TestRunInterruptedDuringRequestWarnsThatItMayBePending(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	returned := make(chan struct{})
	agent := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		interrupt()
		<-returned
	}))
	defer agent.Close()
	defer close(returned)
	report := &cluster.Report{Machine: cluster.Machine{Agent: netip.MustParseAddrPort(agent.Listener.Addr().String())}}
	client, op := &Client{api: api.NewClient(nil)}, Operation{request: cluster.AdminRequest{Kind: cluster.RequestPause}}
	if err := client.Run(ctx, ReportSet{Reports: []*cluster.Report{report}}, op, nil); err == nil || !strings.Contains(err.Error(), "may have accepted the request") {
		t.Errorf("got %v", err)
	}
}

func TestRunReportsSupersedingRequest(t *testing.T) {
	agent := startFakeAgent(t)
	agent.onRequest = func(cluster.AdminRequest) {
		desired := &agent.report.State.ClusterState.Desired
		desired.Size, desired.SizeVersion.Version = 5, 2
	}
	client, reports, op := agent.planOperation(t, func(s ReportSet) (Operation, error) { return s.Scale(3) })
	requireError(t, client.Run(t.Context(), reports, op, discardProgress), "another command has set the size to 5")
}
