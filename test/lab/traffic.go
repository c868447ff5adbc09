package lab

import (
	"crypto/tls"
	"regexp"
	"strings"
	"time"
)

// trafficWriterCount is enough for each of three members to have a client.
const trafficWriterCount = 4

var gatewayAddrPattern = regexp.MustCompile(`listening.*?(127\.0\.0\.1:\d+)`)

// Traffic is a continuous write load through a gateway, for planned operations that should not affect clients.
type Traffic struct {
	Gateway *Process
	// Endpoint is the gateway's URL, for other clients on its host.
	Endpoint string

	t       TB
	writers []*Writer
}

// StartTraffic writes from the operator's host, through a gateway in front of every machine.
func (c *Cluster) StartTraffic() *Traffic {
	c.t.Helper()
	return c.Operator.StartTraffic(c.TLS, append(c.securityFlags(), "--endpoints", strings.Join(c.Endpoints(), ","))...)
}

// StartTraffic runs a gateway with gatewayFlags, and clients with config, which may be nil. The members' certificates
// must cover 127.0.0.1. It returns once every client has written.
func (h *Host) StartTraffic(config *tls.Config, gatewayFlags ...string) *Traffic {
	t := h.lab.t
	t.Helper()
	// On an overloaded machine, a healthy member can be unresponsive for longer than the default --cut-after.
	gateway := h.Start("gateway", append([]string{BuildQuorate(t), "gateway", "--listen", "127.0.0.1:0", "--cut-after", "3s"}, gatewayFlags...)...)
	gateway.WaitForOutput("listening")
	scheme := "https://"
	if config == nil {
		scheme = "http://"
	}
	traffic := &Traffic{t: t, Gateway: gateway, Endpoint: scheme + gatewayAddrPattern.FindStringSubmatch(gateway.Output())[1]}
	for range trafficWriterCount {
		traffic.writers = append(traffic.writers, h.StartWriter(WriterOptions{
			Endpoints: []string{traffic.Endpoint}, TLS: config, Timeout: 30 * time.Second, Interval: 25 * time.Millisecond,
		}))
	}
	traffic.WaitForWrites(3)
	return traffic
}

// WaitForWrites returns when each client has had n more writes acknowledged.
func (tr *Traffic) WaitForWrites(n int) {
	tr.t.Helper()
	for _, w := range tr.writers {
		w.WaitForWrites(n)
	}
}

// Verify stops the clients. It fails the test if an acknowledged write is lost, or if a write
// failed while the leader stayed the same: only a change of leader may drop those in flight.
func (tr *Traffic) Verify() {
	tr.t.Helper()
	tr.WaitForWrites(3)
	var acknowledged, failed int
	for _, w := range tr.writers {
		w.Verify()
		acknowledged, failed = acknowledged+len(w.Acknowledged()), failed+len(w.Failed())
		if unexpected := findFailuresWithinTerm(w.filterWrites(func(Write) bool { return true })); len(unexpected) > 0 {
			first := unexpected[0]
			tr.t.Errorf("%d writes of one client failed with no change of leader; the first began at %s: %v", len(unexpected), first.Start.Format(time.StampMilli), first.Err)
		}
	}
	tr.t.Logf("through the gateway, %d writes were acknowledged and %d failed", acknowledged, failed)
}

// findFailuresWithinTerm returns one client's failed writes, except those between two acknowledged writes of different
// Raft terms.
func findFailuresWithinTerm(writes []Write) []Write {
	var unexpected, pending []Write
	var term uint64
	for _, write := range writes {
		if write.Err != nil {
			pending = append(pending, write)
			continue
		}
		if write.Term == term {
			unexpected = append(unexpected, pending...)
		}
		term, pending = write.Term, nil
	}
	return append(unexpected, pending...)
}

// Close stops the clients and the gateway before the test ends.
func (tr *Traffic) Close() {
	for _, w := range tr.writers {
		w.Close()
	}
	tr.Gateway.Kill()
}
