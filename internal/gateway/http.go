package gateway

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/quorate-io/quorate/internal/sanitize"
)

// Handler serves /metrics, /livez and /readyz.
func (g *Gateway) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(g.metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) {
		g.withLock(func(time.Time) {}) // This blocks if the gateway is deadlocked.
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if reason := g.describeNotReady(); reason != "" {
			http.Error(w, reason, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

func (g *Gateway) describeNotReady() (reason string) {
	g.withLock(func(now time.Time) {
		switch {
		case g.closing:
			reason = "stopping"
		case g.openCount >= g.config.MaxConnections:
			reason = fmt.Sprintf("at the limit of %d connections", g.config.MaxConnections)
		case !g.discoveryDone || len(g.listCandidates(now)) == 0:
			reason = sanitize.Lines(strings.Join(g.listReadinessBlockers(now), "\n"))
		}
	})
	return reason
}

// listReadinessBlockers returns every known reason why no member can accept clients.
func (g *Gateway) listReadinessBlockers(now time.Time) []string {
	var lines []string
	for _, kind := range []noticeKind{noticeDNS, noticeSelf, noticeClusters} {
		if cause := g.notices[kind]; cause != "" {
			lines = append(lines, string(kind)+": "+cause)
		}
	}
	for _, addr := range slices.SortedFunc(maps.Keys(g.members), netip.AddrPort.Compare) {
		m := g.members[addr]
		line := fmt.Sprintf("%s is %s", addr, g.computeState(m, now))
		if m.lastErr != nil {
			line += ": " + m.lastErr.Error()
		}
		lines = append(lines, line)
	}
	return append([]string{"no member can take clients"}, lines...)
}
