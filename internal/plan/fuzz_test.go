package plan

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/fuzztest"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// FuzzReport gives a leader, a follower and an empty machine an arbitrary report. The fixture fails on a panic.
func FuzzReport(f *testing.F) {
	var seeds []string
	for _, m := range newHealthyFixture(f).machines {
		text, err := json.Marshal(m.report)
		if err != nil {
			f.Fatal(err)
		}
		seeds = append(seeds, string(text))
	}
	fuzztest.FuzzText(f, func(t *testing.T, text string) {
		var report cluster.Report
		if json.Unmarshal([]byte(text), &report) != nil || !report.Machine.Agent.IsValid() || report.State.Validate() != nil {
			return
		}
		for role, selectMachine := range map[string]func(*fixture) *machine{
			"leader":   func(f *fixture) *machine { return f.machines[0] },
			"follower": func(f *fixture) *machine { return f.machines[1] },
			"empty":    func(f *fixture) *machine { return f.addMachines(0, 1)[0] },
		} {
			fixture := newHealthyFixture(t, withDNS, withStore)
			m, intact := selectMachine(fixture), fixture.machines[2].report
			for range 12 {
				fixture.now = fixture.now.Add(view.SuspendThreshold - time.Second)
				o := fixture.observe(m)
				o.Callers = append(o.Callers, report.Machine.Agent, intact.Machine.Agent)
				o.Peers = []view.Peer{{Addr: report.Machine.Agent, AskedAt: fixture.now, Report: &report}, {Addr: intact.Machine.Agent, AskedAt: fixture.now, Report: intact}}
				fixture.send(m, Tick{o})
				// Peers would reject an invalid state, and so would this agent at its next start.
				if err := m.report.State.Validate(); err != nil {
					t.Fatalf("the %s agent merged an invalid state: %v", role, err)
				}
			}
		}
	}, seeds...)
}
