package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/datadir"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/host"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// Run is the agent. It returns nil once it has stopped because ctx ended.
func Run(ctx context.Context, config host.Config, log *slog.Logger) error {
	if !awaitMount(ctx, config, log) {
		return nil
	}
	if config.Machines != nil {
		return runOnPlatform(ctx, config, log)
	}
	_, err := newAgent(config, log).startAndRun(ctx)
	return err
}

// startAndRun returns the volume to continue with, if the planner has chosen another.
func (a *agent) startAndRun(ctx context.Context) (cluster.VolumeID, error) {
	defer a.Close()
	switch err := a.start(ctx); {
	case err == nil:
		return a.run(ctx)
	case ctx.Err() == nil:
		return "", err
	}
	// The signal interrupted a check, so its error is not reported.
	return "", nil
}

// start writes nothing until every check has passed.
func (a *agent) start(ctx context.Context) error {
	for _, c := range a.ListChecks() {
		if err := c.Run(ctx); err != nil {
			return err
		}
	}
	if err := a.checkProvider(ctx); err != nil {
		return err
	}
	if err := a.checkPlatform(ctx); err != nil {
		return err
	}
	return a.initDataDir()
}

// checkProvider refuses a key that the provider rejects. It lets a provider that is down
// pass, and a member always starts: neither may keep a cluster from restarting or healing.
func (a *agent) checkProvider(ctx context.Context) error {
	if a.Config.Provider == nil || a.DataDir.Stored != nil && a.DataDir.Stored.Assignment != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if err := a.Config.Provider.CheckWriteAccess(ctx, a.Config.Naming.RecordKey()); errors.Is(err, dns.ErrRejected) {
		return fmt.Errorf("--dns: %w", err)
	}
	return nil
}

// initDataDir makes the first writes.
func (a *agent) initDataDir() error {
	if err := a.DataDir.Create(); err != nil {
		return err
	}
	a.stagingArea, a.quarantined = datadir.OpenStagingArea(a.DataDir), a.DataDir.ListQuarantined()
	if a.DataDir.Damage != nil {
		a.Log.Warn("agent.json is damaged, and is repaired from its copy", "error", a.DataDir.Damage)
	}
	state, mustSave := plan.InitialState(a.DataDir.Stored, host.NewDiskID())
	if mustSave || a.DataDir.NeedsRewrite() {
		// A member must start on a full disk too.
		if err := a.DataDir.Write(state); err != nil && mustSave {
			return fmt.Errorf("cannot write to --data-dir %w", err)
		}
	}
	config := view.Config{
		Settings: a.Config.Settings(), Placement: a.Placement, OnlySlot: a.OnlySlot, AwaitsRestore: a.Config.AwaitRestore,
		Machine: a.Machine, ReplaceAfter: a.Config.ReplaceAfter, SystemDNS: !a.Binary.IsBuiltIn(),
		TTL: uint32(a.Config.TTL.Seconds()), ZoneCheckInterval: a.Config.CheckZoneEvery, BackupInterval: a.Config.Backups.Every,
		Quota: etcd.ParseQuota(a.Config.EtcdFlags), Compacts: !etcd.HasCompactionFlag(a.Config.EtcdFlags), DefragmentAfter: a.Config.DefragmentAfter,
	}
	if a.Config.Machines != nil {
		config.ListInterval = a.Config.ListEvery
	}
	a.state, a.node = state, plan.NewNode(config, state)
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); etcd.IsConfigEnvVar(variable) {
			a.Log.Warn("Ignoring a variable meant for etcd: give etcd's settings as flags after --", "variable", name)
		}
	}
	return a.OpenCertificates()
}
