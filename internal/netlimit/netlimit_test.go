package netlimit_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/netlimit"
)

const (
	// longTimeout is longer than any test, so that only the limit under test can close a connection.
	longTimeout  = time.Hour
	shortTimeout = 50 * time.Millisecond
	testTimeout  = time.Minute
	getRequest   = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
)

var baseLimits = netlimit.HTTP{MaxConnections: 2, MaxHeaderBytes: netlimit.DefaultHTTP.MaxHeaderBytes, RequestTimeout: longTimeout, ResponseTimeout: longTimeout, IdleTimeout: longTimeout, StallTimeout: longTimeout}

type testClient struct {
	net.Conn
	t *testing.T
}

// startServer serves handler with limits, and returns a function that connects and sends its argument.
func startServer(t *testing.T, limits netlimit.HTTP, handler http.HandlerFunc) func(string) testClient {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go limits.Serve(t.Context(), handler, nil, slog.New(slog.DiscardHandler), listener)
	return func(text string) testClient {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(testTimeout))
		return testClient{conn, t}.sendText(text)
	}
}

func (c testClient) sendText(text string) testClient {
	_, _ = io.WriteString(c, text) // a rejection is detected when the response is read
	return c
}

func (c testClient) requireStatus(want int) testClient {
	c.t.Helper()
	reply, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		c.t.Fatal(err)
	}
	if _ = reply.Body.Close(); reply.StatusCode != want {
		c.t.Fatalf("got %s, want %d", reply.Status, want)
	}
	return c
}

func (c testClient) requireClosed() {
	c.t.Helper()
	if _, err := io.Copy(io.Discard, c); errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatal("the connection is still open")
	}
}

func handleOK(http.ResponseWriter, *http.Request) {}

func TestListenerEvictsConnectionsWithoutRequest(t *testing.T) {
	dial := startServer(t, baseLimits, handleOK)
	established := dial(getRequest).requireStatus(http.StatusOK)
	first, second := dial(""), dial("GET / HT")
	first.requireClosed()
	dial(getRequest).requireStatus(http.StatusOK)
	second.requireClosed()
	established.sendText(getRequest).requireStatus(http.StatusOK)
}

func TestListenerRejectsNewConnectionWhenAllBusy(t *testing.T) {
	started, finish := make(chan struct{}, 3), make(chan struct{})
	dial := startServer(t, baseLimits, func(http.ResponseWriter, *http.Request) { started <- struct{}{}; <-finish })
	first, second := dial(getRequest), dial(getRequest)
	<-started
	<-started
	dial(getRequest).requireClosed()
	close(finish)
	first.requireStatus(http.StatusOK)
	second.requireStatus(http.StatusOK)
}

func TestServeRejectsLargeHeaders(t *testing.T) {
	dial := startServer(t, baseLimits, handleOK)
	buildPaddedRequest := func(size int) string {
		return "GET / HTTP/1.1\r\nHost: a\r\nA: " + strings.Repeat("a", size) + "\r\n\r\n"
	}
	dial(buildPaddedRequest(8 << 10)).requireStatus(http.StatusOK)
	dial(buildPaddedRequest(12 << 10)).requireStatus(http.StatusRequestHeaderFieldsTooLarge)
}

func TestServeClosesSlowAndIdleConnections(t *testing.T) {
	slow, idle := baseLimits, baseLimits
	slow.RequestTimeout, idle.IdleTimeout = shortTimeout, shortTimeout
	startServer(t, slow, handleOK)("GET / HT").requireClosed()
	startServer(t, slow, handleOK)("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf").requireClosed()
	startServer(t, idle, handleOK)(getRequest).requireStatus(http.StatusOK).requireClosed()
}

func TestServeTimesOutStalledClient(t *testing.T) {
	handlerErr := make(chan error, 1)
	writeUntilError := func(w http.ResponseWriter, _ *http.Request) {
		var err error
		for block := make([]byte, 1<<20); err == nil; {
			_, err = w.Write(block)
		}
		handlerErr <- err
	}
	drainBody := func(_ http.ResponseWriter, r *http.Request) {
		_, err := io.Copy(io.Discard, r.Body)
		handlerErr <- err
	}
	reply, stall := baseLimits, baseLimits
	reply.ResponseTimeout, stall.StallTimeout = shortTimeout, shortTimeout
	for name, start := range map[string]func(){
		"reply":    func() { startServer(t, reply, writeUntilError)(getRequest) },
		"download": func() { startServer(t, stall, stall.WrapTransfer(writeUntilError))(getRequest) },
		"upload": func() {
			startServer(t, stall, stall.WrapTransfer(drainBody))("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf")
		},
	} {
		start()
		select {
		case err := <-handlerErr:
			if !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("the %s ended with %v", name, err)
			}
		case <-time.After(testTimeout):
			t.Fatalf("the %s did not time out", name)
		}
	}
}

// The clock of a real connection cannot be faked, so this test sleeps past each timeout.
func TestTransferIgnoresRequestAndResponseTimeouts(t *testing.T) {
	limits := baseLimits
	limits.RequestTimeout, limits.ResponseTimeout, limits.StallTimeout = 2*time.Second, shortTimeout, 4*time.Second
	dial := startServer(t, limits, limits.WrapTransfer(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		time.Sleep(limits.StallTimeout + shortTimeout)
		if err = errors.Join(err, r.Context().Err()); err != nil || string(body) != "ab" {
			http.Error(w, fmt.Sprintf("%q, %v", body, err), http.StatusConflict)
		}
	}))
	upload := dial("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\na")
	time.Sleep(limits.RequestTimeout + shortTimeout)
	upload.sendText("b").requireStatus(http.StatusOK)
}
