package gateway

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	metricPrefix    = "quorate_gateway_"
	refusedAtLimit  = "limit"
	refusedNoMember = "no_member"
)

type metrics struct {
	registry                                       *prometheus.Registry
	accepted, toMembers, toClients, lookupFailures prometheus.Counter
	refused, cuts                                  *prometheus.CounterVec
	probeSeconds                                   prometheus.Histogram
}

func newMetrics(g *Gateway) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(gaugeCollector{g}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	newCounter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: metricPrefix + name, Help: help})
	}
	newReasonCounter := func(name, help string, reasons ...string) *prometheus.CounterVec {
		vector := factory.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + name, Help: help}, []string{"reason"})
		for _, reason := range reasons {
			vector.WithLabelValues(reason) // A series must exist at zero for its first increase to be detected.
		}
		return vector
	}
	return &metrics{
		registry:       registry,
		accepted:       newCounter("accepted_total", "Client connections accepted."),
		toMembers:      newCounter("request_bytes_total", "Bytes relayed from clients to members."),
		toClients:      newCounter("reply_bytes_total", "Bytes relayed from members to clients."),
		lookupFailures: newCounter("lookup_failures_total", "Rounds of DNS look-ups in which one failed."),
		refused:        newReasonCounter("refused_total", "Client connections closed without a member.", refusedAtLimit, refusedNoMember),
		cuts: newReasonCounter("cuts_total", "Times that a member's connections were closed.",
			string(stateFailed), string(stateForeign), string(stateCorrupt), string(stateLearner)),
		probeSeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Name: metricPrefix + "probe_seconds", Help: "Duration of the probes that succeeded.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 13),
		}),
	}
}

func newDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(metricPrefix+name, help, labels, nil)
}

var (
	openGauge        = newDesc("connections", "Open client connections.")
	heldGauge        = newDesc("held_connections", "Client connections that wait for a healthy member.")
	clusterGauge     = newDesc("cluster_generation", "Generation of the cluster followed, or 0 without a cluster record.", "cluster")
	conflictGauge    = newDesc("cluster_conflict", "1 while the endpoints belong to different clusters.")
	stateGauge       = newDesc("member_state", "1 for the state that a member is in.", "address", "host", "state")
	leaderGauge      = newDesc("member_is_leader", "1 for the leader.", "address", "host")
	connectionsGauge = newDesc("member_connections", "Client connections relayed to a member.", "address", "host")
)

// gaugeCollector reads the gateway's state at each scrape, so that removed members leave no series.
type gaugeCollector struct{ g *Gateway }

func (gaugeCollector) Describe(chan<- *prometheus.Desc) {}

func (c gaugeCollector) Collect(out chan<- prometheus.Metric) {
	var samples []prometheus.Metric
	addSample := func(desc *prometheus.Desc, value int, labels ...string) {
		samples = append(samples, prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...))
	}
	g, boolToInt := c.g, map[bool]int{true: 1}
	g.withLock(func(now time.Time) {
		addSample(openGauge, g.openCount)
		addSample(heldGauge, g.heldCount)
		addSample(clusterGauge, int(g.pin.generation), g.pin.id.String())
		addSample(conflictGauge, boolToInt[g.notices[noticeClusters] != ""])
		for _, m := range g.members {
			address, host := m.addr.String(), m.endpoint.Host
			addSample(stateGauge, 1, address, host, string(g.computeState(m, now)))
			addSample(leaderGauge, boolToInt[g.isLeader(m) && m.reachable], address, host)
			addSample(connectionsGauge, m.connectionCount, address, host)
		}
	})
	for _, sample := range samples {
		out <- sample
	}
}
