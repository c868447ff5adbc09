package backups

import (
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/view"
)

func TestOtherClustersAreReadableOnlyWhileRestoreIsAwaited(t *testing.T) {
	for _, c := range []struct {
		awaitsRestore bool
		own, peer     cluster.DataState
		expected      bool
	}{
		{true, cluster.DataNone, cluster.DataNone, true},
		{false, cluster.DataNone, cluster.DataNone, false},
		{true, cluster.DataWritten, cluster.DataNone, false},
		{true, cluster.DataNone, cluster.DataWritten, false},
	} {
		self := &cluster.Report{Data: c.own}
		v := &view.View{Config: view.Config{AwaitsRestore: c.awaitsRestore}, Self: self, Reports: cluster.Reports{self, {Data: c.peer}}}
		if actual := DecideAccess(v).MayReadOtherClusters; actual != c.expected {
			t.Errorf("%+v: MayReadOtherClusters is %t", c, actual)
		}
	}
}
