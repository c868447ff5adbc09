package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/datadir"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/internal/plan/backups"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/reason"
)

const (
	maxStageRequestBytes = 64 << 10
	// A backup before a recovery gets recoveryBackupTimeout, plus a second for each slowStoreBytes. Then the recovery
	// continues without it.
	recoveryBackupTimeout = 2 * time.Second
	slowStoreBytes        = 10 << 20
)

var tokenPattern = regexp.MustCompile(`^[a-z0-9]{20}$`)

func (a *agent) serveRecoveryCandidates(w http.ResponseWriter, _ *http.Request) {
	report, listed := a.published.Load().report, []cluster.RecoveryCandidate{}
	for _, c := range a.DataDir.ListCandidates(report.State) {
		// The database of a running etcd is locked, so its alarms come from the report.
		c.HasCorruptAlarm = c.HasCorruptAlarm || (c.QuarantinePath == "" && report.Maintenance.HasCorruptAlarm)
		listed = append(listed, c.RecoveryCandidate)
	}
	_ = json.NewEncoder(w).Encode(listed) // fails only if the caller has disconnected
}

// serveStage takes as long as the data needs, and ends when the caller disconnects.
func (a *agent) serveStage(w http.ResponseWriter, r *http.Request) {
	var request cluster.StageRequest
	head := json.NewDecoder(io.LimitReader(r.Body, maxStageRequestBytes))
	if head.Decode(&request) != nil || !tokenPattern.MatchString(request.Change.Next.Token) || !slices.Contains(request.Change.Next.ListImageSlots(), request.Slot) {
		http.Error(w, "not a valid request to stage a restore image", http.StatusBadRequest)
		return
	}
	upload := io.MultiReader(head.Buffered(), r.Body)
	if request.Change.Source != cluster.SourceBackup || request.Backup != "" || request.CopyFrom.IsValid() {
		// The server detects a disconnect only once the body has been read to its end.
		_, _ = io.Copy(io.Discard, upload)
	}
	image, err := a.stageImage(r.Context(), request, upload)
	if errors.Is(err, backup.ErrTooLarge) {
		err = messages.AsError(reason.DatabaseTooLarge.New())
	}
	if err != nil {
		a.Log.Warn("Cannot stage the data for a new generation", "error", err)
		// A caller that is still sending would see only a broken connection.
		_, _ = io.Copy(io.Discard, upload)
		api.WriteRejection(w, err)
		return
	}
	a.Log.Info("Staged the data for a new generation", "revision", image.Revision, "source", request.Change.Source)
	a.wakeUp.send()
	_ = json.NewEncoder(w).Encode(image) // fails only if the caller has disconnected
}

// confirmPrepared asks the Node whether change is still prepared. An image for any other Change could replace the
// image of one that is about to commit.
func (a *agent) confirmPrepared(ctx context.Context, change cluster.Change) error {
	err := a.submitRequest(ctx, cluster.AdminRequest{Kind: cluster.RequestRenew, Change: &change})
	if api.FailureReason(err).Has(reason.TakeoverPending) {
		return nil
	}
	return err
}

func (a *agent) stageImage(ctx context.Context, request cluster.StageRequest, upload io.Reader) (cluster.RestoreImage, error) {
	return a.stagingArea.Stage(func(scratch string, target etcd.DataDir) (cluster.RestoreImage, error) {
		image := cluster.RestoreImage{Token: request.Change.Next.Token, Slot: request.Slot}
		err := a.confirmPrepared(ctx, request.Change)
		if err != nil {
			return image, err
		}
		spec := etcd.ImageSpec{Naming: a.Config.Naming, Record: request.Change.Next, Slot: request.Slot}
		if request.CopyFrom.IsValid() {
			image.Revision, err = a.copyImage(ctx, request, filepath.Join(scratch, "db"), target, spec)
		} else {
			image.Revision, err = a.buildImage(ctx, request, upload, scratch, target, spec)
		}
		if err != nil {
			return image, err
		}
		image.DatabaseBytes = target.ReadDatabaseSize()
		return image, a.confirmPrepared(ctx, request.Change)
	})
}

// buildImage creates target from the Source of the Change, and returns the source's revision.
func (a *agent) buildImage(ctx context.Context, request cluster.StageRequest, upload io.Reader, scratch string, target etcd.DataDir, spec etcd.ImageSpec) (int64, error) {
	binary, dbPath := a.published.Load().binary, filepath.Join(scratch, "db")
	var err error
	switch request.Change.Source {
	case cluster.SourceEmpty:
		err = etcd.CreateEmptyDatabase(binary, dbPath)
	case cluster.SourceBackup:
		err = a.unpackBackup(ctx, request, upload, dbPath)
	case cluster.SourceLocalData:
		dbPath, err = a.replayWAL(ctx, binary, request, scratch)
	default:
		err = fmt.Errorf("unknown source %q", request.Change.Source)
	}
	if err != nil {
		return 0, err
	}
	return etcd.CreateRestoreImage(ctx, binary, dbPath, target, spec, request.MinRevision)
}

func (a *agent) unpackBackup(ctx context.Context, request cluster.StageRequest, source io.Reader, dbPath string) error {
	if request.Backup != "" {
		stored, err := a.openBackup(ctx, request.Backup)
		if err != nil {
			return err
		}
		defer stored.Close()
		source = stored
	}
	_, err := backup.UnpackWithLimit(ctx, source, request.Identities, dbPath, request.MaxDatabaseBytes)
	return err
}

// copyImage creates target from the image of the agent request.CopyFrom, and returns that image's Revision.
func (a *agent) copyImage(ctx context.Context, request cluster.StageRequest, dbPath string, target etcd.DataDir, spec etcd.ImageSpec) (int64, error) {
	client := api.NewClient(a.PeerTLS)
	defer client.Close()
	content, revision, err := client.ReadImage(ctx, request.CopyFrom.String(), spec.Record.Token)
	if err != nil {
		return 0, fmt.Errorf("cannot copy the data from %s: %w", request.CopyFrom.Addr(), err)
	}
	defer content.Close()
	if _, err := backup.UnpackWithLimit(ctx, content, "", dbPath, request.MaxDatabaseBytes); err != nil {
		return 0, err
	}
	return revision, etcd.CreateImageFromCopy(a.published.Load().binary, dbPath, target, spec)
}

func (a *agent) serveImage(w http.ResponseWriter, r *http.Request) {
	if !a.hasRole(r, pki.RoleAgent) {
		http.Error(w, "only an agent's certificate may read a restore image", http.StatusForbidden)
		return
	}
	image, dbPath, err := a.stagingArea.Find(r.PathValue("token"))
	if err != nil {
		api.WriteRejection(w, err)
		return
	}
	w.Header().Set(api.RevisionHeader, strconv.FormatInt(image.Revision, 10))
	if etcd.WriteSnapshotFromFile(dbPath, w) != nil {
		panic(http.ErrAbortHandler) // so that the caller sees a broken transfer
	}
}

// replayWAL replays the log of request.Candidate on a copy of its database, and returns the path of that copy.
func (a *agent) replayWAL(ctx context.Context, binary etcd.Binary, request cluster.StageRequest, scratch string) (string, error) {
	report := a.published.Load().report
	candidates := a.DataDir.ListCandidates(report.State)
	index := slices.IndexFunc(candidates, func(c datadir.Candidate) bool {
		return c.Member == request.Candidate.Member && c.QuarantinePath == request.Candidate.QuarantinePath
	})
	if index < 0 || report.Etcd.State != cluster.EtcdStopped {
		return "", errors.New("the chosen data is missing, or its etcd still runs")
	}
	chosen := candidates[index]
	dbPath, err := etcd.ReplayWAL(ctx, binary, chosen.Etcd, scratch)
	if err != nil {
		return "", fmt.Errorf("%w; if that cannot be repaired, choose other data with --from, or run `quorate restore latest`", err)
	}
	if a.Config.Backup != nil && backups.MayBackUpRecovered(request.Change, chosen.Record) {
		// A failed backup never stops a recovery.
		ctx, cancel := context.WithTimeout(ctx, recoveryBackupTimeout+time.Duration(chosen.DatabaseBytes/slowStoreBytes)*time.Second)
		defer cancel()
		if _, err := a.backUpDatabase(ctx, dbPath, chosen.Record); err != nil {
			a.Log.Warn("The recovery continues without a backup", "error", err)
		}
	}
	return dbPath, nil
}
