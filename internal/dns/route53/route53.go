// Package route53 is the DNS provider for Amazon Route 53's public and private hosted zones.
package route53

import (
	"context"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	api "github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/hosted"
)

// URLFormat is the syntax of this provider's URL.
const URLFormat = "route53://ZONEID"

// A zone is identified by its ID, since a public and a private zone can share a name. The API returns the ID as
// /hostedzone/ID.
var zoneIDPattern = regexp.MustCompile(`^/?(?:HOSTEDZONE/)?([A-Z0-9]{1,32})/?$`)

// Open parses u, which must match URLFormat. Credentials are loaded from the SDK's default sources on first use.
func Open(u *url.URL) (dns.Provider, error) {
	id := zoneIDPattern.FindStringSubmatch(strings.ToUpper(u.Host + u.Path))
	if id == nil || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("the URL takes the hosted zone's ID, such as Z0123456789ABCDEFGHIJ, and nothing else: write " + URLFormat)
	}
	client := sdk.NewLazy(func(ctx context.Context) (*api.Client, error) {
		cfg, err := sdk.LoadAWSConfig(ctx)
		// The Swapper retries with a shorter backoff: the SDK's first delay alone can be 2 s.
		return api.NewFromConfig(cfg, func(o *api.Options) { o.Retryer = aws.NopRetryer{} }), err
	})
	z := zone{id: id[1], client: client, pageCount: new(atomic.Int64)}
	return provider{pageCount: z.pageCount, Swapper: hosted.NewSwapper(z, hosted.Octal, hosted.ErrorMessages{
		Zone:      "Route 53 zone " + id[1],
		IfDenied:  "give this machine a role with route53:GetHostedZone, ListResourceRecordSets and ChangeResourceRecordSets on the zone",
		IfMissing: "in --dns, give an ID that `aws route53 list-hosted-zones` shows for this account",
	})}, nil
}

type provider struct {
	*hosted.Swapper
	pageCount *atomic.Int64
}

// PageCount implements dns.Paged.
func (p provider) PageCount() int { return max(1, int(p.pageCount.Load())) }

type zone struct {
	id     string
	client func(context.Context) (*api.Client, error)
	// pageCount is the number of pages in the last listing.
	pageCount *atomic.Int64
}

func (z zone) FetchZoneName(ctx context.Context) (string, error) {
	client, err := z.client(ctx)
	if err != nil {
		return "", err
	}
	reply, err := client.GetHostedZone(ctx, &api.GetHostedZoneInput{Id: &z.id})
	if err != nil {
		return "", err
	}
	if reply.HostedZone == nil {
		return "", errors.New("the answer names no zone")
	}
	return aws.ToString(reply.HostedZone.Name), nil
}

// List starts each page at the next requested name. The names under one domain are contiguous, so one page of 300
// contains them all, however large the zone is.
func (z zone) List(ctx context.Context, keys []cluster.RecordKey) (hosted.Listing, error) {
	client, err := z.client(ctx)
	if err != nil {
		return nil, err
	}
	var remaining []string
	for _, key := range keys {
		remaining = append(remaining, key.Name)
	}
	slices.SortFunc(remaining, func(a, b string) int { return strings.Compare(buildSortKey(a), buildSortKey(b)) })
	listing := hosted.Listing{}
	var next api.ListResourceRecordSetsOutput
	for pageCount := int64(1); len(remaining) > 0; pageCount++ {
		request := &api.ListResourceRecordSetsInput{HostedZoneId: &z.id, StartRecordName: aws.String(remaining[0] + ".")}
		if cluster.CanonicalName(aws.ToString(next.NextRecordName)) == remaining[0] {
			request.StartRecordType, request.StartRecordIdentifier = next.NextRecordType, next.NextRecordIdentifier
		}
		page, err := client.ListResourceRecordSets(ctx, request)
		if err != nil {
			return nil, err
		}
		z.pageCount.Store(pageCount)
		addToListing(listing, page.ResourceRecordSets)
		if !page.IsTruncated {
			break
		}
		next = *page
		first, reached := remaining[0], cluster.CanonicalName(aws.ToString(page.NextRecordName))
		remaining = slices.DeleteFunc(remaining, func(name string) bool {
			return name != reached && (name == first || buildSortKey(name) < buildSortKey(reached))
		})
	}
	return listing, nil
}

// buildSortKey returns a key that sorts at or slightly before the position of name in a listing: the sort order of
// escapes is not documented.
func buildSortKey(name string) string {
	labels := strings.Split(name, ".")
	slices.Reverse(labels)
	plain, _, _ := strings.Cut(strings.Join(labels, ".")+".", `\`)
	return plain
}

func addToListing(listing hosted.Listing, sets []types.ResourceRecordSet) {
	for _, set := range sets {
		if set.AliasTarget != nil || set.SetIdentifier != nil {
			continue
		}
		key := cluster.RecordKey{Name: cluster.CanonicalName(aws.ToString(set.Name)), Type: cluster.RecordType(set.Type)}
		stored := hosted.StoredSet{RecordKey: key, TTL: aws.ToInt64(set.TTL)}
		for _, record := range set.ResourceRecords {
			stored.Data = append(stored.Data, aws.ToString(record.Value))
		}
		listing[key] = stored
	}
}

func (z zone) Swap(ctx context.Context, deletions, additions []hosted.StoredSet) error {
	client, err := z.client(ctx)
	if err != nil {
		return err
	}
	_, err = client.ChangeResourceRecordSets(ctx, &api.ChangeResourceRecordSetsInput{
		HostedZoneId: &z.id,
		ChangeBatch: &types.ChangeBatch{
			Comment: aws.String("quorate"),
			Changes: slices.Concat(buildChanges(types.ChangeActionDelete, deletions), buildChanges(types.ChangeActionCreate, additions)),
		},
	})
	if batch, ok := errors.AsType[*types.InvalidChangeBatch](err); ok && len(batch.Messages) > 0 {
		// The SDK's own message says only that errors occurred.
		batch.Message = aws.String(strings.Join(batch.Messages, "; "))
	}
	return err
}

func buildChanges(action types.ChangeAction, sets []hosted.StoredSet) []types.Change {
	var all []types.Change
	for _, stored := range sets {
		set := &types.ResourceRecordSet{Name: aws.String(stored.Name + "."), Type: types.RRType(stored.Type), TTL: &stored.TTL}
		for _, data := range stored.Data {
			set.ResourceRecords = append(set.ResourceRecords, types.ResourceRecord{Value: &data})
		}
		all = append(all, types.Change{Action: action, ResourceRecordSet: set})
	}
	return all
}
