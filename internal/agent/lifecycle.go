package agent

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/host"
)

const (
	noticeInterval = time.Second
	// terminationTimeout bounds the release of a volume, and the call to the platform. The platform terminates the machine anyway.
	terminationTimeout = time.Minute
)

// lifecycle is a machine's state on a platform, from claiming a volume to its termination.
type lifecycle struct {
	config host.Config
	log    *slog.Logger
	// terminateBy is nil until there is notice.
	terminateBy atomic.Pointer[time.Time]
}

func runOnPlatform(ctx context.Context, config host.Config, log *slog.Logger) error {
	l := &lifecycle{config: config, log: log}
	// runningCtx ends with ctx, or when there is notice.
	runningCtx, onNotice := context.WithCancel(ctx)
	defer onNotice()
	l.fetchTerminationNotice(ctx)
	go l.watchTerminationNotice(ctx, onNotice)

	for preferred := cluster.VolumeID(""); ; {
		volume, err := l.claim(runningCtx, preferred)
		if err != nil && runningCtx.Err() == nil {
			return fmt.Errorf("--volumes: %w", err)
		} else if err != nil {
			break
		}
		a := newAgent(config, log)
		a.Placement.Volume, a.terminateBy = volume, &l.terminateBy
		if preferred, err = a.startAndRun(ctx); err != nil && ctx.Err() == nil {
			return err
		} else if preferred == "" {
			break
		}
		if err := l.release(ctx); err != nil {
			return fmt.Errorf("--volumes: %w", err)
		}
	}
	// A platform may shut the machine down as it gives notice. A plain stop keeps the volume, so that a restart needs no API.
	if l.fetchTerminationNotice(context.WithoutCancel(ctx)); l.terminateBy.Load() != nil {
		l.leave(ctx)
	}
	return nil
}

func (l *lifecycle) claim(ctx context.Context, preferred cluster.VolumeID) (cluster.VolumeID, error) {
	if l.config.Volumes == nil {
		return "", nil
	}
	defer startWatchdogKeepAlive("Claiming a volume")()
	return l.config.Volumes.Claim(ctx, l.config.DataDir, preferred, l.log)
}

func (l *lifecycle) release(ctx context.Context) error {
	if l.config.Volumes == nil {
		return nil
	}
	defer startWatchdogKeepAlive("Releasing the volume")()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), terminationTimeout)
	defer cancel()
	return l.config.Volumes.Release(ctx, l.config.DataDir)
}

func (l *lifecycle) watchTerminationNotice(ctx context.Context, onNotice func()) {
	for ticks := time.Tick(noticeInterval); l.terminateBy.Load() == nil; l.fetchTerminationNotice(ctx) {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
	onNotice()
}

// fetchTerminationNotice treats an error as no notice. The machine is then replaced as a failed one is.
func (l *lifecycle) fetchTerminationNotice(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, noticeInterval)
	defer cancel()
	if deadline, err := l.config.Machines.ReadTerminationDeadline(ctx); err == nil && !deadline.IsZero() && l.terminateBy.CompareAndSwap(nil, &deadline) {
		l.log.Warn("The platform is about to end this machine", "by", deadline)
	}
}

// leave returns only when ctx ends, because an agent that exited would be restarted.
func (l *lifecycle) leave(ctx context.Context) {
	if err := l.release(ctx); err != nil {
		l.log.Error("Cannot release the volume; it comes free when the machine has ended", "error", err)
	}
	defer startWatchdogKeepAlive("Left the cluster, and waiting for the platform to end this machine")()
	notifyCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), terminationTimeout)
	defer cancel()
	if err := l.config.Machines.CompleteTermination(notifyCtx); err != nil {
		l.log.Error("Cannot tell the platform that this machine may go; it ends the machine when its own wait is over", "error", err)
	}
	l.log.Info("Left the cluster, and waiting for the platform to end this machine")
	<-ctx.Done()
}
