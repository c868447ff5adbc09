package agent

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/prometheus/common/expfmt"

	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/netlimit"
)

const proxyTimeout = 5 * time.Second

// serveHealth answers probes and scrapes, in plain HTTP, for the agent and its etcd together.
func (a *agent) serveHealth(ctx context.Context) {
	client := api.NewHTTPClient(a.EtcdTLS)
	client.Timeout = proxyTimeout
	defer client.CloseIdleConnections()
	// requestEtcd is nil unless etcd answers.
	requestEtcd := func(r *http.Request) *http.Response {
		if a.published.Load().report.Etcd.State != cluster.EtcdServing {
			return nil
		}
		reply, _ := a.Get(r.Context(), client, a.Machine.Agent.Addr(), a.Config.Naming.ClientPort, r.URL.RequestURI())
		return reply
	}
	proxy := func(w http.ResponseWriter, r *http.Request) {
		report := a.published.Load().report
		reply := requestEtcd(r)
		if reply != nil {
			defer reply.Body.Close()
		}
		if reply == nil || report.Stopping {
			http.Error(w, report.Reason, http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", reply.Header.Get("Content-Type"))
		w.WriteHeader(reply.StatusCode)
		_, _ = io.Copy(w, reply.Body)
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /readyz", proxy)
	mux.HandleFunc("GET /health", proxy)
	// Liveness is the agent's alone, so that nothing kills a member for loading or for lack of quorum.
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) {
		if a.published.Load().isBlocked() {
			http.Error(w, loopBlockedMessage, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", string(expfmt.NewFormat(expfmt.TypeTextPlain)))
		a.metrics.write(w)
		if reply := requestEtcd(r); reply != nil {
			defer reply.Body.Close()
			// A truncated page from etcd would make the agent's metrics unparsable too.
			if page, err := io.ReadAll(reply.Body); err == nil && reply.StatusCode == http.StatusOK {
				_, _ = w.Write(page)
			}
		}
	})
	netlimit.DefaultHTTP.Serve(ctx, mux, nil, a.Log, a.HealthListeners...)
}
