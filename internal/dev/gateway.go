package dev

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/quorate-io/quorate/internal/gateway"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/srv"
)

// openGateway binds listen and writes the gateway's URL to the env file. serve then runs the gateway until its context
// is canceled.
func openGateway(ctx context.Context, h *workDir, listen netip.AddrPort) (serve func(context.Context), err error) {
	endpoints, err := srv.Parse(h.endpoints()...)
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(filepath.Join(h.dir, "gateway.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	// Only the agents can resolve the host names that the members advertise.
	g, err := gateway.Listen(ctx, listen.String(), gateway.Config{
		Endpoints: endpoints, OnlyEndpoints: true, TLS: pki.AdminFiles(h.pkiPath()).Load, Log: slog.New(slog.NewTextHandler(log, nil)),
	})
	if err != nil {
		_ = log.Close()
		return nil, fmt.Errorf("%w: if etcd or another `quorate dev` is using the port, choose another one, as in --listen 127.0.0.1:12379", err)
	}
	h.gatewayURL = "https://" + g.Addr().String()
	if err := h.writeEnvironment(); err != nil {
		g.Close()
		_ = log.Close()
		return nil, err
	}
	return func(ctx context.Context) {
		defer log.Close()
		g.Serve(ctx)
	}, nil
}
