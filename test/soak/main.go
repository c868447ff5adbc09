//go:build lab

// Command soak keeps agents and a gateway busy for a long time, and fails if their memory, goroutines or descriptors grow.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/procfs"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

var duration = flag.Duration("for", 30*time.Minute, "how long to run")

// growthAllowance is the growth allowed between the second fifth and the last fifth of the run, in addition to 10%.
var growthAllowance = map[string]float64{"MiB": 1, "goroutines": 5, "descriptors": 5}

type gauge struct{ process, unit string }

func main() {
	flag.Parse()
	lab.Main("soak", runSoakTest)
}

func runSoakTest(t lab.TB) {
	l := lab.New(t)
	c := l.StartCluster(lab.ClusterOptions{
		Machines: 4, DNS: l.StartKnot("example.test").URL,
		Flags: []string{"--backup", "file://" + l.AddHost("store").Dir, "--backup-interval", "30s", "--cert-lifetime", "5m", "--dns-check-interval", "5s"},
	})
	gateway := gatewayenv.StartGateway(t, l.AddHost("client"), "127.0.0.1:2379", "--endpoints", "srv://"+c.Naming.Domain, "--pki", c.PKI)
	writer := gateway.Host.StartWriter(lab.WriterOptions{Endpoints: []string{"https://127.0.0.1:2379"}, TLS: c.TLS, Interval: 100 * time.Millisecond})

	samples := map[gauge][]float64{}
	sample := func(name string, p *lab.Process, metrics string) {
		for unit, value := range measureResources(t, p, metrics) {
			samples[gauge{name, unit}] = append(samples[gauge{name, unit}], value)
		}
	}
	for round, end := 0, time.Now().Add(*duration); time.Now().Before(end); round++ {
		for range 5 {
			runShortLivedClient(gateway, c)
			time.Sleep(time.Second)
		}
		switch status := c.WaitHealthy(); round % 20 {
		case 5:
			c.MustRunOperation("restart")
		case 15:
			// The spare does not rejoin a slot that it recently occupied.
			if i := slices.IndexFunc(status.Members, func(m admin.MemberStatus) bool { return c.RunCLI("replace", m.Name, "--dry-run").Err() == nil }); i >= 0 {
				c.MustRunOperation("replace", status.Members[i].Name)
			}
		}
		for _, a := range c.Agents {
			reply, err := c.Operator.NewHTTPClient(nil).Get("http://" + a.Host.Addr(2381) + "/metrics")
			lab.RequireSuccess(t, "scraping", err)
			body, _ := io.ReadAll(reply.Body) // a truncated body fails below
			reply.Body.Close()
			sample("agent on "+a.Host.Name, a.Process, string(body))
		}
		_, body := gateway.FetchPath("/metrics")
		sample("gateway", gateway.Process, body)
	}
	writer.Verify()
	checkGrowth(t, samples)
}

// runShortLivedClient connects, watches, reads and disconnects.
func runShortLivedClient(gateway *gatewayenv.Gateway, c *lab.Cluster) {
	client := gateway.ConnectClient(c.TLS)
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	client.Watch(ctx, "visit")
	_, _ = client.Get(ctx, "visit") // the writer verifies the service
}

// An agent's metrics list its own goroutine count first, and then that of its etcd.
var goroutinesPattern = regexp.MustCompile(`(?m)^(?:quorate|go)_goroutines (\d+)$`)

func measureResources(t lab.TB, p *lab.Process, metrics string) map[string]float64 {
	proc, err := procfs.NewProc(p.PID)
	lab.RequireSuccess(t, p.String(), err)
	status, err := proc.NewStatus()
	lab.RequireSuccess(t, p.String(), err)
	descriptors, err := proc.FileDescriptorsLen()
	lab.RequireSuccess(t, p.String(), err)
	match := goroutinesPattern.FindStringSubmatch(metrics)
	if match == nil {
		t.Fatalf("%s exports no goroutine count", p)
	}
	count, _ := strconv.ParseFloat(match[1], 64) // the pattern matches only digits
	return map[string]float64{"MiB": float64(status.RssAnon) / (1 << 20), "goroutines": count, "descriptors": float64(descriptors)}
}

// checkGrowth compares the 90th percentiles of two intervals, because every agent changes its role periodically.
func checkGrowth(t lab.TB, samples map[gauge][]float64) {
	byName := func(a, b gauge) int { return slices.Compare([]string{a.unit, a.process}, []string{b.unit, b.process}) }
	percentile90 := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)*9/10] }
	for _, g := range slices.SortedFunc(maps.Keys(samples), byName) {
		values := samples[g]
		fifth := len(values) / 5
		early, late := percentile90(values[fifth:2*fifth]), percentile90(values[len(values)-fifth:])
		fmt.Printf("%-18s %6.1f, then %6.1f %s\n", g.process, early, late, g.unit)
		if late > 1.1*early+growthAllowance[g.unit] {
			t.Errorf("the %s grew from %.1f to %.1f %s", g.process, early, late, g.unit)
		}
	}
}
