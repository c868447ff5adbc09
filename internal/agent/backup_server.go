package agent

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/netlimit"
)

// routeBackups lets an operator use the store without credentials of their own.
func (a *agent) routeBackups(mux *http.ServeMux) {
	route := func(pattern string, serve func(http.ResponseWriter, *http.Request) error) {
		mux.HandleFunc(pattern, a.requireAdmin(netlimit.DefaultHTTP.WrapTransfer(func(w http.ResponseWriter, r *http.Request) {
			err := errNoStore
			if a.Config.Backup != nil {
				err = serve(w, r)
			}
			if err != nil {
				api.WriteRejection(w, err)
			}
		})))
	}
	route("POST "+api.BackupsPath, func(w http.ResponseWriter, r *http.Request) error {
		taken, err := a.backUpNow(r.Context(), cluster.BackupManual)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(taken)
	})
	route("GET "+api.BackupsPath, func(w http.ResponseWriter, r *http.Request) error {
		stored, err := a.Store().List(r.Context())
		if err != nil && !errors.Is(err, backup.ErrMissing) {
			return err
		}
		return json.NewEncoder(w).Encode(stored)
	})
	route("GET "+api.BackupsPath+"/{name...}", a.serveBackup)
}

func (a *agent) serveBackup(w http.ResponseWriter, r *http.Request) error {
	content, err := a.openBackup(r.Context(), r.PathValue("name"))
	if err != nil {
		return err
	}
	defer content.Close()
	if _, err := io.Copy(w, content); err != nil {
		panic(http.ErrAbortHandler) // so that the caller sees a broken transfer, not a short backup
	}
	return nil
}

// openBackup opens a backup of this cluster, or of another if the Node allows that.
func (a *agent) openBackup(ctx context.Context, name string) (io.ReadCloser, error) {
	switch {
	case a.Config.Backup == nil:
		return nil, errNoStore
	case !a.Store().HasClusterPrefix(name) && !a.published.Load().backupAccess.MayReadOtherClusters:
		return nil, errors.New("that is not the name of one of this cluster's backups: see `quorate backup list`, or give --backup to read the store itself")
	}
	return a.Store().Read(ctx, name)
}
