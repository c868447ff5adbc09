package admin

import (
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
)

// `restart --cancel` and `defrag --cancel` end either kind of round, so the question must say which.
func TestCancellingNamesTheRound(t *testing.T) {
	for name, defragment := range map[string]bool{"restart": false, "defragmentation": true} {
		report := &cluster.Report{}
		report.State.ClusterState = &cluster.State{Desired: cluster.DesiredState{RollingRestart: cluster.RollingRestart{Defragment: defragment, Runs: []cluster.Run{{Member: 1}}}}}
		op, err := ReportSet{Reports: []*cluster.Report{report}}.CancelRollingRestart()
		if err != nil || !strings.HasPrefix(op.Plan, "Call off the "+name+".") {
			t.Errorf("a %s: %q, %v", name, op.Plan, err)
		}
	}
}
