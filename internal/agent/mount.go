package agent

import (
	"context"
	"log/slog"
	"time"

	"github.com/quorate-io/quorate/internal/host"
)

// awaitMount runs before the agent serves, so that a late mount never looks like data loss. It returns false if ctx ended first.
func awaitMount(ctx context.Context, config host.Config, log *slog.Logger) bool {
	if host.CheckMounted(config) == nil {
		return true
	}
	const status = "Waiting until the data directory is a mount point, as --require-mount asks"
	log.Warn(status, "directory", config.DataDir)
	defer startWatchdogKeepAlive(status)()
	for host.CheckMounted(config) != nil {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(100 * time.Millisecond):
		}
	}
	return true
}
