package gateway

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate-io/quorate/srv"
	"github.com/quorate-io/quorate/test/lab"
)

func TestGatewayRelaysWhileLogOutputBlocked(t *testing.T) {
	t.Parallel()
	trusted := x509.NewCertPool()
	config := &tls.Config{RootCAs: trusted, NextProtos: []string{"h2"}}
	endpoints, _ := srv.Parse(startFakeMember(t, &tls.Config{Certificates: newSelfSignedCert(t, trusted, time.Hour)}))
	log := &logBuffer{}
	g, err := Listen(t.Context(), "127.0.0.1:0", Config{
		Endpoints: endpoints, TLS: func() (*tls.Config, error) { return config, nil }, Log: slog.New(slog.NewTextHandler(log, nil)),
	})
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	log.mu.Lock()
	unblockLog := sync.OnceFunc(log.mu.Unlock)
	defer unblockLog()
	serving.Go(func() { g.Serve(t.Context()) })

	lab.WaitUntil(t, "a TLS handshake through the gateway", func() error {
		dialer := tls.Dialer{Config: config, NetDialer: &net.Dialer{Timeout: 5 * time.Second}}
		conn, err := dialer.DialContext(t.Context(), "tcp", g.Addr().String())
		if err != nil {
			return err
		}
		return conn.Close()
	})
	unblockLog()
	log.waitForText(t, "member is serving")
}

func TestLogQueueCountsDroppedRecords(t *testing.T) {
	log := &logBuffer{}
	queue := newLogQueue(slog.NewTextHandler(log, nil))
	logger := queue.newLogger().With("key", "value")
	for range logQueueSize + 3 {
		logger.Info("queued")
	}
	queue.startWriter()()
	log.waitForText(t, "count=3")
	log.mu.Lock()
	defer log.mu.Unlock()
	if got := strings.Count(log.text.String(), "msg=queued key=value"); got != logQueueSize {
		t.Errorf("%d records were written, want %d", got, logQueueSize)
	}
}
