//go:build lab

package main

import (
	"cmp"
	"slices"
	"syscall"
	"time"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/plan/takeover"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

func (s *benchCluster) timeBootstrap() float64 {
	return measure.TimeSeconds(func() {
		s.start()
		s.awaitVoters(0, 0, 1, 2)
	})
}

// measureColdStart uses many runs, because the election timeout is random.
func measureColdStart(t lab.TB) {
	var baseline, quorate measure.Sample
	for range cmp.Or(*runs, 9) {
		s := newBaselineCluster(t)
		baseline = append(baseline, s.timeBootstrap())
		s.stop()
		s, _, _ = newManagedCluster(t, lab.ClusterOptions{})
		quorate = append(quorate, s.timeBootstrap())
		s.stop()
	}
	recordComparison("Cold start", baseline, quorate, measure.ColdStart)
}

func (s *benchCluster) timeWipeRepair() float64 {
	leader, follower, oldID := s.findRoles(0, 1, 2)
	s.wipe(follower)
	return measure.TimeSeconds(func() {
		s.rejoin(follower, leader, oldID)
		s.awaitVoters(oldID, leader, 0, 1, 2)
	})
}

func newWipeBenchmark(label string, defaultRuns, megabytes int, target measure.Target) func(lab.TB) {
	return func(t lab.TB) { compareWipes(t, label, cmp.Or(*runs, defaultRuns), megabytes, target) }
}

func (s *benchCluster) fillDatabase(megabytes int) {
	leader, _, _ := s.findRoles(0, 1, 2)
	measure.Entries.Fill(s.t, s.clients[leader], "fill/", megabytes)
}

func compareWipes(t lab.TB, label string, runs, megabytes int, target measure.Target) {
	unmanaged := newBaselineCluster(t)
	managed, _, _ := newManagedCluster(t, lab.ClusterOptions{})
	for _, s := range []*benchCluster{unmanaged, managed} {
		s.timeBootstrap()
		s.fillDatabase(megabytes)
	}
	var baseline, quorate measure.Sample
	for range runs {
		time.Sleep(measure.ReconfigureDelay)
		baseline = append(baseline, unmanaged.timeWipeRepair())
		// Flush the writes of one cluster before the other is measured.
		syscall.Sync()
		quorate = append(quorate, managed.timeWipeRepair())
		syscall.Sync()
	}
	recordComparison(label, baseline, quorate, target)
}

func measureMachineFailure(t lab.TB) {
	const replaceAfter = 10 * time.Second // the default
	runs := cmp.Or(*runs, 3)
	s, c, _ := newManagedCluster(t, lab.ClusterOptions{Machines: 3 + runs})
	s.timeBootstrap()
	members := []int{0, 1, 2}
	var healing, gaps measure.Sample
	failed := 0
	for spare := 3; spare < 3+runs; spare++ {
		c.Agents[spare].Start()
		time.Sleep(measure.ReconfigureDelay + time.Duration(spare)*time.Second/time.Duration(runs)) // at different points between two probes
		leader, follower, oldID := s.findRoles(members...)
		members[slices.Index(members, follower)] = spare
		w := c.Operator.StartWriter(lab.WriterOptions{Endpoints: s.clients[leader].Endpoints(), TLS: c.TLS})
		w.WaitForWrites(5)
		s.hosts[follower].PowerOff()
		healing = append(healing, measure.TimeSeconds(func() { s.awaitVoters(oldID, append([]int{leader}, members...)...) }))
		w.WaitForWrites(5)
		w.Verify()
		gaps, failed = append(gaps, w.LongestGap(time.Time{}).Seconds()), failed+len(w.Failed())
	}
	measure.Healing.Record("One machine dead, --replace-after 10s", "Quorate", healing...)
	measure.DeadMachine.RecordResult(healing.Median()-replaceAfter.Seconds(), "%.2f s in all", healing.Median())
	measure.DeadWrites.RecordResult(float64(failed), "one every 10 ms, and at most %.0f ms between two", 1000*slices.Max(gaps))
}

func measureMovedDisks(t lab.TB) {
	var moves measure.Sample
	for range cmp.Or(*runs, 3) {
		s, c, knot := newManagedCluster(t, lab.ClusterOptions{Machines: 6})
		s.timeBootstrap()
		c.WaitHealthy()
		knot.Host.Disconnect()
		for i, a := range c.Agents[:3] {
			a.Host.PowerOff()
			a.MoveDisk(c.Agents[3+i])
		}
		moves = append(moves, measure.TimeSeconds(func() {
			for _, a := range c.Agents[3:] {
				a.Start()
			}
			s.awaitVoters(0, 3, 4, 5)
		}))
		s.stop()
	}
	recordAbsolute("Three disks on new addresses, DNS down", moves, measure.MovedDisks)
}

// measureRecovery times from the start of `quorate recover`. The failed machines are unresponsive, as they are after a
// real loss, so the takeover check runs. Its wait is recorded separately.
func measureRecovery(t lab.TB) {
	var recoveries, takeoverWaits measure.Sample
	for range cmp.Or(*runs, 3) {
		s, c, _ := newManagedCluster(t, lab.ClusterOptions{Machines: 5})
		s.timeBootstrap()
		s.fillDatabase(5)
		_, remaining, oldID := s.findRoles(0, 1, 2)
		for i, h := range s.hosts[:3] {
			if i != remaining {
				h.PowerOff()
			}
		}
		c.Agents[3].Start()
		c.Agents[4].Start()
		c.WaitForStatus("lost quorum", func(s admin.Status) bool { return s.Cause.Has(reason.TooFewVotersToRecover, reason.AdviseRecover) })
		start, command := time.Now(), c.StartCLI("recover", "--yes")
		command.WaitForLoggedCause(reason.TakeoverPending)
		// The measured wait includes staging, so the recovery is reduced only by the nominal wait.
		takeoverWaits.AddTiming(func() { command.WaitForLoggedCause(reason.ImagesStaged) })
		lab.NoError(t, lab.Result{Code: command.Wait(), Stderr: command.Output()}.Err())
		s.awaitVoters(oldID, remaining, 3, 4)
		recoveries = append(recoveries, (time.Since(start) - 2*takeover.PollInterval - takeover.WriteTimeout).Seconds())
		s.stop()
	}
	recordAbsolute("Two machines dead, recover with 5 MB", recoveries, measure.Recovery)
	measure.Takeover.RecordResult(takeoverWaits.Median(), "the median of %d", len(takeoverWaits))
}
