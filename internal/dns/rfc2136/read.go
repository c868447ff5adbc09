package rfc2136

import (
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/cluster"
	provider "github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/wire"
)

// readSets returns the sets for keys, and excludes answers synthesized from a wildcard.
//
// No flag marks a wildcard answer, but the name's sibling "*" gets the same answer. So only a set that equals its
// sibling's is ambiguous, and most zones never need the extra request.
func (s *session) readSets(keys []cluster.RecordKey) ([]cluster.RecordSet, error) {
	questions := slices.Clone(keys)
	for _, key := range keys {
		questions = append(questions, s.siblingWildcardKey(key))
	}
	answers, err := s.queryRecords(questions...)
	if err != nil {
		return nil, err
	}
	sets := make([]cluster.RecordSet, len(keys))
	for i, key := range keys {
		sets[i] = wire.ToRecordSet(key, answers[key])
		wildcard := s.siblingWildcardKey(key)
		if len(sets[i].Values) > 0 && wildcard != key && sets[i].HasSameValues(wire.ToRecordSet(wildcard, answers[wildcard])) {
			if sets[i], err = s.readIgnoringWildcard(key); err != nil {
				return nil, err
			}
		}
	}
	return sets, nil
}

func (s *session) siblingWildcardKey(key cluster.RecordKey) cluster.RecordKey {
	if key.Name != s.zone {
		_, parent, _ := strings.Cut(key.Name, ".")
		key.Name = "*." + parent
	}
	return key
}

// readIgnoringWildcard sends an update that has only a prerequisite, since prerequisites ignore wildcards.
func (s *session) readIgnoringWildcard(key cluster.RecordKey) (cluster.RecordSet, error) {
	probe := s.newUpdate()
	probe.RRsetNotUsed(newRRsetSelector(key))
	absent, err := s.submitUpdate(probe)
	if absent || err != nil {
		return cluster.RecordSet{RecordKey: key}, err
	}
	// The set may be newer than the first answer.
	answers, err := s.queryRecords(key)
	return wire.ToRecordSet(key, answers[key]), err
}

// queryRecords sends one pipelined query for each distinct key, and returns the records of that name and type.
func (s *session) queryRecords(keys ...cluster.RecordKey) (map[cluster.RecordKey][]dns.RR, error) {
	answers := map[cluster.RecordKey][]dns.RR{}
	var queried []cluster.RecordKey
	var requests []*dns.Msg
	for _, key := range keys {
		if _, repeated := answers[key]; !repeated {
			request := new(dns.Msg).SetQuestion(dns.Fqdn(key.Name), wire.TypeCode(key.Type))
			request.RecursionDesired = false
			answers[key], queried, requests = nil, append(queried, key), append(requests, request)
		}
	}
	replies, err := s.exchangeMessages(requests...)
	if err != nil {
		return nil, err
	}
	for i, key := range queried {
		if err := s.checkAuthoritative(key.Name, replies[i]); err != nil {
			return nil, err
		}
		answers[key] = wire.FilterByKey(key, replies[i].Answer)
	}
	return answers, nil
}

// checkAuthoritative rejects a reply that is not from the data of p.zone. In such a reply "no such record" would prove
// nothing, and a write would be accepted but never served.
func (p *Provider) checkAuthoritative(name string, reply *dns.Msg) error {
	if reply.Truncated {
		return provider.NewRejectedError("the records of %s do not fit in one DNS message: remove some", name)
	}
	if redirect, ok := findOwnerName(dns.TypeDNAME, reply.Answer); ok && dns.IsSubDomain(dns.Fqdn(redirect), dns.Fqdn(name)) {
		return provider.NewRejectedError("%s lies under the DNAME record at %s: remove it, or choose another --domain", name, redirect)
	}
	if !reply.Authoritative {
		if child, ok := findOwnerName(dns.TypeNS, reply.Ns); ok && child != p.zone && dns.IsSubDomain(dns.Fqdn(p.zone), dns.Fqdn(child)) {
			return provider.NewRejectedError("%s is delegated to zone %s: in --dns, give that zone and its primary server", name, child)
		}
		return provider.NewRejectedError("%s is not authoritative for %s: %s", p.server, name, serverOrZoneHint)
	}
	// After an alias, the SOA is that of its target's zone.
	if zone, ok := findOwnerName(dns.TypeSOA, reply.Ns); ok && zone != p.zone && len(reply.Answer) == 0 {
		return provider.NewRejectedError("%s is in zone %s and not in zone %s: in --dns, give that zone", name, zone, p.zone)
	}
	return nil
}

func findOwnerName(recordType uint16, records []dns.RR) (name string, found bool) {
	for _, record := range records {
		if record.Header().Rrtype == recordType {
			return wire.ToRecordKey(record).Name, true
		}
	}
	return "", false
}
