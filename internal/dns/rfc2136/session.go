package rfc2136

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/miekg/dns"

	provider "github.com/quorate-io/quorate/internal/dns"
)

const (
	// sessionTimeout bounds a call whose context allows more. A healthy server needs milliseconds.
	sessionTimeout = 15 * time.Second
	// clockToleranceSeconds is the fudge, in seconds, that RFC 8945 recommends.
	clockToleranceSeconds = 300
	// pipelineDepth is the number of queries sent before their replies are read. That many fit in a socket's buffer, so
	// neither side can block the other.
	pipelineDepth = 32
)

// session is one TCP connection, on which every message is signed and every reply verified.
type session struct {
	*Provider
	conn   *dns.Conn
	lastID uint16
}

func (p *Provider) withSession(ctx context.Context, fn func(*session) error) error {
	ctx, cancel := context.WithTimeout(ctx, sessionTimeout)
	defer cancel()
	conn, err := p.dial(ctx, "tcp", p.server)
	if err != nil {
		return fmt.Errorf("cannot reach DNS server %s over TCP: %w", p.server, err)
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	err = fn(&session{Provider: p, conn: &dns.Conn{Conn: conn}, lastID: dns.Id()})
	if errors.Is(err, net.ErrClosed) && ctx.Err() != nil {
		return fmt.Errorf("no answer from DNS server %s: %w", p.server, ctx.Err())
	}
	return err
}

// exchangeMessages returns the reply to each request, in order. Each is signed by the server and
// reports either success, a missing name or a prerequisite that did not hold.
func (s *session) exchangeMessages(requests ...*dns.Msg) ([]*dns.Msg, error) {
	replies := make([]*dns.Msg, 0, len(requests))
	for batch := range slices.Chunk(requests, pipelineDepth) {
		pending := map[uint16]pendingRequest{}
		for _, request := range batch {
			mac, err := s.sendRequest(request)
			if err != nil {
				return nil, err
			}
			pending[request.Id] = pendingRequest{request, mac, len(replies)}
			replies = append(replies, nil)
		}
		for len(pending) > 0 {
			reply, index, err := s.receiveReply(pending)
			if err != nil {
				return nil, err
			}
			replies[index] = reply
		}
	}
	return replies, nil
}

// pendingRequest is a request that awaits its reply.
type pendingRequest struct {
	request *dns.Msg
	mac     string
	index   int
}

func (s *session) sendRequest(request *dns.Msg) (mac string, err error) {
	s.lastID++
	request.Id = s.lastID
	request.SetTsig(s.key.name, s.key.algorithm, clockToleranceSeconds, time.Now().Unix())
	packet, mac, err := dns.TsigGenerateWithProvider(request, s.key, "", false)
	if err != nil {
		return "", provider.NewRejectedError("the records do not make a DNS message: %v", err)
	}
	if len(packet) > dns.MaxMsgSize {
		return "", provider.NewRejectedError("the change takes %d bytes, and one DNS message holds %d", len(packet), dns.MaxMsgSize)
	}
	if _, err := s.conn.Write(packet); err != nil {
		return "", fmt.Errorf("writing to DNS server %s: %w", s.server, err)
	}
	return mac, nil
}

// receiveReply reads the next reply, which need not be to the oldest request (RFC 7766, 7).
func (s *session) receiveReply(pending map[uint16]pendingRequest) (reply *dns.Msg, index int, err error) {
	acknowledgeNow(s.conn.Conn)
	reply = new(dns.Msg)
	packet, err := s.conn.ReadMsgHeader(nil)
	if err == nil {
		err = reply.Unpack(packet)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("reading from DNS server %s: %w", s.server, err)
	}
	origin, ok := pending[reply.Id]
	if !ok || !reply.Response {
		return nil, 0, fmt.Errorf("DNS server %s sent a message that answers no request", s.server)
	}
	delete(pending, reply.Id)
	// A server cannot sign a reply that rejects the key, so check the response code before the signature.
	if err := s.checkReplyCode(origin.request, reply); err != nil {
		return nil, 0, err
	}
	if err := dns.TsigVerifyWithProvider(packet, s.key, origin.mac, false); err != nil {
		return nil, 0, s.newUnverifiedReplyError(origin.request, err)
	}
	return reply, origin.index, nil
}
