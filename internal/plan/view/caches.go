package view

import (
	"net/netip"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// DNSCache is the last read of the domain's records: from the provider with --dns, else from the system's resolver.
type DNSCache struct {
	Sets cluster.RecordSets
	// Record is the cluster record among Sets, or nil. RecordError is why its text could not be parsed.
	Record      *cluster.Record
	RecordError string
	// ReadAt is when the read that gave Sets began.
	ReadAt time.Time
	// DoneAt is when the last request ended, and Failure is why it failed.
	DoneAt  time.Time
	Failure string
	// Pages is the number of API calls that one read takes. It is at least 1 after the first request.
	Pages int
}

// RecordSet returns the set of the cluster record as it was read, for use as the guard of a write.
func (z *DNSCache) RecordSet(n cluster.Naming) cluster.RecordSet {
	set := z.Sets[n.RecordKey()]
	set.RecordKey = n.RecordKey()
	return set
}

// PlatformCache is the last listing from the cloud or Kubernetes.
type PlatformCache struct {
	Listing cluster.Listing
	Volumes []cluster.Volume
	// ListedAt is when the last successful listing began.
	ListedAt time.Time
	// DoneAt is when the last listing ended, and Failure is why it failed.
	DoneAt  time.Time
	Failure string
}

// AgentAddrs returns the sorted addresses of the agents on the running machines, including self.
func (p *PlatformCache) AgentAddrs(self netip.AddrPort) []netip.AddrPort {
	addrs := []netip.AddrPort{self}
	for _, instance := range p.Listing.Instances {
		if instance.State == cluster.InstanceRunning && instance.Addr.IsValid() && len(addrs) < MaxPeers {
			addrs = append(addrs, netip.AddrPortFrom(instance.Addr, self.Port()))
		}
	}
	slices.SortFunc(addrs, netip.AddrPort.Compare)
	return slices.Compact(addrs)
}

// IsTerminated reports whether the listing shows instance id as terminated.
func (p *PlatformCache) IsTerminated(id cluster.InstanceID) bool {
	return slices.ContainsFunc(p.Listing.Instances, func(i cluster.Instance) bool { return i.ID == id && i.State == cluster.InstanceTerminated })
}

// HasVolume reports whether the listing shows volume id.
func (p *PlatformCache) HasVolume(id cluster.VolumeID) bool {
	return slices.ContainsFunc(p.Volumes, func(volume cluster.Volume) bool { return volume.ID == id })
}
