package srv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

const (
	// keepAliveInterval is the shortest interval that gRPC allows. Without pings, a client waits for an unresponsive
	// member until TCP times out, after about 15 minutes.
	keepAliveInterval = 10 * time.Second
	keepAliveTimeout  = 5 * time.Second
	// maxReconnectBackoff replaces gRPC's default maximum of two minutes between reconnection attempts.
	maxReconnectBackoff = 2 * time.Second
	connectTimeout      = 5 * time.Second
)

// NewClient is clientv3.New for a config whose Endpoints may include srv://DOMAIN. The client follows DNS changes until
// it is closed. ctx bounds only the first lookup, which must find a member.
//
// Unless config overrides the keepalive settings, the client pings its members, and disconnects from an unresponsive
// one within about 15 s. Unlike the gateway, it performs no other health checks.
func NewClient(ctx context.Context, config clientv3.Config) (*clientv3.Client, error) {
	return Resolver{}.NewClient(ctx, config)
}

// NewClient is like the package-level NewClient, but resolves names through r.
func (r Resolver) NewClient(ctx context.Context, config clientv3.Config) (*clientv3.Client, error) {
	list, err := Parse(config.Endpoints...)
	if err != nil {
		return nil, err
	}
	r.TLS = r.TLS || config.TLS != nil
	followCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	cache := &addressCache{resolver: r, follower: r.Follow(followCtx, list)}
	client, err := cache.connectClient(ctx, config)
	if err != nil {
		stop()
		return nil, fmt.Errorf("connect to %s: %w", list, err)
	}
	context.AfterFunc(client.Ctx(), stop)
	go cache.syncEndpoints(client)
	return client, nil
}

// addressCache holds the latest DNS answer, so that a client can reconnect while DNS is down.
type addressCache struct {
	resolver Resolver
	follower *Follower
	latest   atomic.Pointer[Answer]
}

func (c *addressCache) connectClient(ctx context.Context, config clientv3.Config) (*clientv3.Client, error) {
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("DNS has not answered: %w", ctx.Err())
	case first := <-c.follower.Answers():
		if !slices.ContainsFunc(first.Endpoints, func(e Endpoint) bool { return len(e.Addrs) > 0 }) {
			return nil, first.Err
		}
		c.latest.Store(&first)
		config.Endpoints = URLs(first.Endpoints)
	}
	config.DialKeepAliveTime = cmp.Or(config.DialKeepAliveTime, keepAliveInterval)
	config.DialKeepAliveTimeout = cmp.Or(config.DialKeepAliveTimeout, keepAliveTimeout)
	reconnect := grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: connectTimeout}
	reconnect.Backoff.MaxDelay = maxReconnectBackoff
	// The caller's options come last, so they take precedence.
	defaultOptions := []grpc.DialOption{grpc.WithContextDialer(c.dial), grpc.WithConnectParams(reconnect)}
	config.DialOptions = append(defaultOptions, config.DialOptions...)
	return clientv3.New(config)
}

func (c *addressCache) syncEndpoints(client *clientv3.Client) {
	for answer := range c.follower.Answers() {
		previous := c.latest.Swap(&answer)
		if urls := URLs(answer.Endpoints); !slices.Equal(urls, URLs(previous.Endpoints)) {
			client.SetEndpoints(urls...)
		}
	}
}

func (c *addressCache) dial(ctx context.Context, hostPort string) (net.Conn, error) {
	endpoints := c.latest.Load().Endpoints
	i := slices.IndexFunc(endpoints, func(e Endpoint) bool { return e.HostPort() == hostPort })
	if i < 0 || len(endpoints[i].Addrs) == 0 {
		// Calls such as Status specify their own endpoint.
		return c.resolver.Dial(ctx, hostPort)
	}
	var errs error
	e := endpoints[i]
	for _, addr := range e.Addrs {
		dialer := net.Dialer{Timeout: connectTimeout / time.Duration(len(e.Addrs))}
		conn, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(addr, e.Port).String())
		if err == nil {
			return conn, nil
		}
		errs = errors.Join(errs, err)
	}
	c.follower.Refresh()
	return nil, errs
}
