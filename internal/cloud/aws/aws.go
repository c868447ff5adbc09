// Package aws implements the cloud interfaces for EC2 instances, auto-scaling groups and EBS volumes.
package aws

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cloud/volume"
)

// URLFormat is the syntax of --peers on AWS.
const URLFormat = "aws://[GROUP][?tag=KEY=VALUE][&region=A,B]"

// hookGracePeriod is the assumed timeout of a termination hook. The instance metadata does not report the real one.
const hookGracePeriod = 5 * time.Minute

var errorHints = sdk.ErrorHints{
	Credentials:      "give the instance a role, through an instance profile",
	PermissionFormat: "allow %s in the instance's role",
}

var regionPattern = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-\d+$`)

// account implements cloud.Machines for the instances that one --peers URL selects.
type account struct {
	// If both group and tag are empty, this instance's auto-scaling group is used.
	group   string
	tag     cloud.Tag
	regions []string

	loadConfig     func(context.Context) (aws.Config, error)
	metadataClient func(context.Context) (*imds.Client, error)
	identity       func(context.Context) (identity, error)
	loadLocalGroup func(context.Context) (string, error)
	hookDeadline   func() time.Time
}

// Open parses peers and volumes. It returns a nil Store if volumes is empty. It does not use the network.
func Open(peers *url.URL, volumes string) (cloud.Machines, volume.Store, error) {
	a, err := parsePeersURL(peers)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: write aws:// for this instance's auto-scaling group, aws://GROUP or aws://?tag=KEY=VALUE", err)
	}
	a.loadConfig, a.identity, a.loadLocalGroup = sdk.NewLazy(loadSharedPoolConfig), sdk.NewLazy(a.readIdentity), sdk.NewLazy(a.findLocalGroup)
	a.metadataClient = sdk.NewLazy(func(ctx context.Context) (*imds.Client, error) {
		config, err := a.loadConfig(ctx)
		return imds.NewFromConfig(config), err
	})
	a.hookDeadline = cloud.NewLazyDeadline(hookGracePeriod)
	if volumes == "" {
		return a, nil, nil
	}
	tag, ok := cloud.ParseTag(volumes)
	if !ok {
		return nil, nil, errors.New("on AWS, --volumes is the volumes' tag, as KEY=VALUE")
	}
	return a, &ebs{a, tag}, nil
}

// loadSharedPoolConfig loads the AWS configuration and freezes its HTTP client, so that all service clients share one
// connection pool.
func loadSharedPoolConfig(ctx context.Context) (aws.Config, error) {
	config, err := sdk.LoadAWSConfig(ctx)
	if client, ok := config.HTTPClient.(*awshttp.BuildableClient); ok {
		config.HTTPClient = client.Freeze()
	}
	return config, err
}

func parsePeersURL(peers *url.URL) (*account, error) {
	options, err := cloud.ParseOptions(peers, "tag", "region")
	if err != nil {
		return nil, err
	}
	// A group name with a space or a similar character is not a valid URL host, so it is written as the path.
	a := &account{group: strings.Trim(peers.Host+peers.Path, "/")}
	if text := options["tag"]; text != "" {
		var ok bool
		if a.tag, ok = cloud.ParseTag(text); !ok {
			return nil, errors.New("the tag needs a key and a value")
		}
		if a.group != "" {
			return nil, errors.New("the URL names both a group and a tag")
		}
	}
	for region := range strings.FieldsFuncSeq(strings.ToLower(options["region"]), func(r rune) bool { return r == ',' || r == ' ' }) {
		if !regionPattern.MatchString(region) {
			return nil, fmt.Errorf("%q is not a region, such as eu-west-1", region)
		}
		a.regions = append(a.regions, region)
	}
	return a, nil
}

// region creates a client for each call. If a field had a client's type, the linker would keep all of that client's
// hundreds of methods.
type region struct{ config aws.Config }

func (r region) newEC2Client() *ec2.Client { return ec2.NewFromConfig(r.config) }
func (r region) newAutoScalingClient() *autoscaling.Client {
	return autoscaling.NewFromConfig(r.config)
}

// resolveLocalRegion returns this instance's region and identity.
func (a *account) resolveLocalRegion(ctx context.Context) (region, identity, error) {
	config, err := a.loadConfig(ctx)
	if err != nil {
		return region{}, identity{}, err
	}
	self, err := a.identity(ctx)
	config.Region = self.region
	return region{config}, self, err
}

// forEachRegion calls visit for each region in a.regions and for this instance's region.
func (a *account) forEachRegion(ctx context.Context, visit func(region) error) error {
	r, self, err := a.resolveLocalRegion(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(append([]string{self.region}, a.regions...)))) {
		r.config.Region = name
		if err := visit(r); err != nil {
			return fmt.Errorf("in %s: %w", name, err)
		}
	}
	return nil
}

var wildcardEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`)

// newFilter returns a filter that matches any of values exactly.
func newFilter[S ~string](name string, values ...S) types.Filter {
	f := types.Filter{Name: &name}
	for _, value := range values {
		f.Values = append(f.Values, wildcardEscaper.Replace(string(value)))
	}
	return f
}

func findTagValue(tags []types.Tag, key string) string {
	for _, tag := range tags {
		if aws.ToString(tag.Key) == key {
			return aws.ToString(tag.Value)
		}
	}
	return ""
}
