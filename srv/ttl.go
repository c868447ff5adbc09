package srv

import (
	"net"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// ttlRecorder extracts TTLs from the DNS replies that the standard resolver reads. That resolver supports resolv.conf
// and the hosts file, but does not report TTLs.
type ttlRecorder struct {
	mu  sync.Mutex
	ttl time.Duration
}

// minTTL returns zero if no record was seen, and otherwise at least a second.
func (r *ttlRecorder) minTTL() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ttl
}

func (r *ttlRecorder) recordReply(reply []byte) {
	var message dnsmessage.Message
	if message.Unpack(reply) != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, record := range message.Answers {
		if ttl := time.Duration(max(record.Header.TTL, 1)) * time.Second; r.ttl == 0 || ttl < r.ttl {
			r.ttl = ttl
		}
	}
}

// wrapConn records the TTLs read from conn. A wrapped UDP connection remains a net.PacketConn, which the resolver uses
// to choose its framing.
func (r *ttlRecorder) wrapConn(conn net.Conn) net.Conn {
	if udp, ok := conn.(*net.UDPConn); ok {
		return recordingUDPConn{udp, r}
	}
	return &recordingTCPConn{Conn: conn, recorder: r}
}

type recordingUDPConn struct {
	*net.UDPConn
	recorder *ttlRecorder
}

func (c recordingUDPConn) Read(p []byte) (int, error) {
	n, err := c.UDPConn.Read(p)
	c.recorder.recordReply(p[:n])
	return n, err
}

// recordingTCPConn carries one reply, after a two-byte length prefix.
type recordingTCPConn struct {
	net.Conn
	recorder *ttlRecorder
	received []byte
}

func (c *recordingTCPConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.received = append(c.received, p[:n]...); len(c.received) > 2 {
		c.recorder.recordReply(c.received[2:])
	}
	return n, err
}
