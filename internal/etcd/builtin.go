package etcd

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"sync/atomic"

	"github.com/miekg/dns"
)

// The hidden commands that run upstream etcd: unmodified, and as an agent's child process.
const (
	UnmanagedCommand  = "etcd"
	SupervisedCommand = "etcd-member"
)

// childConfig is the message that the agent writes to the child's standard input, at startup and with each new
// HostTable. The child stores the table, so that it resolves its peers even while the agent is hung.
type childConfig struct {
	Dir       DataDir   `json:"dir"`
	Identity  Identity  `json:"identity"`
	HostTable HostTable `json:"book"`
	PeerPort  uint16    `json:"peerPort"`
	// NoMemberHasServed is Launch.NoMemberHasServed.
	NoMemberHasServed bool `json:"firstOfAll"`
}

// InitChild makes this process resolve slot host names from its agent's HostTable, and exit when the agent exits.
func InitChild() {
	_ = os.WriteFile("/proc/self/comm", []byte("etcd"), 0) // only sets the name that ps and top show
	var r resolver
	decoder := json.NewDecoder(os.Stdin)
	receiveConfig := func() {
		var config childConfig
		if err := decoder.Decode(&config); err != nil {
			exitFatalf("the agent has exited: %v", err)
		}
		if previous := r.childConfig.Swap(&config); previous != nil {
			closePeerConnections(config.HostTable.staleAddrsSince(previous.HostTable), config.PeerPort)
		}
	}
	receiveConfig()
	go func() {
		for {
			receiveConfig()
		}
	}()
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: r.dial}
}

func exitFatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "fatal error: "+format+"\n", args...)
	os.Exit(1)
}

type resolver struct {
	childConfig atomic.Pointer[childConfig]
	verified    atomic.Bool
}

// verifyIdentity exits if a joining etcd took a member ID other than config.Identity, which happens if its slot was
// reassigned meanwhile. etcd must resolve a name to reach any peer, so no peer has seen the wrong ID yet.
func (r *resolver) verifyIdentity(config *childConfig) {
	if r.verified.Load() {
		return
	}
	if got, err := config.Dir.ReadIdentity(); err == nil {
		if got != config.Identity {
			exitFatalf("the data directory belongs to member %s of cluster %s, but this machine is member %s", got.Member, got.Cluster, config.Identity.Member)
		}
		r.verified.Store(true)
	}
}

// dial replaces the connection to the system's DNS server with an in-process pipe.
func (r *resolver) dial(ctx context.Context, network, server string) (net.Conn, error) {
	serverConn, clientConn := net.Pipe()
	go func() {
		defer serverConn.Close()
		conn := dns.Conn{Conn: serverConn}
		query, err := conn.ReadMsg()
		if err != nil || len(query.Question) != 1 {
			return
		}
		config := r.childConfig.Load()
		r.verifyIdentity(config)
		reply := config.HostTable.answerQuery(query)
		if reply != nil && config.NoMemberHasServed && !r.verified.Load() {
			reply.Answer = nil
		}
		if reply == nil {
			client := dns.Client{Net: network}
			if reply, _, err = client.ExchangeContext(ctx, query, server); err != nil {
				return
			}
		}
		_ = conn.WriteMsg(reply) // fails only if the caller closed the connection
	}()
	return clientConn, nil
}
