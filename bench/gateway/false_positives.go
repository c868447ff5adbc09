//go:build lab

package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"regexp"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

var lateProbePattern = regexp.MustCompile(`missed=(\S+) patience=(\S+)`)

// recordFalseDisconnects requires g to log at debug level.
func recordFalseDisconnects(target measure.Target, conditions string, g *gatewayenv.Gateway, done, failed int64) {
	maxRatio, summary := 0.0, "no member was ever late"
	for _, match := range lateProbePattern.FindAllStringSubmatch(g.Output(), -1) {
		missed, _ := time.ParseDuration(match[1])
		timeout, _ := time.ParseDuration(match[2])
		if ratio := float64(missed) / float64(timeout); ratio > maxRatio {
			maxRatio, summary = ratio, fmt.Sprintf("the longest probe delay was %v, with a timeout of %v", missed, timeout)
		}
	}
	fmt.Println(summary)
	target.RecordResult(float64(g.ReadMetric("cuts_total")), "%s; %d of %d requests failed", conditions, failed, done+failed)
}

// measureSaturation starts from an idle cluster, because false positives are most likely in the first seconds of
// overload.
func measureSaturation(t lab.TB) {
	s := newFixture(t)
	g := s.startGateway(s.memberAddrs(), "--log-level=debug")
	clients := s.connectClients(6, g.Addr)
	fastCheckProxy := s.startHAProxy(s.nextAddr(), "100ms")
	runLoad(clients, 1, 2*time.Second, newGetRequest("key"))
	for range 4 {
		s.app.Start("busy", "sh", "-c", "while :; do :; done")
	}
	done, failed := runLoad(clients, 256, *saturation, newPutRequest(4<<10))
	conditions := fmt.Sprintf("%v, in which HAProxy at 100 ms made %d", *saturation, strings.Count(fastCheckProxy.Output(), "is DOWN"))
	recordFalseDisconnects(measure.SaturationCuts, conditions, g, done, failed)
}

func measureLargeReplies(t lab.TB) {
	const mebibytes = 256
	s := newFixture(t)
	direct := s.connectClients(1, s.memberAddrs()...)[0]
	for i := range mebibytes {
		_, err := direct.Put(context.Background(), fmt.Sprint("large/", i), strings.Repeat("v", 1<<20))
		lab.RequireSuccess(t, "storing a value", err)
	}
	g := s.startGateway(s.memberAddrs(), "--log-level=debug")
	done, failed := runLoad(s.connectClients(3, g.Addr), 1, 10*time.Second, func(ctx context.Context, client *clientv3.Client, _ int) error {
		_, err := client.Get(ctx, "large/", clientv3.WithPrefix())
		return err
	})
	recordFalseDisconnects(measure.LargeReplyCuts, fmt.Sprint(mebibytes, " MiB each"), g, done, failed)
}

func measureSlowLink(t lab.TB) {
	s := newFixture(t)
	var slow []string
	for _, h := range s.hosts {
		slow = append(slow, startDelayProxy(h))
	}
	g := s.startGateway(slow, "--log-level=debug")
	p := &putGenerator{clients: s.connectClients(3, g.Addr)}
	const duration = 20 * time.Second
	p.start()
	time.Sleep(duration)
	recordFalseDisconnects(measure.DelayCuts, fmt.Sprint("20 ± 15 ms each way, for ", duration), g, p.done.Load(), p.failed.Load())

	_, followers := s.unmanaged.WaitForRoles()
	followers[0].Process.Freeze()
	faultTime := time.Now()
	time.Sleep(observationWindow)
	p.stop()
	measure.Table{Title: "Behind the slow link, seconds to the last failed put", Ceiling: observationWindow.Seconds()}.Record("Follower frozen", quorate, p.awaitOutageSeconds(faultTime))
}

// startDelayProxy listens on a second port of h, and forwards traffic to the member with a delay. Unlike netem, it
// works on any kernel.
func startDelayProxy(h *lab.Host) string {
	listener := h.Listen(0)
	go func() {
		for {
			downstream, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := h.Dial(context.Background(), "tcp", h.Addr(lab.ClientPort))
			if err != nil {
				_ = downstream.Close()
				continue
			}
			go copyWithDelay(downstream, upstream)
			go copyWithDelay(upstream, downstream)
		}
	}()
	return listener.Addr().String()
}

func copyWithDelay(to net.Conn, from io.Reader) {
	type packet struct {
		deliverAt time.Time
		data      []byte
	}
	queue := make(chan packet, 1024)
	defer close(queue)
	go func() {
		defer to.Close()
		for p := range queue {
			time.Sleep(time.Until(p.deliverAt))
			_, _ = to.Write(p.data) // The copy in the other direction detects a broken connection.
		}
	}()
	for {
		data := make([]byte, 4<<10)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		queue <- packet{time.Now().Add(5*time.Millisecond + rand.N(30*time.Millisecond)), data[:n]}
	}
}
