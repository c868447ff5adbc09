package digitalocean

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/digitalocean/godo"
	"golang.org/x/sync/errgroup"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns/hosted"
)

const recordsPerPage = 200

// record is one value of a set.
type record struct {
	id    int
	ttl   uint32
	value string
}

// listing has each set's records, oldest first.
type listing map[cluster.RecordKey][]record

// zoneCache is the result of the last read of a zone that is too large for one page.
type zoneCache struct {
	// lines holds the zone file's lines for each name, fetched just before the name's records were read.
	lines   map[string]string
	records listing
}

// Read returns each value once, and deletes newer duplicates. An agent that reads the correct values writes nothing, so
// no later change would delete them.
func (p *provider) Read(ctx context.Context, keys []cluster.RecordKey) ([]cluster.RecordSet, error) {
	read := p.listRecords
	if p.cache.Load() != nil {
		read = p.listChanged
	}
	records, err := read(ctx, keys)
	if err != nil {
		return nil, p.messages.WrapError(err)
	}
	sets := make([]cluster.RecordSet, len(keys))
	for i, key := range keys {
		sets[i] = toRecordSet(key, records[key])
		_, duplicates := splitDuplicates(records[key])
		for _, duplicate := range duplicates {
			// A duplicate changes no DNS answer, so after a failed deletion it is left for the next Read.
			_ = p.deleteRecord(ctx, key, duplicate)
		}
	}
	return sets, nil
}

func toRecordSet(key cluster.RecordKey, records []record) cluster.RecordSet {
	set := cluster.RecordSet{RecordKey: key}
	originals, _ := splitDuplicates(records)
	for _, r := range originals {
		set.TTL, set.Values = r.ttl, append(set.Values, r.value)
	}
	slices.Sort(set.Values)
	return set
}

// splitDuplicates keeps the oldest record of each value, so that agents that deduplicate concurrently keep the same
// record.
func splitDuplicates(records []record) (originals, duplicates []record) {
	for _, r := range records {
		if slices.ContainsFunc(originals, func(original record) bool { return original.value == r.value }) {
			duplicates = append(duplicates, r)
		} else {
			originals = append(originals, r)
		}
	}
	return originals, duplicates
}

// listRecords reads the whole zone if that takes one call, and otherwise each name in keys.
func (p *provider) listRecords(ctx context.Context, keys []cluster.RecordKey) (listing, error) {
	if err := hosted.CheckInZone(p.zone, keys); err != nil {
		return nil, err
	}
	if p.cache.Load() != nil {
		return p.listNames(ctx, collectNames(keys))
	}
	var page []godo.DomainRecord
	var response *godo.Response
	if err := p.callWithRetry(ctx, func() (_ *godo.Response, err error) {
		page, response, err = p.domains.Records(ctx, p.zone, &godo.ListOptions{PerPage: recordsPerPage})
		return response, err
	}); err != nil {
		return nil, err
	}
	if isLastPage(response) {
		return p.groupRecords(page), nil
	}
	p.cache.CompareAndSwap(nil, &zoneCache{})
	return p.listChanged(ctx, keys)
}

// listChanged gets the zone file, which takes one call, and lists the names whose lines in it
// have changed. It takes no values from the file, whose quoting is not documented.
func (p *provider) listChanged(ctx context.Context, keys []cluster.RecordKey) (listing, error) {
	if err := hosted.CheckInZone(p.zone, keys); err != nil {
		return nil, err
	}
	old := p.cache.Load()
	var domain *godo.Domain
	if err := p.callWithRetry(ctx, func() (response *godo.Response, err error) {
		domain, response, err = p.domains.Get(ctx, p.zone)
		return response, err
	}); err != nil {
		return nil, err
	}
	lines := groupLinesByName(domain, collectNames(keys))
	changed := slices.DeleteFunc(collectNames(keys), func(name string) bool {
		before, cached := old.lines[name]
		current, inZoneFile := lines[name]
		return cached && inZoneFile && before == current
	})
	records, err := p.listNames(ctx, changed)
	if err != nil {
		return nil, err
	}
	for key, set := range old.records {
		if !slices.Contains(changed, key.Name) {
			records[key] = set
		}
	}
	// The swap fails if a concurrent write has invalidated the cache.
	p.cache.CompareAndSwap(old, &zoneCache{lines: lines, records: records})
	return records, nil
}

// groupLinesByName returns the zone file's lines for each of names. It returns nil if the file does not use fully
// qualified names, which it is documented to do.
func groupLinesByName(domain *godo.Domain, names []string) map[string]string {
	if domain == nil || !strings.Contains(domain.ZoneFile, "\n"+domain.Name+". ") {
		return nil
	}
	lines := map[string]string{}
	for _, name := range names {
		lines[name] = ""
	}
	for _, line := range slices.Sorted(strings.Lines(domain.ZoneFile)) {
		owner, _, _ := strings.Cut(line, " ")
		if before, requested := lines[cluster.CanonicalName(owner)]; requested {
			lines[cluster.CanonicalName(owner)] = before + line
		}
	}
	return lines
}

// invalidateName makes the next Read list name again, regardless of the zone file.
func (p *provider) invalidateName(name string) {
	for old := p.cache.Load(); old != nil; old = p.cache.Load() {
		lines := maps.Clone(old.lines)
		delete(lines, name)
		if p.cache.CompareAndSwap(old, &zoneCache{lines: lines, records: old.records}) {
			return
		}
	}
}

func (p *provider) listNames(ctx context.Context, names []string) (listing, error) {
	found := make([][]godo.DomainRecord, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentCalls)
	for i, name := range names {
		group.Go(func() (err error) {
			found[i], err = p.listName(ctx, name)
			return err
		})
	}
	err := group.Wait()
	return p.groupRecords(slices.Concat(found...)), err
}

func (p *provider) listName(ctx context.Context, name string) ([]godo.DomainRecord, error) {
	var all []godo.DomainRecord
	for pageNumber, last := 1, false; !last; pageNumber++ {
		if err := p.callWithRetry(ctx, func() (*godo.Response, error) {
			page, response, err := p.domains.RecordsByName(ctx, p.zone, name, &godo.ListOptions{Page: pageNumber, PerPage: recordsPerPage})
			all, last = append(all, page...), err == nil && isLastPage(response)
			return response, err
		}); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func isLastPage(response *godo.Response) bool {
	return response.Links == nil || response.Links.IsLastPage()
}

func collectNames(keys []cluster.RecordKey) []string {
	var names []string
	for _, key := range keys {
		names = append(names, key.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (p *provider) groupRecords(records []godo.DomainRecord) listing {
	// Pages can overlap, and a record listed twice must not be deleted as its own duplicate.
	slices.SortFunc(records, func(a, b godo.DomainRecord) int { return cmp.Compare(a.ID, b.ID) })
	records = slices.CompactFunc(records, func(a, b godo.DomainRecord) bool { return a.ID == b.ID })
	sets := listing{}
	for _, r := range records {
		key, value := cluster.RecordKey{Name: p.zone, Type: cluster.RecordType(r.Type)}, r.Data
		if r.Name != apex {
			key.Name = cluster.CanonicalName(r.Name + "." + p.zone)
		}
		if key.Type == cluster.TypeSRV {
			value = fmt.Sprintf("%d %d %d %s", r.Priority, r.Weight, r.Port, strings.Replace(r.Data, apex, p.zone, 1))
		}
		sets[key] = append(sets[key], record{id: r.ID, ttl: uint32(r.TTL), value: hosted.CanonicalizeValue(key.Type, value)})
	}
	return sets
}

// apex stands for the zone's own name.
const apex = "@"

func (p *provider) relativeName(name string) string {
	if name == p.zone {
		return apex
	}
	return strings.TrimSuffix(name, "."+p.zone)
}
