package dns

import (
	"context"

	"github.com/quorate-io/quorate/internal/cluster"
)

// ReadZone returns the sets of keys.
func ReadZone(ctx context.Context, provider Provider, keys []cluster.RecordKey) (cluster.RecordSets, error) {
	sets, err := provider.Read(ctx, keys)
	if err != nil {
		return nil, err
	}
	zone := cluster.RecordSets{}
	for _, set := range sets {
		zone[set.RecordKey] = set
	}
	return zone, nil
}
