// Package netlimit bounds the connections, bytes and time that clients can consume on a listener.
package netlimit

import (
	"cmp"
	"net"
	"slices"
	"sync"
)

// connState is a connection's state, which is also its priority: the lowest is evicted first.
type connState int

const (
	// stateNew means that the connection has not sent a complete request.
	stateNew connState = iota
	stateIdle
	stateBusy
)

// NewListener returns a listener that keeps at most maxConnections connections of inner open, and never makes a client
// wait. At the limit, a new connection evicts the oldest connection with the lowest connState, so that clients that
// connect and send nothing cannot block others. If all connections are busy, the new one is closed.
func NewListener(inner net.Listener, maxConnections int) net.Listener {
	return &listener{Listener: inner, maxConnections: maxConnections}
}

type listener struct {
	net.Listener
	maxConnections int

	mu sync.Mutex
	// openConns is ordered oldest first.
	openConns []*conn
}

type conn struct {
	net.Conn
	listener *listener
	state    connState
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		newConn := &conn{Conn: accepted, listener: l}
		evicted := l.addConn(newConn)
		if evicted != nil {
			_ = evicted.Close()
		}
		if evicted != newConn {
			return newConn, nil
		}
	}
}

// addConn registers newConn, and returns the connection to close, or nil. It returns newConn itself if all others are
// busy.
func (l *listener) addConn(newConn *conn) (evicted *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.openConns) >= l.maxConnections {
		evicted = slices.MinFunc(l.openConns, func(a, b *conn) int { return cmp.Compare(a.state, b.state) })
		if evicted.state == stateBusy {
			return newConn
		}
	}
	l.openConns = append(l.openConns, newConn)
	return evicted
}

func (c *conn) setState(s connState) {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.state = s
}

func (c *conn) Close() error {
	l := c.listener
	l.mu.Lock()
	l.openConns = slices.DeleteFunc(l.openConns, func(other *conn) bool { return other == c })
	l.mu.Unlock()
	return c.Conn.Close()
}
