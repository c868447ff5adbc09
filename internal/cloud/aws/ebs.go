package aws

import (
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cloud/volume"
	"github.com/quorate-io/quorate/internal/cluster"
)

// attachmentPoint is constant, so EC2 itself rejects a second volume. The actual device name differs.
const attachmentPoint = "/dev/sdq"

type ebs struct {
	account *account
	tag     cloud.Tag
}

func (e *ebs) ListAll(ctx context.Context) ([]volume.Volume, error) {
	self, err := e.account.identity(ctx)
	if err != nil {
		return nil, err
	}
	var all []volume.Volume
	err = e.account.forEachRegion(ctx, func(r region) error {
		matches, err := e.listVolumes(ctx, r, self.ID)
		all = append(all, matches...)
		return err
	})
	return all, err
}

func (e *ebs) ListInZone(ctx context.Context) ([]volume.Volume, error) {
	localRegion, self, err := e.account.resolveLocalRegion(ctx)
	if err != nil {
		return nil, err
	}
	return e.listVolumes(ctx, localRegion, self.ID, newFilter("availability-zone", self.Zone))
}

func (e *ebs) listVolumes(ctx context.Context, r region, self cluster.InstanceID, filters ...types.Filter) ([]volume.Volume, error) {
	var all []volume.Volume
	input := &ec2.DescribeVolumesInput{Filters: append(filters, newFilter("tag:"+e.tag.Key, e.tag.Value)), MaxResults: aws.Int32(500)}
	for {
		page, err := r.newEC2Client().DescribeVolumes(ctx, input)
		if err != nil {
			return nil, errorHints.WrapError(err, "ec2:DescribeVolumes")
		}
		for _, v := range page.Volumes {
			// The state "error" means that EBS has lost the data.
			if v.State != types.VolumeStateDeleting && v.State != types.VolumeStateDeleted && v.State != types.VolumeStateError {
				all = append(all, convertVolume(v, self))
			}
		}
		if input.NextToken = page.NextToken; aws.ToString(page.NextToken) == "" {
			return all, nil
		}
	}
}

func convertVolume(v types.Volume, self cluster.InstanceID) volume.Volume {
	id := aws.ToString(v.VolumeId)
	// EBS keeps no attachment history, and a new volume may read as random bytes, like encrypted data. So only its
	// creator can declare it new, by setting UsedTag to "false". MarkUsed overwrites that value.
	usedTagValue := findTagValue(v.Tags, volume.UsedTag)
	taggedAsNew := strings.EqualFold(strings.TrimSpace(usedTagValue), "false")
	converted := volume.Volume{
		ID: cluster.VolumeID(id), Zone: aws.ToString(v.AvailabilityZone), Free: v.State == types.VolumeStateAvailable,
		Used:            aws.ToString(v.SnapshotId)+aws.ToString(v.SourceVolumeId) != "" || usedTagValue != "" && !taggedAsNew,
		Name:            id,
		Device:          "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_" + strings.ReplaceAll(id, "-", ""),
		Shared:          aws.ToBool(v.MultiAttachEnabled),
		MayReadAsRandom: taggedAsNew,
	}
	for _, attachment := range v.Attachments {
		if attachment.State != types.VolumeAttachmentStateDetached && aws.ToString(attachment.InstanceId) == string(self) {
			converted.AttachedHere = true
			converted.Detaching = attachment.State != types.VolumeAttachmentStateAttached && attachment.State != types.VolumeAttachmentStateAttaching
		}
	}
	return converted
}

func (e *ebs) Attach(ctx context.Context, v volume.Volume) error {
	localRegion, self, err := e.account.resolveLocalRegion(ctx)
	if err != nil {
		return err
	}
	input := &ec2.AttachVolumeInput{VolumeId: &v.Name, InstanceId: aws.String(string(self.ID)), Device: aws.String(attachmentPoint)}
	// No retries: a retry would be rejected because the first attempt succeeded, and both would appear to have failed.
	_, err = localRegion.newEC2Client().AttachVolume(ctx, input, func(o *ec2.Options) { o.Retryer = aws.NopRetryer{} })
	return volume.ClassifyAttachError(err, errorHints.WrapError(err, "ec2:AttachVolume"))
}

func (e *ebs) Detach(ctx context.Context, v volume.Volume) error {
	localRegion, self, err := e.account.resolveLocalRegion(ctx)
	if err != nil {
		return err
	}
	_, err = localRegion.newEC2Client().DetachVolume(ctx, &ec2.DetachVolumeInput{VolumeId: &v.Name, InstanceId: aws.String(string(self.ID))})
	return errorHints.WrapError(err, "ec2:DetachVolume")
}

func (e *ebs) MarkUsed(ctx context.Context, v volume.Volume) error {
	localRegion, _, err := e.account.resolveLocalRegion(ctx)
	if err != nil {
		return err
	}
	tags := []types.Tag{{Key: aws.String(volume.UsedTag), Value: aws.String("true")}}
	_, err = localRegion.newEC2Client().CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{v.Name}, Tags: tags})
	return errorHints.WrapError(err, "ec2:CreateTags")
}
