package lab

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/internal/reason"
)

// ClusterOptions describe a cluster that agents run. The zero value has three members and TLS.
type ClusterOptions struct {
	Size int
	// Machines is how many hosts --peers lists. The default is Size.
	Machines int
	// Domain defaults to etcd.example.test, or on loopback to a name that is never looked up.
	Domain string
	// DNS is the value for --dns. If it is empty, Start runs `quorate found` to bootstrap the cluster.
	DNS      string
	Insecure bool
	// Flags come last on each agent's command line, so they override the lab's.
	Flags []string
	Hosts []HostOption
}

// Cluster is a set of machines that run `quorate agent`, and a host from which an operator runs commands.
type Cluster struct {
	Agents   []*Agent
	Operator *Host
	Naming   cluster.Naming
	// PKI is the directory for --pki, and TLS is the admin's client configuration. Both are zero without TLS.
	PKI string
	TLS *tls.Config

	t       TB
	options ClusterOptions
}

// Agent is one machine of a Cluster. Changes to its fields take effect at the next Start.
type Agent struct {
	Host    *Host
	DataDir string
	Argv    []string
	// Process is the most recently started agent process. etcd is its child.
	Process *Process

	t TB
}

// PlanCluster creates the machines of a cluster without starting any process.
func (l *Lab) PlanCluster(o ClusterOptions) *Cluster {
	if o.Size == 0 {
		o.Size = 3
	}
	c := &Cluster{t: l.t, options: o, Operator: l.AddHost("operator", o.Hosts...)}
	switch {
	case o.Domain != "":
	case c.Operator.IP.IsLoopback():
		o.Domain = "etcd.localhost"
	default:
		o.Domain = "etcd.example.test"
	}
	c.Naming = cluster.DefaultNaming(o.Domain)
	if c.Naming.TLS = !o.Insecure; c.Naming.TLS {
		c.PKI = c.Operator.Path("pki")
		_, err := pki.Init(c.PKI, time.Now())
		if err == nil {
			c.TLS, err = pki.AdminFiles(c.PKI).Load()
		}
		if err != nil {
			l.t.Fatalf("creating certificates: %v", err)
		}
	}
	hosts := l.AddHosts("machine", max(o.Machines, o.Size), o.Hosts...)
	var peers []string
	for _, h := range hosts {
		peers = append(peers, h.IP.String())
	}
	for _, h := range hosts {
		a := &Agent{Host: h, DataDir: h.Path("data"), t: l.t}
		a.Argv = append([]string{
			BuildQuorate(l.t), "agent", "--domain", o.Domain, "--size", strconv.Itoa(o.Size), "--data-dir", a.DataDir, "--peers", strings.Join(peers, ","),
		}, c.securityFlags()...)
		if h.IP.IsLoopback() {
			a.Argv = append(a.Argv, "--address", h.IP.String())
		}
		if o.DNS != "" {
			a.Argv = append(a.Argv, "--dns", o.DNS)
		}
		a.Argv = append(a.Argv, o.Flags...)
		c.Agents = append(c.Agents, a)
	}
	return c
}

func (c *Cluster) securityFlags() []string {
	if c.PKI == "" {
		return []string{"--insecure"}
	}
	return []string{"--pki", c.PKI}
}

// StartCluster calls PlanCluster and starts every machine.
func (l *Lab) StartCluster(o ClusterOptions) *Cluster {
	c := l.PlanCluster(o)
	c.Start(c.Agents...)
	return c
}

// Start bootstraps the cluster on agents, and waits until it is healthy and counts every agent as a member or spare.
func (c *Cluster) Start(agents ...*Agent) {
	c.t.Helper()
	for _, a := range agents {
		a.Start()
	}
	if c.options.DNS == "" {
		c.WaitForStatus("the agents to require `quorate found`", func(s admin.Status) bool {
			return s.Cause.Has(reason.NeedsBootstrapRequest, reason.NoDurableRecord, reason.BackupDirMissing, reason.AwaitingRestore)
		})
		c.MustRunOperation("found")
	}
	c.WaitForStatus("a healthy cluster with its spares", func(s admin.Status) bool {
		return s.Healthy && HasSpares(s, len(agents)-s.Size)
	})
}

// Start starts or restarts the agent without waiting.
func (a *Agent) Start() { a.Process = a.Host.Start("agent", a.Argv...) }

// WipeDisk kills the machine's processes and deletes its data directory.
func (a *Agent) WipeDisk() {
	a.Host.Kill()
	if err := os.RemoveAll(a.DataDir); err != nil {
		a.t.Fatalf("wiping %s: %v", a.Host.Name, err)
	}
}

// MoveDisk moves the data directory of this stopped machine to another machine, which must not have one.
func (a *Agent) MoveDisk(to *Agent) {
	if err := os.Rename(a.DataDir, to.DataDir); err != nil {
		a.t.Fatalf("moving a disk: %v", err)
	}
}

// EtcdDir returns etcd's directory within the machine's data directory.
func (a *Agent) EtcdDir() string { return filepath.Join(a.DataDir, "etcd") }

// Endpoint returns the client URL of a, with its IP address as the host.
func (c *Cluster) Endpoint(a *Agent) string {
	return c.Naming.Scheme() + "://" + a.Host.Addr(c.Naming.ClientPort)
}

// Endpoints returns the Endpoint of every machine, including those that are not members.
func (c *Cluster) Endpoints() []string {
	var urls []string
	for _, a := range c.Agents {
		urls = append(urls, c.Endpoint(a))
	}
	return urls
}

// StartWriter starts a Writer on the operator's host, with every machine as an endpoint.
func (c *Cluster) StartWriter() *Writer {
	w := c.Operator.StartWriter(WriterOptions{Endpoints: c.Endpoints(), TLS: c.TLS})
	w.WaitForWrites(5)
	return w
}

// RunCLI runs a quorate command against the cluster with the admin's credentials.
func (c *Cluster) RunCLI(args ...string) Result { return c.Operator.Run(c.buildCommandLine(args)...) }

// StartCLI is like RunCLI, but runs the command in the background.
func (c *Cluster) StartCLI(args ...string) *Process {
	return c.Operator.Start(args[0], c.buildCommandLine(args)...)
}

func (c *Cluster) buildCommandLine(args []string) []string {
	return slices.Concat([]string{BuildQuorate(c.t)}, args, []string{"--endpoints", strings.Join(c.Endpoints(), ",")}, c.securityFlags())
}

// MustRunOperation runs an operation such as "replace", "etcd-1" to completion, and fails the test on an error.
func (c *Cluster) MustRunOperation(args ...string) string {
	c.t.Helper()
	result := c.RunCLI(append(args, "--yes")...)
	if err := result.Err(); err != nil {
		c.t.Fatalf("quorate %s: %v", strings.Join(args, " "), err)
	}
	return result.Stdout
}

// WaitForStatus polls `quorate status` and returns the first status that satisfies condition.
func (c *Cluster) WaitForStatus(description string, condition func(admin.Status) bool) admin.Status {
	c.t.Helper()
	var status admin.Status
	WaitUntil(c.t, description, func() error {
		result := c.RunCLI("status", "-o", "json")
		status = admin.Status{}
		if json.Unmarshal([]byte(result.Stdout), &status) == nil && condition(status) {
			return nil
		}
		time.Sleep(150 * time.Millisecond) // each poll starts a process
		return errors.New(result.Stderr + "\n" + status.Text())
	})
	return status
}

// WaitHealthy waits until every slot has a healthy voter and the DNS records are correct.
func (c *Cluster) WaitHealthy() admin.Status {
	c.t.Helper()
	return c.WaitForStatus("a healthy cluster", IsFullyHealthy)
}

// WaitSameMembers calls WaitHealthy and fails the test if the cluster ID or a member ID differs from before.
func (c *Cluster) WaitSameMembers(before admin.Status) admin.Status {
	c.t.Helper()
	after := c.WaitHealthy()
	if after.ClusterID != before.ClusterID || !slices.EqualFunc(before.Members, after.Members, func(a, b admin.MemberStatus) bool { return a.ID == b.ID }) {
		c.t.Fatalf("the members changed, from\n%s\nto\n%s", before.Text(), after.Text())
	}
	return after
}

// IsFullyHealthy reports whether the cluster is healthy and no member reports a problem.
func IsFullyHealthy(s admin.Status) bool {
	return s.Healthy && !slices.ContainsFunc(s.Members, func(m admin.MemberStatus) bool { return m.Problem != "" })
}

// Split returns a Cluster of agents alone, which are not running yet, and sets their --peers to match.
func (c *Cluster) Split(operator *Host, agents ...*Agent) *Cluster {
	part := *c
	part.Operator, part.Agents = operator, agents
	var peers []string
	for _, a := range agents {
		peers = append(peers, a.Host.IP.String())
	}
	for _, a := range agents {
		a.Argv[slices.Index(a.Argv, "--peers")+1] = strings.Join(peers, ",")
	}
	return &part
}

// Hosts returns the operator's host and every machine.
func (c *Cluster) Hosts() []*Host {
	hosts := []*Host{c.Operator}
	for _, a := range c.Agents {
		hosts = append(hosts, a.Host)
	}
	return hosts
}

// FindAgent returns the machine that runs member m.
func (c *Cluster) FindAgent(m admin.MemberStatus) *Agent {
	c.t.Helper()
	i := slices.IndexFunc(c.Agents, func(a *Agent) bool { return a.Host.IP.String() == m.Machine })
	if i < 0 {
		c.t.Fatalf("%s is on %q, which is not a machine of this cluster", m.Name, m.Machine)
	}
	return c.Agents[i]
}

// WaitForRoles waits for a healthy cluster, and returns the leader's machine and the followers' machines in slot order.
func (c *Cluster) WaitForRoles() (leader *Agent, followers []*Agent) {
	c.t.Helper()
	for _, m := range c.WaitHealthy().Members {
		if m.Role == admin.RoleLeader {
			leader = c.FindAgent(m)
		} else {
			followers = append(followers, c.FindAgent(m))
		}
	}
	return leader, followers
}
