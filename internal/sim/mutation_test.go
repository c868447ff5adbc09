package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// edit replaces the only occurrence of guard in file, a path under internal/.
type edit struct{ file, guard, replacement string }

// mutation is a core without one protection. A protection that has several layers takes several edits.
type mutation struct {
	name string
	rule string
	// scenario is the test that must catch it. If it is empty, random seeds must.
	scenario string
	edits    []edit
}

var mutations = []mutation{
	{"bootstrap ignores a committed record", "1", "", []edit{
		{"plan/observe/select_cluster.go", "case own == nil && v.Config.Publishes && v.Zone.Record.IsCommitted():", "case false:"},
		{"plan/bootstrap/by_record.go", "case record.State == cluster.RecordCommitted:", "case false:"},
	}},
	{"bootstrap needs no request", "1", "", []edit{
		{"plan/bootstrap/by_all_machines.go", "case isVoid && p.findNeedForRequest().IsSet():", "case false:"},
	}},
	{"bootstrap ignores backups", "1", "TestScenarios/1-backups-exist", []edit{
		{"plan/bootstrap/blockers.go", "backup := v.Reports.LatestBackup(); backup != nil", "backup := v.Reports.LatestBackup(); false"},
	}},
	{"initial member starts before the record is published", "1", "", []edit{
		{"plan/member/start.go", "case isFirstStart && dnssync.IsRecordPending(v):", "case false && dnssync.IsRecordPending(v):"},
	}},
	{"foreign record is overwritten", "1", "TestB2", []edit{
		{"plan/dnssync/publisher.go", "relation == cluster.Foreign || relation == cluster.Conflicting", "relation == cluster.Conflicting"},
	}},
	{"counter is ignored", "2", "", []edit{
		{"plan/member/member.go", "v.Location(assignment.Member).Counter > assignment.Counter || ", ""},
	}},
	{"step never expires", "3", "", []edit{
		{"plan/step/step.go", "return now.After(r.Deadline) || now.Round(0).After(r.Deadline.Round(0))", "return false"},
	}},
	{"running member is removed without a stop", "3", "", []edit{{"plan/reconfig/reconfig.go", "case t.isLive:", "case false:"}}},
	{"change needs no confirmation", "3", "", []edit{{"plan/quorum/quorum.go", " && len(p.Confirmed) >= required.Needed", ""}}},
	{"permit needs no proof", "3", "", []edit{
		{"plan/permit/grantor.go", "g.verifier.Verify(required, action); !isProven", "g.verifier.Verify(required, action); !isProven && false"},
	}},
	{"members share one permit", "3", "", []edit{
		{"plan/permit/user.go", " && granted.Run == v.Self.Run() && !FindBlocker(v, granted.Purpose).IsSet()", ""},
	}},
	{"busy member counts as failed", "4", "", []edit{{"plan/observe/failure_detector.go", "r != nil && r.Etcd.Working {", "r != nil && false {"}}},
	{"removal needs no spare", "4", "", []edit{{"plan/reconfig/tasks.go", " && p.pool.HasSuccessor(m)", ""}}},
	{"volume is not waited for", "4", "TestScenarios/4-volumes", []edit{{"plan/observe/failure_detector.go", " || d.MayVolumeReturn(m)", ""}}},
	{"failure has no timeout", "4", "", []edit{{"plan/observe/failure_detector.go", ">= d.FailureTimeout(m.ID)", "> 0"}}},
	{"restored member starts empty", "6", "", []edit{{"plan/member/start.go", "case isInitial && record.FirstSlot != nil:", "case false:"}}},
	{"recovery does not stop etcd", "6", "", []edit{
		{"plan/member/member.go", "case p.Participant.MustStopEtcd():", "case false:"},
		{"recovery/coordinator.go", "case c.phase == AwaitingStop && ", "case false && "},
	}},
	{"data moves at the reservation", "9", "", []edit{
		{"plan/generation/follow.go", "if v.State.Successor != nil {", `if e := v.State.Expected; v.State.Assignment != nil && replacesOwn(v, e) {
			record := v.Record()
			record.Generation, record.ClusterID = e.Generation, e.ClusterID
			consider(cluster.NewState(v.Config.Naming, record))
		}
		if v.State.Successor != nil {`},
	}},
	{"reservation commits without a request", "9", "", []edit{{"plan/generation/participant.go", "p.pending.phase != committing || ", "p.pending.phase == prepared || "}}},
	{"one report proves a later generation", "9", "", []edit{
		{"cluster/identity.go", "case i.ClusterID == other.ClusterID:", "case false:"},
		{"plan/generation/follow.go", " && isConfirmed(v, r)", ""},
	}},
	{"serving cluster is replaced without force", "9", "", []edit{
		{"recovery/plan.go", "doubt.IsSet() && !p.Change.Force", "doubt.IsSet() && false"},
		{"plan/generation/participant.go", "blocker.IsSet() || change.Force", "true"},
	}},
	{"reset needs no majority", "9", "TestB1", []edit{{"recovery/members.go", "len(members) < cluster.Majority(size)", "len(members) == 0"}}},
	{"owner never rejects a takeover", "10", "", []edit{{"plan/takeover/monitor.go", "rejection.RejectedBy = v.Record().ClusterID", "rejection.RejectedBy = 0"}}},
	{"takeover wait includes an outage", "10", "TestScenarios/10-drill-during-outage", []edit{
		{"plan/takeover/monitor.go", "c.requestedAt = time.Time{}\n\t\treturn", "return"},
	}},
	{"clones take backups", "10", "", []edit{{"plan/backups/sources.go", "case leader.Takeover.StoreBlocker.IsSet():", "case false:"}}},
	{"isolated cluster takes backups", "10", "TestScenarios/10-drill$", []edit{{"plan/backups/sources.go", "return r.State.IsIsolated()", "return false"}}},
	{"generation has no revision floor", "12", "", []edit{
		{"recovery/coordinator.go", "MinRevision: p.minRevision", "MinRevision: 0"},
	}},
}

// TestMutationIsCaught builds the simulation against each mutation, and requires a violation of its rule.
// The core's own source has no switch for this.
func TestMutationIsCaught(t *testing.T) {
	for _, m := range mutations {
		t.Run(m.name, func(t *testing.T) {
			args := []string{"test", "-vet=off", "-overlay", writeOverlay(t, m.edits), ".", "-run"}
			if m.scenario == "" {
				args = append(args, "^TestSeeds$", "-seeds", "10000", "-until-rule", m.rule)
			} else {
				args = append(args, m.scenario)
			}
			output, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
			violation := regexp.MustCompile(`rule ` + m.rule + ` is broken.*(\n.*-seed \d+)?`).Find(output)
			if err == nil || violation == nil {
				t.Fatalf("no violation of rule %s was found:\n%.3000s", m.rule, output)
			}
			t.Logf("%s", violation)
		})
	}
}

// writeOverlay returns the path of a file for go's -overlay flag that applies edits.
func writeOverlay(t *testing.T, edits []edit) string {
	t.Helper()
	dir, replacements := t.TempDir(), map[string]string{}
	writeFile := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for i, e := range edits {
		path, err := filepath.Abs(filepath.Join("..", e.file))
		if err != nil {
			t.Fatal(err)
		}
		source, err := os.ReadFile(cmp.Or(replacements[path], path))
		if count := strings.Count(string(source), e.guard); err != nil || count != 1 {
			t.Fatalf("%s contains %q %d times, want 1 (error: %v)", e.file, e.guard, count, err)
		}
		replacements[path] = writeFile(fmt.Sprint(i, ".go"), []byte(strings.Replace(string(source), e.guard, e.replacement, 1)))
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": replacements})
	if err != nil {
		t.Fatal(err)
	}
	return writeFile("overlay.json", overlay)
}
