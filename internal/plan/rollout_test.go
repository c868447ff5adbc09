package plan

import (
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/rollout"
)

func TestRolloutObtainsPermitForEachVoter(t *testing.T) {
	for outdatedIndex := range 3 {
		f := newHealthyFixture(t)
		outdated := f.machines[outdatedIndex]
		var d rollout.Decision
		reconcile := func() bool {
			s := rollout.State{Size: 3, Replicas: 3, HasRecord: true}
			for _, m := range f.machines {
				s.Pods = append(s.Pods, rollout.Pod{Report: m.report, IsOutdated: m == outdated, IsReady: true, IsRunning: true})
				if m.report.IsLeader() {
					s.Authoritative, s.IsConverged = m.report, m.report.Converged
				}
			}
			if d = s.Decide(); d.Action == rollout.RequestPermit {
				f.sendRequest(outdated, cluster.AdminRequest{Kind: cluster.RequestEviction, Generation: 1})
			}
			return d.Action == rollout.Evict
		}
		if !f.runUntil(20*time.Second, reconcile) {
			t.Fatalf("Pod %d was not evicted: %+v", outdatedIndex, d)
		}
		if r := outdated.report; r.Maintenance.ActivePermit == nil || r.IsLeader() {
			t.Errorf("Pod %d was evicted with permit %+v, and IsLeader is %t", outdatedIndex, r.Maintenance.ActivePermit, r.IsLeader())
		}
	}
}
