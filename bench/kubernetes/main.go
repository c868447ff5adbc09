//go:build lab

// Command kubernetes times the start of an EtcdCluster, and measures one operator with many of them.
package main

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"time"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/test/e2e/kubernetes/kubeenv"
	"github.com/quorate-io/quorate/test/lab"
)

func main() {
	runs := flag.Int("runs", 3, "clusters to start, one after another")
	clusters := flag.Int("clusters", 200, "clusters for one operator")
	idle := flag.Duration("idle", 32*time.Second, "how long to watch the operator while nothing changes")
	flag.Parse()
	measure.Main(measure.Part{Name: "operator", Run: func(t lab.TB) {
		env := kubeenv.Start(t)
		env.InstallChart()
		if *runs > 0 {
			timeClusterStarts(t, env, *runs)
		}
		if *clusters > 0 {
			measureFleet(t, env, *clusters, *idle)
		}
	}})
}

// timeClusterStarts looks up every name in advance, so that CoreDNS caches the negative answers.
func timeClusterStarts(t lab.TB, env *kubeenv.Env, runs int) {
	var fromPods, fromApply measure.Sample
	for runIndex := range runs {
		c := env.NewCluster(t, fmt.Sprint("start-", runIndex), "etcd")
		countResolvable := func() (n int) {
			for i := range 3 {
				if _, err := env.ClientHost.Resolver().LookupHost(context.Background(), fmt.Sprintf("etcd-%d.etcd.%s.svc.%s.", i, c.Namespace, kubeenv.Domain)); err == nil {
					n++
				}
			}
			return n
		}
		countResolvable()
		c.Apply("{size: 3}")
		applied := time.Now()
		var started, ready []time.Time
		for i := range 3 {
			started, ready = append(started, c.Pod(i).Started), append(ready, c.Pod(i).AwaitFirstReady())
		}
		if countResolvable() > 0 {
			t.Fatalf("CoreDNS did not cache its negative answers")
		}
		fromPods = append(fromPods, slices.MaxFunc(ready, time.Time.Compare).Sub(slices.MinFunc(started, time.Time.Compare)).Seconds())
		c.AwaitReady()
		fromApply = append(fromApply, time.Since(applied).Seconds())
		c.RunKubectl("delete", "etcdcluster", "etcd")
		c.RunKubectl("wait", "--for=delete", "pods", "--all")
	}
	table := measure.Table{Title: "An EtcdCluster of three, seconds"}
	table.Record("From the first Pod's start to three ready", "Median (range)", fromPods...)
	table.Record("From kubectl apply to the condition Ready", "Median (range)", fromApply...)
	measure.PodsReady.RecordResult(fromPods.Median(), "the median of %d; the worst took %.2f s", runs, slices.Max(fromPods))
}
