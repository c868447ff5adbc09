package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"time"

	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/messages"
)

const catchUpTimeout = 10 * time.Second

var errNoStore = errors.New("the agents have no --backup, so there is nowhere to keep one")

func (a *agent) listBackups(ctx context.Context) plan.BackupsListed {
	result := plan.BackupsListed{Began: time.Now()}
	stored, err := a.Store().List(ctx)
	if result.Stored, result.IsMissing = stored, errors.Is(err, backup.ErrMissing); err == nil || result.IsMissing {
		return result
	}
	if a.published.Load().report.Backups.ListError == "" && ctx.Err() == nil {
		a.Log.Warn("The backup store fails; a running cluster does not need it", "error", err)
	}
	result.Failure = err.Error()
	return result
}

// backUpNow takes a backup from the best source, which need not be this machine's member.
// Any goroutine may call it once the loop has published a report.
func (a *agent) backUpNow(ctx context.Context, why cluster.BackupReason) (cluster.Backup, error) {
	access := a.published.Load().backupAccess
	if access.Source == nil {
		return cluster.Backup{}, messages.AsError(access.SourceBlocker)
	}
	return a.backUpFrom(ctx, access.Source, why)
}

func (a *agent) backUpFrom(ctx context.Context, source *cluster.Report, why cluster.BackupReason) (cluster.Backup, error) {
	return a.runBackup(ctx, a.Config.Backups.Keep, func() (cluster.Backup, error) {
		// The snapshot has its own connection, so that it delays no other call.
		client, err := a.Dial(source.Machine.Agent.Addr())
		if err != nil {
			return cluster.Backup{}, err
		}
		defer client.Close()
		record := source.State.ClusterState.Record
		catchUpCtx, cancel := context.WithTimeout(ctx, catchUpTimeout)
		defer cancel()
		revision, err := client.WaitForCatchUp(catchUpCtx, record.ClusterID)
		if err != nil {
			return cluster.Backup{}, fmt.Errorf("cannot tell that %s has the latest data: %w", a.Config.Naming.SlotName(source.State.Assignment.Slot), err)
		}
		return a.Store().Write(ctx, newBackup(record, revision, why), a.Config.Backups.Recipients, client.WriteSnapshot)
	})
}

// backUpDatabase stores a recovered database as a backup of the cluster of record. It prunes nothing, because the
// recovery may yet be refused in favor of a backup with later data.
func (a *agent) backUpDatabase(ctx context.Context, path string, record cluster.Record) (cluster.Backup, error) {
	return a.runBackup(ctx, nil, func() (cluster.Backup, error) {
		db, err := etcd.InspectDatabase(path)
		if err != nil {
			return cluster.Backup{}, err
		}
		return a.Store().Write(ctx, newBackup(record, db.Revision, cluster.BackupRecovery), a.Config.Backups.Recipients,
			func(_ context.Context, w io.Writer) error { return etcd.WriteSnapshotFromFile(path, w) })
	})
}

func newBackup(record cluster.Record, revision int64, why cluster.BackupReason) cluster.Backup {
	return cluster.Backup{TakenAt: time.Now(), Generation: record.Generation, Lineage: record.Lineage, ClusterID: record.ClusterID, Revision: revision, Reason: why}
}

// runBackup calls write, prunes under retention unless that is nil, and queues the events. A failure to prune is
// reported, but is not returned.
func (a *agent) runBackup(ctx context.Context, retention *backup.Retention, write func() (cluster.Backup, error)) (cluster.Backup, error) {
	if a.Config.Backup == nil {
		return cluster.Backup{}, errNoStore
	}
	if blocker := messages.AsError(a.published.Load().backupAccess.WriteBlocker); blocker != nil {
		write = func() (cluster.Backup, error) { return cluster.Backup{}, blocker }
	}
	select {
	case a.backupSemaphore <- struct{}{}:
		defer func() { <-a.backupSemaphore }()
	case <-ctx.Done():
		return cluster.Backup{}, ctx.Err()
	}
	// An idle agent seldom collects garbage, and would keep the buffers for minutes.
	defer debug.FreeOSMemory()
	a.queueEvent(plan.BackupStarted{})
	taken, err := write()
	switch {
	case err != nil && ctx.Err() != nil:
		a.queueEvent(plan.BackupCanceled{})
		return taken, ctx.Err()
	case err != nil:
		a.Log.Warn("A backup failed", "error", err)
		a.queueEvent(plan.BackupEnded{Failure: err.Error()})
		return taken, err
	}
	a.Log.Info("Took a backup", "name", taken.Name, "bytes", taken.Bytes, "took", time.Since(taken.TakenAt).Round(time.Millisecond))
	var pruneErr error
	if retention != nil {
		if pruneErr = a.Store().Prune(ctx, *retention, taken); pruneErr != nil {
			a.Log.Warn("Old backups were not deleted", "error", pruneErr)
		}
	}
	a.queueEvent(plan.BackupEnded{Taken: &taken, Failure: errorText(pruneErr)})
	return taken, nil
}
