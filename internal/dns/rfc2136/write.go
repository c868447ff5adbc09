package rfc2136

import (
	"context"
	"fmt"
	"slices"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/cluster"
	provider "github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/wire"
)

func (p *Provider) newUpdate() *dns.Msg {
	update := new(dns.Msg).SetUpdate(dns.Fqdn(p.zone))
	update.Compress = true
	return update
}

// newRRsetSelector returns the record that selects every record of key's name and type in an update.
func newRRsetSelector(key cluster.RecordKey) []dns.RR {
	return []dns.RR{&dns.ANY{Hdr: dns.RR_Header{Name: dns.Fqdn(key.Name), Rrtype: wire.TypeCode(key.Type)}}}
}

// applyUpdate sends update. affected lists every set that it changes or depends on, and added the sets that it gives
// values to.
func (p *Provider) applyUpdate(ctx context.Context, update *dns.Msg, guard *cluster.RecordSet, affected, added []cluster.RecordKey) error {
	if err := p.checkInZone(affected); err != nil {
		return err
	}
	return p.withSession(ctx, func(s *session) error {
		if err := s.requireNoAlias(update, affected, added); err != nil {
			return err
		}
		if guard != nil {
			if err := s.addGuardPrerequisite(update, *guard); err != nil {
				return err
			}
		}
		satisfied, err := s.submitUpdate(update)
		if err == nil && !satisfied {
			return provider.ErrConflict
		}
		return err
	})
}

// requireNoAlias handles servers that report success for an add that they drop because the name has a CNAME (RFC 2136,
// 3.4.2.2). The lookup provides the error message, and verifies that each affected name is in the zone. The
// prerequisite covers an alias created after the lookup.
func (s *session) requireNoAlias(update *dns.Msg, affected, added []cluster.RecordKey) error {
	keys := make([]cluster.RecordKey, len(affected))
	for i, key := range affected {
		keys[i] = cluster.RecordKey{Name: key.Name, Type: "CNAME"}
	}
	aliases, err := s.readSets(keys)
	if err != nil {
		return err
	}
	for i, alias := range aliases {
		if !slices.Contains(added, affected[i]) {
			continue
		}
		if len(alias.Values) > 0 {
			return provider.NewRejectedError("%s is a CNAME for %s, so it can hold no other record: delete the CNAME, or choose another name",
				alias.Name, alias.Values[0])
		}
		update.RRsetNotUsed(newRRsetSelector(alias.RecordKey))
	}
	return nil
}

// addGuardPrerequisite makes update conditional on the set having exactly the values of guard.
func (s *session) addGuardPrerequisite(update *dns.Msg, guard cluster.RecordSet) error {
	if len(guard.Values) == 0 {
		update.RRsetNotUsed(newRRsetSelector(guard.RecordKey))
		return nil
	}
	// The server compares bytes, and another writer may have split a TXT value into strings differently. So the
	// prerequisite repeats the server's own records.
	answers, err := s.queryRecords(guard.RecordKey)
	if err != nil {
		return err
	}
	current := answers[guard.RecordKey]
	if !wire.ToRecordSet(guard.RecordKey, current).HasSameValues(guard) {
		return provider.ErrConflict
	}
	update.Used(current)
	return nil
}

// submitUpdate sends an update and reports whether its prerequisites held.
func (s *session) submitUpdate(update *dns.Msg) (satisfied bool, err error) {
	replies, err := s.exchangeMessages(update)
	if err != nil {
		return false, err
	}
	switch code := replies[0].Rcode; code {
	case dns.RcodeSuccess:
		return true, nil
	case dns.RcodeYXRrset, dns.RcodeNXRrset:
		return false, nil
	default:
		return false, fmt.Errorf("DNS server %s answered an update with %s", s.server, dns.RcodeToString[code])
	}
}
