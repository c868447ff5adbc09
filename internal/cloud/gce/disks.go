package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cloud/volume"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/sanitize"
)

const devicePrefix = "/dev/disk/by-id/google-"

type diskStore struct {
	project *project
	label   string // in filter syntax
}

func (d *diskStore) ListAll(ctx context.Context) ([]volume.Volume, error) {
	service, self, err := d.project.newService(ctx)
	if err != nil {
		return nil, err
	}
	listed, err := listAllPages(ctx, "compute.disks.list", func(token string) (items []*compute.Disk, _ string, _ error) {
		page, err := service.Disks.AggregatedList(self.project).Filter(d.label).PageToken(token).Context(ctx).Do()
		if err != nil {
			return nil, "", err
		}
		if len(page.Unreachables) > 0 {
			return nil, "", newUnreachableError(page.Unreachables)
		}
		for _, scope := range page.Items {
			items = append(items, scope.Disks...)
		}
		return items, page.NextPageToken, nil
	})
	return convertDisks(listed), err
}

func (d *diskStore) ListInZone(ctx context.Context) ([]volume.Volume, error) {
	service, self, err := d.project.newService(ctx)
	if err != nil {
		return nil, err
	}
	listed, err := listAllPages(ctx, "compute.disks.list", func(token string) ([]*compute.Disk, string, error) {
		page, err := service.Disks.List(self.project, self.Zone).Filter(d.label).PageToken(token).Context(ctx).Do()
		if err != nil {
			return nil, "", err
		}
		return page.Items, page.NextPageToken, nil
	})
	if err != nil {
		return nil, err
	}
	inZone := convertDisks(listed)
	instances, err := listInstancesByLink(ctx, service, self.project, []string{path.Join("zones", self.Zone, "instances", self.name)})
	for _, i := range instances {
		if convertInstance(i).ID == self.ID {
			markAttachedDisks(inZone, i)
			return inZone, nil
		}
	}
	return nil, cmp.Or(err, errors.New("this instance is not listed yet"))
}

// markAttachedDisks sets AttachedHere on the volumes that are attached to self. It uses the instance's disk list,
// because a disk records only the name of its instance, and not its device name there.
func markAttachedDisks(volumes []volume.Volume, self *compute.Instance) {
	for _, attached := range self.Disks {
		_, name := parseZoneAndName(attached.Source)
		if i := slices.IndexFunc(volumes, func(v volume.Volume) bool { return v.Name == name }); i >= 0 {
			volumes[i].AttachedHere, volumes[i].Free, volumes[i].Device = true, false, devicePrefix+attached.DeviceName
		}
	}
}

// convertDisks omits regional disks, which can be taken from a running machine by a forced attach.
func convertDisks(listed []*compute.Disk) []volume.Volume {
	var all []volume.Volume
	for _, disk := range listed {
		if disk.Zone == "" || disk.Status == "DELETING" || disk.Status == "FAILED" {
			continue
		}
		// The numeric ID distinguishes a lost disk from a blank disk that is created with the same name.
		id := cluster.VolumeID(fmt.Sprint(disk.Name, "/", disk.Id))
		all = append(all, volume.Volume{
			ID: id, Zone: path.Base(disk.Zone), Free: disk.Status == "READY" && len(disk.Users) == 0,
			Used:   cmp.Or(disk.LastDetachTimestamp, disk.SourceSnapshot, disk.SourceInstantSnapshot, disk.SourceDisk, disk.SourceImage, disk.SourceStorageObject) != "",
			Name:   disk.Name,
			Device: fmt.Sprint(devicePrefix, "quorate-", disk.Id),
			Shared: len(disk.Users) > 1 || strings.HasSuffix(disk.AccessMode, "_MANY"),
		})
	}
	return all
}

func (d *diskStore) Attach(ctx context.Context, v volume.Volume) error {
	service, self, err := d.project.newService(ctx)
	if err != nil {
		return err
	}
	operation, err := service.Instances.AttachDisk(self.project, self.Zone, self.name, &compute.AttachedDisk{
		Source:     fmt.Sprintf("projects/%s/zones/%s/disks/%s", self.project, self.Zone, v.Name),
		DeviceName: strings.TrimPrefix(v.Device, devicePrefix),
		Mode:       "READ_WRITE",
	}).Context(ctx).Do()
	if err != nil {
		return volume.ClassifyAttachError(err, errorHints.WrapError(err, "compute.instances.attachDisk"))
	}
	failure, err := waitForOperation(ctx, service, self, operation)
	if failure != "" {
		return fmt.Errorf("%w: %s", volume.ErrNotAttached, failure)
	}
	return err
}

func (d *diskStore) Detach(ctx context.Context, v volume.Volume) error {
	service, self, err := d.project.newService(ctx)
	if err != nil {
		return err
	}
	operation, err := service.Instances.DetachDisk(self.project, self.Zone, self.name, strings.TrimPrefix(v.Device, devicePrefix)).Context(ctx).Do()
	if err != nil {
		return errorHints.WrapError(err, "compute.instances.detachDisk")
	}
	failure, err := waitForOperation(ctx, service, self, operation)
	if failure != "" {
		return fmt.Errorf("detaching disk %s: %s", v.Name, failure)
	}
	return err
}

// waitForOperation waits until operation is done, and returns the reason if it failed. If err is not nil, the outcome
// is unknown.
func waitForOperation(ctx context.Context, service *compute.Service, self identity, operation *compute.Operation) (failure string, err error) {
	for name := operation.Name; operation.Status != "DONE"; {
		operation, err = sdk.Retry(ctx, func() (*compute.Operation, error) {
			return service.ZoneOperations.Wait(self.project, self.Zone, name).Context(ctx).Do()
		})
		if err != nil {
			return "", errorHints.WrapError(err, "compute.zoneOperations.get")
		}
	}
	if operation.Error == nil || len(operation.Error.Errors) == 0 {
		return "", nil
	}
	return sanitize.Line(operation.Error.Errors[0].Message + " (" + operation.Error.Errors[0].Code + ")"), nil
}

// MarkUsed does nothing: Compute Engine records when a disk was last detached.
func (d *diskStore) MarkUsed(context.Context, volume.Volume) error { return nil }
