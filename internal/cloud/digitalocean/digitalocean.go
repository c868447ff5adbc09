// Package digitalocean implements the cloud interfaces for Droplets and their volumes.
package digitalocean

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/digitalocean/godo"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cloud/volume"
	"github.com/quorate-io/quorate/internal/cluster"
)

// URLFormat is the syntax of --peers on DigitalOcean.
const URLFormat = "digitalocean://TAG[?token-file=FILE]"

// pageSize is the maximum that the API allows.
const pageSize = 200

var errorHints = sdk.ErrorHints{
	Credentials:      "check that the token is complete, and has not expired or been revoked",
	PermissionFormat: "use a token that has the scope %s",
}

var tagPattern = regexp.MustCompile(`^[\w:-]{1,255}$`)

// account implements cloud.Machines for the Droplets that have one tag.
type account struct {
	tag      string
	client   *godo.Client
	identity func(context.Context) (identity, error)
}

// Open parses peers and volumes. It returns a nil Store if volumes is empty. It does not use the network.
func Open(peers *url.URL, volumes string) (cloud.Machines, volume.Store, error) {
	// A tag with a colon is not a valid URL host, so it is written as the path.
	t := &account{tag: strings.Trim(peers.Host+peers.Path, "/")}
	options, err := cloud.ParseOptions(peers, "token-file")
	if err == nil && !tagPattern.MatchString(t.tag) {
		err = errors.New("a tag is made of letters, digits, colons, - and _")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%w: write %s", err, URLFormat)
	}
	if volumes != "" && !tagPattern.MatchString(volumes) {
		return nil, nil, errors.New("on DigitalOcean, --volumes is the volumes' tag, made of letters, digits, colons, - and _")
	}
	if t.client, err = sdk.NewDigitalOceanClient(options["token-file"]); err != nil {
		return nil, nil, err
	}
	t.identity = sdk.NewLazy(readIdentity)
	if volumes == "" {
		return t, nil, nil
	}
	return t, &volumeStore{t, volumes}, nil
}

type identity struct {
	cluster.Instance
	dropletID int
}

func instanceID(dropletID int) cluster.InstanceID { return cluster.InstanceID(strconv.Itoa(dropletID)) }

func (t *account) DescribeSelf(ctx context.Context) (cluster.Instance, error) {
	self, err := t.identity(ctx)
	return self.Instance, err
}

func readIdentity(ctx context.Context) (identity, error) {
	var self identity
	var idText, address string
	for item, value := range map[string]*string{"id": &idText, "region": &self.Zone, "interfaces/private/0/ipv4/address": &address} {
		var err error
		if *value, err = readMetadata(ctx, item); err != nil {
			return identity{}, fmt.Errorf("reading the Droplet's metadata: %w: digitalocean:// works only on a Droplet in a VPC", sdk.ParseError(err))
		}
	}
	self.dropletID, _ = strconv.Atoi(idText)
	self.Addr, _ = netip.ParseAddr(address)
	if self.dropletID == 0 || !self.Addr.IsValid() {
		return identity{}, errors.New("the metadata service did not return a Droplet ID and a private address: digitalocean:// works only on a Droplet in a VPC")
	}
	self.ID, self.State = instanceID(self.dropletID), cluster.InstanceRunning
	return self, nil
}

// metadataClient uses no proxy, because a proxy would return the metadata of its own machine.
var metadataClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}

func readMetadata(ctx context.Context, item string) (string, error) {
	base := cmp.Or(os.Getenv("DIGITALOCEAN_METADATA_URL"), "http://169.254.169.254")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(base, "/")+"/metadata/v1/"+item, nil)
	if err != nil {
		return "", err
	}
	response, err := metadataClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", errors.New(response.Status)
	}
	text, err := io.ReadAll(io.LimitReader(response.Body, 1<<10))
	return strings.TrimSpace(string(text)), err
}

func (t *account) HasCapacity() bool { return false }

// ReadTerminationDeadline always returns zero: DigitalOcean sends no termination notices.
func (t *account) ReadTerminationDeadline(context.Context) (time.Time, error) {
	return time.Time{}, nil
}

func (t *account) CompleteTermination(context.Context) error { return nil }

func (t *account) List(ctx context.Context, watched []cluster.InstanceID) (cluster.Listing, error) {
	droplets, err := listAllPages(ctx, "droplet:read", func(page *godo.ListOptions) ([]godo.Droplet, *godo.Response, error) {
		return t.client.Droplets.ListByTag(ctx, t.tag, page)
	})
	if err != nil {
		return cluster.Listing{}, err
	}
	var listing cluster.Listing
	for _, droplet := range droplets {
		listing.Instances = append(listing.Instances, convertDroplet(droplet))
	}
	destroyed, err := t.findDestroyed(ctx, cloud.FindUnlisted(watched, listing.Instances))
	if err != nil {
		return cluster.Listing{}, err
	}
	listing.Instances = append(listing.Instances, destroyed...)
	return listing, nil
}

// findDestroyed returns the Droplets in missing that have a completed destroy action among the team's latest actions. A
// 404 would not prove deletion, because another team's token also gets a 404.
func (t *account) findDestroyed(ctx context.Context, missing []cluster.InstanceID) ([]cluster.Instance, error) {
	if len(missing) == 0 {
		return nil, nil
	}
	actions, err := sdk.Retry(ctx, func() ([]godo.Action, error) {
		actions, _, err := t.client.Actions.List(ctx, &godo.ListOptions{PerPage: pageSize})
		return actions, err
	})
	var destroyed []cluster.Instance
	for _, id := range missing {
		if i := slices.IndexFunc(actions, func(a godo.Action) bool {
			return a.Type == "destroy" && a.ResourceType == "droplet" && a.Status == godo.ActionCompleted && instanceID(a.ResourceID) == id
		}); i >= 0 {
			destroyed = append(destroyed, cluster.Instance{ID: id, Zone: actions[i].RegionSlug, State: cluster.InstanceTerminated})
		}
	}
	return destroyed, errorHints.WrapError(err, "actions:read")
}

func convertDroplet(droplet godo.Droplet) cluster.Instance {
	instance := cluster.Instance{ID: instanceID(droplet.ID), Zone: regionSlug(droplet.Region), State: cluster.InstanceStopped}
	if droplet.Status == "new" || droplet.Status == "active" {
		instance.State = cluster.InstanceRunning
	}
	address, _ := droplet.PrivateIPv4()
	instance.Addr, _ = netip.ParseAddr(address)
	return instance
}

func regionSlug(region *godo.Region) string {
	if region == nil {
		return ""
	}
	return region.Slug
}

// listAllPages returns the items of every page. It fails if the total changes: pages are numbered, so a deletion
// between two requests would skip another item.
func listAllPages[T any](ctx context.Context, scope string, fetch func(*godo.ListOptions) ([]T, *godo.Response, error)) ([]T, error) {
	var all []T
	var totals []int
	for page := 1; ; page++ {
		response, err := sdk.Retry(ctx, func() (*godo.Response, error) {
			items, response, err := fetch(&godo.ListOptions{Page: page, PerPage: pageSize})
			all = append(all, items...)
			return response, err
		})
		if err != nil {
			return nil, errorHints.WrapError(err, scope)
		}
		if response.Meta != nil {
			totals = append(totals, response.Meta.Total)
		}
		if totals = slices.Compact(totals); len(totals) > 1 {
			return nil, fmt.Errorf("%s: the listing changed between two of its pages", scope)
		}
		if response.Links == nil || response.Links.IsLastPage() {
			return all, nil
		}
	}
}
