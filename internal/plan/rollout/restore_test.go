package rollout

import (
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
)

func TestRestoreNextPhase(t *testing.T) {
	old := &cluster.Record{Generation: 1}
	for name, test := range map[string]struct {
		restore  Restore
		expected RestorePhase
	}{
		"empty Pods":           {Restore{Reports: cluster.Reports{{Data: cluster.DataNone}}}, RestoreUnstarted},
		"a Pod has data":       {Restore{Reports: cluster.Reports{{Data: cluster.DataWritten}}}, RestoreSkipped},
		"a Pod is ready":       {Restore{ReadyPodCount: 1}, RestoreSkipped},
		"not committed yet":    {Restore{Phase: RestoreRequested}, RestoreRequested},
		"committed":            {Restore{Phase: RestoreRequested, Committed: "new"}, RestoreDone},
		"old volumes returned": {Restore{Phase: RestoreRequested, Replaces: old.String(), Committed: old.String(), Serving: old}, RestoreSkipped},
		"data lost afterwards": {Restore{Phase: RestoreDone}, RestoreDone},
	} {
		if actual := test.restore.NextPhase(); actual != test.expected {
			t.Errorf("%s: phase is %d, expected %d", name, actual, test.expected)
		}
	}
}

func TestAnyObjectForbidsBootstrap(t *testing.T) {
	for _, objects := range []Objects{{}, {HasStatefulSet: true}, {HasClaim: true}, {PodCount: 1}} {
		if actual := objects.MayBootstrap(); actual != (objects == Objects{}) {
			t.Errorf("%+v: MayBootstrap is %t", objects, actual)
		}
	}
}
