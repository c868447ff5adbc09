//go:build lab

package main

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/test/lab"
)

// roundDuration is short, and there are many rounds, so that all variants see the same noise.
const roundDuration = 300 * time.Millisecond

type request func(ctx context.Context, client *clientv3.Client, worker int) error

func newGetRequest(key string) request {
	return func(ctx context.Context, client *clientv3.Client, _ int) error {
		_, err := client.Get(ctx, key)
		return err
	}
}

func newPutRequest(size int) request {
	value := strings.Repeat("v", size)
	return func(ctx context.Context, client *clientv3.Client, worker int) error {
		_, err := client.Put(ctx, fmt.Sprint("put/", worker), value)
		return err
	}
}

// runLoad calls send repeatedly from each worker for duration, round-robin over clients.
func runLoad(clients []*clientv3.Client, workers int, duration time.Duration, send request) (done, failed int64) {
	var successes, failures atomic.Int64
	var group sync.WaitGroup
	end := time.Now().Add(duration)
	ctx, cancel := context.WithDeadline(context.Background(), end.Add(lab.WaitTimeout))
	defer cancel()
	for worker := range workers {
		group.Go(func() {
			for i := worker; time.Now().Before(end); i++ {
				if send(ctx, clients[i%len(clients)], worker) == nil {
					successes.Add(1)
				} else {
					failures.Add(1)
				}
			}
		})
	}
	group.Wait()
	return successes.Load(), failures.Load()
}

// samplesByVariant holds the value of each variant in each round.
type samplesByVariant map[string]measure.Sample

// recordMeans uses the mean, because a median would ignore the third of the rounds that were routed to the leader.
func (s samplesByVariant) recordMeans(table measure.Table, row string) {
	for _, name := range variants {
		if len(s[name]) > 0 {
			table.Record(row, name, s[name].Mean())
		}
	}
}

func (s samplesByVariant) recordRatio(target measure.Target, variant, baseline string) {
	target.RecordRatio(s[variant].Mean(), s[baseline].Mean())
}

var proxyCPU = measure.Table{Title: "Proxy CPU for one request, µs"}

func measureThroughput(t lab.TB) {
	// The clients share the cores with the proxies and members, so reduce their garbage collection.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	s := newFixture(t)
	proxies := map[string]proxy{}
	for _, name := range variants {
		proxies[name] = s.startVariant(name)
	}
	for key, size := range map[string]int{"small": 256, "large": 512 << 10} {
		_, err := proxies[noProxy].clients[0].Put(context.Background(), key, strings.Repeat("v", size))
		lab.RequireSuccess(t, "storing a value", err)
	}
	compare := func(row string, connections, workers int, send request, recordTargets func(rates, cost samplesByVariant)) {
		if strings.Contains(row, *only) {
			rates, cost := s.runInterleaved(proxies, connections, workers, send)
			rates.recordMeans(measure.Throughput, row)
			cost.recordMeans(proxyCPU, row)
			recordTargets(rates, cost)
		}
	}
	compare("Get 256 B, 32 workers", 1, 32, newGetRequest("small"), func(rates, cost samplesByVariant) {
		rates.recordRatio(measure.Gets, quorate, haproxy)
		rates.recordRatio(measure.GetsByGRPC, quorate, grpcProxy)
		rates.recordRatio(measure.LeaderGets, quorateLeaderRoute, haproxy)
		cost.recordRatio(measure.GetCPU, quorate, haproxy)
	})
	compare("Get 256 B, 32 workers on 3 clients", 3, 32, newGetRequest("small"), func(rates, cost samplesByVariant) {
		rates.recordRatio(measure.SpreadGets, quorate, haproxy)
		rates.recordRatio(measure.SpreadGetsByGRPC, quorate, grpcProxy)
		rates.recordRatio(measure.SpreadLeaderGets, quorateLeaderRoute, haproxy)
		cost.recordRatio(measure.SpreadGetCPU, quorate, haproxy)
	})
	compare("Get 256 B, 1 worker", 1, 1, newGetRequest("small"), func(rates, _ samplesByVariant) {
		rates.recordRatio(measure.SingleWorkerLeaderGets, quorateLeaderRoute, haproxy)
	})
	compare("Get 512 KiB, 4 workers", 1, 4, newGetRequest("large"), func(rates, _ samplesByVariant) { rates.recordRatio(measure.LargeGets, quorate, haproxy) })
	compare("Put 256 B, 32 workers", 1, 32, newPutRequest(256), func(rates, _ samplesByVariant) { rates.recordRatio(measure.Puts, quorate, haproxy) })
}

// runInterleaved interleaves the variants, after a warm-up round. With one connection, successive rounds use successive
// members.
func (s *fixture) runInterleaved(proxies map[string]proxy, connections, workers int, send request) (rates, cost samplesByVariant) {
	rates, cost = samplesByVariant{}, samplesByVariant{}
	for round := range 3**rounds + 1 {
		for i := range variants {
			name := variants[(i+round)%len(variants)]
			p := proxies[name]
			var processes []*lab.Process
			if p.process != nil {
				processes = append(processes, p.process)
			}
			before, start := measure.ReadCPUTime(processes...), time.Now()
			clients := slices.Concat(p.clients, p.clients)[round%len(p.clients):][:connections]
			done, failed := runLoad(clients, workers, roundDuration, send)
			if failed > 0 {
				s.t.Errorf("%d requests failed through %s", failed, name)
			}
			if round == 0 {
				continue
			}
			rates[name] = append(rates[name], float64(done)/time.Since(start).Seconds())
			if p.process != nil {
				cost[name] = append(cost[name], float64((measure.ReadCPUTime(processes...)-before).Microseconds())/float64(done))
			}
		}
	}
	return rates, cost
}
