package hosted

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/wire"
)

// StoredSet is a set in a service's encoding. Deleting it requires the same encoding and TTL.
type StoredSet struct {
	cluster.RecordKey
	TTL  int64
	Data []string
}

func (s StoredSet) equal(other StoredSet) bool {
	return s.TTL == other.TTL && slices.Equal(slices.Sorted(slices.Values(s.Data)), slices.Sorted(slices.Values(other.Data)))
}

// Listing is stored sets by name and type.
type Listing map[cluster.RecordKey]StoredSet

// Service is one zone at a service that deletes and creates sets atomically. It returns its SDK's errors unchanged.
type Service interface {
	// FetchZoneName returns the zone's DNS name.
	FetchZoneName(ctx context.Context) (string, error)
	// List returns the sets for keys that exist, and may return others. keys is never empty.
	List(ctx context.Context, keys []cluster.RecordKey) (Listing, error)
	// Swap is atomic. It fails if a deletion differs from the stored set, or if an addition still exists after the
	// deletions.
	Swap(ctx context.Context, deletions, additions []StoredSet) error
}

// Swapper makes a Provider with compare-and-swap out of a Service.
type Swapper struct {
	service    Service
	escapeBase EscapeBase
	messages   ErrorMessages
	zoneName   func(context.Context) (string, error)
}

// NewSwapper returns a Swapper for service. It does not use the network.
func NewSwapper(service Service, escapeBase EscapeBase, messages ErrorMessages) *Swapper {
	return &Swapper{service: service, escapeBase: escapeBase, messages: messages, zoneName: sdk.NewLazy(func(ctx context.Context) (string, error) {
		return sdk.Retry(ctx, func() (string, error) { return service.FetchZoneName(ctx) })
	})}
}

// CanCompareAndSwap returns true: a guard is deleted and recreated in the same atomic change. The absence of a set can
// be tested only by creating it, so an empty guard that the change does not write is only read just before the change.
// The planner makes no such change.
func (*Swapper) CanCompareAndSwap() bool { return true }

// Read returns plain sets. An alias, or a set with a routing policy, is not managed by Quorate and has no values.
func (s *Swapper) Read(ctx context.Context, keys []cluster.RecordKey) ([]cluster.RecordSet, error) {
	listing, err := s.listSets(ctx, keys)
	if err != nil {
		return nil, err
	}
	sets := make([]cluster.RecordSet, len(keys))
	for i, key := range keys {
		sets[i] = s.escapeBase.decodeSet(key, listing[key])
	}
	return sets, nil
}

// maxSwapAttempts limits the retries when another writer keeps changing a set other than the guard.
const maxSwapAttempts = 4

// Apply makes the change atomically.
func (s *Swapper) Apply(ctx context.Context, change dns.Change) error {
	keys, err := ValidateChange(change)
	if err != nil {
		return err
	}
	var before Listing
	var swapErr error
	for range maxSwapAttempts {
		current, err := s.listSets(ctx, keys)
		switch guard := change.Guard; {
		case err != nil:
			return err
		case guard != nil && !guard.HasSameValues(s.escapeBase.decodeSet(guard.RecordKey, current[guard.RecordKey])):
			return dns.ErrConflict
		case swapErr != nil && maps.EqualFunc(before, current, StoredSet.equal):
			// A write conflict and an invalid request get the same error. No set has changed, so it was not a conflict.
			return dns.NewRejectedError("%s refuses the change: %v", s.messages.Zone, sdk.ParseError(swapErr))
		}
		deletions, additions := s.computeDiff(current, change)
		if before, swapErr = current, s.swapSets(ctx, deletions, additions); !IsChangeRefused(swapErr) {
			return s.messages.WrapError(swapErr)
		}
	}
	return fmt.Errorf("%s: someone else keeps changing the same records", s.messages.Zone)
}

// CheckWriteAccess deletes a set that does not exist, which the service rejects only after it has checked the
// permission.
func (s *Swapper) CheckWriteAccess(ctx context.Context, key cluster.RecordKey) error {
	if _, err := s.listSets(ctx, []cluster.RecordKey{key}); err != nil {
		return err
	}
	unused := s.escapeBase.encodeSet(cluster.RecordSet{RecordKey: key, TTL: 1, Values: []string{wire.GenerateUnusedValue(key.Type)}})
	if err := s.swapSets(ctx, []StoredSet{unused}, nil); !IsChangeRefused(err) {
		return s.messages.WrapError(err)
	}
	return nil
}

func (s *Swapper) computeDiff(current Listing, change dns.Change) (deletions, additions []StoredSet) {
	guardWritten := false
	for _, set := range change.Sets {
		stored, exists := current[set.RecordKey]
		if decoded := s.escapeBase.decodeSet(set.RecordKey, stored); set.HasSameValues(decoded) && (!exists || set.TTL == decoded.TTL) {
			continue
		}
		if exists {
			deletions = append(deletions, stored)
		}
		if len(set.Values) > 0 {
			additions = append(additions, s.escapeBase.encodeSet(set))
		}
		guardWritten = guardWritten || change.Guard != nil && change.Guard.RecordKey == set.RecordKey
	}
	if change.Guard == nil || guardWritten || len(deletions)+len(additions) == 0 {
		return deletions, additions
	}
	if guard, exists := current[change.Guard.RecordKey]; exists {
		// Neither service guarantees to accept a set that is recreated unchanged, so the TTL alternates by one second.
		recreated := guard
		if recreated.TTL++; recreated.TTL%2 == 1 && recreated.TTL > 2 {
			recreated.TTL -= 2
		}
		return append(deletions, guard), append(additions, recreated)
	}
	return deletions, additions
}

// swapSets retries, which is safe because a swap that has been applied cannot be applied again.
func (s *Swapper) swapSets(ctx context.Context, deletions, additions []StoredSet) error {
	if len(deletions)+len(additions) == 0 {
		return nil
	}
	_, err := sdk.Retry(ctx, func() (struct{}, error) { return struct{}{}, s.service.Swap(ctx, deletions, additions) })
	return err
}

func (s *Swapper) listSets(ctx context.Context, keys []cluster.RecordKey) (Listing, error) {
	zone, err := s.zoneName(ctx)
	if err != nil {
		return nil, s.messages.WrapError(err)
	}
	if err := CheckInZone(cluster.CanonicalName(zone), keys); err != nil || len(keys) == 0 {
		return nil, err
	}
	listing, err := sdk.Retry(ctx, func() (Listing, error) { return s.service.List(ctx, keys) })
	requested := Listing{}
	for _, key := range keys {
		if stored, exists := listing[key]; exists {
			requested[key] = stored
		}
	}
	return requested, s.messages.WrapError(err)
}
