// Package srv finds etcd members through DNS, and keeps finding them as they change.
//
// Wherever it takes endpoints, srv://DOMAIN stands for the targets of the SRV records that
// etcdctl's --discovery-srv reads, and srv://DOMAIN/NAME adds a --discovery-srv-name:
//
//	client, err := srv.NewClient(ctx, clientv3.Config{Endpoints: []string{"srv://etcd.example.org"}})
package srv

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/quorate-io/quorate/internal/cluster"
)

// Endpoint is the client address of one member.
type Endpoint struct {
	// Host is an IP address, or a lower-case name without a final dot.
	Host string
	Port uint16
	TLS  bool
	// Priority and Weight come from the SRV record, and are zero without one.
	Priority, Weight uint16
	// Addrs are the addresses of Host. Only Lookup and Follow fill them in.
	Addrs []netip.Addr

	// absolute prevents the resolver from appending search domains to Host.
	absolute bool
	// discovered marks the target of an SRV record.
	discovered bool
	// schemeless marks an endpoint that was written as host:port.
	schemeless bool
}

// HostPort returns the endpoint in the format of net.Dial.
func (e Endpoint) HostPort() string { return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))) }

// URL returns the endpoint in the format of etcd's clients.
func (e Endpoint) URL() string {
	u := url.URL{Scheme: "http", Host: e.HostPort()}
	if e.TLS {
		u.Scheme = "https"
	}
	return u.String()
}

// URLs lists the URL of each endpoint.
func URLs(endpoints []Endpoint) []string {
	urls := make([]string, len(endpoints))
	for i, e := range endpoints {
		urls[i] = e.URL()
	}
	return urls
}

func compareEndpoints(a, b Endpoint) int {
	return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port))
}

// List is the parsed endpoint list of one cluster.
type List struct {
	// Domain and Service come from srv://DOMAIN/SERVICE. Domain is empty if the list has none.
	Domain, Service string
	// Fixed are the endpoints that were listed explicitly.
	Fixed []Endpoint
}

// Parse parses endpoints: URLs, host:port, a host alone (port 2379), and at most one srv://DOMAIN or
// srv://DOMAIN/SERVICE. One string may hold several, separated by commas or spaces.
func Parse(endpoints ...string) (List, error) {
	if slices.ContainsFunc(endpoints, func(text string) bool { return strings.Contains(text, "@") }) {
		// The error omits the endpoint, because errors are logged.
		return List{}, errors.New("an endpoint has an @: give a user and password apart from the endpoints")
	}
	var list List
	isSeparator := func(r rune) bool { return r == ',' || unicode.IsSpace(r) }
	for _, item := range strings.FieldsFunc(strings.Join(endpoints, ","), isSeparator) {
		if err := list.addItem(strings.ToLower(item)); err != nil {
			return List{}, fmt.Errorf("endpoint %q: %w", item, err)
		}
	}
	if list.Domain == "" && len(list.Fixed) == 0 {
		return List{}, errors.New("no endpoints: give srv://DOMAIN, or URLs such as https://etcd-0.example.org:2379")
	}
	return list, nil
}

func (l *List) addItem(item string) error {
	rest, isSRV := strings.CutPrefix(item, "srv://")
	if !isSRV {
		endpoint, err := parseEndpoint(item)
		l.Fixed = append(l.Fixed, endpoint)
		return err
	}
	domain, service, _ := strings.Cut(strings.TrimSuffix(rest, "/"), "/")
	domain = cluster.CanonicalName(domain)
	switch {
	case strings.HasPrefix(domain, "_etcd"):
		return errors.New("give only the domain, as in srv://etcd.example.org: _etcd-client-ssl._tcp is added for you")
	case !cluster.IsHostName(domain):
		return errors.New("srv:// takes a DNS name and no port, as in srv://etcd.example.org")
	case service != "" && (!cluster.IsHostName(service) || strings.Contains(service, ".")):
		return errors.New("the service name must be one DNS label, as in srv://example.org/prod")
	case l.Domain != "" && (l.Domain != domain || l.Service != service):
		return errors.New("a list names one cluster, so it can hold only one srv://")
	}
	l.Domain, l.Service = domain, service
	return nil
}

// hostNamePattern allows the underscores that container runtimes put in names.
var hostNamePattern = regexp.MustCompile(`^[a-z0-9_][a-z0-9_-]{0,62}(\.[a-z0-9_][a-z0-9_-]{0,62})*$`)

// isHost reports whether host is an IP address or a host name. It rejects shell metacharacters.
func isHost(host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Zone() == "" || hostNamePattern.MatchString(addr.Zone())
	}
	return hostNamePattern.MatchString(host) && len(host) <= 253
}

func parseEndpoint(item string) (Endpoint, error) {
	e := Endpoint{Port: cluster.DefaultPorts.Client, schemeless: !strings.Contains(item, "://")}
	if e.schemeless {
		if addr, err := netip.ParseAddr(item); err == nil && isHost(item) {
			e.Host = addr.String()
			return e, nil
		}
		item = "http://" + item
	}
	u, err := url.Parse(item)
	if err != nil {
		return e, errors.Unwrap(err)
	}
	e.TLS = u.Scheme == "https"
	e.Host, e.absolute = strings.CutSuffix(u.Hostname(), ".")
	switch {
	case u.Scheme != "http" && u.Scheme != "https":
		return e, errors.New("the scheme must be https, http or srv")
	case strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "":
		return e, errors.New("give only a scheme, host and port, as in https://etcd-0.example.org:2379")
	case !isHost(e.Host):
		return e, errors.New("the host must be a DNS name or an IP address")
	case u.Port() == "":
		return e, nil
	}
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	if err != nil || port == 0 {
		return e, errors.New("the port must be between 1 and 65535")
	}
	e.Port = uint16(port)
	return e, nil
}

// HasNames reports whether l needs DNS resolution.
func (l List) HasNames() bool {
	return l.Domain != "" || slices.ContainsFunc(l.Fixed, func(e Endpoint) bool { return net.ParseIP(e.Host) == nil })
}

// Strings formats l as items that Parse accepts.
func (l List) Strings() []string {
	var items []string
	if l.Domain != "" {
		items = append(items, strings.TrimSuffix("srv://"+l.Domain+"/"+l.Service, "/"))
	}
	for _, e := range l.Fixed {
		if e.schemeless {
			// As in a URL, since Parse reads it as one: an IPv6 zone's % is escaped.
			items = append(items, strings.TrimPrefix(Endpoint{Host: e.Host, Port: e.Port}.URL(), "http://"))
		} else {
			items = append(items, e.URL())
		}
	}
	return items
}

func (l List) String() string { return strings.Join(l.Strings(), ",") }

func (l List) naming(tls bool) cluster.Naming {
	return cluster.Naming{Domain: l.Domain, Service: l.Service, TLS: tls}
}
