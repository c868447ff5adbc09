package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
)

func newSocketPair(t *testing.T) (dialed, accepted *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if dialed, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)); err != nil {
		t.Fatal(err)
	}
	if accepted, err = listener.AcceptTCP(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = dialed.Close(), accepted.Close() })
	return dialed, accepted
}

func startTestRelay(cutCtx context.Context, t *testing.T) (client, server *net.TCPConn, done chan struct{}) {
	client, inner := newSocketPair(t)
	outer, server := newSocketPair(t)
	done = make(chan struct{})
	new(Gateway).startRelay(cutCtx, inner, outer, &member{}, func() { close(done) })
	return client, server, done
}

// The payload exceeds the socket buffers, so the relay has to wait in the middle of a write.
func TestRelayPreservesDataAcrossHalfClose(t *testing.T) {
	client, server, done := startTestRelay(t.Context(), t)
	sent := make([]byte, 32<<20)
	rand.Read(sent)
	go func() {
		_, _ = client.Write(sent)
		_ = client.CloseWrite()
	}()
	go func() {
		request, _ := io.ReadAll(server)
		_, _ = server.Write(request)
		_ = server.Close()
	}()
	if echoed, err := io.ReadAll(client); err != nil || !bytes.Equal(echoed, sent) {
		t.Fatalf("the echo differs from the request (%d of %d bytes): %v", len(echoed), len(sent), err)
	}
	<-done
}

func TestRelayCancellationResetsBothSides(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	client, server, done := startTestRelay(ctx, t)
	cancel()
	<-done
	for _, conn := range []net.Conn{client, server} {
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("Read returned %v; want ECONNRESET", err)
		}
	}
}

func TestRelayPropagatesReset(t *testing.T) {
	for side := range 2 {
		client, server, done := startTestRelay(t.Context(), t)
		resetConn([]*net.TCPConn{client, server}[side])
		_, _ = io.Copy(io.Discard, []*net.TCPConn{server, client}[side])
		<-done
	}
}

// A gRPC client acknowledges what it reads, also after its member has closed.
func TestRelayDeliversLastReplyToWritingClient(t *testing.T) {
	client, inner := newSocketPair(t)
	outer, server := newSocketPair(t)
	// The reply has to wait in the relay's socket, where a reset would discard it.
	_, _ = client.SetReadBuffer(4<<10), inner.SetWriteBuffer(1<<20)
	done := make(chan struct{})
	new(Gateway).startRelay(t.Context(), inner, outer, &member{}, func() { close(done) })
	const size = 100 << 10
	_, _ = server.Write(make([]byte, size))
	_ = server.CloseWrite()
	// From here the relay fails to write to the member, as it does once that has closed.
	_ = outer.CloseWrite()
	_, _ = client.Write(make([]byte, 1<<20))
	if got, err := io.Copy(io.Discard, client); got != size || err != nil {
		t.Errorf("%d of %d bytes arrived: %v", got, size, err)
	}
	_ = client.Close()
	<-done
}
