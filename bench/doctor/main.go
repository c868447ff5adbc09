//go:build lab

// Command doctor times `quorate doctor`, and measures how long its hash comparison stalls a cluster's writers.
package main

import (
	"flag"
	"fmt"
	"slices"
	"time"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/test/lab"
)

const zone = "example.test"

var (
	runs  = flag.Int("runs", 3, "runs of each case")
	large = flag.Int("large", 400, "size of the large database, in MB")
)

func main() {
	flag.Parse()
	measure.Main(measure.Part{Name: "time", Run: timeDoctorRuns}, measure.Part{Name: "hash", Run: measureHashing})
}

func hostName(i int) string { return fmt.Sprintf("etcd-%d.%s", i, zone) }

func runDoctor(t lab.TB, from *lab.Host, wantStatus int, args ...string) {
	if result := from.Run(append([]string{lab.BuildQuorate(t), "doctor"}, args...)...); result.Code != wantStatus {
		t.Fatalf("want status %d: %s", wantStatus, result)
	}
}

// recordRow calls measureOnce for each run, records the values, and returns the maximum.
func recordRow(title, name string, measureOnce func() float64) float64 {
	var sample measure.Sample
	for range *runs {
		sample = append(sample, measureOnce())
	}
	measure.Table{Title: title}.Record(name, "Median (range)", sample...)
	return slices.Max(sample)
}

func timeDoctorRuns(t lab.TB) {
	l := lab.New(t)
	knot, hosts, clientHost := l.StartKnot(zone), l.AddHosts("m", 3), l.AddHost("desk")
	var peers, clients []string
	for i, h := range hosts {
		knot.SetRecords(hostName(i), "A", h.IP.String())
		peers, clients = append(peers, "0 0 2380 "+hostName(i)+"."), append(clients, "0 0 2379 "+hostName(i)+".")
	}
	knot.SetRecords("_etcd-server._tcp."+zone, "SRV", peers...)
	knot.SetRecords("_etcd-client._tcp."+zone, "SRV", clients...)
	_, followers := l.StartUnmanaged(hosts, lab.UnmanagedOptions{HostName: hostName}).WaitForRoles()
	managed := l.StartCluster(lab.ClusterOptions{DNS: knot.URL})
	worst := map[int]float64{} // by exit status
	timeCase := func(name string, wantStatus int, args ...string) {
		worst[wantStatus] = max(worst[wantStatus], recordRow("One run of doctor, seconds", name, func() float64 {
			return measure.TimeSeconds(func() { runDoctor(t, clientHost, wantStatus, args...) })
		}))
	}
	const unmanagedEndpoints = "--endpoints=srv://" + zone
	timeCase("Sound, unmanaged etcd", 0, unmanagedEndpoints)
	timeCase("Sound, Quorate's own with TLS", 0, "--pki", managed.PKI, "--endpoints=srv://"+managed.Naming.Domain)
	unblock := l.BlockTraffic([]*lab.Host{clientHost}, hosts, lab.PeerPort)
	timeCase("Sound, peer ports behind a firewall", 0, unmanagedEndpoints)
	measure.DoctorHealthy.RecordResult(worst[0], "three cases")
	unblock()
	followers[0].Host.Disconnect()
	timeCase("One member black-holed", 1, unmanagedEndpoints)
	followers[1].Host.Freeze()
	timeCase("And a second frozen", 1, unmanagedEndpoints)
	l.Partition([]*lab.Host{clientHost}, hosts)
	timeCase("All black-holed", 1, unmanagedEndpoints)
	knot.Host.Disconnect()
	timeCase("DNS black-holed", 1, unmanagedEndpoints)
	measure.DoctorBroken.RecordResult(worst[1], "four cases")
}

func measureHashing(t lab.TB) {
	l := lab.New(t)
	s, clientHost := l.StartUnmanaged(l.AddHosts("m", 3), lab.UnmanagedOptions{}), l.AddHost("desk")
	leader, _ := s.WaitForRoles()
	client, data := clientHost.NewEtcdClient(nil, leader.ClientURL), measure.Objects
	data.ValueBytes = 1 << 10
	measureStall := func(name string, during func()) {
		recordRow("Longest pause of a writer, ms", name, func() float64 {
			writer := clientHost.StartWriter(lab.WriterOptions{Endpoints: []string{leader.ClientURL}, Interval: time.Millisecond, Timeout: 10 * time.Second})
			defer writer.Stop()
			writer.WaitForWrites(20)
			start := time.Now()
			during()
			writer.WaitForWrites(1)
			return 1000 * writer.LongestGap(start).Seconds()
		})
	}
	newDoctorRun := func(args ...string) func() {
		return func() { runDoctor(t, clientHost, 0, append(args, "--endpoints", leader.ClientURL)...) }
	}
	data.Fill(t, client, "bulk/", 24)
	measureStall("24 MB, hashed in full", newDoctorRun())
	data.Fill(t, client, "bulk/", *large)
	measureStall(fmt.Sprintf("%d MB, no doctor", *large), func() { time.Sleep(200 * time.Millisecond) })
	measureStall(fmt.Sprintf("%d MB, default", *large), newDoctorRun())
	measureStall(fmt.Sprintf("%d MB, `--hash-limit` raised", *large), newDoctorRun("--hash-limit=8192", "--timeout=30s"))
}
