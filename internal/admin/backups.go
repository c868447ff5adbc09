package admin

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/backups"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/internal/recovery"
)

// BackupStatus is how the backups of a cluster with --backup are going.
type BackupStatus struct {
	// Last is nil until this generation has one.
	Last  *cluster.Backup `json:"last"`
	Stale bool            `json:"stale"`
	Error string          `json:"error,omitempty"`
}

// getBackupStatus is nil without --backup, and for an isolated cluster. It has no part in Healthy, so that a failing
// store blocks no operation.
func (s ReportSet) getBackupStatus() *BackupStatus {
	if s.AuthoritativeReport().State.IsIsolated() {
		return nil
	}
	var status *BackupStatus
	for _, r := range s.listBackupAgents() {
		if status == nil {
			status = &BackupStatus{Last: r.Backups.Last, Stale: r.Backups.Stale}
		}
		if last := r.Backups.Last; last != nil && (status.Last == nil || last.TakenAt.After(status.Last.TakenAt)) {
			status.Last, status.Stale = last, r.Backups.Stale
		}
		if problem := r.Backups.Problem(); problem != "" && status.Error == "" {
			status.Error = fmt.Sprintf("%s %s", r.Machine, problem)
		}
	}
	return status
}

func (b BackupStatus) describe() string {
	text := "none yet"
	if b.Last != nil {
		secrecy := "not encrypted"
		if b.Last.Encrypted {
			secrecy = "encrypted"
		}
		text = fmt.Sprintf("the last is from %s (%s, %s)", formatTime(b.Last.TakenAt), humanize.IBytes(uint64(b.Last.Bytes)), secrecy)
	}
	if b.Stale {
		text = "STALE: " + text
	}
	if b.Error != "" {
		text += "; FAILING: " + b.Error
	}
	return "Backups: " + text
}

// listBackupWarnings is about backups that outrank this cluster's, as after a restore that could not see the store.
func (s ReportSet) listBackupWarnings() []string {
	latest, clusterState := s.Reports.LatestBackup(), s.clusterState()
	if latest == nil || clusterState == nil || clusterState.Record.Isolated || s.AuthoritativeReport().Backups.Last == nil || latest.ClusterID == clusterState.Record.ClusterID {
		return nil
	}
	return []string{fmt.Sprintf("`quorate restore latest` would take %s, which is not of this cluster: move cluster %s's backups out of the store", latest.Name, latest.ClusterID)}
}

// listBackupAgents are the agents with --backup that are in the authoritative report's cluster, or like it in none.
func (s ReportSet) listBackupAgents() cluster.Reports {
	identity := s.AuthoritativeReport().State.Identity()
	return s.Reports.Filter(func(r *cluster.Report) bool {
		return r.Settings.BacksUp && (r.State.Identity().Is(identity) || (identity.IsZero() && r.State.Identity().IsZero()))
	})
}

var errNoStore = messages.AsError(reason.NoStore.New())

// BackUp takes a backup now. If one agent cannot, the next tries.
func (c *Client) BackUp(ctx context.Context, s ReportSet) (cluster.Backup, error) {
	if len(s.listBackupAgents()) == 0 {
		return cluster.Backup{}, errNoStore
	}
	sources, err := c.waitForBackupSources(ctx, s)
	if err != nil {
		return cluster.Backup{}, err
	}
	var failures []string
	for _, r := range sources {
		taken, err := c.api.BackUp(ctx, r.Machine.Agent.String())
		if err == nil || ctx.Err() != nil {
			return taken, ctx.Err()
		}
		if failure := err.Error(); !slices.Contains(failures, failure) {
			failures = append(failures, failure)
		}
	}
	return cluster.Backup{}, fmt.Errorf("no backup was taken: %s", strings.Join(failures, "; "))
}

// waitForBackupSources waits up to planTimeout for a new leader to confirm that the cluster owns the store.
func (c *Client) waitForBackupSources(ctx context.Context, s ReportSet) (cluster.Reports, error) {
	for deadline := time.Now().Add(planTimeout); ; {
		// The leader's report is needed even if its agent has no --backup.
		sources, blocker := backups.SelectSources(s.Reports.InCluster(s.AuthoritativeReport().State.Identity()))
		if sources = sources.Filter(func(r *cluster.Report) bool { return r.Settings.BacksUp }); len(sources) > 0 {
			return sources, nil
		}
		if !blocker.Has(reason.CheckingStoreOwner) || time.Now().After(deadline) || !sleepContext(ctx, pollInterval) {
			return nil, messages.AsError(reason.First(blocker, reason.NoBackupSource.New()))
		}
		var err error
		if s, err = c.CollectClusterReports(ctx, s.clusterID); err != nil {
			return nil, err
		}
	}
}

// AgentStore is the backup store as one agent sees it.
type AgentStore struct {
	api  *api.Client
	addr string
}

// Store goes through the agent that knows the latest backup, of those that can list the store.
func (c *Client) Store(s ReportSet) (AgentStore, error) {
	best := s.Reports.Best(func(r *cluster.Report) []int { return recovery.RankStoreAccess(r, s.Reports.LatestBackup()) })
	if !best.Settings.BacksUp {
		return AgentStore{}, errNoStore
	}
	return AgentStore{c.api, best.Machine.Agent.String()}, nil
}

// List gives the cluster's backups, oldest first.
func (s AgentStore) List(ctx context.Context) ([]cluster.Backup, error) {
	return s.api.ListBackups(ctx, s.addr)
}

// Read gives a backup as it is stored.
func (s AgentStore) Read(ctx context.Context, name string) (io.ReadCloser, error) {
	return s.api.ReadBackup(ctx, s.addr, name)
}

// listEncryptionWarnings names the agents that missed --backup-recipients. Nothing else shows it until one of them takes a backup.
func (s ReportSet) listEncryptionWarnings() (warnings []string) {
	if !slices.ContainsFunc(s.Reports, func(r *cluster.Report) bool { return r.Settings.Encrypts }) {
		return nil
	}
	for _, r := range s.Reports {
		if r.Settings.BacksUp && !r.Settings.Encrypts {
			warnings = append(warnings, fmt.Sprintf("%s takes no backups, as they would not be encrypted: give its agent the others' --backup-recipients", r.Machine))
		}
	}
	return warnings
}
