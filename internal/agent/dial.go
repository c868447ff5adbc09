package agent

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
)

// connectionLifetime lets a check that spent its time on connecting over a slow link succeed at the next try.
const connectionLifetime = 5 * time.Second

type memberClient struct {
	*etcd.Client
	dialedAt time.Time
}

// dialMember returns a client that stays open for at least changeTimeout, and then closes itself.
func (a *agent) dialMember(ctx context.Context, id cluster.ID) (*etcd.Client, error) {
	addr := a.state.ClusterState.Locations[id].Machine.Agent.Addr()
	if m, listed := a.state.ClusterState.Membership.Find(id); listed && !addr.IsValid() {
		// No agent runs it, so only its peer URL says where it is.
		_, addrs, err := a.ResolvePeerURL(ctx, m.PeerURLs[0])
		if err != nil {
			return nil, fmt.Errorf("member %s %w", id, err)
		}
		addr = addrs[0]
	}
	maps.DeleteFunc(a.clients, func(_ netip.Addr, c memberClient) bool { return time.Since(c.dialedAt) > connectionLifetime })
	if c, open := a.clients[addr]; open {
		return c.Client, nil
	}
	client, err := a.Dial(addr)
	if err == nil {
		a.clients[addr] = memberClient{client, time.Now()}
		time.AfterFunc(connectionLifetime+changeTimeout, client.Close)
	}
	return client, err
}
