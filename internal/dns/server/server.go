// Package server is a small authoritative DNS server for one domain. It stores no records: it gets them from a callback
// for each query.
package server

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/netlimit"
)

const (
	// maxConnections keeps DNS over TCP from using up the agent's file descriptors.
	maxConnections = 128
	// tcpTimeout bounds each read and write, so that an idle or stuck client releases its connection.
	tcpTimeout = 3 * time.Second
	// maxBindAttempts limits the retries when a free TCP port is already in use for UDP.
	maxBindAttempts = 20
)

// Server answers on one port, over UDP and TCP.
type Server struct {
	udp, tcp *dns.Server
	serving  sync.WaitGroup
}

// Listen serves the domain at addr, whose port may be 0, until Close.
//
// records is called for each query, from many goroutines, and its result is not changed.
// Nil means that nothing is known yet and gives SERVFAIL, so that a client tries another
// server. An empty slice means that the domain has no records.
func Listen(addr, domain string, records func() []cluster.RecordSet) (*Server, error) {
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, request *dns.Msg) {
		reply := BuildReply(request, domain, records())
		TruncateReply(reply, request, w.LocalAddr().Network())
		if w.WriteMsg(reply) != nil {
			_ = w.Close()
		}
	})
	return Serve(addr, func(s *dns.Server) { s.Handler = handler })
}

// Serve is Listen for a caller with its own handler, which configure sets for each transport.
func Serve(addr string, configure func(*dns.Server)) (*Server, error) {
	listener, packetConn, err := bindTCPAndUDP(addr)
	if err != nil {
		return nil, fmt.Errorf("serving DNS: %w", err)
	}
	s := &Server{
		udp: &dns.Server{PacketConn: packetConn, UDPSize: maxUDPSize},
		tcp: &dns.Server{
			Listener:    deadlineListener{netlimit.NewListener(listener, maxConnections)},
			ReadTimeout: tcpTimeout, IdleTimeout: func() time.Duration { return tcpTimeout },
		},
	}
	for _, transport := range []*dns.Server{s.udp, s.tcp} {
		configure(transport)
		if err := s.startTransport(transport); err != nil {
			_, _, _ = s.Close(), listener.Close(), packetConn.Close()
			return nil, fmt.Errorf("serving DNS: %w", err)
		}
	}
	return s, nil
}

// startTransport waits until the transport runs, since only then can it be shut down.
func (s *Server) startTransport(transport *dns.Server) error {
	outcome := make(chan error, 2)
	transport.NotifyStartedFunc = func() { outcome <- nil }
	s.serving.Go(func() { outcome <- transport.ActivateAndServe() })
	return <-outcome
}

func bindTCPAndUDP(addr string) (net.Listener, net.PacketConn, error) {
	for attempt := 1; ; attempt++ {
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			return nil, nil, err
		}
		packetConn, err := net.ListenPacket("udp", listener.Addr().String())
		if err == nil {
			return listener, packetConn, nil
		}
		_ = listener.Close()
		if !errors.Is(err, syscall.EADDRINUSE) || attempt == maxBindAttempts {
			return nil, nil, err
		}
	}
}

// Addr is the address and port in use.
func (s *Server) Addr() string { return s.tcp.Listener.Addr().String() }

// Close frees the port and waits for the queries in progress.
func (s *Server) Close() error {
	defer s.serving.Wait()
	return errors.Join(s.udp.Shutdown(), s.tcp.Shutdown())
}

// deadlineListener adds the write deadline that miekg/dns does not set.
type deadlineListener struct{ net.Listener }

func (l deadlineListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return deadlineConn{conn}, nil
}

type deadlineConn struct{ net.Conn }

func (c deadlineConn) Write(data []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(tcpTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}
