//go:build lab

package agent_test

import (
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/test/lab"
)

// fixture is a cluster in network namespaces that publishes to Knot.
type fixture struct {
	*lab.Cluster
	lab  *lab.Lab
	knot *lab.Knot
	t    *testing.T
}

func newFixture(t *testing.T, o lab.ClusterOptions) *fixture {
	t.Helper()
	t.Parallel()
	l := lab.New(t)
	knot := l.StartKnot("example.test")
	if o.DNS = knot.URL; len(o.Hosts) > 0 {
		o.DNS = knot.URL6
	}
	return &fixture{Cluster: l.PlanCluster(o), lab: l, knot: knot, t: t}
}

// startFixture starts a fixture's first memberCount agents, and a writer.
func startFixture(t *testing.T, memberCount int, o lab.ClusterOptions) (*fixture, *lab.Writer, admin.Status) {
	t.Helper()
	s := newFixture(t, o)
	s.Start(s.Agents[:memberCount]...)
	return s, s.StartWriter(), s.WaitHealthy()
}

func agentHosts(agents ...*lab.Agent) []*lab.Host {
	var hosts []*lab.Host
	for _, a := range agents {
		hosts = append(hosts, a.Host)
	}
	return hosts
}

// verifyWritesAndRecords requires that no acknowledged write is lost, and that the DNS records are correct.
func (s *fixture) verifyWritesAndRecords(w *lab.Writer) {
	s.t.Helper()
	w.WaitAndVerify()
	s.checkRecords()
}

func (s *fixture) checkRecords() {
	s.t.Helper()
	s.CheckDNSRecords(s.knot)
}
