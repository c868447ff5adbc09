//go:build lab

package main

import (
	"context"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

const (
	noProxy = "no proxy"
	// leaderOnly is the upper bound for routing to the leader.
	leaderOnly         = "no proxy, leader"
	etcdGateway        = "etcd gateway"
	grpcProxy          = "grpc-proxy"
	haproxy            = "HAProxy, tuned"
	quorate            = "Quorate"
	quorateLeaderRoute = "Quorate, leader"
)

var variants = []string{noProxy, leaderOnly, etcdGateway, grpcProxy, haproxy, quorate, quorateLeaderRoute}

// proxy is one variant with its clients. process is nil if the variant uses no proxy.
type proxy struct {
	process *lab.Process
	clients []*clientv3.Client
}

// startVariant starts the variant name with three clients. A TCP proxy connects each to a different member.
func (s *fixture) startVariant(name string) proxy {
	var p proxy
	addr, members := s.nextAddr(), "--endpoints="+strings.Join(s.memberAddrs(), ",")
	switch name {
	case etcdGateway:
		p.process = s.app.Start("etcd-gateway", lab.BuildEtcd(s.t), "gateway", "start", "--listen-addr="+addr, members)
		// Its port is open by now, and a test connection would advance its round-robin index.
		p.process.WaitForOutput("ready to proxy")
	case grpcProxy:
		p.process = s.app.Start("grpc-proxy", lab.BuildEtcd(s.t), "grpc-proxy", "start", "--listen-addr="+addr, members)
		s.waitForPort(addr)
	case haproxy:
		p.process = s.startHAProxy(addr, "250ms")
	case quorate, quorateLeaderRoute:
		g := s.startGateway(s.memberAddrs(), "--route="+map[string]string{quorate: "spread", quorateLeaderRoute: "leader"}[name])
		p.process, addr = g.Process, g.Addr
	}
	endpoints := []string{addr}
	switch name {
	case noProxy:
		endpoints = s.memberAddrs()
	case leaderOnly:
		leader, _ := s.unmanaged.WaitForRoles()
		endpoints = []string{leader.ClientURL}
	}
	p.clients = s.connectClients(len(s.hosts), endpoints...)
	return p
}

func (s *fixture) connectClients(n int, endpoints ...string) []*clientv3.Client {
	clients := make([]*clientv3.Client, n)
	for i := range clients {
		clients[i] = gatewayenv.Connect(s.t, s.app, nil, endpoints...)
	}
	return clients
}

func (p proxy) stop() {
	for _, client := range p.clients {
		_ = client.Close()
	}
	if p.process != nil {
		p.process.Kill()
	}
}

func (s *fixture) startHAProxy(addr, checkInterval string) *lab.Process {
	var config strings.Builder
	fmt.Fprintf(&config, `global
  maxconn 1000
defaults
  mode tcp
  timeout connect 1s
  timeout client 1h
  timeout server 1h
listen etcd
  bind %s
  balance roundrobin
  option httpchk GET /readyz
  default-server check inter %s fall 2 rise 2 on-marked-down shutdown-sessions
`, addr, checkInterval)
	for i, member := range s.memberAddrs() {
		fmt.Fprintf(&config, "  server m%d %s\n", i, member)
	}
	process := s.app.Start("haproxy", "/usr/sbin/haproxy", "-db", "-f", s.app.WriteFile("haproxy.cfg", config.String()))
	s.waitForPort(addr)
	return process
}

func (s *fixture) waitForPort(addr string) {
	lab.WaitUntil(s.t, addr+" to listen", func() error {
		conn, err := s.app.Dial(context.Background(), "tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
