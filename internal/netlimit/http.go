package netlimit

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"
)

// HTTP holds the limits of an HTTP server.
type HTTP struct {
	// MaxConnections applies to each listener separately.
	MaxConnections, MaxHeaderBytes int
	// RequestTimeout applies to the TLS handshake, and again to reading a whole request.
	RequestTimeout, ResponseTimeout, IdleTimeout time.Duration
	// StallTimeout is how long a handler wrapped by WrapTransfer may make no progress.
	StallTimeout time.Duration
}

// DefaultHTTP holds the limits of every HTTP port of the agent and the gateway. SECURITY.md documents them.
var DefaultHTTP = HTTP{
	MaxConnections: 512, MaxHeaderBytes: 8 << 10,
	RequestTimeout: 5 * time.Second, ResponseTimeout: 15 * time.Second, IdleTimeout: 30 * time.Second, StallTimeout: 2 * time.Minute,
}

// Serve serves handler on listeners until ctx is canceled, in plain text if config is nil.
func (h HTTP) Serve(ctx context.Context, handler http.Handler, config *tls.Config, log *slog.Logger, listeners ...net.Listener) {
	server := &http.Server{
		Handler: handler, MaxHeaderBytes: h.MaxHeaderBytes, ConnState: recordConnState,
		ReadTimeout: h.RequestTimeout, WriteTimeout: h.ResponseTimeout, IdleTimeout: h.IdleTimeout,
		// Log failed handshakes at debug level: the client reports them, and anyone can cause them.
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	for _, listener := range listeners {
		listener = NewListener(listener, h.MaxConnections)
		if config != nil {
			listener = tls.NewListener(listener, config)
		}
		go func() { _ = server.Serve(listener) }() // returns after server.Close
	}
	<-ctx.Done()
	_ = server.Close()
}

func recordConnState(c net.Conn, state http.ConnState) {
	if tlsConn, ok := c.(*tls.Conn); ok {
		c = tlsConn.NetConn()
	}
	switch state {
	case http.StateActive:
		c.(*conn).setState(stateBusy)
	case http.StateIdle:
		c.(*conn).setState(stateIdle)
	default:
	}
}

// WrapTransfer replaces the request and response timeouts of handler with StallTimeout, so that a transfer can take any
// time as long as it makes progress. Use it only for authorized clients.
func (h HTTP) WrapTransfer(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		stream := &transfer{ResponseWriter: w, ReadCloser: r.Body, controller: http.NewResponseController(w), stallTimeout: h.StallTimeout}
		r = r.WithContext(r.Context()) // copy r, since the server still needs the original Body
		r.Body = stream
		stream.extendWriteDeadline()
		defer stream.extendWriteDeadline() // for the data that the server has not flushed yet
		handler(stream, r)
	}
}

// transfer extends the connection's deadlines on each read and write. It ignores errors from setting a deadline, which
// occur only on a closed connection.
type transfer struct {
	http.ResponseWriter
	io.ReadCloser
	controller   *http.ResponseController
	stallTimeout time.Duration
	// readErr is the error of the last read. Once it is set, every read returns it.
	readErr error
}

func (t *transfer) Read(p []byte) (int, error) {
	if t.readErr != nil {
		return 0, t.readErr
	}
	_ = t.controller.SetReadDeadline(time.Now().Add(t.stallTimeout))
	n, err := t.ReadCloser.Read(p)
	if t.readErr = err; errors.Is(err, io.EOF) {
		// The server now reads in the background to detect a disconnect, and would treat a timeout as one.
		_ = t.controller.SetReadDeadline(time.Time{})
	}
	return n, err
}

func (t *transfer) Write(p []byte) (int, error) {
	t.extendWriteDeadline()
	return t.ResponseWriter.Write(p)
}

func (t *transfer) extendWriteDeadline() {
	_ = t.controller.SetWriteDeadline(time.Now().Add(t.stallTimeout))
}
