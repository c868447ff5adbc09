package cluster

import "slices"

// RecordType is a DNS record type that Quorate publishes.
type RecordType string

// The record types that Quorate publishes.
const (
	TypeA    RecordType = "A"
	TypeAAAA RecordType = "AAAA"
	TypeSRV  RecordType = "SRV"
	TypeTXT  RecordType = "TXT"
)

// RecordKey names a record set. Name is canonical: absolute, lower case, no final dot.
type RecordKey struct {
	Name string     `json:"name"`
	Type RecordType `json:"type"`
}

// RecordSet is every record of one name and type. One with no values does not exist.
//
// Values are sorted, and spelled in one way so that they compare as strings: an address
// as netip.Addr prints it, an SRV value as "priority weight port target" with a canonical
// target, and a TXT value as its plain text, unquoted and with its strings joined.
type RecordSet struct {
	RecordKey
	// TTL is in seconds.
	TTL    uint32   `json:"ttl"`
	Values []string `json:"values"`
}

// HasSameValues reports whether s and other have equal Values. It ignores TTLs, because providers raise them to their
// own minimum.
func (s RecordSet) HasSameValues(other RecordSet) bool { return slices.Equal(s.Values, other.Values) }
