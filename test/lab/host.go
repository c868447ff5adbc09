package lab

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
)

// Host is one machine.
type Host struct {
	Name string
	// IP is the host's main address: IPv4, unless it has only IPv6.
	IP netip.Addr
	// IP6 is its IPv6 address. On loopback there is none.
	IP6 netip.Addr
	// Dir is an initially empty directory for the host's files. It is visible to every host.
	Dir string
	// Env holds NAME=VALUE pairs for processes that are started later.
	Env []string

	lab    *Lab
	number int
	thread *thread
}

// HostOption configures a new host.
type HostOption int

// IPv6Only creates a host without an IPv4 address.
const IPv6Only HostOption = iota

// AddHost adds a machine. Addresses are assigned sequentially, from 192.0.2.10 and 2001:db8::10.
func (l *Lab) AddHost(name string, options ...HostOption) *Host {
	l.t.Helper()
	l.mu.Lock()
	number := l.nextHost
	l.nextHost++
	l.mu.Unlock()
	if number > lastHost {
		l.t.Fatalf("lab: no address is left for host %s", name)
	}
	return l.createHost(name, number, options...)
}

// AddHosts adds n machines, named prefix0, prefix1 and so on.
func (l *Lab) AddHosts(prefix string, n int, options ...HostOption) []*Host {
	l.t.Helper()
	hosts := make([]*Host, n)
	for i := range hosts {
		hosts[i] = l.AddHost(fmt.Sprint(prefix, i), options...)
	}
	return hosts
}

func (l *Lab) createHost(name string, number int, options ...HostOption) *Host {
	l.t.Helper()
	h := &Host{Name: name, IP: l.ipv4Address(number), Dir: filepath.Join(l.Dir, name), lab: l, number: number}
	mustSucceed(l.t, "adding host "+name, os.Mkdir(h.Dir, 0o700))
	if slices.Contains(options, IPv6Only) {
		l.requireNamespaces("IPv6")
		h.IP = ipv6Address(number)
	}
	setup := func() error { return nil }
	if l.bridge != nil {
		h.IP6 = ipv6Address(number)
		files := h.writeEtcFiles()
		setup = func() error { return unshareNamespaces(name, files) }
	}
	var err error
	h.thread, err = startThread(setup)
	mustSucceed(l.t, "adding host "+name, err)
	l.mu.Lock()
	l.hosts = append(l.hosts, h)
	l.mu.Unlock()
	if l.bridge != nil {
		mustSucceed(l.t, "connecting host "+name, h.connect())
	}
	return h
}

func (l *Lab) ipv4Address(number int) netip.Addr {
	address := l.network
	address[3] = byte(number)
	return netip.AddrFrom4(address)
}

func ipv6Address(number int) netip.Addr { return netip.MustParseAddr(fmt.Sprint("2001:db8::", number)) }

// bridgePort returns the name of the host's interface on the bridge.
func (h *Host) bridgePort() string { return fmt.Sprint("port", h.number) }

func (h *Host) connect() error {
	// The kernel takes up to a second to detect the carrier of a veth pair whose ends have the same interface index.
	err := h.lab.bridge.runIPCommands(fmt.Sprintf("link add name %s index %d master br0 up type veth peer name eth0 netns %d",
		h.bridgePort(), 1000+h.number, h.thread.id))
	if err != nil {
		return err
	}
	commands := []string{"link set lo up", "link set eth0 up", fmt.Sprintf("address add %v/64 dev eth0 nodad", h.IP6)}
	if h.IP.Is4() {
		commands = append(commands, fmt.Sprintf("address add %v/24 dev eth0", h.IP))
	}
	return h.thread.runIPCommands(commands...)
}

func (h *Host) nameserver() netip.Addr {
	server := cmp.Or(h.lab.dns, h) // h.lab.dns is nil while the DNS host, the first host, is being created
	if h.IP.Is4() {
		return server.IP
	}
	return server.IP6
}

// writeEtcFiles writes the host's private /etc files and returns their locations, keyed by path under /etc.
func (h *Host) writeEtcFiles() map[string]string {
	h.lab.t.Helper()
	h.SetResolvConf(fmt.Sprintf("nameserver %v\n", h.nameserver()))
	h.SetHosts("")
	// Other sources, such as systemd-resolved, would send queries outside the lab.
	h.writeEtcFile("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
	files := map[string]string{}
	for _, name := range []string{"resolv.conf", "hosts", "nsswitch.conf"} {
		files["/etc/"+name] = h.etcPath(name)
	}
	return files
}

// SetResolvConf replaces the host's /etc/resolv.conf.
func (h *Host) SetResolvConf(text string) { h.writeEtcFile("resolv.conf", text) }

// SetHosts replaces the host's /etc/hosts with the localhost entries followed by text.
func (h *Host) SetHosts(text string) {
	h.writeEtcFile("hosts", "127.0.0.1 localhost\n::1 localhost\n"+text)
}

// ClearHosts empties the host's /etc/hosts, including the localhost entries.
func (h *Host) ClearHosts() { h.writeEtcFile("hosts", "") }

func (h *Host) etcPath(name string) string { return h.Dir + "." + name }

func (h *Host) writeEtcFile(name, text string) {
	h.lab.t.Helper()
	h.lab.requireNamespaces("private /etc/" + name)
	// A bind mount refers to the inode, so the file must be overwritten, not replaced.
	mustSucceed(h.lab.t, "writing "+name, os.WriteFile(h.etcPath(name), []byte(text), 0o644))
}

// Addr is the host's main address with a port, as in 192.0.2.10:2379.
func (h *Host) Addr(bridgePort uint16) string { return netip.AddrPortFrom(h.IP, bridgePort).String() }

// Path returns the path of name in the host's directory.
func (h *Host) Path(name string) string { return filepath.Join(h.Dir, name) }

// WriteFile writes text to name in the host's directory and returns the path.
func (h *Host) WriteFile(name, text string) string {
	h.lab.t.Helper()
	mustSucceed(h.lab.t, "writing "+name, os.WriteFile(h.Path(name), []byte(text), 0o600))
	return h.Path(name)
}
