// Package wire converts between Quorate's record sets and miekg/dns records.
package wire

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/miekg/dns"

	"github.com/quorate-io/quorate/internal/cluster"
)

// MaxStringBytes is the maximum length of one string of a TXT record.
const MaxStringBytes = 255

// TypeCode returns the numeric code of t.
func TypeCode(t cluster.RecordType) uint16 { return dns.StringToType[string(t)] }

// ToRecordKey returns the key of the set that record belongs to.
func ToRecordKey(record dns.RR) cluster.RecordKey {
	header := record.Header()
	return cluster.RecordKey{Name: cluster.CanonicalName(header.Name), Type: cluster.RecordType(dns.Type(header.Rrtype).String())}
}

// ToRecords converts set to one record for each value.
func ToRecords(set cluster.RecordSet) ([]dns.RR, error) {
	header := dns.RR_Header{Name: dns.Fqdn(set.Name), Rrtype: TypeCode(set.Type), Class: dns.ClassINET, Ttl: set.TTL}
	records := make([]dns.RR, len(set.Values))
	for i, value := range set.Values {
		var err error
		if records[i], err = parseRecord(header, value); err != nil {
			return nil, fmt.Errorf("%q cannot be the %s record of %s: %w", value, set.Type, set.Name, err)
		}
	}
	return records, nil
}

func parseRecord(header dns.RR_Header, value string) (dns.RR, error) {
	switch header.Rrtype {
	case dns.TypeA:
		if ip, err := netip.ParseAddr(value); err == nil && ip.Is4() {
			return &dns.A{Hdr: header, A: ip.AsSlice()}, nil
		}
		return nil, errors.New("it is not an IPv4 address")
	case dns.TypeAAAA:
		if ip, err := netip.ParseAddr(value); err == nil && ip.Is6() && ip.Zone() == "" {
			return &dns.AAAA{Hdr: header, AAAA: ip.AsSlice()}, nil
		}
		return nil, errors.New("it is not an IPv6 address")
	case dns.TypeSRV:
		srv := &dns.SRV{Hdr: header}
		_, err := fmt.Sscanln(value, &srv.Priority, &srv.Weight, &srv.Port, &srv.Target)
		if _, ok := dns.IsDomainName(srv.Target); err != nil || !ok {
			return nil, errors.New("it is not a priority, a weight, a port and a name")
		}
		srv.Target = dns.Fqdn(srv.Target)
		return srv, nil
	case dns.TypeTXT:
		return &dns.TXT{Hdr: header, Txt: splitText(value)}, nil
	}
	return nil, errors.New("only A, AAAA, SRV and TXT records are supported")
}

// ToRecordSet builds a set from the records that match key, and ignores the rest.
func ToRecordSet(key cluster.RecordKey, records []dns.RR) cluster.RecordSet {
	set := cluster.RecordSet{RecordKey: key}
	for _, record := range FilterByKey(key, records) {
		set.TTL = record.Header().Ttl
		set.Values = append(set.Values, formatValue(record))
	}
	slices.Sort(set.Values)
	set.Values = slices.Compact(set.Values)
	return set
}

// FilterByKey returns the records that have the name and type of key.
func FilterByKey(key cluster.RecordKey, records []dns.RR) []dns.RR {
	return slices.DeleteFunc(slices.Clone(records), func(record dns.RR) bool { return ToRecordKey(record) != key })
}

func formatValue(record dns.RR) string {
	switch r := record.(type) {
	case *dns.AAAA:
		ip, _ := netip.AddrFromSlice(r.AAAA)
		return ip.String()
	case *dns.SRV:
		// The root target, which means "no service", can only be written as a dot.
		return fmt.Sprintf("%d %d %d %s", r.Priority, r.Weight, r.Port, cmp.Or(cluster.CanonicalName(r.Target), "."))
	case *dns.TXT:
		return Unescape(strings.Join(r.Txt, ""), 10)
	}
	return strings.TrimPrefix(record.String(), record.Header().String())
}

// GenerateUnusedValue returns a random value of recordType, from the reserved address ranges and names.
func GenerateUnusedValue(recordType cluster.RecordType) string {
	random := strings.ToLower(rand.Text())
	switch recordType {
	case cluster.TypeA:
		return netip.AddrFrom4([4]byte([]byte("\xf0" + random))).String()
	case cluster.TypeAAAA:
		return netip.AddrFrom16([16]byte([]byte("\x01\x00\x00\x00\x00\x00\x00\x00" + random))).String()
	case cluster.TypeSRV:
		return "0 0 0 " + random + ".invalid"
	default:
		return random
	}
}

// splitText splits text into a TXT record's strings, which miekg/dns stores with zone file escapes.
func splitText(text string) []string {
	if text == "" {
		return []string{""}
	}
	var parts []string
	for part := range slices.Chunk([]byte(text), MaxStringBytes) {
		parts = append(parts, strings.ReplaceAll(string(part), `\`, `\\`))
	}
	return parts
}

var escapePattern = regexp.MustCompile(`\\(\d{3}|.)`)

// Unescape undoes a zone file's escapes, \X and \DDD, whose digits are in the given base.
func Unescape(text string, base int) string {
	return escapePattern.ReplaceAllStringFunc(text, func(escaped string) string {
		if code, err := strconv.ParseUint(escaped[1:], base, 8); err == nil && len(escaped) == len(`\DDD`) {
			return string([]byte{byte(code)})
		}
		return escaped[1:]
	})
}
