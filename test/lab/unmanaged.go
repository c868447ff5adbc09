package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// etcd's registered ports.
const (
	ClientPort = 2379
	PeerPort   = 2380
)

// UnmanagedOptions describe an etcd cluster without agents. The zero value disables TLS.
type UnmanagedOptions struct {
	// Command is the program and its first arguments. The default is the binary from BuildEtcd.
	Command []string
	// TLS, when set, makes client URLs https and is the lab's client configuration. Pass the members' certificates in
	// Flags.
	TLS *tls.Config
	// PeerTLS makes peer URLs https.
	PeerTLS bool
	// HostName is the name in the URLs that member i advertises. The default is its address.
	HostName func(i int) string
	// Flags come last on member i's command line, so they override the lab's.
	Flags func(i int) []string
}

// UnmanagedCluster is an etcd cluster without agents.
type UnmanagedCluster struct {
	Members []*Member
}

// Member is one etcd member of an UnmanagedCluster. Changes to its fields take effect at the next Start.
type Member struct {
	Name               string
	Host               *Host
	ClientURL, PeerURL string
	DataDir            string
	Argv               []string
	// Process is the most recently started etcd process.
	Process *Process

	tls *tls.Config
}

// StartUnmanaged starts a member on each host, named etcd-0, etcd-1 and so on, and waits until each is ready.
func (l *Lab) StartUnmanaged(hosts []*Host, options UnmanagedOptions) *UnmanagedCluster {
	l.t.Helper()
	c := l.PlanUnmanaged(hosts, options)
	for _, m := range c.Members {
		m.Start()
	}
	c.WaitReady()
	return c
}

// PlanUnmanaged is like StartUnmanaged, but starts no process, so that a test can misconfigure the members first.
func (l *Lab) PlanUnmanaged(hosts []*Host, options UnmanagedOptions) *UnmanagedCluster {
	l.t.Helper()
	if options.Command == nil {
		options.Command = []string{BuildEtcd(l.t)}
	}
	c := &UnmanagedCluster{}
	var initialMembers []string
	for i, h := range hosts {
		m := options.newMember(i, h)
		c.Members = append(c.Members, m)
		initialMembers = append(initialMembers, m.Name+"="+m.PeerURL)
	}
	for i, m := range c.Members {
		m.Argv = append(m.Argv, "--initial-cluster="+strings.Join(initialMembers, ","))
		if options.Flags != nil {
			m.Argv = append(m.Argv, options.Flags(i)...)
		}
	}
	return c
}

func (o UnmanagedOptions) newMember(i int, h *Host) *Member {
	address := h.IP.String()
	advertised := address
	if o.HostName != nil {
		advertised = o.HostName(i)
	}
	name := fmt.Sprint("etcd-", i)
	m := &Member{
		Name: name, Host: h, DataDir: h.Path(name), tls: o.TLS,
		ClientURL: formatEtcdURL(o.TLS != nil, advertised, ClientPort), PeerURL: formatEtcdURL(o.PeerTLS, advertised, PeerPort),
	}
	m.Argv = append(slices.Clone(o.Command),
		"--name="+name, "--data-dir="+m.DataDir,
		"--listen-client-urls="+formatEtcdURL(o.TLS != nil, address, ClientPort), "--advertise-client-urls="+m.ClientURL,
		"--listen-peer-urls="+formatEtcdURL(o.PeerTLS, address, PeerPort), "--initial-advertise-peer-urls="+m.PeerURL)
	return m
}

func formatEtcdURL(secure bool, host string, port int) string {
	scheme := "http://"
	if secure {
		scheme = "https://"
	}
	return scheme + net.JoinHostPort(host, strconv.Itoa(port))
}

// Start starts or restarts the member without waiting.
func (m *Member) Start() {
	m.Host.lab.t.Helper()
	m.Process = m.Host.Start("etcd", m.Argv...)
}

// WaitReady waits until the member completes a linearizable read.
func (m *Member) WaitReady() {
	m.Host.lab.t.Helper()
	client := m.Host.NewEtcdClient(m.tls, m.ClientURL)
	defer func() { _ = client.Close() }()
	m.Process.waitUntil("serve", func() error {
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		defer cancel()
		_, err := client.MemberList(ctx)
		return err
	})
}

const probeTimeout = 2 * time.Second

func (m *Member) isLeader() bool {
	client := m.Host.NewEtcdClient(m.tls, m.ClientURL)
	defer func() { _ = client.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	status, err := etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{})
	return err == nil && status.Leader == status.Header.MemberId
}

// WaitReady waits until every member is ready.
func (c *UnmanagedCluster) WaitReady() {
	for _, m := range c.Members {
		m.WaitReady()
	}
}

// Endpoints lists the members' client URLs.
func (c *UnmanagedCluster) Endpoints() []string {
	urls := make([]string, len(c.Members))
	for i, m := range c.Members {
		urls[i] = m.ClientURL
	}
	return urls
}

// WaitForRoles waits for a leader, and returns it and all the other members.
func (c *UnmanagedCluster) WaitForRoles() (leader *Member, others []*Member) {
	t := c.Members[0].Host.lab.t
	t.Helper()
	var i int
	WaitUntil(t, "a leader", func() error {
		if i = slices.IndexFunc(c.Members, (*Member).isLeader); i < 0 {
			return errors.New("no member reports itself as leader")
		}
		return nil
	})
	return c.Members[i], slices.Concat(c.Members[:i], c.Members[i+1:])
}
