package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/wire"
)

// RecordsKey is the entry of the ConfigMap that holds Records.
const RecordsKey = "records.json"

// RecordsName is the name of a cluster's ConfigMap.
func RecordsName(clusterName string) string { return clusterName + "-records" }

const recordsFormat = 1

// maxValueBytes is the maximum size of one DNS record's data.
const maxValueBytes = 65535

// Records are what a cluster would publish in DNS. Kubernetes resolves the names itself, and stores these records for
// the agents.
type Records struct {
	Domain string
	Sets   cluster.RecordSets
}

type storedRecords struct {
	Format int                 `json:"format"`
	Domain string              `json:"domain"`
	Sets   []cluster.RecordSet `json:"sets"`
}

// ErrNoRecords means that the ConfigMap was emptied or deleted. That does not prove that no cluster exists.
var ErrNoRecords = errors.New("it is missing or empty; quorate-operator puts it back")

// ParseRecords parses the output of Records.String.
func ParseRecords(text string) (Records, error) {
	if strings.TrimSpace(text) == "" {
		return Records{}, ErrNoRecords
	}
	var stored storedRecords
	if json.Unmarshal([]byte(text), &stored) != nil || stored.Format != recordsFormat || stored.Domain == "" {
		return Records{}, fmt.Errorf("%s is damaged or from a later release: upgrade, or delete the ConfigMap and quorate-operator puts it back", RecordsKey)
	}
	records := Records{stored.Domain, cluster.RecordSets{}}
	for _, set := range stored.Sets {
		records.Sets[set.RecordKey] = set
	}
	return records, nil
}

func (r Records) String() string {
	sets := slices.SortedFunc(maps.Values(r.Sets), func(a, b cluster.RecordSet) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Type, b.Type))
	})
	text, _ := json.MarshalIndent(storedRecords{recordsFormat, r.Domain, sets}, "", " ") // plain data always encodes
	return string(text)
}

func (r Records) checkInDomain(key cluster.RecordKey) error {
	if !dns.IsSubdomain(key.Name, r.Domain) {
		return dns.NewRejectedError("%s is not under this cluster's domain, %s", key.Name, r.Domain)
	}
	return nil
}

func (r Records) applyChange(change dns.Change) error {
	if guard := change.Guard; guard != nil {
		if err := r.checkInDomain(guard.RecordKey); err != nil {
			return err
		}
		if !guard.HasSameValues(r.Sets[guard.RecordKey]) {
			return dns.ErrConflict
		}
	}
	for _, set := range change.Sets {
		if err := r.checkInDomain(set.RecordKey); err != nil {
			return err
		}
		if _, err := wire.ToRecords(set); err != nil {
			return fmt.Errorf("%w: %w", dns.ErrRejected, err)
		}
		if slices.ContainsFunc(set.Values, func(value string) bool { return len(value) > maxValueBytes }) {
			return dns.NewRejectedError("a value of %s is too long for a record", set.Name)
		}
		r.Sets[set.RecordKey] = set
		if len(set.Values) == 0 {
			delete(r.Sets, set.RecordKey)
		}
	}
	return nil
}

// Provider stores Records in the cluster's ConfigMap. It never creates the ConfigMap: only the operator can distinguish
// a new cluster from one whose ConfigMap was deleted.
type Provider struct{ *Cluster }

// OpenProvider opens the provider for a kubernetes:// --dns URL.
func OpenProvider(u *url.URL) (dns.Provider, error) {
	c, err := Open(u)
	if err != nil {
		return nil, err
	}
	return Provider{c}, nil
}

type configMap struct {
	Metadata struct {
		// ResourceVersion in a patch makes the API server refuse it if the object has changed.
		ResourceVersion string `json:"resourceVersion,omitempty"`
	} `json:"metadata"`
	Data map[string]string `json:"data"`
}

func (p Provider) configMapPath() string {
	return p.resourcePath("/api/v1", "configmaps/"+RecordsName(p.name))
}

func (p Provider) wrapError(err error) error {
	if err == nil {
		return nil
	}
	if hasStatusCode(err, http.StatusNotFound) {
		err = ErrNoRecords
	}
	return fmt.Errorf("ConfigMap %s: %w", RecordsName(p.name), markIfPermanent(err, dns.ErrRejected))
}

func (p Provider) loadRecords(ctx context.Context) (configMap, Records, error) {
	object, err := getObject[configMap](ctx, p.Cluster, p.configMapPath())
	if err != nil {
		return object, Records{}, p.wrapError(err)
	}
	records, err := ParseRecords(object.Data[RecordsKey])
	return object, records, p.wrapError(err)
}

func (p Provider) storeRecords(ctx context.Context, object configMap, records Records, query string) error {
	object.Data = map[string]string{RecordsKey: records.String()}
	patch, _ := json.Marshal(object) // plain data always encodes
	_, err := p.sendRequest(ctx, http.MethodPatch, p.configMapPath()+query, patch)
	return p.wrapError(err)
}

// Read is linearizable, like every read of a single object.
func (p Provider) Read(ctx context.Context, keys []cluster.RecordKey) ([]cluster.RecordSet, error) {
	_, records, err := p.loadRecords(ctx)
	if err != nil {
		return nil, err
	}
	sets := make([]cluster.RecordSet, len(keys))
	for i, key := range keys {
		if err := records.checkInDomain(key); err != nil {
			return nil, err
		}
		sets[i] = records.Sets[key]
		sets[i].RecordKey = key
	}
	return sets, nil
}

// Apply retries after each write conflict, as long as change.Guard still matches.
func (p Provider) Apply(ctx context.Context, change dns.Change) error {
	for {
		object, records, err := p.loadRecords(ctx)
		if err == nil {
			err = records.applyChange(change)
		}
		if err == nil {
			err = p.storeRecords(ctx, object, records, "")
		}
		if !hasStatusCode(err, http.StatusConflict) {
			return err
		}
	}
}

// CheckWriteAccess sends a dry-run write to the API server.
func (p Provider) CheckWriteAccess(ctx context.Context, key cluster.RecordKey) error {
	_, records, err := p.loadRecords(ctx)
	if err == nil {
		err = records.checkInDomain(key)
	}
	if err == nil {
		err = p.storeRecords(ctx, configMap{}, records, "?dryRun=All")
	}
	return err
}

// CanCompareAndSwap returns true: writes are conditional on the object's resourceVersion.
func (Provider) CanCompareAndSwap() bool { return true }
