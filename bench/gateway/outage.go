//go:build lab

package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/test/lab"
)

// observationWindow is how long puts are started after a fault.
var observationWindow = time.Duration(measure.Outage.Ceiling) * time.Second

type fault struct {
	name   string
	leader bool
	// inject causes the fault, and returns a function that reverts it.
	inject func(s *fixture, faultyMember *lab.Member) func()
	target measure.Target
}

func killMember(_ *fixture, m *lab.Member) func() {
	m.Process.Kill()
	return m.Start
}

func freezeMember(_ *fixture, m *lab.Member) func() {
	m.Process.Freeze()
	return m.Process.Unfreeze
}

func disconnectMember(_ *fixture, m *lab.Member) func() {
	m.Host.Disconnect()
	return m.Host.Reconnect
}

func isolateMember(s *fixture, m *lab.Member) func() {
	others := slices.DeleteFunc(slices.Clone(s.hosts), func(h *lab.Host) bool { return h == m.Host })
	return s.lab.Partition([]*lab.Host{m.Host}, others)
}

var faults = []fault{
	{"Follower killed", false, killMember, measure.FollowerKilled},
	{"Follower frozen", false, freezeMember, measure.FollowerFrozen},
	{"Follower unplugged", false, disconnectMember, measure.FollowerDisconnected},
	{"Follower cut from its peers", false, isolateMember, measure.FollowerIsolated},
	{"Leader killed", true, killMember, measure.LeaderKilled},
}

// measureOutages exposes every variant to the same fault at the same moment.
func measureOutages(t lab.TB) {
	s := newFixture(t)
	for _, f := range faults {
		if !strings.Contains(f.name, *only) {
			continue
		}
		results := samplesByVariant{}
		for range *rounds {
			for name, seconds := range s.runTrial(f) {
				results[name] = append(results[name], seconds)
			}
		}
		for _, name := range variants {
			measure.Outage.Record(f.name, name, results[name]...)
		}
		f.recordResult(results)
	}
}

const election = "election"

func (f fault) recordResult(results samplesByVariant) {
	switch quorateSeconds := results[quorate].Median(); f.target {
	case measure.LeaderKilled:
		elapsed := results[election].Median()
		f.target.RecordResult(quorateSeconds-elapsed, "%.2f s, and the election took %.2f", quorateSeconds, elapsed)
	case measure.FollowerKilled:
		f.target.RecordResult(quorateSeconds, "the start of the last failed put")
	default:
		f.target.RecordRatio(quorateSeconds, results[haproxy].Median())
	}
}

func (s *fixture) runTrial(f fault) map[string]float64 {
	s.unmanaged.WaitReady()
	generators := map[string]*putGenerator{}
	for _, name := range variants {
		p := s.startVariant(name)
		defer p.stop()
		generators[name] = &putGenerator{clients: p.clients}
	}
	leader, followers := s.unmanaged.WaitForRoles()
	faultyMember := followers[0]
	if f.leader {
		faultyMember = leader
	}
	referenceClient := s.app.NewEtcdClient(nil, followers[1].ClientURL)
	defer referenceClient.Close()
	for _, p := range generators {
		p.start()
	}
	// A fixed delay would inject the fault at the same point of every health check cycle.
	time.Sleep(time.Second + rand.N(250*time.Millisecond))
	undo := f.inject(s, faultyMember)
	faultTime := time.Now()
	defer undo()
	results := map[string]float64{}
	if f.leader {
		awaitNewLeader(referenceClient, faultTime.Add(observationWindow))
		results[election] = time.Since(faultTime).Seconds()
	}
	time.Sleep(time.Until(faultTime.Add(observationWindow)))
	for _, p := range generators {
		p.stop()
	}
	for name, p := range generators {
		results[name] = p.awaitOutageSeconds(faultTime)
	}
	return results
}

func awaitNewLeader(referenceClient *clientv3.Client, deadline time.Time) {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	for oldLeader := uint64(0); ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		status, _ := pb.NewMaintenanceClient(referenceClient.ActiveConnection()).Status(ctx, &pb.StatusRequest{})
		if leader := status.GetLeader(); oldLeader == 0 {
			oldLeader = leader
		} else if leader != 0 && leader != oldLeader {
			return
		}
	}
}

const putInterval = 10 * time.Millisecond

// putGenerator starts a put every putInterval, round-robin over clients, without waiting for the previous put.
type putGenerator struct {
	clients []*clientv3.Client
	stop    context.CancelFunc
	puts    sync.WaitGroup

	done, failed atomic.Int64

	mu         sync.Mutex
	lastFailed time.Time
}

func (p *putGenerator) start() {
	runCtx, stop := context.WithCancel(context.Background())
	p.stop = stop
	p.puts.Go(func() {
		for i, tick := 0, time.Tick(putInterval); runCtx.Err() == nil; i++ {
			p.puts.Go(func() { p.sendPut(p.clients[i%len(p.clients)]) })
			<-tick
		}
	})
}

func (p *putGenerator) sendPut(client *clientv3.Client) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if _, err := client.Put(ctx, "key", "value"); err == nil {
		p.done.Add(1)
		return
	}
	p.failed.Add(1)
	p.mu.Lock()
	defer p.mu.Unlock()
	if start.After(p.lastFailed) {
		p.lastFailed = start
	}
}

// awaitOutageSeconds waits for all puts, and returns the seconds from faultTime to the start of the last failed put. It
// returns the whole observationWindow if puts were still failing at its end.
func (p *putGenerator) awaitOutageSeconds(faultTime time.Time) float64 {
	p.puts.Wait()
	elapsed := max(0, p.lastFailed.Sub(faultTime))
	if elapsed > observationWindow-20*putInterval {
		return observationWindow.Seconds()
	}
	return elapsed.Seconds()
}
