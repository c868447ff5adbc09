package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/quorate-io/quorate/internal/dns/server"
)

// bindPorts keeps the agent's own ports, and makes sure that etcd's are free.
func (h *Host) bindPorts(ctx context.Context) error {
	for _, addr := range h.Machine.Addrs() {
		for _, port := range []struct {
			flag   string
			number uint16
			keep   *[]net.Listener
		}{
			{"--agent-port", h.Config.AgentPort, &h.APIListeners},
			{"--metrics-port", h.Config.MetricsPort, &h.HealthListeners},
			{"--peer-port", h.Config.Naming.PeerPort, nil},
			{"--client-port", h.Config.Naming.ClientPort, nil},
		} {
			listener, err := listen(ctx, netip.AddrPortFrom(addr, port.number), port.flag)
			if err != nil {
				return err
			}
			if port.keep == nil {
				_ = listener.Close()
				continue
			}
			h.addCleanup(func() { _ = listener.Close() })
			*port.keep = append(*port.keep, listener)
		}
	}
	if h.Config.DNSListen == "" {
		return nil
	}
	names, err := server.Listen(h.Config.DNSListen, h.Config.Naming.Domain, h.ListRecords)
	if err != nil {
		return fmt.Errorf("cannot serve DNS on --dns-listen %s: %w; give a free address and port of this machine", h.Config.DNSListen, err)
	}
	h.addCleanup(func() { _ = names.Close() })
	return nil
}

func listen(ctx context.Context, addr netip.AddrPort, flag string) (net.Listener, error) {
	// The etcd of an agent that was just killed holds its ports for a short time.
	for deadline := time.Now().Add(time.Second); ; time.Sleep(10 * time.Millisecond) {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr.String())
		switch {
		case err == nil:
			return listener, nil
		case errors.Is(err, syscall.EADDRNOTAVAIL):
			return nil, SettingError{Err: fmt.Errorf("--address %s is not an address of this machine, which has %v", addr.Addr(), LocalAddrs())}
		case !errors.Is(err, syscall.EADDRINUSE):
			return nil, fmt.Errorf("%w: choose another %s", err, flag)
		case time.Now().After(deadline):
			return nil, fmt.Errorf("%s is in use: stop what listens there (`ss -ltnp` names it), or choose another %s", addr, flag)
		}
	}
}
