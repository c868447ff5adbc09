package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/quorate-io/quorate/internal/etcdrpc"
)

const (
	// maxConcurrentProbes is more than one so that other packets follow a lost packet, and TCP retransmits it
	// immediately rather than after 200 ms.
	maxConcurrentProbes = 3
	// statusInterval is the time between status requests while nothing suggests a change.
	statusInterval = 5 * time.Second
	// redialInterval applies after a refused connection. handshakeInterval applies after an attempt that costs the
	// member a TLS handshake.
	redialInterval, handshakeInterval = 250 * time.Millisecond, time.Second
)

var errClosedByMember = errors.New("the member closed the connection")

// isClosedByPeer reports whether err shows that the machine is up but its etcd is not listening, as opposed to no
// response.
func isClosedByPeer(err error) bool {
	return errors.Is(err, errClosedByMember) || errors.Is(err, io.EOF) ||
		errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// runProbeLoop probes m until ctx is done.
func (g *Gateway) runProbeLoop(ctx context.Context, m *member) {
	for ctx.Err() == nil {
		var startedAt time.Time
		var host string
		g.withLock(func(now time.Time) {
			startedAt, host = now, m.endpoint.Host
			m.health.recordProbeSent(now)
		})
		err := g.runSession(ctx, m, host)
		if ctx.Err() != nil {
			return
		}
		g.withLock(func(now time.Time) { g.handleSessionEnd(m, err, startedAt, now) })
		retryInterval := handshakeInterval
		if errors.Is(err, syscall.ECONNREFUSED) {
			retryInterval = redialInterval
		}
		select {
		case <-ctx.Done():
		case <-time.After(retryInterval - time.Since(startedAt)):
		}
	}
}

func (g *Gateway) runSession(ctx context.Context, m *member, host string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := dialMember(ctx, m)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	s, err := g.openSession(ctx, conn, host)
	if err != nil {
		return err
	}
	if err := g.updateStatus(ctx, m, s); err != nil {
		if g.config.TLS == nil && status.Code(err) == codes.Unavailable {
			return fmt.Errorf("%w (if it has TLS, drop --insecure): %w", errClosedByMember, err)
		}
		return err
	}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		s.conn.WaitForStateChange(ctx, connectivity.Ready)
		return errClosedByMember
	})
	tasks.Go(func() error { return s.waitForCertificateExpiry(ctx) })
	tasks.Go(func() error { return g.runStatusLoop(ctx, m, s) })
	for range maxConcurrentProbes {
		tasks.Go(func() error { return g.runReadLoop(ctx, m, s) })
	}
	tasks.Go(func() error { return g.probeRead(ctx, m, s, time.Now()) })
	if err = tasks.Wait(); s.conn.GetState() != connectivity.Ready {
		return errClosedByMember
	}
	return err
}

func (g *Gateway) handleSessionEnd(m *member, err error, startedAt, now time.Time) {
	if m.reachable && !m.unchecked {
		for _, other := range g.members {
			other.requestStatus() // The leader may have changed.
		}
	}
	m.probeAttempted, m.lastErr = true, err
	m.unchecked = errors.Is(err, errMissingCredentials)
	if m.reachable = m.unchecked; m.unchecked {
		m.health.recordResponse(startedAt, now)
	} else {
		m.health.recordProbeSent(now)
		m.health.stopping = isClosedByPeer(err)
	}
	// The tick logs a stopped member, and an unchecked member that gets clients. Any other cause may never lead to a
	// state change, as when every certificate is invalid.
	expected := m.health.stopping || m.unchecked && g.isInPinnedCluster(m) || errors.Is(err, errCertificateExpired)
	if !m.warned && !expected {
		m.warned, m.loggedState = true, stateUnknown // So that its recovery is logged too.
		g.log.Warn("member cannot be probed", append(m.logAttrs(), "cause", err)...)
	}
}

func (g *Gateway) runReadLoop(ctx context.Context, m *member, s *session) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case sentAt := <-m.probeRequests:
			if err := g.probeRead(ctx, m, s, sentAt); err != nil {
				return err
			}
		}
	}
}

// probeRead sends one read probe. It returns an error only if the connection should be closed.
func (g *Gateway) probeRead(ctx context.Context, m *member, s *session, sentAt time.Time) error {
	term, err := s.readLinearizable(ctx)
	if status.Code(err) == codes.DeadlineExceeded || ctx.Err() != nil {
		return err
	}
	g.withLock(func(now time.Time) {
		m.probeAttempted, m.lastErr = true, rpctypes.Error(err)
		switch {
		case err == nil:
			g.handleReadSuccess(m, term, sentAt, now)
		case etcdrpc.IsOneOf(err, rpctypes.ErrGRPCLeaderChanged):
			m.health.recordLeaderChange(now)
			m.requestStatus()
		}
	})
	return nil
}

func (g *Gateway) handleReadSuccess(m *member, term uint64, sentAt, now time.Time) {
	if m.health.missedTime > 0 {
		g.log.Debug("member was late", append(m.logAttrs(), "missed", m.health.missedTime, "patience", m.health.timeout.Round(time.Millisecond))...)
	}
	m.reachable, m.unchecked, m.warned = true, false, false
	m.health.recordResponse(sentAt, now)
	g.metrics.probeSeconds.Observe(now.Sub(sentAt).Seconds())
	if r := m.report; term > r.term || r.learner || r.leader == 0 && r.authErr == nil {
		m.requestStatus()
	}
	if !g.discoveryDone {
		g.updatePin(now)
	}
	g.wakeHeldClients()
}

func (g *Gateway) runStatusLoop(ctx context.Context, m *member, s *session) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-m.statusRequests:
		case <-time.After(statusInterval):
		}
		// The read probes detect failures. The previous report still belongs to this connection.
		_ = g.updateStatus(ctx, m, s)
	}
}

func (g *Gateway) updateStatus(ctx context.Context, m *member, s *session) error {
	r, err := s.fetchStatus(ctx)
	if err != nil {
		return err
	}
	g.withLock(func(now time.Time) {
		if m.report.id != 0 && (r.cluster != m.report.cluster || r.id != m.report.id) {
			// A different etcd has the address now, so the recorded health does not apply.
			g.cutConnections(m, stateForeign)
			m.health, m.reachable = health{pendingSince: now}, false
		}
		m.report, m.health.stopping = r, false
		g.hasSeenClusterID = g.hasSeenClusterID || r.cluster != 0
		g.setNotice(noticeAuth, r.authErr)
		m.statusFetchedAt = now
		g.wakeHeldClients()
	})
	return nil
}
