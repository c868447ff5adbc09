package providers_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/dnsfake"
)

func TestDigitalOceanDeletesDuplicates(t *testing.T) {
	for _, unrelatedCount := range []int{0, 300} {
		z, api := digitalOcean.startFake(t)
		addUnrelatedRecords(api, unrelatedCount)
		set := z.NewSet("host", cluster.TypeA, "192.0.2.1", "192.0.2.2")
		api.Set(set.Name, set.Type, "192.0.2.1", "192.0.2.2", "192.0.2.1", "192.0.2.1")
		z.AssertSets(set)
		assertStored(z, api, set)

		api.Set(set.Name, set.Type, "192.0.2.7", "192.0.2.7", "192.0.2.1")
		if err := z.Apply(nil, set); err != nil {
			t.Fatal(err)
		}
		assertStored(z, api, set)
	}
}

func TestDigitalOceanEditsInPlaceAndRaisesTTL(t *testing.T) {
	z, api := digitalOcean.startFake(t)
	set := z.NewSet("host", cluster.TypeA, "192.0.2.1")
	z.MustApply(nil, set)
	set.TTL, set.Values = 5, []string{"192.0.2.2"}
	api.FailAfter(1)
	z.MustApply(nil, set)
	if got, err := z.Read(set); err != nil || got[0].TTL != 30 {
		t.Errorf("read %v, %v; want TTL 30", got, err)
	}
}

func TestDigitalOceanHonorsRetryAfter(t *testing.T) {
	z, api := digitalOcean.startFake(t)
	api.ThrottleCalls(100)
	keys, start := []cluster.RecordKey{z.NewSet("host", cluster.TypeA).RecordKey}, time.Now()
	for range 20 {
		ctx, cancel := context.WithTimeout(t.Context(), 900*time.Millisecond)
		if _, err := z.Provider.Read(ctx, keys); err == nil || errors.Is(err, dns.ErrRejected) {
			t.Errorf("got %v", err)
		}
		cancel()
	}
	if allowed := 1 + int(time.Since(start).Seconds()); api.CallCount() > allowed {
		t.Errorf("got %d calls, want at most %d", api.CallCount(), allowed)
	}
}

// A scale-up and a scale-down are each interrupted after every possible number of writes.
func TestDigitalOceanInterruptedApplyKeepsInvariants(t *testing.T) {
	z, api := digitalOcean.startFake(t)
	for _, sets := range [][]cluster.RecordSet{buildClusterSets(z.Domain, "192.0.2.1", "192.0.2.2", "192.0.2.3"), buildClusterSets(z.Domain, "192.0.2.4")} {
		owned := api.Lookup(cluster.DefaultNaming(z.Domain).AgentSRV(), cluster.TypeSRV)
		for done := false; !done; {
			api.FailAfter(1)
			// The deadline is too short for a retry, and a slow machine only needs more iterations.
			ctx, cancel := context.WithTimeout(t.Context(), 99*time.Millisecond)
			done = z.Provider.Apply(ctx, dns.Change{Sets: sets}) == nil
			cancel()
			api.SetDown(false)
			if problem := findInvariantViolation(api, cluster.DefaultNaming(z.Domain), owned); problem != "" {
				t.Fatal(problem)
			}
		}
		z.AssertSets(sets...)
	}
}

func findInvariantViolation(api *dnsfake.API, n cluster.Naming, owned []string) string {
	agents, services := api.Lookup(n.AgentSRV(), cluster.TypeSRV), slices.Concat(api.Lookup(n.ClientSRV(), cluster.TypeSRV), api.Lookup(n.PeerSRV(), cluster.TypeSRV))
	for slot := range cluster.Slot(cluster.MaxSize) {
		host := n.SlotHost(slot)
		targetsHost := func(value string) bool { return strings.HasSuffix(value, host) }
		switch exists := len(api.Lookup(host, cluster.TypeA)) > 0; {
		case exists && len(api.Lookup(n.RecordName(), cluster.TypeTXT)) != 1:
			return host + " exists without exactly one cluster record"
		case !exists && slices.ContainsFunc(services, targetsHost):
			return host + " is an SRV target but does not exist"
		case exists && slices.ContainsFunc(owned, targetsHost) && !slices.ContainsFunc(agents, targetsHost):
			return host + " was removed from the agent SRV set before it was deleted"
		}
	}
	return ""
}
