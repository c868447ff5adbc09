package operator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/quorate-io/quorate/internal/netlimit"
)

// startHTTPServers serves health probes and metrics until ctx is canceled. It replaces the servers of
// controller-runtime, which have no connection limit.
func startHTTPServers(ctx context.Context, config Config) error {
	healthHandler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") })
	return errors.Join(
		serveHandler(ctx, config.HealthListen, "/healthz", healthHandler),
		serveHandler(ctx, config.MetricsListen, "/metrics", promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{})),
	)
}

func serveHandler(ctx context.Context, address, path string, handler http.Handler) error {
	if address == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("cannot serve %s: %w", path, err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET "+path, handler)
	go netlimit.DefaultHTTP.Serve(ctx, mux, nil, slog.Default(), listener)
	return nil
}
