package agent

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"time"

	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/netlimit"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/reason"
)

const maxRequestBytes = 4 << 10

const loopBlockedMessage = "the agent's loop is stuck, perhaps on its disk"

type pendingRequest struct {
	cluster.AdminRequest
	// reply gets the rejection, or the zero Reason.
	reply chan reason.Reason
}

func (a *agent) serveAPI(ctx context.Context) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+api.ReportPath, a.serveReport)
	mux.HandleFunc("POST "+api.AdminRequestPath, a.requireAdmin(a.serveAdminRequest))
	mux.HandleFunc("GET "+api.RecoveryCandidatesPath, a.requireAdmin(netlimit.DefaultHTTP.WrapTransfer(a.serveRecoveryCandidates)))
	mux.HandleFunc("GET "+api.ImagePath+"{token}", netlimit.DefaultHTTP.WrapTransfer(a.serveImage))
	mux.HandleFunc("POST "+api.StagePath, a.requireAdmin(netlimit.DefaultHTTP.WrapTransfer(a.serveStage)))
	a.routeBackups(mux)
	var config *tls.Config
	if a.Certificates != nil {
		config = a.Certificates.AgentServerConfig()
	}
	netlimit.DefaultHTTP.Serve(ctx, http.NewCrossOriginProtection().Handler(mux), config, a.Log, a.APIListeners...)
}

// hasRole is true of everyone in a cluster without TLS.
func (a *agent) hasRole(r *http.Request, role pki.Role) bool {
	return a.Certificates == nil || a.Certificates.RoleOf(*r.TLS) == role
}

func (a *agent) serveReport(w http.ResponseWriter, r *http.Request) {
	caller, err := netip.ParseAddrPort(r.Header.Get(api.CallerHeader))
	if err == nil && a.hasRole(r, pki.RoleAgent) && r.Header.Get(api.ClusterHeader) == a.Config.Naming.RecordName() {
		a.reports.recordCaller(caller, r.Header.Get(api.DigestHeader))
	}
	if a.Certificates != nil && a.hasRole(r, pki.RoleNone) {
		// Its CA was removed after it connected, so it must repeat the TLS handshake.
		w.Header().Set("Connection", "close")
	}
	latest := a.published.Load()
	if latest.isBlocked() {
		http.Error(w, loopBlockedMessage, http.StatusServiceUnavailable)
		return
	}
	report := latest.report
	if !caller.IsValid() {
		report = latest.withLatestIndexes(r.Context())
	}
	w.Header().Set(api.DigestHeader, latest.digest)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(report) // fails only if the caller has gone
}

func (a *agent) requireAdmin(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !a.hasRole(r, pki.RoleAdmin) {
			http.Error(w, "only an admin certificate may send requests or use the backups: use client.crt from `quorate init`", http.StatusForbidden)
			return
		}
		serve(w, r)
	}
}

func (a *agent) serveAdminRequest(w http.ResponseWriter, r *http.Request) {
	var request cluster.AdminRequest
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes)).Decode(&request); err != nil {
		http.Error(w, "not an admin request: "+err.Error(), http.StatusBadRequest)
		return
	}
	switch err := a.submitRequest(r.Context(), request); {
	case errors.Is(err, errLoopBlocked):
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	case err != nil:
		api.WriteRejection(w, err)
	}
}

var errLoopBlocked = errors.New(loopBlockedMessage)

// submitRequest passes request to the loop, and returns its rejection. Any goroutine but the loop's may call it.
func (a *agent) submitRequest(ctx context.Context, request cluster.AdminRequest) error {
	pending := pendingRequest{AdminRequest: request, reply: make(chan reason.Reason, 1)}
	select {
	case a.requests <- pending:
	case <-time.After(loopTimeout):
		return errLoopBlocked
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case rejection := <-pending.reply:
		return messages.AsError(rejection)
	case <-ctx.Done():
		return ctx.Err()
	}
}
