// Package cluster defines the data types that the other packages share: names, slots, members, agents' reports, and the
// DNS records derived from them. It does no I/O.
package cluster

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// MaxSize is the largest cluster size. More members would slow every write and add little fault tolerance.
const MaxSize = 7

// Defaults for Naming.
const (
	DefaultSlotTemplate = "etcd-%d"
	DefaultPool         = "etcd-server"
)

// DefaultPorts are etcd's registered ports and the two after them.
var DefaultPorts = Ports{Client: 2379, Peer: 2380, Metrics: 2381, Agent: 2382}

// Slot is a member's index in the cluster. A slot keeps its DNS name when its machine or disk is replaced.
type Slot int

// NoSlot marks a member whose peer URL is not one of the cluster's names.
const NoSlot Slot = -1

// Ports are the TCP ports of one machine.
type Ports struct {
	Client  uint16 `json:"client"`
	Peer    uint16 `json:"peer"`
	Metrics uint16 `json:"metrics"`
	Agent   uint16 `json:"agent"`
}

// Naming is the settings from which every name and URL of a cluster is derived. All its agents must have the same
// Naming. Names are lower case and have no final dot.
type Naming struct {
	Domain       string `json:"domain"`
	SlotTemplate string `json:"slotTemplate"`
	Pool         string `json:"pool"`
	// Service is etcd's --discovery-srv-name.
	Service    string `json:"service,omitempty"`
	TLS        bool   `json:"tls"`
	ClientPort uint16 `json:"clientPort"`
	PeerPort   uint16 `json:"peerPort"`
}

// DefaultNaming is the naming of a TLS cluster with no other setting than its domain.
func DefaultNaming(domain string) Naming {
	return Naming{
		Domain: CanonicalName(domain), SlotTemplate: DefaultSlotTemplate, Pool: DefaultPool,
		TLS: true, ClientPort: DefaultPorts.Client, PeerPort: DefaultPorts.Peer,
	}
}

// CanonicalName returns name in the form in which DNS names are stored and compared: lower case, with no final dot.
func CanonicalName(name string) string {
	return strings.ToLower(strings.TrimSuffix(strings.TrimSpace(name), "."))
}

var hostLabel = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// IsHostName reports whether a canonical name is valid as the host of a URL and in a certificate.
func IsHostName(name string) bool {
	for label := range strings.SplitSeq(name, ".") {
		if !hostLabel.MatchString(label) {
			return false
		}
	}
	return len(name) <= 253
}

// Validate returns an error, with the fix, for the first setting that gives an invalid DNS name.
func (n Naming) Validate() error {
	switch {
	case !IsHostName(n.Domain):
		return fmt.Errorf("--domain %q is not a DNS name: use letters, digits, hyphens and dots, as in etcd.example.org", n.Domain)
	case strings.Count(n.SlotTemplate, "%d") != 1 || !hostLabel.MatchString(n.SlotName(0)):
		return fmt.Errorf("--slot-name %q must be one DNS label with one %%d in it, as in prod-etcd-%%d", n.SlotTemplate)
	case !hostLabel.MatchString(n.Pool):
		return fmt.Errorf("--pool-name %q must be one DNS label, as in prod-etcd", n.Pool)
	case n.SlotOfHost(n.PoolHost()) != NoSlot:
		return fmt.Errorf("--pool-name %q is also the name of a slot: choose another", n.Pool)
	case n.Service != "" && (!hostLabel.MatchString(n.Service) || len(n.Service) > 46):
		return fmt.Errorf("--discovery-srv-name %q must be one DNS label of at most 46 characters, as in prod", n.Service)
	case max(len(n.SlotHost(0)), len(n.PoolHost()), len(n.ClientSRV())) > 253:
		return fmt.Errorf("--domain %q leaves no room for the names under it: DNS allows 253 characters in all", n.Domain)
	}
	return nil
}

// CheckSize returns an error unless size is 1, 3, 5 or 7.
func CheckSize(size int) error {
	switch {
	case size < 1 || size > MaxSize:
		return fmt.Errorf("a cluster cannot have %d members: choose 1, 3, 5 or 7", size)
	case size%2 == 0:
		return fmt.Errorf("%d members survive no more failures than %d, and have one more machine that can fail: choose %d or %d",
			size, size-1, size-1, size+1)
	}
	return nil
}

// Majority returns the quorum size of n voters.
func Majority(n int) int { return n/2 + 1 }

// SlotName is the slot's etcd member name, such as etcd-0.
func (n Naming) SlotName(s Slot) string {
	before, isNewerThan, _ := strings.Cut(n.SlotTemplate, "%d")
	return before + strconv.Itoa(int(s)) + isNewerThan
}

// SlotHost is the slot's DNS name.
func (n Naming) SlotHost(s Slot) string { return n.SlotName(s) + "." + n.Domain }

// PoolHost is the one name that holds every voter's address.
func (n Naming) PoolHost() string { return n.Pool + "." + n.Domain }

// SlotOfHost is the slot that has this DNS name, or NoSlot.
func (n Naming) SlotOfHost(host string) Slot {
	host = CanonicalName(host)
	// A slot's number is one digit, at the offset of %d in the template.
	if at := strings.IndexByte(n.SlotTemplate, '%'); at >= 0 && at < len(host) {
		if s := Slot(host[at] - '0'); s < MaxSize && n.SlotHost(s) == host {
			return s
		}
	}
	return NoSlot
}

// Scheme is https, or http for a cluster without TLS.
func (n Naming) Scheme() string {
	if n.TLS {
		return "https"
	}
	return "http"
}

// PeerURL is where other members reach the slot.
func (n Naming) PeerURL(s Slot) string { return n.url(s, n.PeerPort) }

// ClientURL is where clients reach the slot.
func (n Naming) ClientURL(s Slot) string { return n.url(s, n.ClientPort) }

func (n Naming) url(s Slot, port uint16) string {
	return n.Scheme() + "://" + n.SlotHost(s) + ":" + strconv.Itoa(int(port))
}

// PeerSRV is the name that etcd's own --discovery-srv asks for.
func (n Naming) PeerSRV() string { return n.etcdSRV("_etcd-server") }

// ClientSRV is the name that etcdctl's --discovery-srv asks for.
func (n Naming) ClientSRV() string { return n.etcdSRV("_etcd-client") }

// AgentSRV lists the members' agents.
func (n Naming) AgentSRV() string { return "_quorate" + n.suffix() + "._tcp." + n.Domain }

// RecordName is the name of the TXT record that holds the cluster record.
func (n Naming) RecordName() string { return "_quorate" + n.suffix() + "." + n.Domain }

func (n Naming) etcdSRV(service string) string {
	if n.TLS {
		service += "-ssl"
	}
	return service + n.suffix() + "._tcp." + n.Domain
}

func (n Naming) suffix() string {
	if n.Service == "" {
		return ""
	}
	return "-" + n.Service
}

// Difference describes the first flag on which n and other differ, with both values. It returns "" if they are equal.
func (n Naming) Difference(other Naming) string {
	differs := func(flag, ours, theirs string) string {
		if ours == theirs {
			return ""
		}
		return fmt.Sprintf("%s is %q here and %q there", flag, ours, theirs)
	}
	return cmp.Or(
		differs("--domain", n.Domain, other.Domain),
		differs("--slot-name", n.SlotTemplate, other.SlotTemplate),
		differs("--pool-name", n.Pool, other.Pool),
		differs("--discovery-srv-name", n.Service, other.Service),
		differs("--insecure", strconv.FormatBool(!n.TLS), strconv.FormatBool(!other.TLS)),
		differs("--client-port", fmt.Sprint(n.ClientPort), fmt.Sprint(other.ClientPort)),
		differs("--peer-port", fmt.Sprint(n.PeerPort), fmt.Sprint(other.PeerPort)),
	)
}
