// Package clouddns is the DNS provider for Google Cloud DNS's public and private managed zones.
package clouddns

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	api "google.golang.org/api/dns/v1"

	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/hosted"
)

// URLFormat is the syntax of this provider's URL.
const URLFormat = "clouddns://PROJECT/ZONE"

const (
	setsPerPage = 1000
	// maxReplayedChanges is how many changes the cache may fall behind before it is rebuilt.
	maxReplayedChanges = 50
)

// An old project's ID may start with a domain and a colon.
var projectAndZonePattern = regexp.MustCompile(`^/?([a-z0-9][a-z0-9.:-]*)/([a-z0-9][a-z0-9-]*)/?$`)

// Open parses u, which must match URLFormat. Application Default Credentials are loaded on first use.
func Open(u *url.URL) (dns.Provider, error) {
	parts := projectAndZonePattern.FindStringSubmatch(strings.ToLower(u.Host + u.Path))
	if parts == nil || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("the URL takes a project's ID and a managed zone's name, such as example-org and not example.org, and nothing else: write " + URLFormat)
	}
	z := &zone{project: parts[1], name: parts[2], client: sdk.NewLazy(func(ctx context.Context) (*api.Service, error) {
		// The client keeps this context for renewing its token.
		return api.NewService(context.WithoutCancel(ctx), sdk.NewGoogleOptions("dns")...)
	})}
	return hosted.NewSwapper(z, hosted.Decimal, hosted.ErrorMessages{
		Zone:      fmt.Sprintf("Cloud DNS zone %s/%s", z.project, z.name),
		IfDenied:  "give this machine the cloud-platform scope, and a service account with the permissions in docs/google-cloud.md",
		IfMissing: "in --dns, give a name that `gcloud dns managed-zones list` shows for the project",
	}), nil
}

type zone struct {
	project, name string
	client        func(context.Context) (*api.Service, error)
	cache         atomic.Pointer[zoneCache]
}

// zoneCache holds every set under a domain that has too many for one page, as of the entry lastChangeID in the zone's
// change log.
type zoneCache struct {
	domain, lastChangeID string
	sets                 hosted.Listing
}

func (z *zone) FetchZoneName(ctx context.Context) (string, error) {
	client, err := z.client(ctx)
	if err != nil {
		return "", err
	}
	managed, err := client.ManagedZones.Get(z.project, z.name).Context(ctx).Do()
	if err != nil {
		return "", err
	}
	return managed.DnsName, nil
}

// List requests the sets under the common domain of keys. If those fill more than a page, it caches them once, and from
// then on replays the change log. Either way it takes one call.
func (z *zone) List(ctx context.Context, keys []cluster.RecordKey) (hosted.Listing, error) {
	client, err := z.client(ctx)
	if err != nil {
		return nil, err
	}
	domain := findCommonDomain(keys)
	if cache := z.cache.Load(); cache != nil && dns.IsSubdomain(domain, cache.domain) {
		return z.refreshCache(ctx, client, cache)
	}
	page, err := z.newListCall(client, domain).Context(ctx).Do()
	if err != nil {
		return nil, err
	}
	if page.NextPageToken != "" {
		return z.refreshCache(ctx, client, &zoneCache{domain: domain})
	}
	listing := hosted.Listing{}
	addToListing(listing, domain, page.Rrsets)
	return listing, nil
}

func (z *zone) newListCall(client *api.Service, domain string) *api.ResourceRecordSetsListCall {
	return client.ResourceRecordSets.List(z.project, z.name).Filter(fmt.Sprintf("name=has_suffix(%q)", domain+".")).MaxResults(setsPerPage)
}

// refreshCache replaces old with an up-to-date cache. The change log is read before any listing, so a change may be
// replayed but is never missed.
func (z *zone) refreshCache(ctx context.Context, client *api.Service, old *zoneCache) (hosted.Listing, error) {
	log, err := client.Changes.List(z.project, z.name).SortOrder("descending").MaxResults(maxReplayedChanges).Context(ctx).Do()
	if err != nil {
		return nil, err
	}
	cache := &zoneCache{domain: old.domain, sets: hosted.Listing{}}
	if len(log.Changes) > 0 {
		cache.lastChangeID = log.Changes[0].Id
	}
	missedCount := slices.IndexFunc(log.Changes, func(change *api.Change) bool { return change.Id == old.lastChangeID })
	if missedCount >= 0 {
		maps.Copy(cache.sets, old.sets)
		for _, change := range slices.Backward(log.Changes[:missedCount]) {
			for _, set := range change.Deletions {
				delete(cache.sets, toRecordKey(set))
			}
			addToListing(cache.sets, cache.domain, change.Additions)
		}
	} else if err := z.newListCall(client, cache.domain).Pages(ctx, func(page *api.ResourceRecordSetsListResponse) error {
		addToListing(cache.sets, cache.domain, page.Rrsets)
		return nil
	}); err != nil {
		return nil, err
	}
	z.cache.Store(cache)
	return cache.sets, nil
}

func findCommonDomain(keys []cluster.RecordKey) string {
	domain := keys[0].Name
	for _, key := range keys {
		for domain != "" && !dns.IsSubdomain(key.Name, domain) {
			_, domain, _ = strings.Cut(domain, ".")
		}
	}
	return domain
}

func toRecordKey(set *api.ResourceRecordSet) cluster.RecordKey {
	return cluster.RecordKey{Name: cluster.CanonicalName(set.Name), Type: cluster.RecordType(set.Type)}
}

func addToListing(listing hosted.Listing, domain string, sets []*api.ResourceRecordSet) {
	for _, set := range sets {
		if key := toRecordKey(set); set.RoutingPolicy == nil && dns.IsSubdomain(key.Name, domain) {
			listing[key] = hosted.StoredSet{RecordKey: key, TTL: set.Ttl, Data: set.Rrdatas}
		}
	}
}

func (z *zone) Swap(ctx context.Context, deletions, additions []hosted.StoredSet) error {
	client, err := z.client(ctx)
	if err != nil {
		return err
	}
	_, err = client.Changes.Create(z.project, z.name, &api.Change{Deletions: toAPISets(deletions), Additions: toAPISets(additions)}).Context(ctx).Do()
	return err
}

func toAPISets(sets []hosted.StoredSet) []*api.ResourceRecordSet {
	var all []*api.ResourceRecordSet
	for _, set := range sets {
		all = append(all, &api.ResourceRecordSet{Name: set.Name + ".", Type: string(set.Type), Ttl: set.TTL, Rrdatas: set.Data, ForceSendFields: []string{"Ttl"}})
	}
	return all
}
