package hosted

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns/wire"
)

// EscapeBase is the base of the three-digit escapes with which a service encodes a byte of a TXT string.
type EscapeBase int

// A zone file has decimal escapes, and Route 53 octal ones.
const (
	Decimal EscapeBase = 10
	Octal   EscapeBase = 8
)

// CanonicalizeValue converts an address or an SRV value to the format that cluster.RecordSet uses.
func CanonicalizeValue(recordType cluster.RecordType, value string) string {
	fields := strings.Fields(value)
	if recordType == cluster.TypeSRV && len(fields) == 4 && fields[3] != "." {
		return cluster.CanonicalName(strings.Join(fields, " "))
	}
	if addr, err := netip.ParseAddr(value); err == nil && recordType == cluster.TypeAAAA {
		return addr.String()
	}
	return value
}

func (e EscapeBase) decodeSet(key cluster.RecordKey, stored StoredSet) cluster.RecordSet {
	set := cluster.RecordSet{RecordKey: key, TTL: uint32(stored.TTL)}
	for _, data := range stored.Data {
		if key.Type == cluster.TypeTXT {
			data = e.unquote(data)
		}
		set.Values = append(set.Values, CanonicalizeValue(key.Type, data))
	}
	slices.Sort(set.Values)
	set.Values = slices.Compact(set.Values)
	return set
}

func (e EscapeBase) encodeSet(set cluster.RecordSet) StoredSet {
	stored := StoredSet{RecordKey: set.RecordKey, TTL: int64(set.TTL)}
	for _, value := range set.Values {
		switch set.Type {
		case cluster.TypeTXT:
			value = e.quote(value)
		case cluster.TypeSRV:
			value = strings.TrimSuffix(value, ".") + "."
		default:
		}
		stored.Data = append(stored.Data, value)
	}
	return stored
}

func (e EscapeBase) quote(text string) string {
	var quoted strings.Builder
	for i, b := range []byte(text) {
		if i > 0 && i%wire.MaxStringBytes == 0 {
			quoted.WriteString(`" "`)
		}
		switch {
		case b == '"', b == '\\':
			quoted.Write([]byte{'\\', b})
		case b < ' ', b > '~':
			fmt.Fprintf(&quoted, `\%03s`, strconv.FormatUint(uint64(b), int(e)))
		default:
			quoted.WriteByte(b)
		}
	}
	return `"` + quoted.String() + `"`
}

var textStringPattern = regexp.MustCompile(`"((?:[^"\\]|\\.)*)"|(\S+)`)

func (e EscapeBase) unquote(data string) string {
	var text strings.Builder
	for _, match := range textStringPattern.FindAllStringSubmatch(data, -1) {
		text.WriteString(wire.Unescape(match[1]+match[2], int(e)))
	}
	return text.String()
}
