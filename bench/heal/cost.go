//go:build lab

package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/test/lab"
)

const idleWindow = 20 * time.Second

var idleTable = measure.Table{Title: "The busiest idle agent"}

// measureIdleAgent measures both clusters at the same time, because both are idle.
func measureIdleAgent(t lab.TB) {
	var clusters []*lab.Cluster
	for _, size := range []int{3, 7} {
		_, c, _ := newManagedCluster(t, lab.ClusterOptions{Size: size})
		c.Start(c.Agents...)
		clusters = append(clusters, c)
	}
	time.Sleep(2 * measure.ReconfigureDelay)
	before := map[*lab.Agent]float64{}
	for _, a := range slices.Concat(clusters[0].Agents, clusters[1].Agents) {
		before[a] = measure.ReadCPUTime(a.Process).Seconds()
	}
	time.Sleep(idleWindow)
	var cpuPercents, residents []float64
	for _, c := range clusters {
		var percent, agent, anonymous, etcd float64
		for _, a := range c.Agents {
			percent = max(percent, 100*(measure.ReadCPUTime(a.Process).Seconds()-before[a])/idleWindow.Seconds())
			memory := measure.ReadMemoryUsage(t, a.Process.PID)
			agent, anonymous = max(agent, memory.Resident), max(anonymous, memory.Anonymous)
			etcd = max(etcd, measure.ReadMemoryUsage(t, a.Process.ChildPIDs()[0]).Resident)
		}
		row := fmt.Sprint(len(c.Agents), " members")
		idleTable.Record(row, "% of a core", percent)
		idleTable.Record(row, "Resident MiB", agent)
		idleTable.Record(row, "Of which its own", anonymous)
		idleTable.Record(row, "Its etcd", etcd)
		cpuPercents, residents = append(cpuPercents, percent), append(residents, agent)
	}
	measure.IdleMemory.RecordResult(residents[0], "of 3 members; %.0f of 7", residents[1])
	measure.IdleCPU.RecordResult(slices.Max(cpuPercents), "the busiest of 3 members and of 7")
}
