//go:build lab

package main

import (
	"context"
	"crypto/tls"
	"errors"
	"net/netip"
	"os"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/test/lab"
)

// benchCluster is a cluster under measurement. Managed and baseline clusters both use TLS, names from Knot, and the
// same completion check.
type benchCluster struct {
	t lab.TB
	// clients[i] connects only to hosts[i].
	hosts   []*lab.Host
	clients []*clientv3.Client
	// start starts three members, and rejoin starts the wiped machine i, whose member had the ID oldID.
	start  func()
	wipe   func(i int)
	rejoin func(i, leader int, oldID uint64)
}

func (s *benchCluster) connectClients(from *lab.Host, config *tls.Config) {
	for _, h := range s.hosts {
		s.clients = append(s.clients, from.NewEtcdClient(config, "https://"+h.Addr(lab.ClientPort)))
	}
}

func (s *benchCluster) stop() {
	for i, h := range s.hosts {
		_ = s.clients[i].Close()
		h.Kill()
	}
}

// retry calls attempt until it succeeds, with the shortest delay that does not take a core from the cluster.
func (s *benchCluster) retry(label string, attempt func(context.Context) error) {
	for deadline := time.Now().Add(2 * lab.WaitTimeout); ; time.Sleep(10 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		err := attempt(ctx)
		if cancel(); err == nil {
			return
		} else if time.Now().After(deadline) {
			lab.RequireSuccess(s.t, label, err)
		}
	}
}

// awaitVoters returns when each of machines has served a linearizable read that lists three voters, none with the ID
// oldID.
func (s *benchCluster) awaitVoters(oldID uint64, machines ...int) {
	for _, i := range machines {
		s.retry("three voters", func(ctx context.Context) error { return measure.CheckThreeVoters(ctx, s.clients[i], oldID) })
	}
}

// findRoles returns the indexes of the leader and of a follower among machines, and the follower's member ID.
func (s *benchCluster) findRoles(machines ...int) (leader, follower int, id uint64) {
	for _, i := range machines {
		s.retry("a status", func(ctx context.Context) error {
			status, err := s.clients[i].Status(ctx, s.clients[i].Endpoints()[0])
			if err == nil && status.Leader == status.Header.MemberId {
				leader = i
			} else if err == nil {
				follower, id = i, status.Header.MemberId
			}
			return err
		})
	}
	return leader, follower, id
}

func newManagedCluster(t lab.TB, options lab.ClusterOptions) (*benchCluster, *lab.Cluster, *lab.Knot) {
	l := lab.New(t)
	knot := l.StartKnot("example.test")
	options.DNS = knot.URL
	c := l.PlanCluster(options)
	s := &benchCluster{t: t, wipe: func(i int) { c.Agents[i].WipeDisk() }, rejoin: func(i, _ int, _ uint64) { c.Agents[i].Start() }}
	for _, a := range c.Agents {
		s.hosts = append(s.hosts, a.Host)
	}
	s.start = func() {
		for _, a := range c.Agents[:3] {
			a.Start()
		}
	}
	s.connectClients(c.Operator, c.TLS)
	return s, c, knot
}

func newBaselineCluster(t lab.TB) *benchCluster {
	l := lab.New(t)
	knot, operator, naming := l.StartKnot("example.test"), l.AddHost("operator"), cluster.DefaultNaming("etcd.example.test")
	s := &benchCluster{t: t, hosts: l.AddHosts("machine", 3)}
	var addrs []netip.Addr
	for i, h := range s.hosts {
		addrs = append(addrs, h.IP)
		knot.SetRecords(naming.SlotHost(cluster.Slot(i)), "A", h.IP.String())
	}
	_, err := pki.Init(operator.Path("pki"), time.Now())
	lab.RequireSuccess(t, "creating a CA", err)
	machine, err := pki.OpenMachine(operator.Path("pki"), operator.Path("issued"), naming, addrs, 0)
	lab.RequireSuccess(t, "issuing certificates", err)
	config, err := pki.AdminFiles(operator.Path("pki")).Load()
	lab.RequireSuccess(t, "reading certificates", err)
	files := machine.Files()
	unmanaged := l.PlanUnmanaged(s.hosts, lab.UnmanagedOptions{
		TLS: config, PeerTLS: true, HostName: func(i int) string { return naming.SlotHost(cluster.Slot(i)) },
		Flags: func(int) []string {
			return []string{
				"--trusted-ca-file", files.CA, "--cert-file", files.ServerCert, "--key-file", files.ServerKey,
				"--peer-trusted-ca-file", files.PeerCA, "--peer-cert-file", files.PeerCert, "--peer-key-file", files.PeerKey, "--peer-skip-client-san-verification",
			}
		},
	})
	s.start = func() {
		// Members that start at the same instant wait a second for each other, so the baseline staggers them.
		for _, m := range unmanaged.Members {
			m.Start()
			for _, err := os.Stat(m.DataDir + "/member/wal"); err != nil; _, err = os.Stat(m.DataDir + "/member/wal") {
				time.Sleep(time.Millisecond)
			}
		}
	}
	s.wipe = func(i int) {
		s.hosts[i].Kill()
		lab.RequireSuccess(t, "wiping", os.RemoveAll(unmanaged.Members[i].DataDir))
	}
	s.rejoin = func(i, leader int, oldID uint64) { s.rejoinManually(unmanaged.Members[i], s.clients[leader], oldID) }
	s.connectClients(operator, config)
	return s
}

func (s *benchCluster) rejoinManually(m *lab.Member, leader *clientv3.Client, oldID uint64) {
	s.retry("removing", func(ctx context.Context) error {
		_, err := leader.MemberRemove(ctx, oldID)
		return err
	})
	var added *clientv3.MemberAddResponse
	s.retry("adding", func(ctx context.Context) (err error) {
		added, err = leader.MemberAddAsLearner(ctx, []string{m.PeerURL})
		return err
	})
	m.Argv = slices.Concat(m.Argv, []string{"--initial-cluster-state", "existing"})
	m.Start()
	s.retry("promoting", func(ctx context.Context) error {
		_, err := leader.MemberPromote(ctx, added.Member.ID)
		if errors.Is(err, rpctypes.ErrMemberNotLearner) {
			return nil // an attempt that timed out has committed
		}
		return err
	})
}
