package adopt

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/plan/adoption"
)

// unmanagedTimeout bounds each request to an unmanaged member.
const unmanagedTimeout = 5 * time.Second

type unmanagedSample struct {
	adoption.Unmanaged
	// hosts are in the member's peer URLs and its server certificate.
	hosts      []string
	onLoopback bool
}

// inspectUnmanaged queries every member with the certificates that the agent would present.
func (h handoff) inspectUnmanaged(ctx context.Context, identity etcd.Identity) (unmanagedSample, error) {
	sample := unmanagedSample{Unmanaged: adoption.Unmanaged{Cluster: identity.Cluster, Member: identity.Member, Versions: map[cluster.ID]string{}}}
	if err := h.IssueTemporaryCertificates(); err != nil {
		return sample, err
	}
	own := h.Machine.Agent.Addr()
	_, members, err := h.queryUnmanaged(ctx, own, identity)
	if err == nil {
		sample.Members = members
		err = h.readUnmanagedSettings(ctx, &sample)
	}
	if err != nil {
		return sample, fmt.Errorf("the unmanaged member does not serve at %s (%w): --address, --client-port and --pki or --insecure must fit it, and its cluster needs a leader",
			netip.AddrPortFrom(own, h.Config.Naming.ClientPort), err)
	}
	agents, _ := h.Peers.ListAgents(h.Machine.Agent)
	for _, m := range members.Members {
		addr, err := h.checkUnmanagedMember(ctx, m, &sample)
		if err != nil {
			sample.Problems = append(sample.Problems, fmt.Sprintf("%s (member %s) %v", m.Name, m.ID, err))
		}
		agents = append(agents, netip.AddrPortFrom(addr, h.Config.AgentPort))
	}
	sample.Known = h.fetchAgentStates(ctx, agents)
	if !own.IsLoopback() {
		_, _, err = h.queryUnmanaged(ctx, netip.AddrFrom4([4]byte{127, 0, 0, 1}), identity)
		sample.onLoopback = err == nil
	}
	sample.Record, err = h.readRecord(ctx)
	return sample, err
}

// queryUnmanaged fails unless the member expected answers at addr, and can reach a quorum.
func (h handoff) queryUnmanaged(ctx context.Context, addr netip.Addr, expected etcd.Identity) (etcd.Status, cluster.Membership, error) {
	ctx, cancel := context.WithTimeout(ctx, unmanagedTimeout)
	defer cancel()
	client, err := h.Dial(addr)
	if err != nil {
		return etcd.Status{}, cluster.Membership{}, err
	}
	defer client.Close()
	// Status would wait for a connection, and not say why there is none.
	if _, err := client.ListMembers(ctx, 0, false); err != nil {
		return etcd.Status{}, cluster.Membership{}, err
	}
	status, err := client.Status(ctx)
	if err == nil && status.Identity != expected {
		err = fmt.Errorf("member %s of cluster %s answers there", status.Member, status.Cluster)
	}
	if err != nil {
		return status, cluster.Membership{}, err
	}
	members, err := client.ListMembers(ctx, status.Applied, true)
	return status, members, err
}

func (h handoff) readUnmanagedSettings(ctx context.Context, sample *unmanagedSample) error {
	client := api.NewHTTPClient(h.EtcdTLS)
	client.Timeout = unmanagedTimeout
	defer client.CloseIdleConnections()
	reply, err := h.Get(ctx, client, h.Machine.Agent.Addr(), h.Config.Naming.ClientPort, "/metrics")
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.TLS != nil {
		served := reply.TLS.PeerCertificates[0]
		sample.hosts = slices.Clone(served.DNSNames)
		for _, ip := range served.IPAddresses {
			sample.hosts = append(sample.hosts, ip.String())
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(reply.Body)
	for _, metric := range families["etcd_server_quota_backend_bytes"].GetMetric() {
		sample.Quota = int64(metric.GetGauge().GetValue())
	}
	return err
}

// checkUnmanagedMember returns the member's address. Its error follows the member's name.
func (h handoff) checkUnmanagedMember(ctx context.Context, m cluster.Member, sample *unmanagedSample) (netip.Addr, error) {
	var first netip.Addr
	for _, text := range slices.Backward(m.PeerURLs) {
		hostname, addrs, err := h.ResolvePeerURL(ctx, text)
		if err != nil {
			return first, err
		}
		if first = addrs[0]; m.ID != sample.Member {
			continue
		}
		own := slices.IndexFunc(addrs, func(addr netip.Addr) bool { return slices.Contains(h.Machine.Addrs(), addr) })
		if own < 0 {
			return first, fmt.Errorf("has the peer URL %s, and the agent would listen on %s: give it --address", text, h.Machine)
		}
		first, sample.hosts = addrs[own], append(sample.hosts, hostname)
	}
	status, _, err := h.queryUnmanaged(ctx, first, etcd.Identity{Cluster: sample.Cluster, Member: m.ID})
	if err != nil {
		return first, fmt.Errorf("does not serve on %s (%w)", first, err)
	}
	sample.Versions[m.ID] = status.Version
	client := api.NewHTTPClient(h.MemberTLS)
	client.Timeout = unmanagedTimeout
	defer client.CloseIdleConnections()
	reply, err := h.Get(ctx, client, first, h.Config.Naming.PeerPort, "/members")
	if err != nil {
		return first, fmt.Errorf("would not take this machine as a peer (%w); member-ca.crt in --pki must be its peers' CA, as `quorate init --stock-ca` makes it", err)
	}
	return first, reply.Body.Close()
}

// fetchAgentStates returns the disks of those that answer, and have this naming.
func (h handoff) fetchAgentStates(ctx context.Context, addrs []netip.AddrPort) []cluster.PersistentState {
	client := api.NewClient(h.PeerTLS)
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, unmanagedTimeout)
	defer cancel()
	reports := make(chan *cluster.Report)
	for _, addr := range addrs {
		go func() {
			report, _, _ := client.FetchReport(ctx, addr.String(), nil) // Most machines have no agent yet.
			reports <- report
		}()
	}
	var disks []cluster.PersistentState
	for range addrs {
		if r := <-reports; r != nil && r.Settings.Naming == h.Config.Naming {
			disks = append(disks, r.State)
		}
	}
	return disks
}

// readRecord is nil without --dns, or without a record.
func (h handoff) readRecord(ctx context.Context) (*cluster.Record, error) {
	zone := cluster.RecordSets{}
	if h.Config.Provider != nil {
		ctx, cancel := context.WithTimeout(ctx, unmanagedTimeout)
		defer cancel()
		var err error
		if zone, err = dns.ReadZone(ctx, h.Config.Provider, h.Config.Naming.Keys()); err != nil {
			return nil, fmt.Errorf("--dns cannot show that the domain is free: %w", err)
		}
	}
	return zone.Record(h.Config.Naming)
}
