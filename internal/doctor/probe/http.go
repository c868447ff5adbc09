package probe

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/doctor"
)

// maxReply limits the total bytes read from one HTTP connection. It is many times the size of etcd's most detailed
// metrics.
const maxReply = 8 << 20

// httpConn sends requests over one connection, so that behind a load balancer they all reach the same member.
type httpConn struct {
	conn   net.Conn
	reader *bufio.Reader
	url    doctor.URL
}

func newHTTPConn(conn net.Conn, u doctor.URL) httpConn {
	return httpConn{conn, bufio.NewReader(io.LimitReader(conn, maxReply)), u}
}

type httpResponse struct {
	status int
	header http.Header
	body   []byte
}

func (w httpConn) get(ctx context.Context, path string) (httpResponse, error) {
	defer context.AfterFunc(ctx, func() { _ = w.conn.SetDeadline(time.Now()) })()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, w.url.String()+path, nil)
	if err != nil {
		return httpResponse{}, err
	}
	if err := request.Write(w.conn); err != nil {
		return httpResponse{}, err
	}
	response, err := http.ReadResponse(w.reader, request)
	if err != nil {
		return httpResponse{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return httpResponse{response.StatusCode, response.Header, body}, err
}

// fetchPage returns the body at path, fetched over a new connection, or nil on error.
func (p prober) fetchPage(ctx context.Context, path string) []byte {
	conn, _, err := p.connect(ctx, "http/1.1")
	if err != nil {
		return nil
	}
	defer conn.Close()
	reply, err := newHTTPConn(conn, p.port.URL).get(ctx, path)
	if err != nil {
		return nil
	}
	return reply.body
}

func (p prober) readMembers(reply httpResponse) bool {
	var listed []struct {
		ID                   uint64
		Name                 string
		PeerURLs, ClientURLs []string
		IsLearner            bool
	}
	if len(reply.body) > maxListSize || json.Unmarshal(reply.body, &listed) != nil || len(listed) > maxMembers ||
		p.port.ClusterID.UnmarshalText([]byte(reply.header.Get("X-Etcd-Cluster-ID"))) != nil {
		return false
	}
	p.port.Outcome, p.port.Role = doctor.Answered, doctor.RolePeer
	for _, m := range listed {
		p.port.Members = append(p.port.Members, doctor.Member{
			ID: cluster.ID(m.ID), Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, IsLearner: m.IsLearner,
		})
	}
	return true
}

func (p prober) readVersion(ctx context.Context, client httpConn) {
	var versions struct {
		Server  string `json:"etcdserver"`
		Cluster string `json:"etcdcluster"`
	}
	if reply, err := client.get(ctx, "/version"); err == nil && json.Unmarshal(reply.body, &versions) == nil && versions.Server != "" {
		p.port.Version, p.port.ClusterVersion = versions.Server, versions.Cluster
	}
}

func (w httpConn) fetchMetrics(ctx context.Context) *doctor.Metrics {
	reply, err := w.get(ctx, "/metrics")
	if err != nil {
		return nil
	}
	return parseMetrics(reply.body)
}

func (p prober) readHealth(ctx context.Context, client httpConn) {
	if p.port.Metrics == nil || p.port.Status != nil {
		return
	}
	// Without Status, only the health check reports an alarm.
	if reply, err := client.get(ctx, "/health?serializable=true"); err == nil {
		p.port.Alarms = parseAlarms(strings.Split(string(reply.body), "\n"))
	}
}
