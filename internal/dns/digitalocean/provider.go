// Package digitalocean is the DNS provider for DigitalOcean's domains. Its API takes one value per call, has no batch
// or conditional writes, and accepts duplicate values.
package digitalocean

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/digitalocean/godo"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/hosted"
)

// URLFormat is the syntax of this provider's URL.
const URLFormat = "digitalocean://ZONE[?token-file=FILE]"

// maxConcurrentCalls keeps a change of many sets fast, and well below the burst limit.
const maxConcurrentCalls = 4

type provider struct {
	zone     string
	domains  godo.DomainsService
	messages hosted.ErrorMessages
	// rateLimit is the latest rate limit response.
	rateLimit atomic.Pointer[rateLimit]
	// cache is nil while the whole zone fits on one page.
	cache atomic.Pointer[zoneCache]
}

type rateLimit struct {
	until time.Time
	err   error
}

// Open parses u, which must match URLFormat, and reads the token.
func Open(u *url.URL) (dns.Provider, error) {
	zone := cluster.CanonicalName(u.Host)
	if !cluster.IsHostName(zone) || len(u.Path) > 1 {
		return nil, errors.New("the URL does not name a domain: write " + URLFormat)
	}
	options, err := cloud.ParseOptions(u, "token-file")
	if err != nil {
		return nil, fmt.Errorf("%w: write %s", err, URLFormat)
	}
	client, err := sdk.NewDigitalOceanClient(options["token-file"])
	if err != nil {
		return nil, err
	}
	return &provider{zone: zone, domains: client.Domains, messages: hosted.ErrorMessages{
		Zone:      "DigitalOcean domain " + zone,
		IfDenied:  "give a token with the scopes domain:read, domain:create, domain:update and domain:delete",
		IfMissing: "in --dns, give a name that `doctl compute domain list` shows for the token's team",
	}}, nil
}

// CanCompareAndSwap returns false: the guard is read just before the first write, and readers can see a partial change.
func (*provider) CanCompareAndSwap() bool { return false }

// CheckWriteAccess tries to create a record with an invalid value, which the API rejects only after it has checked the
// token's scope.
func (p *provider) CheckWriteAccess(ctx context.Context, key cluster.RecordKey) error {
	if _, err := p.listRecords(ctx, []cluster.RecordKey{key}); err != nil {
		return p.messages.WrapError(err)
	}
	err := p.callWithRetry(ctx, func() (response *godo.Response, err error) {
		_, response, err = p.domains.CreateRecord(ctx, p.zone, &godo.DomainRecordEditRequest{Type: "A", Name: p.relativeName(key.Name), Data: "none"})
		return response, err
	})
	if hosted.IsChangeRefused(err) {
		return nil
	}
	return p.messages.WrapError(err)
}

// callOnce runs call without retries. While a rate limit is in effect, it returns the rate limit error instead.
func (p *provider) callOnce(call func() (*godo.Response, error)) error {
	if b := p.rateLimit.Load(); b != nil && time.Now().Before(b.until) {
		return b.err
	}
	response, err := call()
	if err != nil && response != nil && response.StatusCode == http.StatusTooManyRequests {
		wait := sdk.ParseError(err).RetryAfter
		if wait == 0 {
			// The hourly limit's reset time is on the server's clock, which may differ from the local clock.
			wait = min(time.Until(response.Reset.Time), time.Minute)
		}
		p.rateLimit.Store(&rateLimit{until: time.Now().Add(wait), err: err})
	}
	return err
}

// callWithRetry runs call, which must be safe to repeat, and retries transient errors.
func (p *provider) callWithRetry(ctx context.Context, call func() (*godo.Response, error)) error {
	_, err := sdk.Retry(ctx, func() (struct{}, error) { return struct{}{}, p.callOnce(call) })
	return err
}
