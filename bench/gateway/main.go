//go:build lab

// Command gateway compares the gateway with direct connections, etcd's two proxies and HAProxy. Its arguments select
// the parts to run. By default it runs all parts.
package main

import (
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

var (
	rounds     = flag.Int("rounds", 3, "repetitions, of which the median is given")
	saturation = flag.Duration("saturate", 10*time.Minute, "length of the saturation part")
	only       = flag.String("only", "", "in the outage and throughput parts, run only the rows whose name contains this text")
)

func main() {
	flag.Parse()
	measure.Main(
		measure.Part{Name: "outage", Run: measureOutages},
		measure.Part{Name: "throughput", Run: measureThroughput},
		measure.Part{Name: "idle", Run: measureIdleCost},
		measure.Part{Name: "fleet", Run: measureManyGateways},
		measure.Part{Name: "delay", Run: measureSlowLink},
		measure.Part{Name: "large-reply", Run: measureLargeReplies},
		measure.Part{Name: "kube", Run: measureKubeRecovery},
		measure.Part{Name: "saturation", Run: measureSaturation, Timeout: *saturation + 3*time.Minute},
	)
}

// fixture is three unmanaged members, and a host for the proxies and their clients.
type fixture struct {
	t         lab.TB
	lab       *lab.Lab
	hosts     []*lab.Host
	unmanaged *lab.UnmanagedCluster
	app       *lab.Host
	port      int
}

func newFixture(t lab.TB) *fixture {
	l := lab.New(t)
	s := &fixture{t: t, lab: l, hosts: l.AddHosts("m", 3), app: l.AddHost("app"), port: 20000}
	s.unmanaged = l.StartUnmanaged(s.hosts, lab.UnmanagedOptions{Flags: func(int) []string {
		return []string{"--log-level=error", "--auto-compaction-retention=10s"}
	}})
	return s
}

// nextAddr returns an unused address. It leaves the next port free, for metrics.
func (s *fixture) nextAddr() string {
	s.port += 2
	return fmt.Sprint("127.0.0.1:", s.port)
}

func (s *fixture) memberAddrs() []string {
	var addrs []string
	for _, h := range s.hosts {
		addrs = append(addrs, h.Addr(lab.ClientPort))
	}
	return addrs
}

func (s *fixture) startGateway(endpoints []string, flags ...string) *gatewayenv.Gateway {
	g := gatewayenv.StartGateway(s.t, s.app, s.nextAddr(), append(flags, "--insecure", "--endpoints="+strings.Join(endpoints, ","))...)
	g.WaitForMetric(len(endpoints), "member_state", `"serving"`)
	return g
}
