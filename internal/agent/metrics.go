package agent

import (
	"io"
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/common/expfmt"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/step"
)

// metrics all begin with quorate_, since etcd's own follow them on the same page.
type metrics struct {
	registry  *prometheus.Registry
	steps     *prometheus.CounterVec
	etcdExits prometheus.Counter
}

func newMetrics(a *agent) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{Namespace: "quorate"}))
	factory := promauto.With(registry)
	gauge := func(name, help string, value func(*cluster.Report) int) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "quorate_" + name, Help: help},
			func() float64 { return float64(value(a.published.Load().report)) })
	}
	flag := func(name, help string, holds func(*cluster.Report) bool) {
		gauge(name, help, func(r *cluster.Report) int {
			if holds(r) {
				return 1
			}
			return 0
		})
	}
	addClusterGauge := func(name, help string, value func(*cluster.State) int) {
		gauge(name, help, func(r *cluster.Report) int {
			if r.State.ClusterState == nil {
				return 0
			}
			return value(r.State.ClusterState)
		})
	}
	flag("settled", "1 while the agent has nothing to do or wait for.", func(r *cluster.Report) bool { return r.Converged })
	flag("member", "1 on a machine that holds a member's disk.", func(r *cluster.Report) bool { return r.State.Assignment != nil })
	flag("has_leader", "1 while this machine's etcd knows a leader.", func(r *cluster.Report) bool { return r.Etcd.Leader != 0 })
	flag("is_leader", "1 while this machine's etcd leads.", (*cluster.Report).IsLeader)
	flag("paused", "1 while changes of membership are paused.", func(r *cluster.Report) bool {
		return r.State.ClusterState != nil && r.State.ClusterState.Desired.Paused
	})
	flag("disk_failing", "1 while the agent cannot save its state.", func(r *cluster.Report) bool { return r.DiskError != "" })
	flag("dns_failing", "1 while the records cannot be read or written.", func(r *cluster.Report) bool { return r.DNS.Error != "" })
	flag("out_for_turn", "1 while this machine's etcd is out of service to restart or defragment.", func(r *cluster.Report) bool { return r.Maintenance.ActivePermit != nil })
	flag("etcd_refused", "1 while the agent would refuse to start its etcd binary.", func(r *cluster.Report) bool { return r.Maintenance.StartBlocker != "" })
	flag("defrag_due", "1 while this member waits for a permit to defragment.", func(r *cluster.Report) bool { return r.Maintenance.NeedsDefrag })
	flag("alarm_nospace", "1 while etcd refuses writes for lack of space.", func(r *cluster.Report) bool { return r.Etcd.HasNoSpaceAlarm() })
	flag("alarm_corrupt", "1 while etcd refuses writes because members' data differ.", func(r *cluster.Report) bool { return r.Etcd.HasAnyCorruptAlarm() })
	gauge("dns_wrong_records", "Record sets that differ from membership, on the agent that checks them.", func(r *cluster.Report) int { return len(r.DNS.Wrong) })
	gauge("generation", "The generation that this agent is in.", func(r *cluster.Report) int { return int(r.State.Generation) })
	gauge("goroutines", "The agent's own goroutines.", func(*cluster.Report) int { return runtime.NumGoroutine() })
	gauge("agents_heard", "Other agents that answer this one.", func(r *cluster.Report) int { return len(r.ReachablePeers) })
	gauge("silent_members", "Members whose etcd has not answered this agent for too long.", func(r *cluster.Report) int { return len(r.Unresponsive) })
	addClusterGauge("size", "The number of voters wanted.", (*cluster.State).Size)
	addClusterGauge("voters", "The number of voters there are.", func(m *cluster.State) int { return len(m.Membership.Voters()) })
	if a.Config.Naming.TLS {
		gauge("certificate_expiry_timestamp_seconds", "When the first certificate in use, or its CA, expires.",
			func(*cluster.Report) int { return int(a.Certificates.Expiry().Unix()) })
	}
	a.registerBackupMetrics(factory)
	return &metrics{
		registry:  registry,
		steps:     factory.NewCounterVec(prometheus.CounterOpts{Name: "quorate_steps_total", Help: "Steps carried out."}, []string{"step", "result"}),
		etcdExits: factory.NewCounter(prometheus.CounterOpts{Name: "quorate_etcd_exits_total", Help: "Times that etcd ended without being asked to."}),
	}
}

func (m *metrics) countStep(s step.Step, err error) {
	result := "done"
	if err != nil {
		result = "failed"
	}
	m.steps.WithLabelValues(s.Name(), result).Inc()
}

func (m *metrics) write(w io.Writer) {
	families, _ := m.registry.Gather() // what could be gathered is still returned
	for _, family := range families {
		_, _ = expfmt.MetricFamilyToText(w, family)
	}
}

func (a *agent) registerBackupMetrics(factory promauto.Factory) {
	if a.Config.Backup == nil {
		return
	}
	gauge := func(name, help string, value func(cluster.Backups) (n int64, applies bool)) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "quorate_backup_" + name, Help: help}, func() float64 {
			if n, applies := value(a.published.Load().report.Backups); applies {
				return float64(n)
			}
			return 0
		})
	}
	addLastBackupGauge := func(name, help string, value func(*cluster.Backup) int64) {
		gauge(name, help, func(b cluster.Backups) (int64, bool) {
			if b.Last == nil {
				return 0, false
			}
			return value(b.Last), true
		})
	}
	gauge("stale", "1 while the cluster's last backup is more than two intervals old, or its first is overdue.", func(b cluster.Backups) (int64, bool) { return 1, b.Stale })
	gauge("failing", "1 while this agent cannot list, write or prune the store.", func(b cluster.Backups) (int64, bool) { return 1, b.Problem() != "" })
	addLastBackupGauge("last_timestamp_seconds", "When this generation's last backup was taken, or 0.", func(b *cluster.Backup) int64 { return b.TakenAt.Unix() })
	addLastBackupGauge("last_size_bytes", "Its size as stored.", func(b *cluster.Backup) int64 { return b.Bytes })
}
