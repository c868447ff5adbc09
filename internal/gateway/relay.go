package gateway

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// lingerTimeout is how long a client has to read the last replies of a member that has closed the connection.
const lingerTimeout = 10 * time.Second

type buffer [128 << 10]byte

// bufferPool provides buffers only while data is in transit, so that an idle connection holds none.
var bufferPool = sync.Pool{New: func() any { return new(buffer) }}

// startRelay copies between client and server until both directions have ended or cutCtx is canceled, and then calls
// done.
func (g *Gateway) startRelay(cutCtx context.Context, client, server *net.TCPConn, m *member, done func()) {
	abort := func() {
		resetConn(client)
		resetConn(server)
	}
	detach := context.AfterFunc(cutCtx, abort)
	var finishedCount atomic.Int32
	finishDirection := func() {
		if finishedCount.Add(1) == 2 {
			detach()
			_, _ = client.Close(), server.Close()
			done()
		}
	}
	g.background.Go(func() {
		defer finishDirection()
		readErr, writeErr := copyStream(server, client, &m.bytesToMember)
		if writeErr != nil {
			// The member's last replies may still be in transit, and closing a socket that has unread bytes would
			// discard them.
			_, readErr = io.Copy(io.Discard, client)
		}
		if readErr != nil {
			abort()
		}
		_ = server.CloseWrite()
	})
	g.background.Go(func() {
		defer finishDirection()
		if readErr, writeErr := copyStream(client, server, &m.bytesFromMember); readErr != nil || writeErr != nil {
			abort()
		}
		_, _ = client.CloseWrite(), client.SetReadDeadline(time.Now().Add(lingerTimeout))
	})
}

// resetConn closes conn with a TCP reset. That discards unsent data, so that a write that its client has canceled does
// not reach a member whose link recovers.
func resetConn(conn *net.TCPConn) {
	_, _ = conn.SetLinger(0), conn.Close()
}

// copyStream copies src to dst until EOF. io.Copy would keep a pipe, and so two more descriptors, for each direction of
// an idle connection.
func copyStream(dst, src *net.TCPConn, byteCount *atomic.Int64) (readErr, writeErr error) {
	source, readErr := src.SyscallConn()
	sink, writeErr := dst.SyscallConn()
	var (
		buf     *buffer
		pending []byte
		errno   syscall.Errno
	)
	read := func(fd uintptr) bool {
		buf = bufferPool.Get().(*buffer)
		var n int
		if n, errno = readSocket(fd, buf[:]); n > 0 {
			pending = buf[:n]
		} else {
			bufferPool.Put(buf)
			buf, pending = nil, nil // Otherwise an idle connection would keep the buffer from being garbage collected.
		}
		return errno != syscall.EAGAIN
	}
	write := func(fd uintptr) bool {
		for errno = 0; len(pending) > 0 && errno == 0; {
			var n int
			n, errno = writeSocket(fd, pending)
			pending = pending[n:]
		}
		return errno != syscall.EAGAIN
	}
	for readErr == nil && writeErr == nil {
		if readErr = source.Read(read); readErr == nil && errno != 0 {
			readErr = errno
		}
		if readErr != nil || len(pending) == 0 {
			break
		}
		byteCount.Add(int64(len(pending)))
		if writeErr = sink.Write(write); writeErr == nil && errno != 0 {
			writeErr = errno
		}
		bufferPool.Put(buf)
	}
	return readErr, writeErr
}
