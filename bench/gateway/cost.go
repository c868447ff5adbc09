//go:build lab

package main

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

const sampleDuration = 4 * time.Second

// measureCPUPercent returns the percentage of one core that processes use over sampleDuration.
func measureCPUPercent(processes ...*lab.Process) float64 {
	before, start := measure.ReadCPUTime(processes...), time.Now()
	time.Sleep(sampleDuration)
	return 100 * float64(measure.ReadCPUTime(processes...)-before) / float64(time.Since(start))
}

// startKeepAliveLoad sends just enough requests on each of clients to keep its member probed at the full rate.
func startKeepAliveLoad(clients []*clientv3.Client) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	for _, client := range clients {
		go func() {
			for ; ctx.Err() == nil; time.Sleep(800 * time.Millisecond) {
				_, _ = client.Get(ctx, "key", clientv3.WithSerializable()) // Only the traffic matters.
			}
		}()
	}
	return stop
}

func readResourceUsage(t lab.TB, p *lab.Process) (kibibytes, descriptors float64) {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID))
	lab.RequireSuccess(t, "counting descriptors", err)
	return 1024 * measure.ReadMemoryUsage(t, p.PID).Resident, float64(len(open))
}

func measureIdleCost(t lab.TB) {
	s := newFixture(t)
	g := s.startGateway(s.memberAddrs())
	idlePercent := measureCPUPercent(g.Process)
	clients := s.connectClients(3, g.Addr)
	stop := startKeepAliveLoad(clients)
	activePercent := measureCPUPercent(g.Process)
	stop()
	measure.ProbeCPU.RecordResult(activePercent, "with every member in use; %.2f%% at rest", idlePercent)

	var limit syscall.Rlimit
	lab.RequireSuccess(t, "reading the descriptor limit", syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	watches := make([]pb.Watch_WatchClient, min(10_000, (limit.Max-100)/2))
	memoryBefore, descriptorsBefore := readResourceUsage(t, g.Process)
	for i := range watches {
		watches[i] = s.openWatch(g.Addr)
	}
	watchingPercent := measureCPUPercent(g.Process)
	memory, descriptors := readResourceUsage(t, g.Process)
	n := float64(len(watches))
	memory, descriptors = (memory-memoryBefore)/n, (descriptors-descriptorsBefore)/n

	_, err := clients[0].Put(context.Background(), "watched", "value")
	lab.RequireSuccess(t, "changing the watched key", err)
	for _, watch := range watches {
		response, err := watch.Recv()
		if err != nil || len(response.GetEvents()) != 1 {
			t.Fatalf("a watch got %v, %v", response, err)
		}
	}
	measure.WatchMemory.RecordResult(memory, "%d connections, on top of %.0f MiB", len(watches), memoryBefore/1024)
	measure.WatchDescriptors.RecordResult(descriptors, "together they take %.2f%% of a core", watchingPercent)
}

// openWatch opens a watch on a new connection to addr.
func (s *fixture) openWatch(addr string) pb.Watch_WatchClient {
	plain := grpc.WithTransportCredentials(insecure.NewCredentials())
	conn, err := grpc.NewClient("passthrough:///"+addr, append(s.app.ClientConfig(nil).DialOptions, plain)...)
	lab.RequireSuccess(s.t, "creating a connection", err)
	s.t.Cleanup(func() { _ = conn.Close() })
	stream, err := pb.NewWatchClient(conn).Watch(context.Background())
	lab.RequireSuccess(s.t, "opening a watch", err)
	create := &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte("watched")}}
	lab.RequireSuccess(s.t, "creating a watch", stream.Send(&pb.WatchRequest{RequestUnion: create}))
	_, err = stream.Recv()
	lab.RequireSuccess(s.t, "creating a watch", err)
	return stream
}

// measureManyGateways measures the CPU time that the members spend on the probes of many gateways.
func measureManyGateways(t lab.TB) {
	const size = 100
	s := newFixture(t)
	var members []*lab.Process
	for _, m := range s.unmanaged.Members {
		members = append(members, m.Process)
	}
	const readsColumn, cpuColumn = "Reads a second", "% of a core, all three members"
	table := measure.Table{Title: fmt.Sprint(size, " gateways")}
	table.Record("None", cpuColumn, measureCPUPercent(members...))
	for _, cutAfter := range []string{"200ms", "1s"} {
		var gateways []*gatewayenv.Gateway
		for range size {
			gateways = append(gateways, s.startGateway(s.memberAddrs(), "--cut-after="+cutAfter))
		}
		recordProbeLoad := func(name string) {
			// The rate of the first gateway is taken as the rate of each.
			before, start := gateways[0].ReadMetric("probe_seconds_count"), time.Now()
			used := measureCPUPercent(members...)
			rate := size * float64(gateways[0].ReadMetric("probe_seconds_count")-before) / time.Since(start).Seconds()
			table.Record(name+", --cut-after "+cutAfter, readsColumn, rate)
			table.Record(name+", --cut-after "+cutAfter, cpuColumn, used)
		}
		recordProbeLoad("At rest")
		var all proxy
		for _, g := range gateways {
			all.clients = append(all.clients, s.connectClients(3, g.Addr)...)
		}
		stop := startKeepAliveLoad(all.clients)
		recordProbeLoad("Every member in use")
		stop()
		all.stop()
		for _, g := range gateways {
			g.Kill()
		}
	}
}
