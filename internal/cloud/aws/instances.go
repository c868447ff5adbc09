package aws

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scaling "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cluster"
)

// groupTag is on every instance of an auto-scaling group.
const groupTag = "aws:autoscaling:groupName"

var errNoGroup = errors.New("this instance is in no auto-scaling group: name its peers with --peers aws://?tag=KEY=VALUE")

func (a *account) List(ctx context.Context, watched []cluster.InstanceID) (cluster.Listing, error) {
	tag, err := a.resolveSelectorTag(ctx)
	if err != nil {
		return cluster.Listing{}, err
	}
	var listing cluster.Listing
	err = a.forEachRegion(ctx, func(r region) error {
		matches, err := r.listInstances(ctx, newFilter("tag:"+tag.Key, tag.Value))
		for _, i := range matches {
			if i := convertInstance(i); i.State != cluster.InstanceTerminated || slices.Contains(watched, i.ID) {
				listing.Instances = append(listing.Instances, i)
			}
		}
		if err != nil || tag.Key != groupTag {
			return err
		}
		group, err := r.describeGroup(ctx, tag.Value)
		listing.Desired += int(aws.ToInt32(group.DesiredCapacity))
		return err
	})
	if missing := cloud.FindUnlisted(watched, listing.Instances); err == nil && len(missing) > 0 {
		// A terminated instance loses its tags before EC2 stops listing it. A filter, unlike a list of IDs, does not
		// fail on unknown IDs.
		err = a.forEachRegion(ctx, func(r region) error {
			matches, err := r.listInstances(ctx, newFilter("instance-id", missing...))
			for _, i := range matches {
				if i := convertInstance(i); i.State == cluster.InstanceTerminated {
					listing.Instances = append(listing.Instances, i)
				}
			}
			return err
		})
	}
	if err != nil {
		return cluster.Listing{}, err
	}
	return listing, nil
}

func (a *account) HasCapacity() bool { return a.tag.Key == "" || a.tag.Key == groupTag }

// resolveSelectorTag returns the tag that the cluster's instances have.
func (a *account) resolveSelectorTag(ctx context.Context) (cloud.Tag, error) {
	switch {
	case a.tag.Key != "":
		return a.tag, nil
	case a.group != "":
		return cloud.Tag{Key: groupTag, Value: a.group}, nil
	}
	group, err := a.loadLocalGroup(ctx)
	return cloud.Tag{Key: groupTag, Value: group}, err
}

func (a *account) findLocalGroup(ctx context.Context) (string, error) {
	localRegion, self, err := a.resolveLocalRegion(ctx)
	if err != nil {
		return "", err
	}
	matches, err := localRegion.listInstances(ctx, newFilter("instance-id", self.ID))
	if err != nil {
		return "", err
	}
	if len(matches) == 0 {
		return "", errors.New("EC2 does not list this instance yet")
	}
	if group := findTagValue(matches[0].Tags, groupTag); group != "" {
		return group, nil
	}
	return "", errNoGroup
}

func (r region) listInstances(ctx context.Context, instanceFilter types.Filter) ([]types.Instance, error) {
	var all []types.Instance
	input := &ec2.DescribeInstancesInput{Filters: []types.Filter{instanceFilter}, MaxResults: aws.Int32(1000)}
	for {
		page, err := r.newEC2Client().DescribeInstances(ctx, input)
		if err != nil {
			return nil, errorHints.WrapError(err, "ec2:DescribeInstances")
		}
		for _, reservation := range page.Reservations {
			all = append(all, reservation.Instances...)
		}
		if input.NextToken = page.NextToken; aws.ToString(page.NextToken) == "" {
			return all, nil
		}
	}
}

func (r region) describeGroup(ctx context.Context, name string) (scaling.AutoScalingGroup, error) {
	response, err := r.newAutoScalingClient().DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{name}})
	if err != nil {
		return scaling.AutoScalingGroup{}, errorHints.WrapError(err, "autoscaling:DescribeAutoScalingGroups")
	}
	if len(response.AutoScalingGroups) == 0 {
		return scaling.AutoScalingGroup{}, cloud.NewRejectedError("there is no auto-scaling group %q: check the name and the regions in --peers", name)
	}
	return response.AutoScalingGroups[0], nil
}

func convertInstance(i types.Instance) cluster.Instance {
	instance := cluster.Instance{ID: cluster.InstanceID(aws.ToString(i.InstanceId)), State: cluster.InstanceStopped}
	instance.Addr, _ = netip.ParseAddr(cmp.Or(aws.ToString(i.PrivateIpAddress), aws.ToString(i.Ipv6Address)))
	if i.Placement != nil {
		instance.Zone = aws.ToString(i.Placement.AvailabilityZone)
	}
	if i.State != nil {
		switch i.State.Name {
		case types.InstanceStateNamePending, types.InstanceStateNameRunning:
			instance.State = cluster.InstanceRunning
		case types.InstanceStateNameShuttingDown, types.InstanceStateNameTerminated: // both states are irreversible
			instance.State = cluster.InstanceTerminated
		default:
		}
	}
	return instance
}
