package admin

import (
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
)

func TestStatusShowsTakeoverState(t *testing.T) {
	for name, test := range map[string]struct {
		modify      func(*cluster.Report)
		wantHealthy bool
		wantText    string
	}{
		"protocol 0": {func(r *cluster.Report) { r.Protocol = 0 }, true, "Healthy."},
		"displaced":  {func(r *cluster.Report) { r.State.ClusterState.Desired.DisplacedBy = 0xc1 }, false, "has rejected the takeover"},
		"rejecting": {func(r *cluster.Report) {
			r.Takeover.Warning = reason.RejectedTakeover.With(reason.Args{Machine: "192.0.2.9"})
		}, true, "Warning: 192.0.2.9"},
		"isolated": {func(r *cluster.Report) { r.Settings.Publishes, r.State.ClusterState.Record.Isolated = true, true }, true, "ISOLATED"},
	} {
		report := &startFakeAgent(t).report
		test.modify(report)
		status := ReportSet{Reports: cluster.Reports{report}}.Status()
		if status.Healthy != test.wantHealthy || !strings.Contains(status.Text(), test.wantText) {
			t.Errorf("%s: got healthy=%t and\n%s", name, status.Healthy, status.Text())
		}
	}
}
