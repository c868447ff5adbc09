package host

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"time"

	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
)

// Dial returns a client for the etcd at addr.
func (h *Host) Dial(addr netip.Addr) (*etcd.Client, error) {
	return etcd.Dial(h.Config.Naming, addr, h.EtcdTLS)
}

// Get requests path from an HTTP port of the etcd at addr.
func (h *Host) Get(ctx context.Context, client *http.Client, addr netip.Addr, port uint16, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, h.Config.Naming.Scheme()+"://"+netip.AddrPortFrom(addr, port).String()+path, nil)
	if err != nil {
		return nil, err
	}
	return client.Do(request)
}

// LookUpTimeout bounds a query to the system's resolver.
const LookUpTimeout = time.Second

const peerURLTimeout = 5 * time.Second

// LookUpHost returns the addresses of host from the system's resolver.
func LookUpHost(ctx context.Context, host string) ([]netip.Addr, error) {
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	return addrs, err
}

// ResolvePeerURL returns the host and the addresses of an unmanaged member's peer URL. Its error follows the member's name.
func (h *Host) ResolvePeerURL(ctx context.Context, text string) (host string, addrs []netip.Addr, err error) {
	n := h.Config.Naming
	u, err := url.Parse(text)
	if err != nil || u.Scheme != n.Scheme() || u.Port() != strconv.Itoa(int(n.PeerPort)) {
		return "", nil, fmt.Errorf("has the peer URL %s, and the agent's would have %s and port %d; all members need one --peer-port, and TLS on both ports or on neither", text, n.Scheme(), n.PeerPort)
	}
	ctx, cancel := context.WithTimeout(ctx, peerURLTimeout)
	defer cancel()
	if addrs, err = LookUpHost(ctx, u.Hostname()); err != nil {
		return "", nil, fmt.Errorf("has the peer URL %s, which does not resolve here", text)
	}
	return cluster.CanonicalName(u.Hostname()), addrs, nil
}

// Store returns the cluster's part of the --backup store, which must be set.
func (h *Host) Store() *backup.ClusterStore { return h.Config.Backup.ForCluster(h.Config.Naming) }
