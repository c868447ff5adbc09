package admin

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/srv"
)

// fakeAgent is the agent of a healthy cluster with one member. It accepts every request, and applies only a commit.
type fakeAgent struct {
	addr netip.AddrPort
	// onRequest, if set, runs with mu held before the reply to an admin request that is not a dry run.
	onRequest func(cluster.AdminRequest)
	// onStage, if set, runs before the reply to a stage request.
	onStage func()

	mu     sync.Mutex
	report cluster.Report
	kinds  []cluster.RequestKind
}

func startFakeAgent(t *testing.T) *fakeAgent {
	t.Helper()
	a := &fakeAgent{}
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	a.addr = netip.MustParseAddrPort(server.Listener.Addr().String())
	a.report = cluster.Report{
		Protocol: cluster.Protocol, Machine: cluster.Machine{Agent: a.addr}, Data: cluster.DataWritten,
		Settings:    cluster.Settings{Naming: cluster.DefaultNaming("a.test"), Size: 1},
		Maintenance: cluster.Maintenance{FreeBytes: 1 << 40},
		Progress:    cluster.Progress{Reason: "Healthy", Converged: true},
	}
	a.enterCluster(cluster.Record{Generation: 1, Lineage: "first", Token: "token", Size: 1, InitialDisks: []cluster.DiskID{"disk"}, ClusterID: 0xc1})
	return a
}

func (a *fakeAgent) enterCluster(record cluster.Record) {
	state := cluster.NewState(a.report.Settings.Naming, record)
	member := state.Membership.Members[0].ID
	state.Locations[member] = cluster.MemberLocation{Disk: "disk", Machine: a.report.Machine}
	a.report.State = cluster.PersistentState{ID: "disk", Generation: record.Generation, ClusterState: state, Assignment: &cluster.Assignment{Member: member, Written: true}}
	a.report.Etcd = cluster.Etcd{State: cluster.EtcdServing, Leader: member}
}

func (a *fakeAgent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var request cluster.AdminRequest
	switch {
	case r.URL.Path == api.ReportPath:
		_ = json.NewEncoder(w).Encode(a.report)
	case r.URL.Path == api.StagePath:
		if a.onStage != nil {
			a.onStage()
		}
		_ = json.NewEncoder(w).Encode(cluster.RestoreImage{})
	case json.NewDecoder(r.Body).Decode(&request) == nil && !request.DryRun:
		a.kinds = append(a.kinds, request.Kind)
		if request.Kind == cluster.RequestCommit {
			a.enterCluster(request.Change.Next)
		}
		if a.onRequest != nil {
			a.onRequest(request)
		}
	}
}

func (a *fakeAgent) hasReceived(kind cluster.RequestKind) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Contains(a.kinds, kind)
}

// connect returns a client for endpoint whose --agent-port is that of a.
func (a *fakeAgent) connect(t *testing.T, endpoint string) *Client {
	t.Helper()
	list, err := srv.Parse(endpoint)
	if err != nil {
		t.Fatal(err)
	}
	client := NewClient(t.Context(), list, a.addr.Port(), nil)
	t.Cleanup(client.Close)
	return client
}

func (a *fakeAgent) planOperation(t *testing.T, prepare func(ReportSet) (Operation, error)) (*Client, ReportSet, Operation) {
	t.Helper()
	client := a.connect(t, a.addr.String())
	reports, op, err := client.Plan(t.Context(), 0, prepare)
	if err == nil {
		err = client.Check(t.Context(), reports, op)
	}
	if err != nil {
		t.Fatal(err)
	}
	return client, reports, op
}

func planForcedReset(s ReportSet) (Operation, error) { return s.Reset(true) }

func discardProgress(string) {}

func requireError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want an error that contains %q", err, want)
	}
}
