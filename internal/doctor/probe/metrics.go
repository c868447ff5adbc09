package probe

import (
	"bytes"
	"math"
	"time"

	"github.com/coreos/go-semver/semver"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/doctor"
)

type metricFamilies map[string]*dto.MetricFamily

func parseFamilies(text []byte) (metricFamilies, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(text))
}

// parseMetrics returns nil unless text is the metrics page of an etcd member.
func parseMetrics(text []byte) *doctor.Metrics {
	f, err := parseFamilies(text)
	ids := f.findNonzeroLabels("etcd_server_id", "server_id")
	if err != nil || len(ids) == 0 {
		return nil
	}
	m := &doctor.Metrics{
		MemberID:      parseID(ids[0]),
		HasLeader:     f.readGauge("etcd_server_has_leader") == 1,
		IsLeader:      f.readGauge("etcd_server_is_leader") == 1,
		Defragmenting: f.readGauge("etcd_disk_defrag_inflight") == 1,
		Size:          f.readGauge("etcd_mvcc_db_total_size_in_bytes"),
		SizeInUse:     f.readGauge("etcd_mvcc_db_total_size_in_use_in_bytes"),
		Quota:         f.readGauge("etcd_server_quota_backend_bytes"),
		Received:      map[cluster.ID]float64{},
		Fsync:         f.readHistogram("etcd_disk_wal_fsync_duration_seconds"),
		Commit:        f.readHistogram("etcd_disk_backend_commit_duration_seconds"),
	}
	for _, m.Version = range f.findNonzeroLabels("etcd_server_version", "server_version") {
		m.HashedRevision = f.findHashedRevision(m.Version)
	}
	for _, id := range f.findNonzeroLabels("etcd_network_active_peers", "Remote") {
		m.Connected = append(m.Connected, parseID(id))
	}
	for _, metric := range f["etcd_network_peer_received_bytes_total"].GetMetric() {
		for _, from := range metric.GetLabel() {
			m.Received[parseID(from.GetValue())] = metric.GetCounter().GetValue()
		}
	}
	return m
}

// findHashedRevision returns the revision of the last compaction if the member is certain to store its hash, and
// otherwise zero. Since 3.5.5 etcd keeps the hash of each finished compaction, unless the previous one was interrupted.
func (f metricFamilies) findHashedRevision(version string) int64 {
	started := f.readHistogram("etcd_debugging_mvcc_index_compaction_pause_duration_milliseconds").Count
	finished := f.readHistogram("etcd_debugging_mvcc_db_compaction_total_duration_milliseconds").Count
	if v, err := semver.NewVersion(version); err != nil || v.LessThan(*semver.New("3.5.5")) || finished < 2 || finished != started {
		return 0
	}
	return f.readGauge("etcd_debugging_mvcc_compact_revision")
}

func parseID(text string) (id cluster.ID) {
	_ = id.UnmarshalText([]byte(text)) // Zero means unknown.
	return id
}

func (f metricFamilies) findFirstMetric(name string) *dto.Metric {
	for _, metric := range f[name].GetMetric() {
		return metric
	}
	return nil
}

func (f metricFamilies) readGauge(name string) int64 {
	return int64(f.findFirstMetric(name).GetGauge().GetValue())
}

// findNonzeroLabels returns the value of label for each nonzero gauge in the family name.
func (f metricFamilies) findNonzeroLabels(name, label string) []string {
	var values []string
	for _, metric := range f[name].GetMetric() {
		for _, pair := range metric.GetLabel() {
			if pair.GetName() == label && metric.GetGauge().GetValue() > 0 {
				values = append(values, pair.GetValue())
			}
		}
	}
	return values
}

func (f metricFamilies) readHistogram(name string) doctor.Histogram {
	source := f.findFirstMetric(name).GetHistogram()
	h := doctor.Histogram{Count: source.GetSampleCount()}
	for _, bucket := range source.GetBucket() {
		if limit := bucket.GetUpperBound(); !math.IsInf(limit, 1) {
			h.Buckets = append(h.Buckets, doctor.Bucket{Limit: time.Duration(math.Round(limit * float64(time.Second))), Count: bucket.GetCumulativeCount()})
		}
	}
	return h
}
