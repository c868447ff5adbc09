// Package rfc2136 is the DNS provider for servers that take dynamic updates signed with
// TSIG, such as Knot and BIND.
package rfc2136

import (
	"context"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/cluster"
	provider "github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/wire"
)

// Provider is one zone on its primary server. Each call makes one TCP connection.
type Provider struct {
	server, zone string
	key          key
	dial         DialFunc
}

// CanCompareAndSwap returns true: a server checks an update's prerequisites and applies it atomically.
func (*Provider) CanCompareAndSwap() bool { return true }

// Read returns only the records stored in the zone. A name that is an alias, or that only matches a wildcard, has no
// sets.
func (p *Provider) Read(ctx context.Context, keys []cluster.RecordKey) (sets []cluster.RecordSet, err error) {
	if err := p.checkInZone(keys); err != nil {
		return nil, err
	}
	err = p.withSession(ctx, func(s *session) (err error) {
		sets, err = s.readSets(keys)
		return err
	})
	return sets, err
}

// Apply makes the change in one update.
func (p *Provider) Apply(ctx context.Context, change provider.Change) error {
	update := p.newUpdate()
	var affected, added []cluster.RecordKey
	for _, set := range change.Sets {
		records, err := wire.ToRecords(set)
		if err != nil {
			return provider.NewRejectedError("%v", err)
		}
		update.RemoveRRset(newRRsetSelector(set.RecordKey))
		update.Insert(records)
		affected = append(affected, set.RecordKey)
		if len(records) > 0 {
			added = append(added, set.RecordKey)
		}
	}
	if change.Guard != nil {
		affected = append(affected, change.Guard.RecordKey)
	}
	return p.applyUpdate(ctx, update, change.Guard, affected, added)
}

// CheckWriteAccess deletes a value that does not exist, which needs the same permission as any write.
func (p *Provider) CheckWriteAccess(ctx context.Context, key cluster.RecordKey) error {
	records, err := wire.ToRecords(cluster.RecordSet{RecordKey: key, Values: []string{wire.GenerateUnusedValue(key.Type)}})
	if err != nil {
		return provider.NewRejectedError("%v", err)
	}
	update := p.newUpdate()
	update.Remove(records)
	keys := []cluster.RecordKey{key}
	return p.applyUpdate(ctx, update, nil, keys, keys)
}

func (p *Provider) checkInZone(keys []cluster.RecordKey) error {
	for _, key := range keys {
		if _, ok := dns.IsDomainName(key.Name); !ok || !dns.IsSubDomain(dns.Fqdn(p.zone), dns.Fqdn(key.Name)) {
			return provider.NewRejectedError("%q is not a name in zone %s: --domain must be the zone in --dns, or a name under it", key.Name, p.zone)
		}
	}
	return nil
}
