//go:build lab

package aws_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scaling "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	platform "github.com/quorate-io/quorate/internal/cloud/aws"
	"github.com/quorate-io/quorate/internal/cloud/cloudfake"
	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cloud/volume"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/test/lab"
)

const zone = "us-east-1a"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// TestMachinesAndVolumesOnMoto checks the requests and responses against moto, an independent model of AWS.
func TestMachinesAndVolumesOnMoto(t *testing.T) {
	ctx, self := t.Context(), new(string)
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
		fmt.Fprintf(w, `{"instanceId":%q,"availabilityZone":%q,"region":"us-east-1","privateIp":"10.0.0.1"}`, *self, zone)
	}))
	defer metadata.Close()
	moto := must(url.Parse(must(url.Parse(lab.NewLoopback(t).AddHost("moto").StartS3().URL)).Query().Get("endpoint")))
	for _, variable := range append(cloudfake.AWS.Env(moto.Host, metadata.Listener.Addr().String()), "AWS_ACCESS_KEY_ID=lab", "AWS_SECRET_ACCESS_KEY=lab", "AWS_REGION=us-east-1") {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	config := must(sdk.LoadAWSConfig(ctx))
	compute, groups := ec2.NewFromConfig(config), autoscaling.NewFromConfig(config)
	image := must(compute.DescribeImages(ctx, &ec2.DescribeImagesInput{})).Images[0].ImageId
	must(compute.CreateLaunchTemplate(ctx, &ec2.CreateLaunchTemplateInput{
		LaunchTemplateName: aws.String("etcd"), LaunchTemplateData: &types.RequestLaunchTemplateData{ImageId: image, InstanceType: types.InstanceTypeT3Small},
	}))
	for name, size := range map[string]int32{"etcd": 3, "web": 2} {
		must(groups.CreateAutoScalingGroup(ctx, &autoscaling.CreateAutoScalingGroupInput{
			AutoScalingGroupName: &name, MinSize: &size, MaxSize: &size, DesiredCapacity: &size, AvailabilityZones: []string{zone},
			LaunchTemplate: &scaling.LaunchTemplateSpecification{LaunchTemplateName: aws.String("etcd"), Version: aws.String("1")},
		}))
		tags := []types.TagSpecification{{ResourceType: types.ResourceTypeVolume, Tags: []types.Tag{{Key: aws.String("cluster"), Value: &name}}}}
		must(compute.CreateVolume(ctx, &ec2.CreateVolumeInput{AvailabilityZone: aws.String(zone), Size: &size, TagSpecifications: tags}))
	}
	members := must(groups.DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{"etcd"}})).AutoScalingGroups[0].Instances
	*self = *members[0].InstanceId
	machines, store, err := platform.Open(must(url.Parse("aws://")), "cluster=etcd")
	if err != nil {
		t.Fatal(err)
	}

	terminated := cluster.InstanceID(*members[1].InstanceId)
	must(compute.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{string(terminated)}}))
	listing := must(machines.List(ctx, []cluster.InstanceID{terminated, "i-0123456789abcdef0"}))
	isIncorrect := func(i cluster.Instance) bool {
		return (i.State == cluster.InstanceTerminated) != (i.ID == terminated) || i.Zone != zone || i.ID != terminated && !i.Addr.IsValid()
	}
	if len(listing.Instances) != 4 || listing.Desired != 3 || slices.ContainsFunc(listing.Instances, isIncorrect) {
		t.Errorf("with %s terminated and replaced, the listing is %+v", terminated, listing)
	}

	requireSingleVolume := func(err error) volume.Volume {
		t.Helper()
		inZone := must(store.ListInZone(ctx))
		if all := must(store.ListAll(ctx)); err != nil || len(inZone) != 1 || len(all) != 1 {
			t.Fatalf("%v; all volumes: %+v; volumes in this zone: %+v", err, all, inZone)
		}
		return inZone[0]
	}
	blank := requireSingleVolume(nil)
	attached := requireSingleVolume(store.Attach(ctx, blank))
	usedTags := requireSingleVolume(store.MarkUsed(ctx, blank))
	released := requireSingleVolume(store.Detach(ctx, blank))
	if !blank.Free || blank.Used || !attached.AttachedHere || attached.Free || !usedTags.Used || !released.Free || released.AttachedHere {
		t.Errorf("unexpected volume states (blank, attached, marked, released):\n%+v\n%+v\n%+v\n%+v", blank, attached, usedTags, released)
	}
}
