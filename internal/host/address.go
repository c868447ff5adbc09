package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/quorate-io/quorate/internal/cluster"
)

// PeerEntry is one entry of --peers: an address or a name, and the agent's port.
type PeerEntry struct {
	Host string
	Port uint16
}

// ParsePeers reads addresses and names, each with or without a port.
func ParsePeers(entries []string, defaultPort uint16) ([]PeerEntry, error) {
	var peers []PeerEntry
	for _, text := range strings.Fields(strings.Join(entries, " ")) {
		host, port := strings.Trim(text, "[]"), uint64(defaultPort)
		if h, p, err := net.SplitHostPort(text); err == nil {
			host = h
			port, _ = strconv.ParseUint(p, 10, 32) // 0 is refused below
		}
		host = cluster.CanonicalName(host)
		addr, err := netip.ParseAddr(host)
		isName := cluster.IsHostName(host) && strings.Trim(host, "0123456789.") != ""
		if port == 0 || port > 65535 || err != nil && !isName || err == nil && !isUsableAddr(addr) {
			return nil, fmt.Errorf("--peers entry %q is not a machine: write addresses or names, as in 10.0.0.1,etcd-b.example.org,[2001:db8::3]:2382", text)
		}
		peers = append(peers, PeerEntry{Host: host, Port: uint16(port)})
	}
	return peers, nil
}

func isUsableAddr(addr netip.Addr) bool {
	return (addr.IsGlobalUnicast() || addr.IsLoopback()) && addr.Zone() == "" && !addr.Is4In6()
}

func checkAddrs(addrs []netip.Addr) error {
	if len(addrs) > 2 || len(addrs) == 2 && addrs[0].Is4() == addrs[1].Is4() {
		return errors.New("--address takes one address, or one IPv4 and one IPv6 address")
	}
	for _, addr := range addrs {
		if !isUsableAddr(addr) {
			return fmt.Errorf("--address %s cannot stand in a DNS record: give the address at which the other machines reach this one", addr)
		}
	}
	return nil
}

// PeerList is --peers with its names resolved.
type PeerList struct {
	entries []PeerEntry

	mu    sync.Mutex
	addrs map[PeerEntry][]netip.Addr
}

func newPeerList(entries []PeerEntry) *PeerList {
	return &PeerList{entries: entries, addrs: map[PeerEntry][]netip.Addr{}}
}

// Resolve looks every name up. One that fails keeps its last addresses.
func (l *PeerList) Resolve(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, LookUpTimeout)
	defer cancel()
	var lookups sync.WaitGroup
	for _, entry := range l.entries {
		lookups.Go(func() {
			if addrs, err := LookUpHost(ctx, entry.Host); err == nil {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.addrs[entry] = addrs
			}
		})
	}
	lookups.Wait()
}

// ListAgents returns the agents' addresses, including self, and the names that have none.
// Of a name in both families only our own counts, so that no machine is listed twice.
func (l *PeerList) ListAgents(self netip.AddrPort) (agents []netip.AddrPort, unresolved []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	agents = []netip.AddrPort{self}
	isOwnFamily := func(addr netip.Addr) bool { return addr.Is4() == self.Addr().Is4() }
	for _, entry := range l.entries {
		addrs := l.addrs[entry]
		if len(addrs) == 0 {
			unresolved = append(unresolved, entry.Host)
		}
		for _, addr := range addrs {
			if isOwnFamily(addr) || !slices.ContainsFunc(addrs, isOwnFamily) {
				agents = append(agents, netip.AddrPortFrom(addr, entry.Port))
			}
		}
	}
	slices.SortFunc(agents, netip.AddrPort.Compare)
	return slices.Compact(agents), unresolved
}

// LocalAddrs returns the addresses of this machine's interfaces that are valid in a DNS record.
func LocalAddrs() []netip.Addr {
	networks, _ := net.InterfaceAddrs() // with none, the caller asks for --address
	var addrs []netip.Addr
	for _, network := range networks {
		if prefix, err := netip.ParsePrefix(network.String()); err == nil && isUsableAddr(prefix.Addr()) {
			addrs = append(addrs, prefix.Addr())
		}
	}
	return addrs
}

// findOwnAddress returns the local address that is in --peers or in stored, else the source address of the route to
// those machines, else the only local address. The stored locations need no DNS.
func (l *PeerList) findOwnAddress(stored *cluster.PersistentState) (netip.Addr, error) {
	local := LocalAddrs()
	var peers []netip.Addr
	for _, entry := range l.entries {
		peers = append(peers, l.addrs[entry]...)
	}
	slices.SortStableFunc(peers, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	if stored != nil && stored.ClusterState != nil {
		for _, m := range stored.ClusterState.Membership.Members {
			if location, known := stored.ClusterState.Locations[m.ID]; known {
				peers = append(peers, location.Machine.Agent.Addr())
			}
		}
	}
	if i := slices.IndexFunc(peers, func(peer netip.Addr) bool { return slices.Contains(local, peer) }); i >= 0 {
		return peers[i], nil
	}
	for _, peer := range peers {
		// Connecting a UDP socket sends nothing: it only asks for the route.
		if conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(peer, 1))); err == nil {
			defer conn.Close()
			if addr, err := netip.ParseAddrPort(conn.LocalAddr().String()); err == nil && isUsableAddr(addr.Addr()) {
				return addr.Addr(), nil
			}
		}
	}
	local = slices.DeleteFunc(local, netip.Addr.IsLoopback)
	if len(local) != 1 {
		return netip.Addr{}, fmt.Errorf("cannot tell at which of this machine's addresses %v the others reach it: give --address", local)
	}
	return local[0], nil
}

// FindAddress sets Machine.
func (h *Host) FindAddress(ctx context.Context) error {
	h.Peers.Resolve(ctx)
	instance, err := h.findInstance(ctx)
	if err != nil {
		return err
	}
	addrs := h.Config.Addrs
	if len(addrs) == 0 && instance.Addr.IsValid() {
		addrs = []netip.Addr{instance.Addr}
	}
	if len(addrs) == 0 {
		addr, err := h.Peers.findOwnAddress(h.DataDir.Stored)
		if err != nil {
			return SettingError{Err: err}
		}
		addrs = []netip.Addr{addr}
	}
	h.Machine.Agent = netip.AddrPortFrom(addrs[0], h.Config.AgentPort)
	if len(addrs) > 1 {
		h.Machine.Second = addrs[1]
	}
	return nil
}
