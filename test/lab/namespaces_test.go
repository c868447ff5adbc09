//go:build lab

package lab_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quorate-io/quorate/test/lab"
)

func tryDial(from *lab.Host, address string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := from.Dial(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func assertReachable(t *testing.T, from, to *lab.Host, port uint16) {
	t.Helper()
	if err := tryDial(from, to.Addr(port), lab.WaitTimeout); err != nil {
		t.Errorf("%s to %s: %v", from.Name, to.Addr(port), err)
	}
}

func assertDialTimesOut(t *testing.T, from, to *lab.Host, port uint16) {
	t.Helper()
	err := tryDial(from, to.Addr(port), 100*time.Millisecond)
	if netErr, ok := errors.AsType[net.Error](err); !ok || !netErr.Timeout() {
		t.Errorf("%s to %s: got %v, want a timeout", from.Name, to.Addr(port), err)
	}
}

func TestNetworkFaultsDropTraffic(t *testing.T) {
	for ipVersion, options := range map[string][]lab.HostOption{"IPv4": nil, "IPv6": {lab.IPv6Only}} {
		t.Run(ipVersion, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			hosts := l.AddHosts("h", 3, options...)
			a, b, c := hosts[0], hosts[1], hosts[2]
			for _, h := range hosts {
				h.Listen(1)
				h.Listen(2)
			}
			assertReachable(t, a, b, 1)

			a.Disconnect()
			assertDialTimesOut(t, a, b, 1)
			assertDialTimesOut(t, b, a, 1)
			assertReachable(t, b, c, 1)
			a.Reconnect()
			assertReachable(t, a, b, 1)

			undo := l.Partition(hosts[:1], hosts[1:2], 1)
			assertDialTimesOut(t, a, b, 1)
			assertDialTimesOut(t, b, a, 1)
			assertReachable(t, a, b, 2)
			assertReachable(t, a, c, 1)
			undo()

			l.BlockTraffic(hosts[:1], hosts[1:], 1, 2)
			assertDialTimesOut(t, a, c, 2)
			assertReachable(t, c, a, 2)
			l.Partition(hosts[1:2], hosts[2:])
			assertDialTimesOut(t, c, b, 2)
			l.ClearFaults()
			assertReachable(t, a, c, 2)
			assertReachable(t, c, b, 2)
		})
	}
}

func TestHostHasPrivateFilesAndNoDefaultRoute(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	a, b := l.AddHost("a"), l.AddHost("b")
	a.SetHosts("192.0.2.99 pinned.example.test\n")
	if got := a.MustRun("getent", "hosts", "pinned.example.test"); !strings.HasPrefix(got, "192.0.2.99") {
		t.Errorf("a resolved %q", got)
	}
	if got := b.Run("getent", "hosts", "pinned.example.test"); got.Code == 0 {
		t.Errorf("host b resolved a name from the hosts file of host a: %v", got)
	}
	if got := b.MustRun("uname", "-n"); got != "b\n" {
		t.Errorf("host name %q", got)
	}
	if got := a.MustRun("ip", "route", "show", "default") + a.MustRun("ip", "-6", "route", "show", "default"); got != "" {
		t.Errorf("host a has a default route: %s", got)
	}
	if err := tryDial(a, netip.AddrPortFrom(b.IP6, 1).String(), lab.WaitTimeout); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("dialing a closed port over IPv6: got %v, want ECONNREFUSED", err)
	}
}

func TestKnotServesAndUpdatesRecords(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	k := l.StartKnot("example.test")
	a, b := l.AddHost("a"), l.AddHost("b", lab.IPv6Only)
	b.Listen(1)
	k.SetRecords("b.example.test", "AAAA", b.IP.String())
	k.SetRecords("_x._tcp.example.test", "SRV", "0 0 1 b.example.test", "0 0 1 a.example.test.")
	k.SetNegativeTTL(900)
	k.Stop()
	if tryDial(a, "b.example.test:1", lab.WaitTimeout) == nil {
		t.Error("a name resolved with the server stopped")
	}
	k.Start()
	if err := tryDial(a, "b.example.test:1", lab.WaitTimeout); err != nil {
		t.Error(err)
	}
	b.MustRun("getent", "hosts", "b.example.test")
	if got, want := k.Lookup("_x._tcp.example.test", "SRV"), []string{"0 0 1 a.example.test", "0 0 1 b.example.test"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := k.Lookup("example.test", "SOA"); !strings.HasSuffix(got[0], " 900") {
		t.Errorf("SOA is %q", got)
	}
	k.DeleteRecords("b.example.test", "AAAA")
	if got := k.Lookup("b.example.test", "AAAA"); got != nil {
		t.Errorf("Lookup after DeleteRecords = %q, want none", got)
	}
}

func TestUnmanagedClusterSurvivesLeaderFailure(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	k := l.StartKnot("example.test")
	hosts := l.AddHosts("m", 3)
	name := func(i int) string { return hosts[i].Name + ".example.test" }
	for i, h := range hosts {
		k.SetRecords(name(i), "A", h.IP.String())
	}
	unmanaged := l.StartUnmanaged(hosts, lab.UnmanagedOptions{HostName: name})
	w := l.AddHost("client").StartWriter(lab.WriterOptions{Endpoints: unmanaged.Endpoints()})
	w.WaitForWrites(5)
	leader, _ := unmanaged.WaitForRoles()
	leader.Host.PowerOff()
	w.WaitForWrites(5)
	leader.Host.Reconnect()
	leader.Start()
	leader.WaitReady()
	w.SetEndpoints(leader.ClientURL)
	w.Verify()
}

func TestUnmanagedClusterSupportsTLSAndIPv6(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	unmanaged := l.StartUnmanaged(l.AddHosts("m", 2, lab.IPv6Only), lab.UnmanagedOptions{
		Command: []string{lab.BuildQuorate(t), "etcd"},
		TLS:     &tls.Config{InsecureSkipVerify: true}, // etcd signs these certificates itself
		PeerTLS: true,
		Flags:   func(int) []string { return []string{"--auto-tls", "--peer-auto-tls"} },
	})
	members := l.AddHost("client").MustRun(lab.BuildEtcdctl(t), "member", "list", "--command-timeout=1m", "--dial-timeout=1m",
		"--insecure-skip-tls-verify", "--insecure-transport=false", "--endpoints", unmanaged.Members[0].ClientURL)
	if want := "https://[2001:db8::11]:2380"; !strings.Contains(members, want) {
		t.Errorf("%s is missing from:\n%s", want, members)
	}
}
