//go:build lab

// Command heal measures how long a cluster takes to bootstrap and to heal under Quorate, compared with a baseline
// ("Floor" in the results): unmanaged etcd, driven by a script that knows the cluster's state and never waits.
package main

import (
	"flag"

	"github.com/quorate-io/quorate/bench/measure"
)

var runs = flag.Int("runs", 0, "runs of each case (default: 3 to 9, by how much it varies)")

func main() {
	flag.Parse()
	measure.Main(
		measure.Part{Name: "cold", Run: measureColdStart},
		measure.Part{Name: "wiped", Run: newWipeBenchmark("One disk wiped, restarted at once", 5, 0, measure.Wiped)},
		measure.Part{Name: "used", Run: newWipeBenchmark("The same with 5 MB", 3, 5, measure.WipedUsed)},
		measure.Part{Name: "large", Run: newWipeBenchmark("The same with 500 MB", 3, 500, measure.WipedLarge)},
		measure.Part{Name: "dead", Run: measureMachineFailure},
		measure.Part{Name: "moved", Run: measureMovedDisks},
		measure.Part{Name: "recover", Run: measureRecovery},
		measure.Part{Name: "idle", Run: measureIdleAgent},
	)
}

func recordComparison(label string, baseline, quorate measure.Sample, target measure.Target) {
	measure.Healing.Record(label, "Floor", baseline...)
	measure.Healing.Record(label, "Quorate", quorate...)
	target.RecordRatio(quorate.Median(), baseline.Median())
}

func recordAbsolute(label string, seconds measure.Sample, target measure.Target) {
	measure.Healing.Record(label, "Quorate", seconds...)
	target.RecordResult(seconds.Median(), "the median of %d", len(seconds))
}
