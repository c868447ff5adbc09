package admin

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
)

func TestClientAcceptsOnlyOwnerOfClientPort(t *testing.T) {
	etcd := httptest.NewServer(http.NotFoundHandler())
	defer etcd.Close()
	endpoint := netip.MustParseAddrPort(etcd.Listener.Addr().String())

	_, err := startFakeAgent(t).connect(t, endpoint.String()).CollectReports(t.Context())
	requireError(t, err, "belongs to cluster c1 of a.test, whose client port is 2379")

	owner := startFakeAgent(t)
	owner.report.Settings.Naming.ClientPort = endpoint.Port()
	if _, err := owner.connect(t, endpoint.String()).CollectReports(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestClientRejectsOtherClusterID(t *testing.T) {
	agent := startFakeAgent(t)
	client := agent.connect(t, agent.addr.String())
	_, _, err := client.Plan(t.Context(), 0xc2, planForcedReset)
	requireError(t, err, "the endpoints belong to cluster c1")
	if _, _, err := client.Plan(t.Context(), 0xc1, planForcedReset); err != nil {
		t.Error(err)
	}
}
