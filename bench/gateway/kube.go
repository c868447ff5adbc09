//go:build lab

package main

import (
	"slices"
	"syscall"
	"time"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

// measureKubeRecovery freezes a follower of a managed cluster that a real API server uses, with mutual TLS.
func measureKubeRecovery(t lab.TB) {
	l := lab.New(t)
	c := l.StartCluster(lab.ClusterOptions{DNS: l.StartKnot("example.test").URL})
	node := gatewayenv.StartKube(t, l.AddHost("node"), c)
	load := node.StartLoad(20 * time.Millisecond)
	var faultTimes []time.Time
	for range *rounds {
		_, followers := c.WaitForRoles()
		// Clients do not return to a member that was disconnected, so freeze the follower with the most connections.
		faultyMember := slices.MaxFunc(followers, func(a, b *lab.Agent) int {
			return node.Gateway.ReadMetric("member_connections", gatewayenv.AddressLabel(a.Host)) - node.Gateway.ReadMetric("member_connections", gatewayenv.AddressLabel(b.Host))
		})
		time.Sleep(2 * time.Second)
		t.Logf("freezing a member with %d connections", node.Gateway.ReadMetric("member_connections", gatewayenv.AddressLabel(faultyMember.Host)))
		faultyMember.Process.SignalChildren(syscall.SIGSTOP)
		faultTimes = append(faultTimes, time.Now())
		time.Sleep(observationWindow)
		faultyMember.Process.SignalChildren(syscall.SIGCONT)
		node.Gateway.WaitForState("serving", faultyMember.Host)
	}
	requests := load.StopAndVerify()
	var recoveries []float64
	for _, faultTime := range faultTimes {
		recoveries = append(recoveries, computeRecoveryTime(requests, faultTime).Seconds())
	}
	measure.KubeRecovery.RecordResult(slices.Max(recoveries), "the last failed or slow request ended after %.2f s", recoveries)
}

// computeRecoveryTime returns the time from faultTime until the last failed or slow request ended.
func computeRecoveryTime(requests []gatewayenv.Request, faultTime time.Time) time.Duration {
	const slowThreshold = 100 * time.Millisecond
	var last time.Duration
	for _, r := range requests {
		if r.Start.Before(faultTime.Add(observationWindow)) && (r.Err != nil || r.End.Sub(r.Start) > slowThreshold) {
			last = max(last, r.End.Sub(faultTime))
		}
	}
	return last
}
