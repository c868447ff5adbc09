// Package lab runs real programs on several simulated hosts inside one Linux machine, for tests and benchmarks.
//
// New creates hosts from namespaces, on a network with no external route. It needs root and the programs that
// install.sh installs, so tests that use it have the build tag "lab". NewLoopback creates hosts from addresses in
// 127.0.0.0/8 and needs only Go.
//
// Any number of labs can run concurrently. A lab leaves no process, namespace or file behind, even when its test is
// killed. A failed test prints the last lines of each process's output; set LAB_LOGS to a directory to keep the full
// logs.
package lab

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
)

// The last byte of each address. Hosts count up from firstHost.
const (
	dnsHost   = 2
	firstHost = 10
	lastHost  = 254
)

// Lab is one network and its hosts. It is torn down when its test ends.
type Lab struct {
	// Dir is a directory for the test's own files. It is visible to every host.
	Dir string

	t       TB
	network [4]byte
	reaper  *reaper
	bridge  *thread // nil on loopback
	dns     *Host   // nil on loopback

	mu        sync.Mutex
	hosts     []*Host
	nextHost  int
	processes []*Process

	faultsMu sync.Mutex
	faults   []*fault
}

// New creates a lab on an isolated network, 192.0.2.0/24 and 2001:db8::/64.
func New(t TB) *Lab {
	t.Helper()
	return newIsolated(t, [4]byte{192, 0, 2}, firstHost, dnsHost)
}

// NewExample is like New, with the addresses used in the docs: hosts start at 10.0.0.1, and DNS is at 10.0.0.53.
func NewExample(t TB) *Lab {
	t.Helper()
	return newIsolated(t, [4]byte{10, 0, 0}, 1, 53)
}

func newIsolated(t TB, network [4]byte, firstHostNumber, dnsHostNumber int) *Lab {
	t.Helper()
	l := newLab(t, network)
	l.nextHost = firstHostNumber
	var err error
	l.bridge, err = startThread(func() error { return unshareNamespaces("bridge", nil) })
	mustSucceed(t, "creating a namespace, which requires root", err)
	// Multicast snooping would delay IPv6 neighbor discovery until each host had sent a membership report.
	mustSucceed(t, "creating the bridge", l.bridge.runIPCommands("link add name br0 up type bridge mcast_snooping 0"))
	l.dns = l.createHost("dns", dnsHostNumber)
	return l
}

// NewLoopback creates a lab on a range 127.x.y.0/24 that no other test is using.
//
// Its hosts have an IPv4 address, a directory and processes, but no network faults and no DNS. They share the machine's
// ports and resolver: bind each server to its host's address, and give processes IP addresses instead of host names.
func NewLoopback(t TB) *Lab {
	t.Helper()
	var err error
	for range 100 {
		network := [4]byte{127, byte(1 + rand.N(254)), byte(rand.N(256))}
		// The kernel releases an abstract socket's name however its owner exits.
		var reservation net.Listener
		if reservation, err = net.Listen("unix", fmt.Sprintf("@quorate-lab-%v", netip.AddrFrom4(network))); err == nil {
			t.Cleanup(func() { _ = reservation.Close() })
			return newLab(t, network)
		}
	}
	t.Fatalf("lab: reserving a loopback range: %v", err)
	return nil
}

func newLab(t TB, network [4]byte) *Lab {
	t.Helper()
	dir, err := os.MkdirTemp("", "lab")
	mustSucceed(t, "creating the lab directory", err)
	reaper, err := startReaper(dir)
	mustSucceed(t, "starting the reaper", err)
	l := &Lab{Dir: dir, t: t, network: network, reaper: reaper, nextHost: firstHost}
	t.Cleanup(l.close)
	return l
}

// DNS returns the host that every resolv.conf lists as nameserver. Queries are refused until Knot or another server
// listens on its port 53.
func (l *Lab) DNS() *Host {
	l.t.Helper()
	l.requireNamespaces("DNS")
	return l.dns
}

func (l *Lab) requireNamespaces(feature string) {
	l.t.Helper()
	if l.bridge == nil {
		l.t.Fatalf("lab: %s is not available on loopback: use lab.New, with the build tag lab", feature)
	}
}

func (l *Lab) allProcesses() []*Process {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.processes)
}

func (l *Lab) close() {
	processes := l.allProcesses()
	// Freeze all processes first, so that no log ends with errors about the other processes exiting.
	for _, p := range processes {
		p.Freeze()
	}
	for _, p := range processes {
		p.reportOutput()
		p.Kill()
	}
	l.reportRaces()
	for _, h := range l.hosts {
		h.thread.stop()
	}
	if l.bridge != nil {
		l.bridge.stop()
	}
	if err := l.reaper.cleanUp(); err != nil {
		l.t.Errorf("lab: removing %s: %v", l.Dir, err)
	}
}
