// Package providers selects the DNS provider for a --dns URL.
package providers

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/internal/cloud/kubernetes"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/dns/clouddns"
	"github.com/quorate-io/quorate/internal/dns/digitalocean"
	"github.com/quorate-io/quorate/internal/dns/rfc2136"
	"github.com/quorate-io/quorate/internal/dns/route53"
)

type providerEntry struct {
	urlFormat string
	open      func(*url.URL) (dns.Provider, error)
}

var providersByScheme = map[string]providerEntry{
	"rfc2136":      {rfc2136.URLFormat, func(u *url.URL) (dns.Provider, error) { return rfc2136.Open(u, nil) }},
	"route53":      {route53.URLFormat, route53.Open},
	"clouddns":     {clouddns.URLFormat, clouddns.Open},
	"digitalocean": {digitalocean.URLFormat, digitalocean.Open},
	"kubernetes":   {kubernetes.URLFormat, kubernetes.OpenProvider},
}

// Open checks the URL and reads the files that it names. It does not use the network.
// Its errors do not repeat the URL, in case someone put a secret there.
func Open(rawURL string) (dns.Provider, error) {
	u, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil {
		return nil, errors.New("--dns is not a URL: write " + listURLFormats())
	}
	provider, ok := providersByScheme[u.Scheme]
	if !ok {
		return nil, errors.New("--dns does not start with a known provider: write " + listURLFormats())
	}
	opened, err := provider.open(u)
	if err != nil {
		return nil, fmt.Errorf("--dns: %w", err)
	}
	return opened, nil
}

func listURLFormats() string {
	var all []string
	for _, scheme := range slices.Sorted(maps.Keys(providersByScheme)) {
		all = append(all, providersByScheme[scheme].urlFormat)
	}
	return strings.Join(all, " or ")
}
