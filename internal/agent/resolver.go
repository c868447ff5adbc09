package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/host"
)

// lookUpZone asks the system's resolver for the slots' addresses and the cluster record.
func lookUpZone(ctx context.Context, n cluster.Naming) (cluster.RecordSets, error) {
	zone := cluster.RecordSets{}
	if strings.HasSuffix(n.Domain, ".localhost") {
		// Such names are never in DNS (RFC 6761).
		return zone, nil
	}
	ctx, cancel := context.WithTimeout(ctx, host.LookUpTimeout)
	defer cancel()
	var mu sync.Mutex
	var failure error
	var lookups sync.WaitGroup
	ask := func(name string, query func(absolute string) error) {
		lookups.Go(func() {
			if failed, ok := errors.AsType[*net.DNSError](query(name + ".")); ok && !failed.IsNotFound {
				mu.Lock()
				defer mu.Unlock()
				failure = fmt.Errorf("the system's resolver does not answer for %s", n.Domain)
			}
		})
	}
	for slot := range cluster.Slot(cluster.MaxSize) {
		ask(n.SlotHost(slot), func(absolute string) error {
			addrs, err := host.LookUpHost(ctx, absolute)
			mu.Lock()
			defer mu.Unlock()
			zone.AddAddrs(n.SlotHost(slot), addrs)
			return err
		})
	}
	ask(n.RecordName(), func(absolute string) error {
		values, err := net.DefaultResolver.LookupTXT(ctx, absolute)
		mu.Lock()
		defer mu.Unlock()
		for _, value := range values {
			// A wildcard, as for mail, answers for every name.
			if strings.HasPrefix(value, "v=quorate") {
				zone.Add(n.RecordKey(), value)
			}
		}
		return err
	})
	lookups.Wait()
	return zone, failure
}

// resolveMembers checks what an etcd that uses the system's DNS is about to depend on.
func (a *agent) resolveMembers(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, host.LookUpTimeout)
	defer cancel()
	disk := a.state
	for _, m := range disk.ClusterState.Membership.Members {
		if m.Slot == cluster.NoSlot {
			continue
		}
		hostname := a.Config.Naming.SlotHost(m.Slot)
		addrs, err := host.LookUpHost(ctx, hostname+".")
		if err != nil || m.ID == disk.Member() && !slices.Contains(addrs, a.Machine.Agent.Addr()) {
			return fmt.Errorf("%s must point at %s, and gives %v", hostname, disk.ClusterState.Locations[m.ID].Machine, addrs)
		}
	}
	return nil
}
