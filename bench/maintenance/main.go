//go:build lab

// Command maintenance measures the effect of a rolling restart and a defragmentation on clients, and compares it with
// `etcdctl defrag`.
package main

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

func main() {
	large := flag.Int("large", 500, "size of the large database, in MB")
	flag.Parse()
	measure.Main(
		measure.Part{Name: "small", Run: func(t lab.TB) { compareOperations(t, 5) }},
		measure.Part{Name: "large", Run: func(t lab.TB) { compareOperations(t, *large) }},
	)
}

func compareOperations(t lab.TB, megabytes int) {
	c := lab.New(t).StartCluster(lab.ClusterOptions{})
	client := c.Operator.NewEtcdClient(c.TLS, c.Endpoints()...)
	gateway := gatewayenv.StartGateway(t, c.Operator, "127.0.0.1:2379", "--pki", c.PKI, "--endpoints", strings.Join(c.Endpoints(), ","))
	measure.Entries.Fill(t, client, "keep", megabytes)
	etcdctl := measure.EtcdctlCommand(t, c, c.Endpoints()...)
	for _, operation := range []struct {
		name string
		run  func()
	}{
		{"quorate restart", func() { c.MustRunOperation("restart") }},
		{"quorate defrag", func() { c.MustRunOperation("defrag") }},
		{"etcdctl defrag", func() { c.Operator.MustRun(append(etcdctl, "defrag")...) }},
	} {
		measure.Entries.Fill(t, client, "drop", megabytes+max(3, megabytes/10))
		deleted, err := client.Delete(context.Background(), "drop", clientv3.WithPrefix())
		lab.RequireSuccess(t, "deleting", err)
		_, err = client.Compact(context.Background(), deleted.Header.Revision, clientv3.WithCompactPhysical())
		lab.RequireSuccess(t, "compacting", err)
		c.WaitHealthy()
		elapsed, pause, failed := measureUnderWrites(c, gateway, operation.run)
		table, row := measure.Table{Title: "Restarts and defragmentation"}, fmt.Sprintf("%s, %d MB", operation.name, megabytes)
		table.Record(row, "Takes, s", elapsed.Seconds())
		table.Record(row, "Longest pause of a writer, ms", 1000*pause.Seconds())
		table.Record(row, "Writes failed", float64(failed))
	}
}

func measureUnderWrites(c *lab.Cluster, gateway *gatewayenv.Gateway, run func()) (elapsed, pause time.Duration, failed int) {
	writers := make([]*lab.Writer, 6)
	for i := range writers {
		writers[i] = c.Operator.StartWriter(lab.WriterOptions{Endpoints: []string{"https://" + gateway.Addr}, TLS: c.TLS, Timeout: 10 * time.Second})
		writers[i].WaitForWrites(3)
	}
	start := time.Now()
	run()
	elapsed = time.Since(start)
	for _, w := range writers {
		w.WaitForWrites(3)
		w.Verify()
		w.Close()
		for _, write := range w.Failed() {
			fmt.Printf("A write that began at %s failed: %v\n", write.Start.Format(time.StampMilli), write.Err)
		}
		pause, failed = max(pause, w.LongestGap(start)), failed+len(w.Failed())
	}
	return elapsed, pause, failed
}
