package lab

import (
	"fmt"
	"slices"
	"strings"
)

// fault is a set of nftables matches for packets that the bridge drops. The sender gets no error. Neighbor discovery
// still passes, as in a cloud, so packets to a disconnected host are silently dropped while the fault lasts, and the
// host is reachable as soon as it ends.
type fault struct {
	matches      []string
	disconnected *Host
}

// Disconnect drops all traffic between the host and every other host.
func (h *Host) Disconnect() {
	h.lab.t.Helper()
	h.lab.addFault(&fault{disconnected: h, matches: []string{"iifname " + h.bridgePort(), "oifname " + h.bridgePort()}})
}

// Reconnect undoes Disconnect.
func (h *Host) Reconnect() {
	h.lab.t.Helper()
	h.lab.removeFaults(func(f *fault) bool { return f.disconnected == h })
}

// PowerOff simulates a power failure. It disconnects the host before it kills the processes, so no peer sees a
// connection close. The host's directory is kept, and Reconnect restores its network.
func (h *Host) PowerOff() {
	h.lab.t.Helper()
	h.Disconnect()
	h.Kill()
}

// Kill kills every process on the host. Their connections are reset.
func (h *Host) Kill() {
	h.Freeze() // so that no process observes the exit of another
	h.forEachProcess((*Process).Kill)
}

// Freeze suspends every process on the host with SIGSTOP.
func (h *Host) Freeze() { h.forEachProcess((*Process).Freeze) }

// Unfreeze undoes Freeze.
func (h *Host) Unfreeze() { h.forEachProcess((*Process).Unfreeze) }

func (h *Host) forEachProcess(f func(*Process)) {
	for _, p := range h.lab.allProcesses() {
		if p.host == h {
			f(p)
		}
	}
}

// Partition drops all traffic between groups a and b, or only connections to ports, whichever side opened them. Other
// hosts still reach both groups. It returns a function that removes the partition.
func (l *Lab) Partition(a, b []*Host, ports ...uint16) (undo func()) {
	l.t.Helper()
	var matches []string
	for _, path := range []string{matchHosts(a, b), matchHosts(b, a)} {
		matches = append(matches, path+matchPorts("dport", ports), path+matchPorts("sport", ports))
	}
	return l.addFault(&fault{matches: matches})
}

// BlockTraffic drops packets in one direction, and returns a function that removes the rule. With ports, it drops only
// packets sent to those ports, so the hosts in to can still connect to the hosts in from. Without ports, it also drops
// replies, and only UDP works in the reverse direction. An open connection still delivers data in the reverse direction
// until its TCP window is full, so use Partition if traffic must stop immediately.
func (l *Lab) BlockTraffic(from, to []*Host, ports ...uint16) (undo func()) {
	l.t.Helper()
	return l.addFault(&fault{matches: []string{matchHosts(from, to) + matchPorts("dport", ports)}})
}

// Throttle limits the host's outgoing traffic to kilobits per second, which delays packets by up to one second. It
// returns a function that removes the limit.
func (h *Host) Throttle(kilobits int) (undo func()) {
	h.lab.t.Helper()
	h.lab.requireNamespaces("network fault")
	h.MustRun("tc", "qdisc", "replace", "dev", "eth0", "root", "tbf", "rate", fmt.Sprint(kilobits, "kbit"), "burst", "4k", "latency", "1s")
	return func() { h.Run("tc", "qdisc", "delete", "dev", "eth0", "root") }
}

// ClearFaults removes every partition and block, and reconnects every host.
func (l *Lab) ClearFaults() {
	l.t.Helper()
	l.removeFaults(func(*fault) bool { return true })
}

func matchHosts(from, to []*Host) string {
	return "iifname " + formatNFTSet(from, (*Host).bridgePort) + " oifname " + formatNFTSet(to, (*Host).bridgePort)
}

func matchPorts(field string, ports []uint16) string {
	if len(ports) == 0 {
		return ""
	}
	return " th " + field + " " + formatNFTSet(ports, func(port uint16) string { return fmt.Sprint(port) })
}

func formatNFTSet[T any](items []T, format func(T) string) string {
	elements := make([]string, len(items))
	for i, item := range items {
		elements[i] = format(item)
	}
	return "{ " + strings.Join(elements, ", ") + " }"
}

func (l *Lab) addFault(added *fault) (undo func()) {
	l.t.Helper()
	l.updateFaults(func() { l.faults = append(l.faults, added) })
	return func() { l.removeFaults(func(f *fault) bool { return f == added }) }
}

func (l *Lab) removeFaults(shouldRemove func(*fault) bool) {
	l.t.Helper()
	l.updateFaults(func() { l.faults = slices.DeleteFunc(l.faults, shouldRemove) })
}

// updateFaults calls change and then replaces the bridge's rules in one transaction.
func (l *Lab) updateFaults(change func()) {
	l.t.Helper()
	l.requireNamespaces("network fault")
	l.faultsMu.Lock()
	defer l.faultsMu.Unlock()
	change()
	script := []string{
		"add table bridge lab",
		"add chain bridge lab faults { type filter hook forward priority 0; }",
		"flush chain bridge lab faults",
	}
	for _, f := range l.faults {
		for _, match := range f.matches {
			script = append(script, "add rule bridge lab faults meta l4proto { tcp, udp } "+match+" drop")
		}
	}
	mustSucceed(l.t, "updating network faults", l.bridge.runWithInput(strings.Join(script, "\n"), "nft", "-f", "-"))
}
