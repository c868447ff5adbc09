package gateway_test

import (
	"fmt"
	"net/http"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestClientsFailOverFromFrozenMember(t *testing.T) {
	for name, options := range map[string][]option{"plain": nil, "mutual TLS": {withMutualTLS}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, lab.NewLoopback(t), options...)
			g := f.startReadyGateway()
			leader, followers := f.unmanaged.WaitForRoles()
			f.checkWatchFailover(g, followers[0], leader, followers[0].Process.Freeze)
			followers[0].Process.Unfreeze()
			g.WaitForState("serving", f.hosts...)
			f.checkWatchFailover(g, leader, followers[1], leader.Process.Freeze)
		})
	}
}

func TestQuorumLossKeepsConnectionsAndHoldsNewClients(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lab.NewLoopback(t))
	g, shortHold := f.startReadyGateway(longCutAfterFlag, "--hold=1m"), f.startReadyGateway("--hold=200ms")
	leader, followers := f.unmanaged.WaitForRoles()
	f.connectToMember(g, followers[0])
	for _, extra := range f.extraClients {
		_ = extra.Close() // it would reconnect, and be counted below
	}
	g.WaitForMetric(1, "member_connections")
	leader.Process.Kill()
	followers[1].Process.Kill()
	for _, gateway := range []*gatewayenv.Gateway{g, shortHold} {
		lab.WaitUntil(t, "the gateway to report that it is not ready", func() error {
			if status, body := gateway.FetchPath("/readyz"); status != http.StatusServiceUnavailable {
				return fmt.Errorf("%d %s", status, body)
			}
			return nil
		})
	}
	held, err := f.app.Dial(t.Context(), "tcp", g.Addr)
	lab.RequireSuccess(t, "connecting", err)
	defer held.Close()
	g.WaitForMetric(1, "held_connections")

	f.app.NewEtcdClient(nil, shortHold.Addr).ActiveConnection().Connect()
	shortHold.WaitForOutput("found no healthy member")
	if status, _ := g.FetchPath("/livez"); status != http.StatusOK {
		t.Errorf("/livez returned %d", status)
	}

	leader.Start()
	g.WaitForMetric(2, "member_connections")
	g.WaitForMetric(0, "refused_total")
	assertNoCuts(t, g)
}

func TestStalledGatewayKeepsConnections(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lab.NewLoopback(t))
	g := f.startReadyGateway(longCutAfterFlag)
	var clients []*clientv3.Client
	for _, m := range f.unmanaged.Members {
		clients = append(clients, f.connectToMember(g, m))
	}
	// Probes of one member are in flight when the stall begins, and their responses are queued when it ends.
	_, followers := f.unmanaged.WaitForRoles()
	followers[0].Process.Freeze()
	g.WaitForState("late", followers[0].Host)
	g.Freeze()
	followers[0].Process.Unfreeze()
	time.Sleep(4 * time.Second) // This stall is the injected fault, and is longer than --cut-after.
	g.Unfreeze()
	g.WaitForState("serving", f.hosts...)
	for _, client := range clients {
		gatewayenv.ReadIDs(t, client)
	}
	assertNoCuts(t, g)
}

func TestGracefulMemberStopFailsNoWrite(t *testing.T) {
	for name, options := range map[string][]option{"plain": nil, "mutual TLS": {withMutualTLS}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, lab.NewLoopback(t), options...)
			g := f.startReadyGateway(longCutAfterFlag)
			_, followers := f.unmanaged.WaitForRoles()
			stopping := followers[0]
			client := f.connectToMember(g, stopping)
			// The open watch keeps etcd draining, for far longer than --cut-after.
			watch := client.Watch(lab.NewContext(t), "key", clientv3.WithCreatedNotify())
			<-watch
			write := func(i int) {
				_, err := client.Put(lab.NewContext(t), "key", fmt.Sprint(i))
				lab.RequireSuccess(t, "a write", err)
				if response := <-watch; len(response.Events) != 1 || string(response.Events[0].Kv.Value) != fmt.Sprint(i) {
					t.Fatalf("write %d was seen as %v, %v", i, response.Events, response.Err())
				}
			}
			write(0)
			stopping.Process.Signal(syscall.SIGTERM)
			for i := 1; !stopping.Process.Exited(); i++ {
				write(i)
				time.Sleep(20 * time.Millisecond)
			}
			write(-1)
			assertNoCuts(t, g)
		})
	}
}

func TestRouteLeaderFollowsLeadership(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lab.NewLoopback(t))
	g := f.startReadyGateway("--route=leader", longCutAfterFlag)
	for range 2 {
		leader, followers := f.unmanaged.WaitForRoles()
		g.WaitForMetric(1, "member_is_leader", gatewayenv.AddressLabel(leader.Host))
		before := g.ReadMetric("member_connections", gatewayenv.AddressLabel(leader.Host))
		for range 4 {
			g.ConnectClient(nil)
		}
		g.WaitForMetric(before+4, "member_connections", gatewayenv.AddressLabel(leader.Host))
		_, next := gatewayenv.ReadIDs(t, f.newDirectClient(followers[0]))
		_, err := f.newDirectClient(leader).MoveLeader(lab.NewContext(t), next)
		lab.RequireSuccess(t, "moving leadership", err)
	}
	assertNoCuts(t, g)
}

func TestCorruptMemberClientsAreDisconnected(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lab.NewLoopback(t))
	g := f.startReadyGateway()
	corrupt := f.unmanaged.Members[0]
	f.connectToMember(g, corrupt)
	client := f.newDirectClient(corrupt) // Through the gateway, the cut could come before the reply.
	_, id := gatewayenv.ReadIDs(t, client)
	alarm := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: id, Alarm: pb.AlarmType_CORRUPT}
	_, err := pb.NewMaintenanceClient(client.ActiveConnection()).Alarm(lab.NewContext(t), alarm)
	lab.RequireSuccess(t, "raising the alarm", err)
	g.WaitForState("corrupt", corrupt.Host)
	g.WaitForState("serving", f.hosts[1:]...)
	g.WaitForMetric(0, "member_connections", gatewayenv.AddressLabel(corrupt.Host))
}
