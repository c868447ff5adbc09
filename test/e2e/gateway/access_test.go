package gateway_test

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

func TestGatewayDetectsFrozenMemberWithoutCertificate(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lab.NewLoopback(t), withMutualTLS)
	withoutCA, withCA := f.startGateway(f.endpointsFlag()), f.startGateway(f.endpointsFlag(), "--cacert="+pki.AdminFiles(f.pkiDir).CA)
	for _, g := range []*gatewayenv.Gateway{withoutCA, withCA} {
		g.WaitForState("unchecked", f.hosts...)
		g.WaitForOutput("UNCHECKED")
		g.ConnectClient(f.tls)
	}
	leader, followers := f.unmanaged.WaitForRoles()
	f.checkWatchFailover(withCA, followers[0], leader, followers[0].Process.Freeze)
}

func TestGatewayReportsMisconfiguration(t *testing.T) {
	t.Parallel()
	l := lab.NewLoopback(t)
	secure := newFixture(t, l, withMutualTLS)
	plain := l.StartUnmanaged([]*lab.Host{l.AddHost("plain")}, lab.UnmanagedOptions{}).Members[0].Host
	otherCA := secure.app.Path("other")
	secure.app.MustRun(lab.BuildQuorate(t), "init", "--pki", otherCA)
	member := "--endpoints=" + secure.hosts[0].Addr(lab.ClientPort)
	for want, flags := range map[string][]string{
		"drop --insecure":       {member, "--insecure"},
		"add --insecure":        {"--endpoints=" + plain.Addr(lab.ClientPort)},
		"unknown authority":     {member, "--pki=" + otherCA},
		"gateway's own address": nil,
	} {
		if flags == nil {
			flags = []string{"--endpoints=" + secure.app.Addr(secure.port+2)}
		}
		g := secure.startGateway(flags...)
		g.WaitForOutput(want)
		if status, _ := g.FetchPath("/readyz"); status != http.StatusServiceUnavailable {
			t.Errorf("with %v, /readyz returned %d", flags, status)
		}
	}
}

func TestGatewaySupportsEtcdAuth(t *testing.T) {
	t.Parallel()
	checkAuth(newFixture(t, lab.NewLoopback(t)))
}

func checkAuth(f *fixture) {
	t, ctx := f.t, lab.NewContext(f.t)
	leader, followers := f.unmanaged.WaitForRoles()
	admin := f.newDirectClient(leader)
	_, err := admin.UserAdd(ctx, "root", "secret")
	lab.RequireSuccess(t, "adding a user", err)
	_, err = admin.UserGrantRole(ctx, "root", "root")
	lab.RequireSuccess(t, "granting a role", err)
	_, err = admin.AuthEnable(ctx)
	lab.RequireSuccess(t, "enabling auth", err)

	authenticated := f.startReadyGateway("--user=root:secret", "--route=leader")
	authenticated.WaitForMetric(1, "member_is_leader")
	if strings.Contains(authenticated.Output(), "secret") {
		t.Error("the log contains the password")
	}
	f.startReadyGateway("--user=root:wrong")

	anonymous := f.startReadyGateway("--route=leader", longCutAfterFlag)
	config := f.app.ClientConfig(nil, anonymous.Addr)
	config.Username, config.Password = "root", "secret"
	client, err := clientv3.New(config)
	lab.RequireSuccess(t, "authenticating through the gateway", err)
	defer client.Close()
	lab.PutWithRetry(t, client, "key", "value")

	// A probe that etcd's auth rejects must still verify quorum.
	leader.Process.Freeze()
	followers[0].Process.Freeze()
	anonymous.WaitForState("late", followers[1].Host)
}

func TestGatewayLimitsConnectionsAndShutsDown(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lab.NewLoopback(t))
	g := f.startReadyGateway("--max-connections=2", longCutAfterFlag)
	first, second := g.ConnectClient(nil), g.ConnectClient(nil)
	third := f.app.NewEtcdClient(nil, g.Addr)
	third.ActiveConnection().Connect()
	g.WaitForOutput("raise --max-connections")
	if _, body := g.FetchPath("/readyz"); !strings.Contains(body, "limit of 2") || g.ReadMetric("refused_total", "limit") == 0 {
		t.Errorf("/readyz returned %q; want the limit in the body and a nonzero refused_total", body)
	}
	_ = first.Close()
	gatewayenv.ReadIDs(t, third)

	<-second.Watch(lab.NewContext(t), "key", clientv3.WithCreatedNotify())
	g.Signal(syscall.SIGTERM)
	if code := g.Wait(); code != 0 {
		t.Errorf("exit status %d", code)
	}
}

func TestGatewayAcceptsEtcdGatewayFlags(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lab.NewLoopback(t))
	dns := startDNS(t)
	dns.publishHosts("_etcd-client-prod._tcp", f.hosts...)
	addr := f.app.Addr(23790)
	f.app.Start("gateway", lab.BuildQuorate(t), "gateway", "start", "--listen-addr", addr, "--discovery-srv", domain,
		"--discovery-srv-name", "prod", "--insecure-discovery", "--retry-delay", "1m", "--resolver", dns.Addr())
	gatewayenv.ReadIDs(t, f.app.NewEtcdClient(nil, addr))
}
