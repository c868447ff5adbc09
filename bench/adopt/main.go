//go:build lab

// Command adopt times a member's adoption against a plain restart of it.
package main

import (
	"flag"
	"fmt"
	"slices"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/test/lab"
)

var (
	runs  = flag.Int("runs", 3, "runs of each case")
	large = flag.Int("large", 400, "size of the large database, in MB")
)

func main() {
	flag.Parse()
	measure.Main(
		measure.Part{Name: "small", Run: func(t lab.TB) { timeAdoption(t, 1) }},
		measure.Part{Name: "large", Run: func(t lab.TB) { timeAdoption(t, *large) }},
	)
}

func timeAdoption(t lab.TB, megabytes int) {
	l := lab.New(t)
	c := l.PlanCluster(lab.ClusterOptions{Insecure: true, DNS: l.StartKnot("example.test").URL})
	unmanaged := l.StartUnmanaged([]*lab.Host{c.Agents[0].Host, c.Agents[1].Host, c.Agents[2].Host}, lab.UnmanagedOptions{})
	measure.Objects.Fill(t, c.Operator.NewEtcdClient(nil, unmanaged.Endpoints()...), "fill/", megabytes)
	var checks, move, adoption, restart measure.Sample
	for range *runs {
		_, followers := unmanaged.WaitForRoles()
		m := followers[0]
		a := c.Agents[slices.Index(unmanaged.Members, m)]
		runAdopt := func(command string) {
			a.Host.MustRun(slices.Concat([]string{a.Argv[0], "adopt", command, "--yes", "--stock-data-dir", m.DataDir}, a.Argv[2:])...)
		}
		restart.AddTiming(func() {
			m.Process.Stop()
			m.Start()
			m.WaitReady()
		})
		checks.AddTiming(func() { runAdopt("member") })
		adoption.AddTiming(func() {
			m.Process.Stop()
			move.AddTiming(func() { runAdopt("member") })
			a.Start()
			m.Process = a.Process
			m.WaitReady()
		})
		a.Process.Stop()
		runAdopt("undo")
		m.Start()
		unmanaged.WaitReady()
	}
	table, row := measure.Table{Title: "Adoption, seconds"}, fmt.Sprint(megabytes, " MB")
	table.Record(row, "The checks", checks...)
	table.Record(row, "Moving the data", move...)
	table.Record(row, "Out of service: adoption", adoption...)
	table.Record(row, "Out of service: an unmanaged restart", restart...)
}
