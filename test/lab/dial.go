package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// RunInNetwork runs f in the host's network namespace. This applies only to sockets that f itself opens with literal IP
// addresses, not to those of other goroutines.
func (h *Host) RunInNetwork(f func() error) error {
	if h.lab.bridge == nil {
		return f()
	}
	return h.thread.runInNetwork(f)
}

// Resolver returns a resolver that queries the lab's DNS server from the host.
func (h *Host) Resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		if h.lab.bridge == nil {
			return nil, errors.New("a loopback lab has no DNS")
		}
		return h.Dial(ctx, network, netip.AddrPortFrom(h.nameserver(), 53).String())
	}}
}

// Dial connects to address from the host. It has the signature of net.Dialer.DialContext.
func (h *Host) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	name, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if _, err := netip.ParseAddr(name); err != nil && strings.Contains(name, ".") {
		name = strings.TrimSuffix(name, ".") + "." // a fully qualified name bypasses the machine's search list
	}
	ips, err := h.Resolver().LookupHost(ctx, name)
	for _, ip := range ips {
		var conn net.Conn
		err = h.RunInNetwork(func() (err error) {
			conn, err = new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(ip, port))
			return err
		})
		if err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// Listen listens on a TCP port of the host's main address until the test ends. Port 0 selects a free port.
func (h *Host) Listen(port uint16) net.Listener {
	h.lab.t.Helper()
	var listener net.Listener
	mustSucceed(h.lab.t, "listening on "+h.Name, h.RunInNetwork(func() (err error) {
		listener, err = net.Listen("tcp", h.Addr(port))
		return err
	}))
	h.lab.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// NewHTTPClient returns a client that opens a new connection from the host for each request. tlsConfig may be nil.
func (h *Host) NewHTTPClient(tlsConfig *tls.Config) *http.Client {
	return &http.Client{
		Transport: &http.Transport{DialContext: h.Dial, TLSClientConfig: tlsConfig, DisableKeepAlives: true},
		Timeout:   10 * time.Second,
	}
}

// FetchURL sends a GET request and returns the status and body, as in "200 ok", or the error text. tlsConfig may be
// nil.
func (h *Host) FetchURL(tlsConfig *tls.Config, url string) string {
	reply, err := h.NewHTTPClient(tlsConfig).Get(url)
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body) // a truncated body fails the caller's assertion
	return fmt.Sprintf("%d %s", reply.StatusCode, body)
}

// ClientConfig returns the configuration of an etcd client that dials from the host, does not log, and otherwise uses
// gRPC's defaults. tlsConfig may be nil.
func (h *Host) ClientConfig(tlsConfig *tls.Config, endpoints ...string) clientv3.Config {
	dial := func(ctx context.Context, address string) (net.Conn, error) { return h.Dial(ctx, "tcp", address) }
	return clientv3.Config{
		Endpoints: endpoints, TLS: tlsConfig, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(dial)},
	}
}

// NewEtcdClient returns an etcd client that dials from the host and is closed when the test ends. It reconnects
// immediately, so that a test waits for the cluster and not for gRPC's backoff.
func (h *Host) NewEtcdClient(tlsConfig *tls.Config, endpoints ...string) *clientv3.Client {
	h.lab.t.Helper()
	config := h.ClientConfig(tlsConfig, endpoints...)
	config.DialOptions = append(config.DialOptions, grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: pollInterval, Multiplier: 1.2, MaxDelay: 100 * time.Millisecond},
		MinConnectTimeout: 3 * time.Second,
	}))
	client, err := clientv3.New(config)
	mustSucceed(h.lab.t, "creating an etcd client", err)
	h.lab.t.Cleanup(func() { _ = client.Close() })
	return client
}
