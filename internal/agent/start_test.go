package agent

import (
	"context"
	"log/slog"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/host"
)

// A failure would be taken for a bad setting, with exit status 2.
func TestSignalDuringChecksIsCleanStop(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	stop()
	if err := Run(ctx, host.Config{DataDir: t.TempDir(), EtcdBinary: "/bin/true"}, slog.New(slog.DiscardHandler)); err != nil {
		t.Error(err)
	}
}

// systemd kills a service that has not said so after 90 s.
func TestAgentNotifiesSystemdWhileAwaitingMount(t *testing.T) {
	t.Chdir(t.TempDir()) // a socket's path must be short
	systemd, err := new(net.ListenConfig).ListenPacket(t.Context(), "unixgram", "notify")
	if err != nil {
		t.Fatal(err)
	}
	defer systemd.Close()
	t.Setenv("NOTIFY_SOCKET", "notify")
	ctx, stop := context.WithCancel(t.Context())
	config, ended := host.Config{DataDir: filepath.Join(t.TempDir(), "volume"), RequireMount: true}, make(chan error)
	go func() { ended <- Run(ctx, config, slog.New(slog.DiscardHandler)) }()

	message := make([]byte, 200)
	_ = systemd.SetReadDeadline(time.Now().Add(time.Minute))
	if n, _, err := systemd.ReadFrom(message); !strings.HasPrefix(string(message[:n]), "READY=1\nSTATUS=Waiting until the data directory") {
		t.Errorf("systemd received %q, %v", message[:n], err)
	}
	stop()
	if err := <-ended; err != nil {
		t.Error(err)
	}
}
