package agent

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/step"
)

const (
	providerTimeout = 5 * time.Second
	// nonAtomicProviderTimeout is for a provider that takes one call for each value.
	nonAtomicProviderTimeout = 30 * time.Second
)

// syncZone makes the write of s, if it has one, and then reads the zone.
func (a *agent) syncZone(ctx context.Context, s step.Step) plan.ZoneRead {
	timeout := providerTimeout
	if a.Config.Settings().NoSwap {
		timeout = nonAtomicProviderTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var writeErr, readErr error
	if write, isWrite := s.(step.WriteZone); isWrite {
		writeErr = a.writeZone(ctx, write)
	}
	result := plan.ZoneRead{ReadAt: time.Now(), Pages: 1}
	result.Sets, readErr = a.readZone(ctx)
	if paged, ok := a.Config.Provider.(dns.Paged); ok {
		result.Pages = paged.PageCount()
	}
	err := cmp.Or(writeErr, readErr)
	if err != nil && !a.published.Load().report.DNS.HasError() && a.Config.Provider != nil {
		a.Log.Warn("The DNS provider fails; a running cluster does not need it, and its records will catch up", "error", err)
	}
	result.Failure = errorText(err)
	return result
}

func (a *agent) writeZone(ctx context.Context, write step.WriteZone) error {
	err := a.Config.Provider.Apply(ctx, dns.Change{Guard: &write.Guard, Sets: write.Sets})
	a.metrics.countStep(write, err)
	if errors.Is(err, dns.ErrConflict) {
		// Another agent wrote first, and the next read shows what.
		return nil
	}
	return err
}

func (a *agent) readZone(ctx context.Context) (cluster.RecordSets, error) {
	if a.Config.Provider == nil {
		return lookUpZone(ctx, a.Config.Naming)
	}
	zone, err := dns.ReadZone(ctx, a.Config.Provider, a.Config.Naming.Keys())
	a.metrics.countStep(step.ReadZone{}, err)
	return zone, err
}
