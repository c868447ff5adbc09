package probe

import (
	"net/http"
	"strings"
	"testing"
	"unicode"

	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/internal/fuzztest"
)

func FuzzMetrics(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, page string) {
		if parseMetrics([]byte(page)) != nil && !strings.Contains(page, "etcd_server_id") {
			t.Fatal("parseMetrics accepted a page without etcd_server_id")
		}
	}, `# TYPE etcd_server_id gauge
etcd_server_id{server_id="c1d"} 1
# TYPE etcd_server_version gauge
etcd_server_version{server_version="3.6.1"} 1
# TYPE etcd_network_peer_received_bytes_total counter
etcd_network_peer_received_bytes_total{From="0"} 7
# TYPE etcd_disk_wal_fsync_duration_seconds histogram
etcd_disk_wal_fsync_duration_seconds_bucket{le="0.001"} 1
etcd_disk_wal_fsync_duration_seconds_bucket{le="+Inf"} 2
etcd_disk_wal_fsync_duration_seconds_count 2
`, "<html>")
}

// FuzzReplies parses the input as a peer port's member list, as a health page and as a hosts file.
func FuzzReplies(f *testing.F) {
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		lines := strings.Split(text, "\n")
		port := &doctor.Port{Alarms: parseAlarms(lines)}
		prober{port: port}.readMembers(httpResponse{header: http.Header{"X-Etcd-Cluster-Id": {"c1"}}, body: []byte(text)})
		if len(port.Members) > maxMembers || len(port.Alarms) > 2*maxMembers {
			t.Fatalf("accepted %d members and %d alarms, which exceeds the limit", len(port.Members), len(port.Alarms))
		}
		report := doctor.Diagnose(&doctor.Facts{Live: true, Ports: []*doctor.Port{port}}).Text()
		if strings.ContainsFunc(report, func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
			t.Fatalf("a control character reached the report: %q", report)
		}
		(&resolver{hosts: lines}).forEachHost(func(line doctor.HostsLine, name string) {
			if !line.Addr.IsValid() || strings.Contains(name, "#") {
				t.Fatalf("hosts line %d: invalid name %q or address %v", line.Number, name, line.Addr)
			}
		})
	}, `[{"id":1,"name":"a\u001b","peerURLs":["http://localhost:2380"],"clientURLs":["https://[::1]:2379"]},{"id":2,"name":"a\u001b","peerURLs":["http://b.test:2380"],"isLearner":true}]`,
		"memberID:7 alarm:NOSPACE\n{\"reason\":\"ALARM CORRUPT\"}", "192.0.2.1\tA.test. a # b\r\n::ffff:192.0.2.2 c\n#")
}
