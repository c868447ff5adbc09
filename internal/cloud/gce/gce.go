// Package gce implements the cloud interfaces for Compute Engine instances, managed instance groups and Persistent
// Disks.
package gce

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strings"
	"time"

	"cloud.google.com/go/compute/metadata"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"
	transport "google.golang.org/api/transport/http"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cloud/volume"
	"github.com/quorate-io/quorate/internal/cluster"
)

// URLFormat is the syntax of --peers on Google Cloud.
const URLFormat = "gce://[PROJECT][/LOCATION/GROUP][?label=KEY=VALUE]"

// preemptionGracePeriod is how long a preempted instance keeps running.
const preemptionGracePeriod = 30 * time.Second

var errorHints = sdk.ErrorHints{
	Credentials:      "give the instance a service account, with the scope cloud-platform",
	PermissionFormat: "grant %s to the instance's service account, which needs the scope cloud-platform too",
}

var (
	zonePattern         = regexp.MustCompile(`^[a-z]+(-[a-z]+)+\d+-[a-z0-9]+$`)
	regionPattern       = regexp.MustCompile(`^[a-z]+(-[a-z]+)+\d+$`)
	resourceNamePattern = regexp.MustCompile(`^[a-z][-a-z0-9]*$`)
	labelPattern        = regexp.MustCompile(`^[\p{Ll}\p{Lo}][-_\p{Ll}\p{Lo}\p{N}]*=[-_\p{Ll}\p{Lo}\p{N}]+$`)
	createdByPattern    = regexp.MustCompile(`(?:zones|regions)/([^/]+)/instanceGroupManagers/([^/]+)$`)
)

// group is a managed instance group, in a zone or a region.
type group struct{ location, name string }

// project implements cloud.Machines for the instances that one --peers URL selects. Parts that the URL omits default to
// this instance's values.
type project struct {
	name  string
	group group
	label string // in filter syntax

	// Each call creates its own compute.Service. If a field had that type, the linker would keep all of its thousands
	// of methods.
	client             func(context.Context) (*http.Client, error)
	identity           func(context.Context) (identity, error)
	preemptionDeadline func() time.Time
}

// Open parses peers and volumes. It returns a nil Store if volumes is empty. It does not use the network.
func Open(peers *url.URL, volumes string) (cloud.Machines, volume.Store, error) {
	p, err := parsePeersURL(peers)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: write gce:// for this instance's managed group, gce://PROJECT/ZONE-OR-REGION/GROUP or gce://?label=KEY=VALUE", err)
	}
	p.client = sdk.NewLazy(func(ctx context.Context) (*http.Client, error) {
		client, _, err := transport.NewClient(context.WithoutCancel(ctx), append(sdk.NewGoogleOptions("compute"), option.WithScopes(compute.ComputeScope))...)
		return client, errorHints.WrapError(err, "Compute Engine")
	})
	p.identity, p.preemptionDeadline = sdk.NewLazy(p.readIdentity), cloud.NewLazyDeadline(preemptionGracePeriod)
	if volumes == "" {
		return p, nil, nil
	}
	label, err := parseLabelFilter(volumes)
	if err != nil {
		return nil, nil, fmt.Errorf("on Google Cloud, --volumes is the disks' label: %w", err)
	}
	return p, &diskStore{p, label}, nil
}

func parsePeersURL(peers *url.URL) (*project, error) {
	options, err := cloud.ParseOptions(peers, "label")
	if err != nil {
		return nil, err
	}
	p := &project{name: strings.ToLower(peers.Host)}
	if rest := strings.ToLower(strings.Trim(peers.Path, "/")); rest != "" {
		p.group.location, p.group.name, _ = strings.Cut(rest, "/")
		if !zonePattern.MatchString(p.group.location) && !regionPattern.MatchString(p.group.location) || !resourceNamePattern.MatchString(p.group.name) {
			return nil, errors.New("the project is not followed by a zone or region, and a group")
		}
	}
	switch label := options["label"]; {
	case label != "" && p.group.name != "":
		err = errors.New("the URL names both a group and a label")
	case label != "":
		p.label, err = parseLabelFilter(label)
	case p.name != "" && p.group.name == "":
		err = errors.New("the URL names a project, but neither a group nor a label")
	}
	return p, err
}

func parseLabelFilter(text string) (string, error) {
	label, _ := cloud.ParseTag(text)
	if !labelPattern.MatchString(label.Key + "=" + label.Value) {
		return "", errors.New("a label is KEY=VALUE, in lower-case letters, digits, - and _")
	}
	return fmt.Sprintf(`labels.%s = "%s"`, label.Key, label.Value), nil
}

type identity struct {
	cluster.Instance
	project, name string
}

// instanceID includes numericID because a replacement instance reuses the name.
func instanceID(zone, name, numericID string) cluster.InstanceID {
	return cluster.InstanceID(zone + "/" + name + "/" + numericID)
}

func (p *project) HasCapacity() bool { return p.label == "" }

func (p *project) DescribeSelf(ctx context.Context) (cluster.Instance, error) {
	self, err := p.identity(ctx)
	return self.Instance, err
}

func (p *project) readIdentity(ctx context.Context) (identity, error) {
	var self identity
	var numericID, address string
	for item, value := range map[string]*string{
		"project/project-id": &self.project, "instance/name": &self.name, "instance/id": &numericID,
		"instance/zone": &self.Zone, "instance/network-interfaces/0/ip": &address,
	} {
		var err error
		if *value, err = readMetadata(ctx, item); err != nil {
			return identity{}, err
		}
	}
	if numericID == "" {
		return identity{}, errors.New("the metadata service returned no instance ID: gce:// works only on Compute Engine")
	}
	if p.name != "" && p.name != self.project {
		return identity{}, cloud.NewRejectedError("--peers names the project %q, but this instance is in %q: a cluster's machines share one project", p.name, self.project)
	}
	self.Zone, self.State = path.Base(self.Zone), cluster.InstanceRunning
	self.ID = instanceID(self.Zone, self.name, numericID)
	self.Addr, _ = netip.ParseAddr(address)
	return self, nil
}

// readMetadata returns the value of item, or "" if it does not exist.
func readMetadata(ctx context.Context, item string) (string, error) {
	text, err := metadata.GetWithContext(ctx, item)
	if _, absent := errors.AsType[metadata.NotDefinedError](err); err != nil && !absent {
		return "", fmt.Errorf("reading the instance's metadata: %w: gce:// works only on Compute Engine", sdk.ParseError(err))
	}
	return strings.TrimSpace(text), nil
}

func (p *project) ReadTerminationDeadline(ctx context.Context) (time.Time, error) {
	if preempted, err := readMetadata(ctx, "instance/preempted"); err != nil || preempted != "TRUE" {
		return time.Time{}, err
	}
	return p.preemptionDeadline(), nil
}

// CompleteTermination does nothing: Compute Engine does not wait for an acknowledgement.
func (p *project) CompleteTermination(context.Context) error { return nil }

// newService returns a Compute Engine client and this instance's identity.
func (p *project) newService(ctx context.Context) (*compute.Service, identity, error) {
	self, err := p.identity(ctx)
	if err != nil {
		return nil, identity{}, err
	}
	client, err := p.client(ctx)
	if err != nil {
		return nil, identity{}, err
	}
	service, err := compute.NewService(ctx, append(sdk.NewGoogleOptions("compute"), option.WithHTTPClient(client))...)
	return service, self, err
}

// listAllPages returns the items of every page. Each page is retried separately, so that throttling cannot starve a
// long listing.
func listAllPages[T any](ctx context.Context, permission string, fetch func(token string) (items []T, next string, err error)) ([]T, error) {
	var all []T
	for token := ""; ; {
		next, err := sdk.Retry(ctx, func() (string, error) {
			items, next, err := fetch(token)
			all = append(all, items...)
			return next, err
		})
		if err != nil {
			return nil, errorHints.WrapError(err, permission)
		}
		if token = next; token == "" {
			return all, nil
		}
	}
}

// parseZoneAndName parses a link that ends in zones/ZONE/KIND/NAME.
func parseZoneAndName(link string) (zone, name string) {
	return path.Base(path.Dir(path.Dir(link))), path.Base(link)
}
