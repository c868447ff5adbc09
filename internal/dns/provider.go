// Package dns defines the interface that Quorate requires of a DNS service. Each provider is implemented in a
// subpackage.
package dns

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
)

// ErrConflict means that a change's guard did not match, and nothing was written. After a lost reply, a retry conflicts
// with its own write, so read the set before concluding that the change failed.
var ErrConflict = errors.New("the record changed since it was read")

// ErrRejected marks a permanent error, which a retry cannot fix: a wrong key, a missing permission, a zone that the
// server does not serve.
var ErrRejected = errors.New("the DNS provider rejected the request")

// Change replaces whole record sets.
type Change struct {
	// Guard is the values that one set must have for the change to apply. With no values, the set must not exist. Nil
	// makes the change unconditional.
	Guard *cluster.RecordSet
	// Sets replace the sets of the same name and type. One with no values is deleted.
	Sets []cluster.RecordSet
}

// Provider reads and writes one zone at its source, never through a cache.
// It is safe for concurrent use.
type Provider interface {
	// Read returns one set for each key, in the same order.
	Read(ctx context.Context, keys []cluster.RecordKey) ([]cluster.RecordSet, error)
	// Apply makes the change and modifies no other set. After any error but ErrConflict and ErrRejected, the change may
	// have been made. If CanCompareAndSwap is false, part of it may have been made after ErrRejected too.
	Apply(ctx context.Context, change Change) error
	// CheckWriteAccess verifies that the credentials may write the set at key. It changes nothing.
	CheckWriteAccess(ctx context.Context, key cluster.RecordKey) error
	// CanCompareAndSwap reports whether Apply is atomic, guard included.
	CanCompareAndSwap() bool
}

// Paged is implemented by a Provider that, in some zones, needs several API calls for every Read.
type Paged interface {
	// PageCount returns the number of calls that the last Read needed. It is at least 1.
	PageCount() int
}

// NewRejectedError wraps ErrRejected with a formatted reason.
func NewRejectedError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRejected, fmt.Sprintf(format, args...))
}

// IsSubdomain reports whether name, which must be canonical, equals domain or is below it.
func IsSubdomain(name, domain string) bool { return strings.HasSuffix("."+name, "."+domain) }
