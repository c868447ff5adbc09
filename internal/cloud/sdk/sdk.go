// Package sdk configures each cloud's SDK, for both machines and DNS, and converts the SDKs' errors to readable
// messages.
package sdk

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go/logging"
	"github.com/digitalocean/godo"
	"golang.org/x/oauth2"
	"google.golang.org/api/option"

	"github.com/quorate-io/quorate/internal/textfile"
)

// requestTimeout ends a request on an unresponsive connection.
const requestTimeout = 30 * time.Second

// NewLazy returns a function that calls open on first use and caches the value. Errors are not cached.
func NewLazy[T any](open func(context.Context) (T, error)) func(context.Context) (T, error) {
	var (
		mu     sync.Mutex
		value  T
		opened bool
	)
	return func(ctx context.Context) (T, error) {
		mu.Lock()
		defer mu.Unlock()
		var err error
		if !opened {
			value, err = open(ctx)
			opened = err == nil
		}
		return value, err
	}
}

// LoadAWSConfig loads the SDK's default configuration, including AWS_ENDPOINT_URL. If that sets no region, it queries
// the metadata service, and outside EC2 uses the region of the global services. The SDK itself retries after throttling
// and lost responses.
func LoadAWSConfig(ctx context.Context) (aws.Config, error) {
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithLogger(logging.Nop{}),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(requestTimeout)))
	if err != nil {
		return aws.Config{}, fmt.Errorf("reading the AWS settings: %w", err)
	}
	if cfg.Region == "" {
		cfg.Region = "us-east-1"
		if local, err := imds.NewFromConfig(cfg).GetRegion(ctx, nil); err == nil {
			cfg.Region = local.Region
		}
	}
	return cfg, ctx.Err()
}

// NewGoogleOptions returns the client options for api, such as "dns" or "compute". They use Application Default
// Credentials. As with gcloud, CLOUDSDK_API_ENDPOINT_OVERRIDES_<API> replaces the API's address.
func NewGoogleOptions(api string) []option.ClientOption {
	options := []option.ClientOption{option.WithTelemetryDisabled()}
	if endpoint := os.Getenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_" + strings.ToUpper(api)); endpoint != "" {
		options = append(options, option.WithEndpoint(endpoint))
	}
	return options
}

// NewDigitalOceanClient returns a client that never retries by itself. Its token is in tokenFile, which is read for
// each request and so may be replaced, or else in DIGITALOCEAN_TOKEN or DIGITALOCEAN_ACCESS_TOKEN. As with doctl,
// DIGITALOCEAN_API_URL replaces the API's address. It does not use the network.
func NewDigitalOceanClient(tokenFile string) (*godo.Client, error) {
	source := digitalOceanTokenSource{tokenFile}
	if _, err := source.Token(); err != nil {
		return nil, err
	}
	var options []godo.ClientOpt
	if endpoint := os.Getenv("DIGITALOCEAN_API_URL"); endpoint != "" {
		options = append(options, godo.SetBaseURL(endpoint))
	}
	return godo.New(&http.Client{Transport: &oauth2.Transport{Source: source}, Timeout: requestTimeout}, options...)
}

type digitalOceanTokenSource struct{ file string }

func (o digitalOceanTokenSource) Token() (*oauth2.Token, error) {
	if o.file != "" {
		text, err := textfile.Read(o.file, 4<<10)
		if err != nil {
			// Omit the file name from the error: users sometimes pass the token itself as the name.
			if cause := errors.Unwrap(err); cause != nil {
				err = cause
			}
			return nil, fmt.Errorf("reading the token-file: %w", err)
		}
		return parseToken(text, "the token-file")
	}
	for _, name := range []string{"DIGITALOCEAN_TOKEN", "DIGITALOCEAN_ACCESS_TOKEN"} {
		if text := os.Getenv(name); text != "" {
			return parseToken(text, name)
		}
	}
	return nil, errors.New("there is no DigitalOcean token: add ?token-file=FILE to the URL, or set DIGITALOCEAN_TOKEN")
}

func parseToken(text, source string) (*oauth2.Token, error) {
	token := strings.Trim(strings.TrimSpace(text), `"'`)
	isInvalidRune := func(r rune) bool { return r > '~' || r <= ' ' || r == '=' }
	if token == "" || strings.ContainsFunc(token, isInvalidRune) {
		return nil, fmt.Errorf("%s must hold a DigitalOcean token and nothing else", source)
	}
	return &oauth2.Token{AccessToken: token}, nil
}
