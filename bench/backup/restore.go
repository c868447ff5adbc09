//go:build lab

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

// compareRestores times each restore until every member serves.
func (s *benchCluster) compareRestores() {
	name := s.takeBackup().Name
	s.Agents[0].WipeDisk()
	targets := map[int]measure.Target{1: measure.RestoreOne, 3: measure.RestoreThree}
	for _, size := range []int{1, 3} {
		l := lab.NewLoopback(s.t)
		unmanaged := l.PlanUnmanaged(l.AddHosts("stock", size), lab.UnmanagedOptions{})
		c := l.PlanCluster(lab.ClusterOptions{Size: size, Flags: []string{"--backup", "file://" + s.store}})
		var untilFirst []string
		compareWithManual(fmt.Sprintf("Restore of %d MB, size %d", *megabytes, size), targets[size],
			func() float64 { return s.restoreManually(unmanaged, filepath.Join(s.store, name)) },
			func() float64 {
				first, all := s.timeRestore(c, name)
				untilFirst = append(untilFirst, fmt.Sprintf("%.2f", first.Seconds()))
				return all.Seconds()
			})
		fmt.Printf("  Quorate's first member served after %s s\n", strings.Join(untilFirst, ", "))
	}
}

func (s *benchCluster) restoreManually(unmanaged *lab.UnmanagedCluster, backup string) float64 {
	elapsed := measure.RestoreManually(s.t, unmanaged, func(h *lab.Host) string {
		h.MustRun("zstd", "-d", "-o", h.Path("snapshot.db"), backup)
		return h.Path("snapshot.db")
	})
	for _, m := range unmanaged.Members {
		m.Process.Kill()
		lab.RequireSuccess(s.t, "cleaning up", os.RemoveAll(m.DataDir))
		lab.RequireSuccess(s.t, "cleaning up", os.Remove(m.Host.Path("snapshot.db")))
	}
	return elapsed
}

func (s *benchCluster) timeRestore(c *lab.Cluster, name string) (first, all time.Duration) {
	for _, a := range c.Agents {
		a.Start()
	}
	c.WaitForStatus("every agent to wait for a restore", func(status admin.Status) bool {
		return len(status.Spares) == len(c.Agents) && status.Cause.Has(reason.AdviseRestore, reason.BackupsExist, reason.AwaitingRestore)
	})
	var reader sync.WaitGroup
	start := time.Now()
	reader.Go(func() {
		lab.WaitUntil(s.t, "a member to serve", func() error {
			ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
			defer cancel()
			client := c.Operator.NewEtcdClient(c.TLS, c.Endpoints()...)
			defer client.Close()
			_, err := client.Get(ctx, "key")
			return err
		})
		first = time.Since(start)
	})
	c.MustRunOperation("restore", name)
	all = time.Since(start)
	reader.Wait()
	for _, a := range c.Agents {
		a.WipeDisk()
	}
	return first, all
}
