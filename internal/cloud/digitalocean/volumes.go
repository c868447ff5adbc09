package digitalocean

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/digitalocean/godo"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cloud/volume"
	"github.com/quorate-io/quorate/internal/cluster"
)

const actionScope = "block_storage_action:create"

type volumeStore struct {
	account *account
	tag     string
}

func (s *volumeStore) ListAll(ctx context.Context) ([]volume.Volume, error) {
	self, err := s.account.identity(ctx)
	if err != nil {
		return nil, err
	}
	listed, err := listAllPages(ctx, "block_storage:read", func(page *godo.ListOptions) ([]godo.Volume, *godo.Response, error) {
		return s.account.client.Storage.ListVolumes(ctx, &godo.ListVolumeParams{ListOptions: page})
	})
	var all []volume.Volume
	for _, v := range listed {
		if hasTag(v, s.tag) {
			all = append(all, convertVolume(v, self))
		}
	}
	return all, err
}

func (s *volumeStore) ListInZone(ctx context.Context) ([]volume.Volume, error) {
	self, err := s.account.identity(ctx)
	if err != nil {
		return nil, err
	}
	all, err := s.ListAll(ctx)
	return slices.DeleteFunc(all, func(v volume.Volume) bool { return v.Zone != self.Zone }), err
}

// hasTag reports whether v has tag. The comparison is case-insensitive, as in DigitalOcean.
func hasTag(v godo.Volume, tag string) bool {
	return slices.ContainsFunc(v.Tags, func(t string) bool { return strings.EqualFold(t, tag) })
}

func convertVolume(v godo.Volume, self identity) volume.Volume {
	return volume.Volume{
		ID: cluster.VolumeID(v.ID), Zone: regionSlug(v.Region), Free: len(v.DropletIDs) == 0, Used: hasTag(v, volume.UsedTag),
		Name:         v.ID,
		Device:       "/dev/disk/by-id/scsi-0DO_Volume_" + v.Name,
		AttachedHere: slices.Contains(v.DropletIDs, self.dropletID),
		Shared:       len(v.DropletIDs) > 1,
	}
}

func (s *volumeStore) Attach(ctx context.Context, v volume.Volume) error {
	self, err := s.account.identity(ctx)
	if err != nil {
		return err
	}
	action, _, err := s.account.client.StorageActions.Attach(ctx, v.Name, self.dropletID)
	if err != nil {
		return volume.ClassifyAttachError(err, errorHints.WrapError(err, actionScope))
	}
	failed, err := s.waitForAction(ctx, v, action)
	if failed {
		return fmt.Errorf("%w: DigitalOcean reported no reason", volume.ErrNotAttached)
	}
	return err
}

func (s *volumeStore) Detach(ctx context.Context, v volume.Volume) error {
	self, err := s.account.identity(ctx)
	if err != nil {
		return err
	}
	action, _, err := s.account.client.StorageActions.DetachByDropletID(ctx, v.Name, self.dropletID)
	if err != nil {
		return errorHints.WrapError(err, actionScope)
	}
	failed, err := s.waitForAction(ctx, v, action)
	if failed {
		return fmt.Errorf("DigitalOcean failed to detach volume %s and reported no reason", v.ID)
	}
	return err
}

// waitForAction polls action until it is no longer in progress. If err is not nil, the outcome is unknown.
func (s *volumeStore) waitForAction(ctx context.Context, v volume.Volume, action *godo.Action) (failed bool, err error) {
	for id, delay := action.ID, 100*time.Millisecond; action.Status == godo.ActionInProgress; delay = min(2*delay, 2*time.Second) {
		if err := cloud.Sleep(ctx, delay); err != nil {
			return false, err
		}
		action, err = sdk.Retry(ctx, func() (*godo.Action, error) {
			action, _, err := s.account.client.StorageActions.Get(ctx, v.Name, id)
			return action, err
		})
		if err != nil {
			return false, errorHints.WrapError(err, "block_storage_action:read")
		}
	}
	return action.Status != godo.ActionCompleted, nil
}

func (s *volumeStore) MarkUsed(ctx context.Context, v volume.Volume) error {
	_, err := sdk.Retry(ctx, func() (*godo.Response, error) {
		// Creating a tag that exists changes nothing.
		if _, _, err := s.account.client.Tags.Create(ctx, &godo.TagCreateRequest{Name: volume.UsedTag}); err != nil {
			return nil, err
		}
		resources := []godo.Resource{{ID: v.Name, Type: godo.VolumeResourceType}}
		return s.account.client.Tags.TagResources(ctx, volume.UsedTag, &godo.TagResourcesRequest{Resources: resources})
	})
	return errorHints.WrapError(err, "tag:create and block_storage:update")
}
