// Package gateway relays TCP connections to the healthy members of one etcd cluster.
//
// It never inspects a connection, so TLS and the client's identity stay end to end. Its state comes from probes on
// separate connections. The decision logic is in health.go (failure detection), pin.go (cluster selection) and route.go
// (member selection), and does no I/O.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/srv"
)

const (
	// DefaultCutAfter is two etcd heartbeat intervals.
	DefaultCutAfter = 200 * time.Millisecond
	// DefaultHoldTimeout is less than gRPC's connect timeout of 20 s.
	DefaultHoldTimeout = 15 * time.Second
)

// Config is a gateway's settings. Only Endpoints and Log are required.
type Config struct {
	Endpoints srv.List
	// OnlyEndpoints keeps the gateway from looking up and using the URLs that members advertise.
	OnlyEndpoints bool
	// Resolver's TLS and PlainText are set from TLS.
	Resolver srv.Resolver
	// TLS is called for each new probe connection, so that renewed certificates are used. It is nil for members that
	// use plain text.
	TLS func() (*tls.Config, error)
	// User and Password let the gateway see the leader and the member list under etcd auth.
	User, Password string

	Route Route
	// CutAfter is the minimum time for which a member must be unresponsive, while others respond, before its client
	// connections are closed.
	CutAfter time.Duration
	// HoldTimeout is how long a new connection waits for a healthy member.
	HoldTimeout time.Duration
	// MaxConnections defaults to the maximum that the descriptor limit allows.
	MaxConnections int
	Log            *slog.Logger
}

// Gateway serves one listener.
type Gateway struct {
	config   Config
	log      *slog.Logger
	logQueue *logQueue
	listener *net.TCPListener
	addr     netip.AddrPort
	metrics  *metrics

	// runCtx is canceled after the clients have been drained, which stops the goroutines in background.
	runCtx     context.Context
	background sync.WaitGroup

	mu                     sync.Mutex
	members                map[netip.AddrPort]*member
	configured, discovered *dnsSubscription
	pin                    pin
	// voterURLs holds each voter's client URLs, as last reported by a healthy member.
	voterURLs          map[cluster.ID][]string
	voterURLsUpdatedAt time.Time
	hasSeenClusterID   bool
	// discoveryDone is set once the initial addresses have had time to respond, so that the first clients do not all go
	// to the fastest member.
	discoveryDone bool
	// wakeup is closed, and replaced, when held connections should retry member selection.
	wakeup chan struct{}
	// openCount counts client connections, and heldCount counts those that are waiting for a member.
	openCount, heldCount int
	closing              bool
	notices              map[noticeKind]string

	refreshedAt, leaderSeenAt, trafficAt, lastErrorLogAt time.Time
}

// Listen binds the address. Clients wait until Serve is called.
func Listen(ctx context.Context, address string, config Config) (*Gateway, error) {
	config.Route = cmp.Or(config.Route, Spread)
	config.CutAfter = cmp.Or(config.CutAfter, DefaultCutAfter)
	config.HoldTimeout = cmp.Or(config.HoldTimeout, DefaultHoldTimeout)
	config.Resolver.TLS, config.Resolver.PlainText = config.TLS != nil, config.TLS == nil
	var err error
	if config.MaxConnections, err = computeConnectionLimit(config.MaxConnections); err != nil {
		return nil, err
	}
	var options net.ListenConfig
	options.SetMultipathTCP(false) // It only adds work to each read and write here.
	listener, err := options.Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	queue := newLogQueue(config.Log.Handler())
	g := &Gateway{
		config: config, log: queue.newLogger(), logQueue: queue,
		listener: listener.(*net.TCPListener), addr: listener.Addr().(*net.TCPAddr).AddrPort(),
		members: map[netip.AddrPort]*member{}, wakeup: make(chan struct{}), notices: map[noticeKind]string{},
	}
	g.metrics = newMetrics(g)
	return g, nil
}

// Addr is where the gateway listens.
func (g *Gateway) Addr() netip.AddrPort { return g.addr }

// Close closes the listener of a gateway that will not be served.
func (g *Gateway) Close() { _ = g.listener.Close() }

// Serve relays connections until ctx ends, and then lets the requests in flight finish.
func (g *Gateway) Serve(ctx context.Context) {
	flushLog := g.logQueue.startWriter()
	defer flushLog()
	runCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	g.withLock(func(time.Time) {
		g.runCtx = runCtx
		g.configured, g.discovered = g.subscribeDNS(runCtx, g.config.Endpoints), g.subscribeDNS(runCtx, srv.List{})
	})
	g.log.Info("listening", "address", g.addr, "endpoints", g.config.Endpoints.String(),
		"route", g.config.Route, "max-connections", g.config.MaxConnections)
	g.background.Go(g.runTicker)
	context.AfterFunc(ctx, g.Close)
	g.acceptClients(ctx)
	g.drainClients()
	stop()
	g.background.Wait()
}

// withLock calls change with g.mu held.
func (g *Gateway) withLock(change func(now time.Time)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(time.Now())
}

// wakeHeldClients makes the held connections retry member selection.
func (g *Gateway) wakeHeldClients() {
	if g.heldCount > 0 {
		close(g.wakeup)
		g.wakeup = make(chan struct{})
	}
}

const (
	// drainIdleTimeout is the time without traffic in either direction after which no request is assumed to be in
	// flight.
	drainIdleTimeout = 500 * time.Millisecond
	// drainTimeout limits the wait for clients that are never idle.
	drainTimeout = 5 * time.Second
)

func (g *Gateway) drainClients() {
	startedAt := time.Now()
	g.withLock(func(now time.Time) {
		g.closing, g.trafficAt = true, now
		g.wakeHeldClients()
		g.log.Info("stopping", "connections", g.openCount)
	})
	for drained := false; !drained; time.Sleep(drainIdleTimeout / 20) {
		g.withLock(func(now time.Time) {
			drained = g.openCount == 0 || now.Sub(g.trafficAt) > drainIdleTimeout+g.tickInterval() || now.Sub(startedAt) > drainTimeout
		})
	}
}
