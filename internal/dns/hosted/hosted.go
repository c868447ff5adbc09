// Package hosted holds what the providers for the clouds' DNS services have in common.
package hosted

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/wire"
)

// maxValueBytes is the longest value that Route 53 accepts.
const maxValueBytes = 4000

// CheckInZone returns an error if a name in keys is outside zone.
func CheckInZone(zone string, keys []cluster.RecordKey) error {
	for _, key := range keys {
		if !dns.IsSubdomain(key.Name, zone) {
			return dns.NewRejectedError("%q is not a name in zone %s: --domain must be the zone in --dns, or a name under it", key.Name, zone)
		}
	}
	return nil
}

// ValidateChange validates the values of change, and returns the keys of the sets that it writes or guards.
func ValidateChange(change dns.Change) ([]cluster.RecordKey, error) {
	var keys []cluster.RecordKey
	for _, set := range change.Sets {
		if _, err := wire.ToRecords(set); err != nil {
			return nil, dns.NewRejectedError("%v", err)
		}
		if slices.ContainsFunc(set.Values, func(value string) bool { return len(value) > maxValueBytes }) {
			return nil, dns.NewRejectedError("a value of %s is longer than %d bytes", set.Name, maxValueBytes)
		}
		keys = append(keys, set.RecordKey)
	}
	if change.Guard != nil {
		keys = append(keys, change.Guard.RecordKey)
	}
	return keys, nil
}

// ErrorMessages holds the text that errors use for one zone at one service.
type ErrorMessages struct {
	// Zone describes the zone, such as "Route 53 zone Z123".
	Zone string
	// IfDenied and IfMissing are the remediation hints for a permission error and for a missing zone.
	IfDenied, IfMissing string
}

// WrapError converts an SDK error to a readable error. It returns nil if err is nil.
func (m ErrorMessages) WrapError(err error) error {
	if err == nil || errors.Is(err, dns.ErrRejected) || errors.Is(err, context.Canceled) {
		return err
	}
	switch f := sdk.ParseError(err); {
	case f.IsThrottled():
		return fmt.Errorf("%s: over the rate limit, which other tools may share: %w", m.Zone, f)
	case f.IsTransient():
		return fmt.Errorf("%s: %w", m.Zone, f)
	case f.IsDenied():
		return dns.NewRejectedError("%s: %v: %s", m.Zone, f, m.IfDenied)
	case f.Status == http.StatusNotFound:
		return dns.NewRejectedError("%s: %v: %s", m.Zone, f, m.IfMissing)
	default:
		return dns.NewRejectedError("%s: %v", m.Zone, f)
	}
}

// IsChangeRefused reports whether err means that the service accepted the credentials but rejected the change.
func IsChangeRefused(err error) bool {
	if err == nil {
		return false
	}
	f := sdk.ParseError(err)
	return !f.IsTransient() && !f.IsDenied()
}
