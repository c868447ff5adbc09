// Package gateway_test runs the quorate command in front of real etcd.
package gateway_test

import (
	"crypto/tls"
	"flag"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

var etcdBinary = flag.String("etcd", "", "test in front of this etcd, instead of the release in go.mod")

const (
	domain = "example.test"
	// longCutAfterFlag is for tests that count cuts, which an overloaded machine could otherwise cause.
	longCutAfterFlag = "--cut-after=2s"
)

// fixture is an unmanaged etcd cluster, and a host for a gateway and its clients.
type fixture struct {
	t         *testing.T
	lab       *lab.Lab
	hosts     []*lab.Host
	app       *lab.Host
	unmanaged *lab.UnmanagedCluster
	// tls and pkiDir are set if the members require client certificates.
	tls    *tls.Config
	pkiDir string
	etcd   string
	port   uint16
	// extraClients are the clients from connectToMember that were routed to another member.
	extraClients []*clientv3.Client
}

type option func(*fixture)

func withMutualTLS(f *fixture) {
	f.pkiDir = f.app.Path("pki")
	_, err := pki.Init(f.pkiDir, time.Now())
	lab.RequireSuccess(f.t, "creating a CA", err)
	f.tls, err = pki.AdminFiles(f.pkiDir).Load()
	lab.RequireSuccess(f.t, "loading certificates", err)
}

func newFixture(t *testing.T, l *lab.Lab, options ...option) *fixture {
	f := &fixture{t: t, lab: l, hosts: l.AddHosts("m", 3), app: l.AddHost("app"), etcd: *etcdBinary, port: 20000}
	for _, apply := range options {
		apply(f)
	}
	f.unmanaged = l.StartUnmanaged(f.hosts, f.unmanagedOptions(f.hosts))
	return f
}

func (f *fixture) unmanagedOptions(hosts []*lab.Host) lab.UnmanagedOptions {
	options := lab.UnmanagedOptions{TLS: f.tls}
	if f.etcd != "" {
		options.Command = []string{f.etcd}
	}
	if f.tls != nil {
		options.Flags = func(i int) []string {
			h := hosts[i]
			machine, err := pki.OpenMachine(f.pkiDir, h.Path("tls"), cluster.DefaultNaming(domain), []netip.Addr{h.IP, f.app.IP}, 0)
			lab.RequireSuccess(f.t, "issuing a certificate", err)
			files := machine.Files()
			return []string{"--client-cert-auth", "--trusted-ca-file=" + files.CA, "--cert-file=" + files.ServerCert, "--key-file=" + files.ServerKey}
		}
	}
	return options
}

// startGateway runs a gateway with exactly these flags.
func (f *fixture) startGateway(flags ...string) *gatewayenv.Gateway {
	f.t.Helper()
	f.port += 2
	return gatewayenv.StartGateway(f.t, f.app, f.app.Addr(f.port), flags...)
}

func (f *fixture) endpointsFlag() string {
	return "--endpoints=" + strings.Join(f.unmanaged.Endpoints(), ",")
}

// startReadyGateway starts a gateway with the cluster's endpoints and credentials, and waits until all three members
// are serving.
func (f *fixture) startReadyGateway(flags ...string) *gatewayenv.Gateway {
	f.t.Helper()
	securityFlag := "--insecure"
	if f.tls != nil {
		securityFlag = "--pki=" + f.pkiDir
	}
	g := f.startGateway(append(flags, securityFlag, f.endpointsFlag())...)
	g.WaitForState("serving", f.hosts...)
	return g
}

func (f *fixture) newDirectClient(m *lab.Member) *clientv3.Client {
	return f.app.NewEtcdClient(f.tls, m.ClientURL)
}

// connectToMember creates clients until g routes one to m, and returns that client.
func (f *fixture) connectToMember(g *gatewayenv.Gateway, m *lab.Member) (client *clientv3.Client) {
	f.t.Helper()
	lab.WaitUntil(f.t, "a client on "+m.Name, func() error {
		before := g.ReadMetric("member_connections", gatewayenv.AddressLabel(m.Host))
		client = f.app.NewEtcdClient(f.tls, g.Addr)
		lab.WaitUntil(f.t, "a connection", func() error {
			if client.ActiveConnection().Connect(); client.ActiveConnection().GetState().String() != "READY" {
				return fmt.Errorf("the connection state is %v", client.ActiveConnection().GetState())
			}
			return nil
		})
		if g.ReadMetric("member_connections", gatewayenv.AddressLabel(m.Host)) <= before {
			f.extraClients = append(f.extraClients, client) // kept open, so that the next goes to another member
			return fmt.Errorf("the client was routed to another member")
		}
		return nil
	})
	return client
}

// checkWatchFailover opens an idle watch on target, calls injectFault, and checks that the watch moves to another
// member. The client sends no keepalive pings, so it would never detect the failure itself.
func (f *fixture) checkWatchFailover(g *gatewayenv.Gateway, target, healthy *lab.Member, injectFault func()) {
	f.t.Helper()
	watch := f.connectToMember(g, target).Watch(lab.NewContext(f.t), "watched", clientv3.WithCreatedNotify())
	if created := <-watch; !created.Created {
		f.t.Fatalf("no watch was created: %v", created.Err())
	}
	injectFault()
	lab.PutWithRetry(f.t, f.newDirectClient(healthy), "watched", target.Name)
	if response := <-watch; len(response.Events) == 0 {
		f.t.Fatalf("the watch stayed on %s: %v", target.Name, response.Err())
	}
	g.WaitForState("failed", target.Host)
	g.WaitForMetric(0, "member_connections", gatewayenv.AddressLabel(target.Host))
}

func assertNoCuts(t *testing.T, g *gatewayenv.Gateway) {
	t.Helper()
	if cuts := g.ReadMetric("cuts_total"); cuts != 0 {
		t.Errorf("the gateway cut members %d times", cuts)
	}
}
