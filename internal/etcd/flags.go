package etcd

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/pki"
)

// LaunchConfig holds all inputs for one start of etcd.
type LaunchConfig struct {
	Binary  Binary
	Dir     DataDir
	Naming  cluster.Naming
	Machine cluster.Machine
	// Certificates is nil without TLS.
	Certificates *pki.Files
	// Flags are the etcd flags that the user supplied.
	Flags []string

	Slot      cluster.Slot
	Identity  Identity
	Token     string
	Bootstrap bool
	// NoMemberHasServed is set during a bootstrap in which no member has served yet. Initial members that start
	// together each wait a second to ask their peers whether they were already bootstrapped, although the answer is
	// known. To skip that wait, the built-in etcd resolves no peer until it has created its WAL.
	NoMemberHasServed bool
	Members           []cluster.Member
	// Defragment makes etcd defragment its database before it serves.
	Defragment bool
}

func (l LaunchConfig) buildArgs() []string {
	state := "existing"
	if l.Bootstrap {
		state = "new"
	}
	var initial []string
	for _, m := range l.Members {
		name := l.Naming.SlotName(m.Slot)
		if m.Slot == cluster.NoSlot {
			name = m.ID.String()
		}
		for _, url := range m.PeerURLs {
			initial = append(initial, name+"="+url)
		}
	}
	args := []string{
		"--name=" + l.Naming.SlotName(l.Slot),
		"--data-dir=" + string(l.Dir),
		"--listen-client-urls=" + l.formatListenURLs(l.Naming.ClientPort),
		"--listen-peer-urls=" + l.formatListenURLs(l.Naming.PeerPort),
		"--advertise-client-urls=" + l.Naming.ClientURL(l.Slot),
		"--initial-advertise-peer-urls=" + l.Naming.PeerURL(l.Slot),
		"--initial-cluster=" + strings.Join(initial, ","),
		"--initial-cluster-state=" + state,
		"--initial-cluster-token=" + l.Token,
		"--log-outputs=stderr",
	}
	return slices.Concat(args, l.buildTLSArgs(), l.buildMaintenanceArgs(), l.Flags)
}

func (l LaunchConfig) formatListenURLs(port uint16) string {
	var urls []string
	for _, addr := range l.Machine.Addrs() {
		urls = append(urls, l.Naming.Scheme()+"://"+netip.AddrPortFrom(addr, port).String())
	}
	return strings.Join(urls, ",")
}

func (l LaunchConfig) buildTLSArgs() []string {
	files := l.Certificates
	if files == nil {
		return nil
	}
	// The peer CA signs only peer certificates, so its signature is sufficient. Verifying the caller's address too
	// would depend on DNS, and reject a member whose disk has just moved.
	skipAddressCheck := "--peer-skip-client-san-verification"
	if l.Binary.minor == 5 {
		skipAddressCheck = "--experimental-peer-skip-client-san-verification"
	}
	return []string{
		"--client-cert-auth", "--trusted-ca-file=" + files.CA, "--cert-file=" + files.ServerCert, "--key-file=" + files.ServerKey,
		"--peer-client-cert-auth", "--peer-trusted-ca-file=" + files.PeerCA, "--peer-cert-file=" + files.PeerCert, "--peer-key-file=" + files.PeerKey,
		skipAddressCheck,
	}
}

// reservedFlags lists prefixes of the etcd flags that the agent sets or forbids, with advice for the user.
var reservedFlags = []struct {
	prefixes []string
	advice   string
}{
	{[]string{"name", "initial-cluster", "initial-advertise", "advertise-", "discovery"}, "the agent names members and finds the cluster itself"},
	{[]string{"data-dir", "wal-dir"}, "use the agent's --data-dir, which keeps a member's identity and log together"},
	{[]string{"listen-client-urls", "listen-peer-urls", "listen-client-http-urls"}, "use the agent's --address, --client-port and --peer-port"},
	{[]string{
		"cert-file", "key-file", "trusted-ca-file", "client-cert-auth", "auto-tls",
		"peer-cert-file", "peer-key-file", "peer-trusted-ca-file", "peer-client-", "peer-auto-tls",
	}, "use the agent's --pki or --insecure"},
	{[]string{"force-new-cluster", "strict-reconfig-check"}, "it could split the cluster or lose writes"},
	{[]string{"config-file"}, "it would make etcd ignore the agent's flags; pass its settings as flags"},
	{[]string{"log-outputs", "log-format", "logger", "enable-log-rotation"}, "the agent reads etcd's log and forwards it to its own log"},
	{[]string{"version", "help"}, "etcd would exit at once"},
}

func checkReservedFlags(flags []string) error {
	for _, arg := range flags {
		flag, _, _ := strings.Cut(arg, "=")
		for _, reserved := range reservedFlags {
			for _, prefix := range reserved.prefixes {
				if strings.HasPrefix(flag, "-") && strings.HasPrefix(strings.TrimLeft(flag, "-"), prefix) {
					return fmt.Errorf("take %s out of etcd's flags: %s", flag, reserved.advice)
				}
			}
		}
	}
	return nil
}
