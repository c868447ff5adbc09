package rfc2136

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/quorate-io/quorate/internal/cloud"
	"github.com/quorate-io/quorate/internal/cluster"
)

// URLFormat is the syntax of this provider's URL.
const URLFormat = "rfc2136://SERVER[:PORT]/ZONE?key-file=FILE"

// DialFunc opens a connection, as a net.Dialer's DialContext does.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Open parses u, which must match URLFormat, and reads its key file. A nil dial uses this machine's network.
func Open(u *url.URL, dial DialFunc) (*Provider, error) {
	p := &Provider{dial: dial}
	if dial == nil {
		p.dial = new(net.Dialer).DialContext
	}
	var keyFile string
	var serverErr, zoneErr, keyErr error
	p.server, serverErr = parseServer(u)
	p.zone, zoneErr = parseZone(u)
	keyFile, keyErr = parseKeyFilePath(u)
	err := cmp.Or(serverErr, zoneErr, keyErr)
	if err != nil {
		return nil, fmt.Errorf("%w: write %s", err, URLFormat)
	}
	if p.key, err = readKey(keyFile); err != nil {
		return nil, err
	}
	return p, nil
}

func parseServer(u *url.URL) (string, error) {
	host, port := u.Hostname(), cmp.Or(u.Port(), "53")
	if _, err := netip.ParseAddr(host); err != nil && !cluster.IsHostName(cluster.CanonicalName(host)) {
		return "", errors.New("the URL has no server name or address (an IPv6 address goes in brackets)")
	}
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return "", fmt.Errorf("%s is not a port", port)
	}
	return net.JoinHostPort(host, port), nil
}

func parseZone(u *url.URL) (string, error) {
	zone := cluster.CanonicalName(strings.Trim(u.Path, "/"))
	if !cluster.IsHostName(zone) {
		return "", errors.New("the URL's path is not the name of a zone")
	}
	return zone, nil
}

func parseKeyFilePath(u *url.URL) (string, error) {
	options, err := cloud.ParseOptions(u, "key-file")
	if err == nil && options["key-file"] == "" {
		return "", errors.New("the URL must name one TSIG key file")
	}
	return options["key-file"], err
}
