// Package api is the client of the agents' API, for agents and operators: JSON over HTTP, with mutual TLS.
package api

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// The paths and headers of the API.
const (
	ReportPath       = "/v1/report"
	AdminRequestPath = "/v1/order"

	// An agent that requests a report sends its own address and the digest of its own report, so that the receiver can
	// fetch that report at once. Reports are only pulled, never pushed, because only then is their age known.
	CallerHeader  = "Quorate-Caller"
	ClusterHeader = "Quorate-Cluster"
	DigestHeader  = "Quorate-News"
)

// MaxBody is far above the largest report, which is about 20 KiB.
const MaxBody = 256 << 10

// dialTimeout bounds the delay that a dead machine adds for a caller that must query every agent.
const dialTimeout = time.Second

// Client calls agents, and keeps a connection to each.
type Client struct {
	http   *http.Client
	scheme string
}

// NewClient returns a client that uses config, or plain HTTP if config is nil.
func NewClient(config *tls.Config) *Client {
	c := &Client{http: NewHTTPClient(config), scheme: "https"}
	if config == nil {
		c.scheme = "http"
	}
	return c
}

// NewHTTPClient returns a client that uses no proxy and follows no redirect.
func NewHTTPClient(config *tls.Config) *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			DialContext:     (&net.Dialer{Timeout: dialTimeout}).DialContext,
			TLSClientConfig: config, TLSHandshakeTimeout: 5 * time.Second,
			IdleConnTimeout: 20 * time.Second, DisableCompression: true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Close ends the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// FetchReport returns the report of the agent at addr (host:port), and the value of its DigestHeader.
func (c *Client) FetchReport(ctx context.Context, addr string, header http.Header) (*cluster.Report, string, error) {
	body, replyHeader, err := c.call(ctx, http.MethodGet, addr, ReportPath, header, nil)
	if err != nil {
		return nil, "", err
	}
	var report cluster.Report
	if json.Unmarshal(body, &report) != nil || !report.Machine.Agent.IsValid() || report.State.Validate() != nil {
		return nil, "", errNoAgent
	}
	return &report, replyHeader.Get(DigestHeader), nil
}

// SendRequest sends an operator's command to the agent at addr, and returns once the agent has accepted it.
func (c *Client) SendRequest(ctx context.Context, addr string, adminRequest cluster.AdminRequest) error {
	body, err := json.Marshal(adminRequest)
	if err == nil {
		_, _, err = c.call(ctx, http.MethodPost, addr, AdminRequestPath, http.Header{"Content-Type": {"application/json"}}, bytes.NewReader(body))
	}
	return err
}

func (c *Client) call(ctx context.Context, method, addr, path string, header http.Header, body io.Reader) ([]byte, http.Header, error) {
	reply, err := c.send(ctx, method, addr, path, header, body)
	if err != nil {
		return nil, nil, err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(io.LimitReader(reply.Body, MaxBody))
	if err != nil {
		return nil, nil, classifyError(err)
	}
	return text, reply.Header, nil
}

// send sends one request, and converts any status other than 200 to an error.
func (c *Client) send(ctx context.Context, method, addr, path string, header http.Header, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.scheme+"://"+addr+path, body)
	if err != nil {
		return nil, err
	}
	if header != nil {
		request.Header = header
	}
	reply, err := c.http.Do(request)
	if err != nil {
		return nil, classifyError(err)
	}
	if reply.StatusCode == http.StatusOK {
		return reply, nil
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(io.LimitReader(reply.Body, MaxBody))
	switch {
	case err != nil:
		return nil, classifyError(err)
	case reply.StatusCode == http.StatusNotFound:
		return nil, errNoAgent
	case bytes.HasPrefix(text, []byte("Client sent an HTTP request to an HTTPS server")):
		return nil, mismatchError("it uses TLS, and this side has --insecure")
	}
	return nil, parseRejection(reply.Header, text)
}
