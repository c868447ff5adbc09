package recovery_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

// The command and the candidate's agent are killed together, as soon as the agent has logged a step.
func TestRecoverCanBeRerunAfterCrash(t *testing.T) {
	for i, step := range []reason.Code{
		reason.RecoveryInProgress, reason.ImagesStaged, reason.Reserving, reason.CommittingGeneration, reason.QuarantiningForGeneration, reason.InstallingImage,
	} {
		t.Run(string(step), func(t *testing.T) {
			c := startLoopbackCluster(t, i%2 == 0, lab.ClusterOptions{})
			putKey(t, c, "kept")
			candidate, others := c.WaitForRoles()
			wipeAndStart(others...)
			c.WaitForCause(reason.QuorumLost, reason.AdviseRecover)

			command := c.StartCLI("recover", "--yes")
			if step == reason.ImagesStaged {
				command.WaitForLoggedCause(step)
			} else {
				candidate.Process.WaitForLoggedCause(step)
			}
			candidate.Host.Kill()
			command.Kill()
			candidate.Start()

			lab.WaitUntil(t, "the recovery to finish, by itself or when run again", func() error {
				c.RunCLI("recover", "--yes")
				return c.RunCLI("status").Err()
			})
			requireKeys(t, c, "kept")
			if status := c.WaitHealthy(); status.Generation == 1 || len(status.Quarantined) == 0 {
				t.Errorf("want a new generation, and the old data quarantined:\n%s", status.Text())
			}
		})
	}
}

func TestRecoverRanksCandidatesAndPrefersNewerBackup(t *testing.T) {
	c := startLoopbackCluster(t, true, lab.ClusterOptions{Size: 5, Flags: append(newBackupFlags(t), "--replace-after", "1h")})
	leader, followers := c.WaitForRoles()
	oldest, older := followers[0], followers[1]
	waitForCatchUp := func(a *lab.Agent) {
		c.WaitForStatus("a member to catch up", func(s admin.Status) bool {
			return slices.ContainsFunc(s.Members, func(m admin.MemberStatus) bool { return m.Machine == a.Host.IP.String() && m.Lag != nil && *m.Lag == 0 })
		})
	}
	putKey(t, c, "first")
	waitForCatchUp(oldest)
	oldest.Host.Kill()
	putKey(t, c, "second")
	waitForCatchUp(older)
	older.Host.Kill()
	putKey(t, c, "third")
	takeBackup(t, c)
	wipeAndStart(leader, followers[2], followers[3])
	oldest.Start()
	older.Start()
	c.WaitForStatus("all five agents, and the backup", func(s admin.Status) bool {
		return len(s.Unreachable) == 0 && s.Cause.Has(reason.QuorumLost) && s.Backups != nil && s.Backups.Last != nil
	})

	output := c.MustRunOperation("recover", "--dry-run")
	if !strings.Contains(output, " on "+older.Host.IP.String()+", with every write in its log") || !strings.Contains(output, "LOST") {
		t.Fatalf("want %s chosen, and a warning:\n%s", older.Host.IP, output)
	}
	lab.RequireFailure(t, c.RunCLI("recover", "--yes", "--from", "nobody"), "none of the recovery candidates")
	lab.RequireFailure(t, c.RunCLI("recover", "--yes"), "is newer than its data", "quorate restore latest", "no data was changed")
	c.MustRunOperation("recover", "--force")
	requireKeys(t, c, "first", "second")
	if listed := c.RunCLI("backup", "list").Stdout; !strings.Contains(listed, "recovery") {
		t.Errorf("no backup was taken before the recovery:\n%s", listed)
	}
}

func TestRecoverRefusesWhileQuorumCanReturn(t *testing.T) {
	c := startLoopbackCluster(t, true, lab.ClusterOptions{})
	putKey(t, c, "kept")
	for _, a := range c.Agents {
		a.Host.Kill()
	}
	for _, a := range c.Agents {
		a.Argv = append(a.Argv, "--", "--listen-metrics-urls=http://192.0.2.1:1") // not an address of this machine, so etcd exits
		a.Start()
	}
	c.WaitForStatus("every agent", func(s admin.Status) bool {
		return len(s.Unreachable) == 0 && lab.CountCauses(s.Cause, reason.MemberExiting, reason.Args{}) > 1
	})
	lab.RequireFailure(t, c.RunCLI("recover", "--yes"), "quorum can return with no loss")
}

// The other machines have quarantined their data for a new generation, whose only member is destroyed before any of
// them has joined it.
func TestRecoverFallsBackOnQuarantinedData(t *testing.T) {
	c := startLoopbackCluster(t, true, lab.ClusterOptions{})
	putKey(t, c, "kept")
	source, others := c.WaitForRoles()
	c.WaitForStatus("no lag", func(s admin.Status) bool {
		return !slices.ContainsFunc(s.Members, func(m admin.MemberStatus) bool { return m.Lag == nil || *m.Lag > 0 })
	})
	others[0].WipeDisk()
	// With only two machines, source remains the only member.
	c.MustRunOperation("recover", "--force", "--from", source.Host.IP.String())
	others[1].Process.WaitForLoggedCause(reason.QuarantiningForGeneration)
	source.WipeDisk()
	wipeAndStart(source, others[0])
	c.WaitForStatus("the loss to be known", func(s admin.Status) bool { return !s.Quorum && len(s.Spares) == 3 })

	if output := c.MustRunOperation("recover"); !strings.Contains(output, "/aside/") {
		t.Errorf("the plan does not say where the data comes from:\n%s", output)
	}
	requireKeys(t, c, "kept")
}
