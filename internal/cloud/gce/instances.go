package gce

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cluster"
)

func (p *project) List(ctx context.Context, watched []cluster.InstanceID) (cluster.Listing, error) {
	service, self, err := p.newService(ctx)
	if err != nil {
		return cluster.Listing{}, err
	}
	var listing cluster.Listing
	var listed []*compute.Instance
	if p.label != "" {
		listed, err = listInstancesByLabel(ctx, service, self.project, p.label)
	} else {
		listed, listing.Desired, err = p.listGroupInstances(ctx, service, self.project)
	}
	if err != nil {
		return cluster.Listing{}, err
	}
	for _, i := range listed {
		listing.Instances = append(listing.Instances, convertInstance(i))
	}
	slices.SortFunc(listing.Instances, func(a, b cluster.Instance) int { return strings.Compare(string(a.ID), string(b.ID)) })
	for _, id := range cloud.FindUnlisted(watched, listing.Instances) {
		zone, isDeleted, err := checkDeleted(ctx, service, self.project, id)
		if err != nil {
			return cluster.Listing{}, err
		}
		if isDeleted {
			listing.Instances = append(listing.Instances, cluster.Instance{ID: id, Zone: zone, State: cluster.InstanceTerminated})
		}
	}
	return listing, nil
}

func listInstancesByLabel(ctx context.Context, service *compute.Service, project, label string) ([]*compute.Instance, error) {
	return listAllPages(ctx, "compute.instances.list", func(token string) (items []*compute.Instance, _ string, _ error) {
		page, err := service.Instances.AggregatedList(project).Filter(label).PageToken(token).Context(ctx).Do()
		if err != nil {
			return nil, "", err
		}
		if len(page.Unreachables) > 0 {
			return nil, "", newUnreachableError(page.Unreachables)
		}
		for _, scope := range page.Items {
			items = append(items, scope.Instances...)
		}
		return items, page.NextPageToken, nil
	})
}

func newUnreachableError(scopes []string) error {
	return fmt.Errorf("%s cannot be reached", strings.Join(slices.Sorted(slices.Values(scopes)), ", "))
}

// listGroupInstances returns the managed group's instances and its target size.
func (p *project) listGroupInstances(ctx context.Context, service *compute.Service, project string) ([]*compute.Instance, int, error) {
	g, err := p.findGroup(ctx)
	if err != nil {
		return nil, 0, err
	}
	zonal := zonePattern.MatchString(g.location)
	manager, err := sdk.Retry(ctx, func() (*compute.InstanceGroupManager, error) {
		if zonal {
			return service.InstanceGroupManagers.Get(project, g.location, g.name).Context(ctx).Do()
		}
		return service.RegionInstanceGroupManagers.Get(project, g.location, g.name).Context(ctx).Do()
	})
	if err != nil && sdk.ParseError(err).Status == http.StatusNotFound {
		return nil, 0, cloud.NewRejectedError("there is no managed instance group %q in %s: check the project, the zone or region, and the name in --peers", g.name, g.location)
	} else if err != nil {
		return nil, 0, errorHints.WrapError(err, "compute.instanceGroupManagers.get")
	}
	members, err := listAllPages(ctx, "compute.instanceGroupManagers.list", func(token string) ([]*compute.ManagedInstance, string, error) {
		if zonal {
			page, err := service.InstanceGroupManagers.ListManagedInstances(project, g.location, g.name).PageToken(token).Context(ctx).Do()
			if err != nil {
				return nil, "", err
			}
			return page.ManagedInstances, page.NextPageToken, nil
		}
		page, err := service.RegionInstanceGroupManagers.ListManagedInstances(project, g.location, g.name).PageToken(token).Context(ctx).Do()
		if err != nil {
			return nil, "", err
		}
		return page.ManagedInstances, page.NextPageToken, nil
	})
	if err != nil {
		return nil, 0, err
	}
	var links []string
	for _, m := range members {
		if m.Instance != "" {
			links = append(links, m.Instance)
		}
	}
	listed, err := listInstancesByLink(ctx, service, project, links)
	return listed, int(manager.TargetSize), err
}

func (p *project) findGroup(ctx context.Context) (group, error) {
	if p.group.name != "" {
		return p.group, nil
	}
	creator, err := readMetadata(ctx, "instance/attributes/created-by")
	if err != nil {
		return group{}, err
	}
	match := createdByPattern.FindStringSubmatch(creator)
	if match == nil {
		return group{}, cloud.NewRejectedError("this instance is in no managed instance group: name its peers with --peers gce://?label=KEY=VALUE")
	}
	return group{match[1], match[2]}, nil
}

// listInstancesByLink returns the instances in links that exist, with one listing for each zone.
func listInstancesByLink(ctx context.Context, service *compute.Service, project string, links []string) ([]*compute.Instance, error) {
	names := map[string][]string{}
	for _, link := range links {
		zone, name := parseZoneAndName(link)
		names[zone] = append(names[zone], name)
	}
	var all []*compute.Instance
	for _, zone := range slices.Sorted(maps.Keys(names)) {
		filter := `name eq "` + strings.Join(names[zone], "|") + `"`
		listed, err := listAllPages(ctx, "compute.instances.list", func(token string) ([]*compute.Instance, string, error) {
			page, err := service.Instances.List(project, zone).Filter(filter).PageToken(token).Context(ctx).Do()
			if err != nil {
				return nil, "", err
			}
			return page.Items, page.NextPageToken, nil
		})
		if err != nil {
			return nil, err
		}
		all = append(all, listed...)
	}
	return all, nil
}

// checkDeleted looks for a successful delete operation on the numeric ID in id. Another instance with the same name
// does not prove deletion, because a stale listing shows the previous instance of that name.
func checkDeleted(ctx context.Context, service *compute.Service, project string, id cluster.InstanceID) (zone string, isDeleted bool, err error) {
	zone, _, _ = strings.Cut(string(id), "/")
	numericID, err := strconv.ParseUint(path.Base(string(id)), 10, 64)
	if err != nil || !zonePattern.MatchString(zone) {
		return "", false, nil //nolint:nilerr // The ID belongs to another platform, so Compute Engine has no record of it.
	}
	filter := fmt.Sprintf(`(targetId = %d) (operationType = "delete")`, numericID)
	operations, err := listAllPages(ctx, "compute.zoneOperations.list", func(token string) ([]*compute.Operation, string, error) {
		page, err := service.ZoneOperations.List(project, zone).Filter(filter).PageToken(token).Context(ctx).Do()
		if err != nil {
			return nil, "", err
		}
		return page.Items, page.NextPageToken, nil
	})
	return zone, slices.ContainsFunc(operations, func(o *compute.Operation) bool {
		return o.TargetId == numericID && o.OperationType == "delete" && o.Status == "DONE" && o.Error == nil
	}), err
}

func convertInstance(i *compute.Instance) cluster.Instance {
	// In Compute Engine, the status TERMINATED means stopped.
	instance := cluster.Instance{Zone: path.Base(i.Zone), State: cluster.InstanceStopped}
	instance.ID = instanceID(instance.Zone, i.Name, strconv.FormatUint(i.Id, 10))
	if slices.Contains([]string{"PROVISIONING", "STAGING", "RUNNING", "PENDING_STOP"}, i.Status) {
		instance.State = cluster.InstanceRunning
	}
	if len(i.NetworkInterfaces) > 0 {
		instance.Addr, _ = netip.ParseAddr(i.NetworkInterfaces[0].NetworkIP)
	}
	return instance
}
