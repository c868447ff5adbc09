// Package admin is the operator's side of the agents' API: it finds every agent, summarizes their reports, sends admin
// requests and waits for their result. Packages recovery and plan make the decisions.
package admin

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/recovery"
	"github.com/quorate-io/quorate/srv"
)

const reportTimeout = 2 * time.Second

// Client reaches the agents of one cluster.
type Client struct {
	api *api.Client
	// endpoints are host:port, and grow by every agent that has answered, so that a long
	// operation outlives the machines that it started from.
	endpoints []string
	// reachableOnly excludes the agents that no other agent can reach.
	reachableOnly bool
	// ownerChecks has, for each endpoint that was derived from what the user gave, the checks that the agent there
	// belongs to the cluster that the user named. One of them must pass.
	ownerChecks map[string][]ownerCheck
}

// ownerCheck returns an error if the agent of a report belongs to another cluster on the same machine.
type ownerCheck func(*cluster.Report) error

// otherOwnerError is the result of a failed ownerCheck.
type otherOwnerError string

func (e otherOwnerError) Error() string { return string(e) }

func acceptAnyOwner(*cluster.Report) error { return nil }

// newPortCheck keeps a command that names one cluster's client URL from acting on another cluster on that machine.
func newPortCheck(port uint16) ownerCheck {
	return func(r *cluster.Report) error {
		if naming := r.Settings.Naming; port != naming.ClientPort && port != naming.PeerPort {
			return otherOwnerError(fmt.Sprintf("belongs to %s, whose client port is %d, not %d", describeOwner(r), naming.ClientPort, port))
		}
		return nil
	}
}

func newDomainCheck(expected cluster.Naming) ownerCheck {
	return func(r *cluster.Report) error {
		if r.Settings.Naming.AgentSRV() != expected.AgentSRV() {
			return otherOwnerError(fmt.Sprintf("belongs to %s, whose SRV name is %s, not %s", describeOwner(r), r.Settings.Naming.AgentSRV(), expected.AgentSRV()))
		}
		return nil
	}
}

func describeOwner(r *cluster.Report) string {
	if identity := r.State.Identity(); !identity.IsZero() {
		return fmt.Sprintf("cluster %s of %s", identity.ClusterID, r.Settings.Naming.Domain)
	}
	return r.Settings.Naming.Domain
}

// NewClient finds the agents that belong to etcd endpoints. Without a TLS configuration it speaks plain text.
func NewClient(ctx context.Context, list srv.List, agentPort uint16, config *tls.Config) *Client {
	c := &Client{api: api.NewClient(config), ownerChecks: map[string][]ownerCheck{}}
	add := func(host string, port uint16, check ownerCheck) {
		addr := net.JoinHostPort(host, strconv.Itoa(int(port)))
		c.endpoints, c.ownerChecks[addr] = append(c.endpoints, addr), append(c.ownerChecks[addr], check)
	}
	for _, endpoint := range list.Fixed {
		if endpoint.Port != agentPort {
			add(endpoint.Host, agentPort, newPortCheck(endpoint.Port))
		}
		if endpoint.Port == agentPort || endpoint.Port != cluster.DefaultPorts.Client {
			add(endpoint.Host, endpoint.Port, acceptAnyOwner)
		}
	}
	if list.Domain == "" {
		return c
	}
	naming := cluster.DefaultNaming(list.Domain)
	naming.Service = list.Service
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	_, records, _ := net.DefaultResolver.LookupSRV(ctx, "", "", naming.AgentSRV()+".")
	for _, record := range records {
		add(record.Target, record.Port, acceptAnyOwner)
	}
	// Names that are kept by hand may come without that record.
	for slot := cluster.Slot(0); len(records) == 0 && slot < cluster.MaxSize; slot++ {
		add(naming.SlotHost(slot)+".", agentPort, newDomainCheck(naming))
	}
	return c
}

// Close ends the client's connections.
func (c *Client) Close() { c.api.Close() }

// crawler asks agents, and then every agent that those know of.
type crawler struct {
	api           *api.Client
	reachableOnly bool
	ownerChecks   map[string][]ownerCheck
	pending       sync.WaitGroup

	mu       sync.Mutex
	reports  map[string]*cluster.Report
	failures map[string]error
}

func (c *crawler) fetchReport(ctx context.Context, addr string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, asked := c.failures[addr]; asked || len(c.failures) > 2*view.MaxPeers {
		return
	}
	c.failures[addr] = nil
	c.pending.Go(func() {
		attempt, cancel := context.WithTimeout(ctx, reportTimeout)
		defer cancel()
		report, _, err := c.api.FetchReport(attempt, addr, nil)
		if err == nil {
			if err = checkOwner(c.ownerChecks[addr], report); err != nil {
				report = nil
			}
		}
		c.mu.Lock()
		c.reports[addr], c.failures[addr] = report, err
		c.mu.Unlock()
		if err == nil {
			for _, known := range slices.Concat(report.ReachablePeers, report.UnreachablePeers) {
				if !c.reachableOnly || slices.Contains(report.ReachablePeers, known) {
					c.fetchReport(ctx, known.String())
				}
			}
		}
	})
}

func checkOwner(checks []ownerCheck, r *cluster.Report) (err error) {
	for _, check := range checks {
		if err = check(r); err == nil {
			break
		}
	}
	return err
}

// CollectClusterReports is CollectReports, but fails if clusterID is set and the agents belong to another cluster.
func (c *Client) CollectClusterReports(ctx context.Context, clusterID cluster.ID) (ReportSet, error) {
	s, err := c.CollectReports(ctx)
	if err != nil {
		return s, err
	}
	s.clusterID = clusterID
	_, blocker := recovery.SelectCluster(s.Reports, clusterID)
	return s, messages.AsError(blocker)
}

// CollectReports fails only if no agent answers.
func (c *Client) CollectReports(ctx context.Context) (ReportSet, error) {
	all := crawler{api: c.api, reachableOnly: c.reachableOnly, ownerChecks: c.ownerChecks, reports: map[string]*cluster.Report{}, failures: map[string]error{}}
	for _, endpoint := range c.endpoints {
		all.fetchReport(ctx, endpoint)
	}
	all.pending.Wait()
	first := slices.IndexFunc(c.endpoints, func(endpoint string) bool { return all.reports[endpoint] != nil })
	if first < 0 {
		return ReportSet{}, cmp.Or(ctx.Err(), c.describeFailures(all.failures))
	}
	// A mistake in --peers can lead to another cluster's agents, which must get no requests.
	naming := all.reports[c.endpoints[first]].Settings.Naming
	s := ReportSet{Absent: map[string]string{}, client: c}
	for _, addr := range slices.Sorted(maps.Keys(all.reports)) {
		switch r := all.reports[addr]; {
		case r == nil:
		case r.Settings.Naming != naming:
			s.Absent[r.Machine.Agent.String()] = "it belongs to another cluster: " + naming.Difference(r.Settings.Naming)
			s.Mismatched = append(s.Mismatched, r.Machine.Agent.String())
		case s.at(r.Machine) == nil:
			s.Reports = append(s.Reports, r)
		}
	}
	slices.SortFunc(s.Reports, func(a, b *cluster.Report) int { return a.Machine.Agent.Compare(b.Machine.Agent) })
	for _, r := range s.Reports {
		for _, known := range slices.Concat(r.ReachablePeers, r.UnreachablePeers) {
			if err := all.failures[known.String()]; err != nil && s.at(cluster.Machine{Agent: known}) == nil {
				s.Absent[known.String()] = err.Error()
				if api.IsMismatch(err) {
					s.Mismatched = append(s.Mismatched, known.String())
				}
			}
		}
		if addr := r.Machine.Agent.String(); !slices.Contains(c.endpoints, addr) {
			c.endpoints = slices.Insert(c.endpoints, 0, addr)
		}
	}
	if s.Reports.CoversEveryPod(s.AuthoritativeReport()) {
		s.Absent, s.Mismatched = map[string]string{}, nil
	}
	return s, nil
}

// skipUnreachable spares each later CollectReports the second that a dead machine costs.
func (c *Client) skipUnreachable(s ReportSet) {
	c.endpoints, c.reachableOnly = nil, true
	for _, r := range s.Reports {
		c.endpoints = append(c.endpoints, r.Machine.Agent.String())
	}
}

func (c *Client) describeFailures(failures map[string]error) error {
	for _, endpoint := range c.endpoints {
		if other, isOther := errors.AsType[otherOwnerError](failures[endpoint]); isOther {
			return fmt.Errorf("cannot find the cluster that owns the endpoints: the agent at %s %w; give --agent-port the port of the right cluster's agents, or give --endpoints their addresses", endpoint, other)
		}
	}
	var causes []string
	for _, endpoint := range c.endpoints[:min(len(c.endpoints), 3)] {
		causes = append(causes, fmt.Sprintf("%s: %v", endpoint, failures[endpoint]))
	}
	return fmt.Errorf("no agent answers (%s): start one, or give --endpoints the address of a machine that runs one", strings.Join(causes, "; "))
}
