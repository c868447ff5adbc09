// Package preflight runs an agent's startup checks without starting it, for `quorate doctor`.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/filelock"
	"github.com/quorate-io/quorate/internal/host"
)

// Result is the outcome of the checks. Each error is the one with which an agent would exit.
type Result struct {
	// Running says that an agent holds the data directory, so that directory and the ports were not tried.
	Running                                      bool
	Etcd, DataDir, Certificates, Ports, Provider error
	// Store does not stop an agent, but keeps it from bootstrapping a cluster by itself.
	Store error
	// Platform is what would keep this machine out of its group. An agent retries most such errors, because a listing may be stale.
	Platform error

	// FreeBytes and InMemory describe the file system of the data directory.
	FreeBytes int64
	InMemory  bool
	// ClockSynchronized is set if the kernel's clock follows a time source.
	ClockSynchronized bool
}

// Run makes the checks that an agent makes before its first write, and continues after a failure.
func Run(ctx context.Context, config host.Config) Result {
	var p Result
	// An API that hangs must not use up the other checks' time.
	var platform sync.WaitGroup
	if config.Machines != nil {
		platform.Go(func() { p.Platform = checkPlatformAccess(ctx, config) })
	}
	a := host.New(config, slog.New(slog.DiscardHandler))
	p.Running = filelock.IsHeld(config.DataDir)
	failures := map[host.Topic]error{}
	for _, c := range a.ListChecks() {
		if taken := p.Running && (c.Topic == host.TopicDataDir || c.Topic == host.TopicPorts); !taken && failures[c.Topic] == nil {
			failures[c.Topic] = c.Run(ctx)
			a.Close() // at once, so as not to hinder an agent that is starting
		}
	}
	p.Etcd, p.Certificates, p.Ports = failures[host.TopicEtcd], failures[host.TopicCertificates], failures[host.TopicPorts]
	if !p.Running {
		p.DataDir = errors.Join(host.CheckMounted(config), failures[host.TopicDataDir])
	}
	// Unlike an agent, which must start while its provider is down, this reports any failure.
	if config.Provider != nil {
		p.Provider = config.Provider.CheckWriteAccess(ctx, config.Naming.RecordKey())
	}
	if config.Backup != nil {
		_, p.Store = a.Store().List(ctx)
	}
	p.FreeBytes, p.InMemory = host.DescribeVolume(config.DataDir)
	p.ClockSynchronized = host.IsClockSynchronized()
	platform.Wait()
	return p
}

// checkPlatformAccess attaches nothing.
func checkPlatformAccess(ctx context.Context, config host.Config) error {
	self, err := config.Machines.DescribeSelf(ctx)
	if err != nil {
		return err
	}
	listing, err := config.Machines.List(ctx, nil)
	if err != nil {
		return err
	}
	if !listing.Has(self.ID) {
		return fmt.Errorf("this machine, %s, is not among the %d that --peers lists: check the group, tag or label, its letter case and the region", self.ID, len(listing.Instances))
	}
	if config.Volumes == nil {
		return nil
	}
	volumes, err := config.Volumes.List(ctx)
	if err == nil && !slices.ContainsFunc(volumes, func(v cluster.Volume) bool { return v.Zone == self.Zone }) {
		return fmt.Errorf("no volume in %s has the tag that --volumes names, of %d in all zones that do: check the tag, or make one there", self.Zone, len(volumes))
	}
	return err
}
