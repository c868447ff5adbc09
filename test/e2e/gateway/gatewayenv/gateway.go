// Package gatewayenv runs the gateway and its clients in a lab, for tests and benchmarks.
package gatewayenv

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/test/lab"
)

// Gateway is a running `quorate gateway`.
type Gateway struct {
	*lab.Process
	Host *lab.Host
	// Addr is where clients on Host connect.
	Addr string

	t           lab.TB
	metricsAddr string
}

// StartGateway starts a gateway on addr, with metrics on the next port, and waits until it is listening.
func StartGateway(t lab.TB, h *lab.Host, addr string, flags ...string) *Gateway {
	t.Helper()
	host, portText, _ := strings.CutLast(addr, ":")
	port, err := strconv.Atoi(portText)
	lab.RequireSuccess(t, "the gateway's port", err)
	metricsAddr := host + ":" + strconv.Itoa(port+1)
	argv := append([]string{lab.BuildQuorate(t), "gateway", "--listen=" + addr, "--metrics-listen=" + metricsAddr}, flags...)
	return WrapProcess(t, h, h.Start("gateway", argv...), addr, metricsAddr)
}

// WrapProcess waits until an already started gateway process is listening, and returns it as a Gateway.
func WrapProcess(t lab.TB, h *lab.Host, process *lab.Process, addr, metricsAddr string) *Gateway {
	t.Helper()
	process.WaitForOutput("listening")
	return &Gateway{Process: process, Host: h, Addr: addr, t: t, metricsAddr: metricsAddr}
}

// FetchPath sends a GET request for path to the metrics port.
func (g *Gateway) FetchPath(path string) (status int, body string) {
	g.t.Helper()
	client := g.Host.NewHTTPClient(nil)
	client.Timeout = lab.WaitTimeout
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, "http://"+g.metricsAddr+path, nil)
	lab.RequireSuccess(g.t, path, err)
	response, err := client.Do(request)
	lab.RequireSuccess(g.t, path, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	lab.RequireSuccess(g.t, path, err)
	return response.StatusCode, string(text)
}

// ReadMetric returns the sum of the series of quorate_gateway_NAME whose labels contain every string in labels.
func (g *Gateway) ReadMetric(name string, labels ...string) int {
	g.t.Helper()
	_, body := g.FetchPath("/metrics")
	sum := 0.0
series:
	for line := range strings.Lines(body) {
		series, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if metricName, _, _ := strings.Cut(series, "{"); metricName != "quorate_gateway_"+name {
			continue
		}
		for _, label := range labels {
			if !strings.Contains(series, label) {
				continue series
			}
		}
		number, err := strconv.ParseFloat(value, 64)
		lab.RequireSuccess(g.t, line, err)
		sum += number
	}
	return int(sum)
}

// WaitForMetric waits until ReadMetric returns want.
func (g *Gateway) WaitForMetric(want int, name string, labels ...string) {
	g.t.Helper()
	lab.WaitUntil(g.t, fmt.Sprint(name, labels, " to be ", want), func() error {
		if got := g.ReadMetric(name, labels...); got != want {
			return fmt.Errorf("the value is %d", got)
		}
		return nil
	})
}

// AddressLabel returns the metric label of the member on h.
func AddressLabel(h *lab.Host) string { return `address="` + h.Addr(lab.ClientPort) + `"` }

// WaitForState waits until the member on each of hosts is in state.
func (g *Gateway) WaitForState(state string, hosts ...*lab.Host) {
	g.t.Helper()
	for _, h := range hosts {
		g.WaitForMetric(1, "member_state", AddressLabel(h), `state="`+state+`"`)
	}
}

// ConnectClient returns a client with one established connection through the gateway. tlsConfig may be nil.
func (g *Gateway) ConnectClient(tlsConfig *tls.Config) *clientv3.Client {
	g.t.Helper()
	return Connect(g.t, g.Host, tlsConfig, g.Addr)
}

// Connect returns a client that has completed a read. It uses gRPC's default backoff and kube-apiserver's keepalive
// settings.
func Connect(t lab.TB, h *lab.Host, tlsConfig *tls.Config, endpoints ...string) *clientv3.Client {
	t.Helper()
	config := h.ClientConfig(tlsConfig, endpoints...)
	config.DialKeepAliveTime, config.DialKeepAliveTimeout = 30*time.Second, 10*time.Second
	client, err := clientv3.New(config)
	lab.RequireSuccess(t, "creating a client", err)
	t.Cleanup(func() { _ = client.Close() })
	ReadIDs(t, client)
	return client
}

// ReadIDs performs a linearizable read, and returns the cluster ID and member ID in the response.
func ReadIDs(t lab.TB, client *clientv3.Client) (clusterID, memberID uint64) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), lab.WaitTimeout)
	defer cancel()
	response, err := client.Get(ctx, "reach")
	for err != nil && !errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
		response, err = client.Get(ctx, "reach")
	}
	lab.RequireSuccess(t, "linearizable read", err)
	return response.Header.ClusterId, response.Header.MemberId
}
