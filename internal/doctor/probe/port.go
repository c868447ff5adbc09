package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/quorate-io/quorate/internal/doctor"
)

// probePort detects what answers at the address addr of u, with any scheme and role. For a client port it also returns
// the open session.
func probePort(ctx context.Context, options *Options, u doctor.URL, addr netip.Addr) (*doctor.Port, *session) {
	port := &doctor.Port{URL: u, IP: addr}
	s := prober{options, port}.identifyPort(ctx, options.stepTimeout())
	if len(port.Chain) == 0 && (port.Outcome == doctor.NotEtcd || port.Outcome == doctor.Unresponsive) {
		// A server that expects the other protocol can also appear unresponsive.
		u.TLS = !u.TLS
		other, timeout := &doctor.Port{URL: u, IP: addr}, options.stepTimeout()
		if port.Outcome == doctor.Unresponsive {
			timeout /= 6
		}
		if s = (prober{options, other}).identifyPort(ctx, timeout); other.Outcome == doctor.Answered || len(other.Chain) > 0 {
			port = other
		}
	}
	return port, s
}

// prober probes one port and records the results in port.
type prober struct {
	*Options
	port *doctor.Port
}

func (p prober) identifyPort(ctx context.Context, timeout time.Duration) *session {
	firstCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, handshake, err := p.connect(firstCtx, "http/1.1")
	p.port.Handshake = handshake
	if err != nil {
		p.recordFailure(ctx, err, conn != nil)
		return nil
	}
	defer conn.Close()
	client := newHTTPConn(conn, p.port.URL)
	reply, httpErr := client.get(firstCtx, "/members")
	if isTimeout(httpErr) {
		p.recordFailure(ctx, httpErr, true)
		return nil
	}
	restCtx, cancel := context.WithTimeout(ctx, p.stepTimeout())
	defer cancel()
	if httpErr == nil && p.readMembers(reply) {
		p.readVersion(restCtx, client)
		return nil
	}
	// Read metrics first, because a member that is defragmenting answers no other request.
	if httpErr == nil {
		p.port.Metrics = client.fetchMetrics(restCtx)
	}
	// With --listen-client-http-urls the client port serves only gRPC.
	s, err := p.openSession(restCtx)
	if httpErr == nil {
		p.readVersion(restCtx, client)
		p.readHealth(restCtx, client)
	}
	switch {
	case s != nil:
		p.port.Outcome, p.port.Role = doctor.Answered, doctor.RoleClient
	case p.port.Metrics != nil && !isTimeout(err):
		p.port.Outcome, p.port.Role = doctor.Answered, doctor.RoleMetrics
	case isTimeout(err):
		p.recordFailure(ctx, err, true)
	case httpErr == nil:
		p.port.Outcome, p.port.Problem = doctor.NotEtcd, fmt.Sprint("HTTP ", reply.status)
	default:
		p.recordFailure(ctx, httpErr, true)
	}
	return s
}

func (p prober) recordFailure(ctx context.Context, err error, connected bool) {
	port := p.port
	port.Problem = unwrapOpError(err).Error()
	switch {
	case ctx.Err() != nil:
		port.Outcome = doctor.Unfinished
	case errors.Is(err, syscall.ECONNREFUSED):
		port.Outcome = doctor.Refused
	case !connected:
		port.Outcome = doctor.Unreachable
	case isTimeout(err):
		port.Outcome = doctor.Unresponsive
	case port.RequestsClientCert:
		port.Outcome = doctor.ClientCertRejected
	default:
		port.Outcome = doctor.NotEtcd
	}
}

func isTimeout(err error) bool {
	return errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
}

// connect accepts any server certificate, since the checks must be able to examine an invalid one. If the handshake
// fails it returns the closed connection, to indicate that the TCP connection succeeded.
func (p prober) connect(ctx context.Context, protocol string) (net.Conn, doctor.Handshake, error) {
	var handshake doctor.Handshake
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(p.port.IP, p.port.Port).String())
	if err != nil || !p.port.TLS {
		return conn, handshake, err
	}
	tlsConn := tls.Client(conn, &tls.Config{
		ServerName: p.port.Host, NextProtos: []string{protocol}, MinVersion: tls.VersionTLS12,
		InsecureSkipVerify: true, //nolint:gosec // The checks verify the chain, and so does canSendPassword.
		VerifyConnection: func(state tls.ConnectionState) error {
			handshake.Chain = state.PeerCertificates
			return nil
		},
		GetClientCertificate: func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			handshake.RequestsClientCert, handshake.Issuers = true, request.AcceptableCAs
			if len(p.TLS.Certificates) == 0 {
				return &tls.Certificate{}, nil
			}
			return &p.TLS.Certificates[0], nil
		},
	})
	if err = tlsConn.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
	}
	return tlsConn, handshake, err
}
