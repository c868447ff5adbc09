//go:build lab

// Command commands times each quorate command on a small cluster and on a large one, and compares them with etcd's own
// tools.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/test/lab"
)

// readOnlyRuns is the number of runs of a command that changes nothing. The other commands run once.
const readOnlyRuns = 3

const manualRestoreRow = "etcdutl snapshot restore, and start"

func main() {
	megabytes := flag.Int("mb", 1000, "size of the large cluster's database")
	flag.Parse()
	measure.Main(
		measure.Part{Name: "small", Run: func(t lab.TB) { timeAllCommands(t, 3, 0, measure.SmallCommands) }},
		measure.Part{Name: "large", Run: func(t lab.TB) { timeAllCommands(t, 7, *megabytes, measure.LargeCommands) }, Timeout: 15 * time.Minute},
	)
}

// commandTimer times commands on clusters of one size.
type commandTimer struct {
	t      lab.TB
	size   int
	column string
	// snapshot is the path of the database snapshot that etcdctl saved.
	snapshot     string
	commandCount int
	failed       []string
	// medians has the seconds of each row.
	medians map[string]float64
}

func timeAllCommands(t lab.TB, size, megabytes int, target measure.Target) {
	s := &commandTimer{t: t, size: size, medians: map[string]float64{}, column: fmt.Sprintf("%d members, %s MB", size, measure.FormatNumber(float64(megabytes)))}
	if megabytes == 0 {
		s.column = fmt.Sprintf("%d members, nearly empty", size)
	}
	s.createSnapshot(megabytes)
	s.timeSetupCommands()
	s.timeOperations()
	s.timeAdoption()
	s.recordRestoreTarget(megabytes)
	target.RecordResult(float64(len(s.failed)), "%s", strings.Join(append([]string{fmt.Sprintf("%d on %s", s.commandCount, s.column)}, s.failed...), "; "))
}

// recordRestoreTarget compares the slower of `restore FILE` and `recover` with its target.
func (s *commandTimer) recordRestoreTarget(megabytes int) {
	restoreSeconds, recoverSeconds := s.medians["restore FILE"], s.medians["recover"]
	if restoreSeconds == 0 || recoverSeconds == 0 {
		return
	}
	target, result := measure.SmallRestore, max(restoreSeconds, recoverSeconds)
	if megabytes > 0 {
		target, result = measure.LargeRestore, result/s.medians[manualRestoreRow]
	}
	target.RecordResult(result, "%s s and %s s", measure.FormatNumber(restoreSeconds), measure.FormatNumber(recoverSeconds))
}

// createSnapshot fills a single member with megabytes of data, which is much faster than filling seven, and saves its
// snapshot.
func (s *commandTimer) createSnapshot(megabytes int) {
	l := lab.New(s.t)
	host := l.AddHost("source")
	source := l.StartUnmanaged([]*lab.Host{host}, lab.UnmanagedOptions{Flags: func(int) []string { return []string{"--unsafe-no-fsync"} }}).Members[0]
	client := host.NewEtcdClient(nil, source.ClientURL)
	defer client.Close()
	measure.Objects.Fill(s.t, client, "/registry/pods/", megabytes)
	s.snapshot = host.Path("snapshot.db")
	host.MustRun(lab.BuildEtcdctl(s.t), "--endpoints", source.ClientURL, "snapshot", "save", s.snapshot)
	host.Kill()
	lab.RequireSuccess(s.t, "cleaning up", os.RemoveAll(source.DataDir))
}

// recordTiming also prints the result immediately, because the large cluster takes minutes.
func (s *commandTimer) recordTiming(row string, seconds ...float64) {
	fmt.Printf("%-36s %s s\n", row, measure.FormatNumber(measure.Sample(seconds).Median()))
	measure.Commands.Record(row, s.column, seconds...)
	s.medians[row] = measure.Sample(seconds).Median()
	s.commandCount++
}

// timeProcess waits for each process to exit, which may take longer than the lab's timeout. After a failure, the
// benchmark continues with the next command.
func (s *commandTimer) timeProcess(row string, runs int, start func() *lab.Process) {
	var seconds measure.Sample
	for range runs {
		startTime := time.Now()
		p := start()
		for !p.Exited() {
			time.Sleep(time.Millisecond + time.Since(startTime)/200)
		}
		seconds = append(seconds, time.Since(startTime).Seconds())
		if status := p.Wait(); status != 0 {
			s.t.Errorf("%s exited with status %d after %v:\n%s", row, status, time.Since(startTime), p.Output())
			s.commandCount, s.failed = s.commandCount+1, append(s.failed, row)
			return
		}
	}
	s.recordTiming(row, seconds...)
}

func (s *commandTimer) timeCommand(row string, runs int, host *lab.Host, argv ...string) {
	s.timeProcess(row, runs, func() *lab.Process { return host.Start("command", argv...) })
}

// timeLocalCommand times a quorate command that connects to no agent.
func (s *commandTimer) timeLocalCommand(row string, runs int, host *lab.Host, args ...string) {
	s.timeCommand(row, runs, host, slices.Concat([]string{lab.BuildQuorate(s.t)}, args)...)
}

func (s *commandTimer) timeClusterCommand(row string, runs int, c *lab.Cluster, args ...string) {
	s.timeProcess(row, runs, func() *lab.Process { return c.StartCLI(args...) })
}

func (s *commandTimer) timeOperation(row string, c *lab.Cluster, args ...string) {
	s.timeClusterCommand(row, 1, c, append(args, "--yes")...)
}

func wipeCluster(c *lab.Cluster) {
	for _, a := range c.Agents {
		a.Host.Freeze()
	}
	for _, a := range c.Agents {
		a.WipeDisk()
	}
}
