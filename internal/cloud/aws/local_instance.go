package aws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scaling "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cluster"
)

// hookPrefix is the name prefix of the lifecycle hooks that Quorate completes. Other hooks belong to other software.
const hookPrefix = "quorate"

type identity struct {
	cluster.Instance
	region string
}

func (a *account) DescribeSelf(ctx context.Context) (cluster.Instance, error) {
	self, err := a.identity(ctx)
	return self.Instance, err
}

func (a *account) readIdentity(ctx context.Context) (identity, error) {
	client, err := a.metadataClient(ctx)
	if err != nil {
		return identity{}, err
	}
	document, err := client.GetInstanceIdentityDocument(ctx, nil)
	if err != nil {
		return identity{}, wrapMetadataError(err)
	}
	address := document.PrivateIP
	if address == "" {
		address, err = a.readMetadata(ctx, "ipv6")
	}
	self := cluster.Instance{ID: cluster.InstanceID(document.InstanceID), Zone: document.AvailabilityZone, State: cluster.InstanceRunning}
	self.Addr, _ = netip.ParseAddr(address)
	return identity{self, document.Region}, err
}

// readMetadata returns the instance metadata item at path, or "" if it does not exist.
func (a *account) readMetadata(ctx context.Context, path string) (string, error) {
	client, err := a.metadataClient(ctx)
	if err != nil {
		return "", err
	}
	item, err := client.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	if err != nil {
		if sdk.ParseError(err).Status == http.StatusNotFound {
			return "", nil
		}
		return "", wrapMetadataError(err)
	}
	defer item.Content.Close()
	text, err := io.ReadAll(item.Content)
	return strings.TrimSpace(string(text)), err
}

func wrapMetadataError(err error) error {
	return fmt.Errorf("reading EC2's instance metadata: %w: aws:// works only on EC2, and in a container only with a metadata hop limit of 2", sdk.ParseError(err))
}

func (a *account) ReadTerminationDeadline(ctx context.Context) (time.Time, error) {
	text, err := a.readMetadata(ctx, "spot/instance-action")
	if err != nil {
		return time.Time{}, err
	}
	if text != "" {
		var spot struct{ Time time.Time }
		err := json.Unmarshal([]byte(text), &spot)
		return spot.Time, err
	}
	if terminating, err := a.isTerminating(ctx); err != nil || !terminating {
		return time.Time{}, err
	}
	return a.hookDeadline(), nil
}

func (a *account) isTerminating(ctx context.Context) (bool, error) {
	state, err := a.readMetadata(ctx, "autoscaling/target-lifecycle-state")
	return strings.TrimPrefix(state, "Warmed:") == "Terminated", err
}

func (a *account) CompleteTermination(ctx context.Context) error {
	if terminating, err := a.isTerminating(ctx); err != nil || !terminating {
		return err
	}
	group, err := a.loadLocalGroup(ctx)
	if errors.Is(err, errNoGroup) {
		return nil
	} else if err != nil {
		return err
	}
	localRegion, self, err := a.resolveLocalRegion(ctx)
	if err != nil {
		return err
	}
	response, err := localRegion.newAutoScalingClient().DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &group})
	if err != nil {
		return errorHints.WrapError(err, "autoscaling:DescribeLifecycleHooks")
	}
	for _, hook := range response.LifecycleHooks {
		name := aws.ToString(hook.LifecycleHookName)
		if aws.ToString(hook.LifecycleTransition) == "autoscaling:EC2_INSTANCE_TERMINATING" && strings.HasPrefix(strings.ToLower(name), hookPrefix) {
			err = errors.Join(err, localRegion.completeHook(ctx, group, name, string(self.ID)))
		}
	}
	return err
}

// completeHook completes the lifecycle action of hook. The termination notice arrives before the hook starts to wait,
// while load balancers drain, and the API returns "no active lifecycle action" both before and after the wait.
func (r region) completeHook(ctx context.Context, group, hook, instance string) error {
	for {
		current, err := r.describeGroup(ctx, group)
		if err != nil {
			return err
		}
		beforeWait := slices.ContainsFunc(current.Instances, func(i scaling.Instance) bool {
			return aws.ToString(i.InstanceId) == instance && !strings.Contains(string(i.LifecycleState), "Terminating:") && !strings.HasSuffix(string(i.LifecycleState), "Terminated")
		})
		_, err = r.newAutoScalingClient().CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
			AutoScalingGroupName: &group, LifecycleHookName: &hook, InstanceId: &instance, LifecycleActionResult: aws.String("CONTINUE"),
		})
		if err == nil || !strings.Contains(err.Error(), "No active Lifecycle Action") {
			return errorHints.WrapError(err, "autoscaling:CompleteLifecycleAction")
		}
		if !beforeWait {
			return nil
		}
		if err := cloud.Sleep(ctx, time.Second); err != nil {
			return fmt.Errorf("the lifecycle hook %q has not begun to wait: %w", hook, err)
		}
	}
}
