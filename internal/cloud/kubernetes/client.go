// Package kubernetes is the agent's Kubernetes client. An EtcdCluster's Pods are its machines, and a ConfigMap stores
// its records. The package uses HTTPS and JSON directly, to keep the client libraries out of the agent.
package kubernetes

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
)

// URLFormat is the syntax of --peers and --dns for an EtcdCluster.
const URLFormat = "kubernetes://NAMESPACE/NAME"

// serviceAccountDir is where Kubernetes mounts the service account's token and the API server's CA.
const serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// maxResponseBytes exceeds seven Pods of the largest size that the API server stores.
const maxResponseBytes = 16 << 20

// Cluster is an API server client for one EtcdCluster.
type Cluster struct {
	namespace, name   string
	server, tokenFile string
	http              *http.Client
}

// Open parses u, and reads the API server's address and the credentials from the current Pod.
func Open(u *url.URL) (*Cluster, error) {
	namespace, name := cluster.CanonicalName(u.Host), cluster.CanonicalName(strings.Trim(u.Path, "/"))
	if !cluster.IsHostName(namespace) || !cluster.IsHostName(name) || u.User != nil || u.RawQuery != "" {
		return nil, errors.New("write " + URLFormat + ", with the namespace and the name of an EtcdCluster")
	}
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, errors.New("kubernetes:// works only in a Pod, and KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set here")
	}
	return Connect(namespace, name, net.JoinHostPort(host, port), serviceAccountDir, new(net.Dialer).DialContext)
}

// Connect returns a client for the API server at server (host:port), using the files token and ca.crt in dir. It does
// not use the network.
func Connect(namespace, name, server, dir string, dial func(ctx context.Context, network, addr string) (net.Conn, error)) (*Cluster, error) {
	ca, err := os.ReadFile(filepath.Join(dir, "ca.crt"))
	if err != nil {
		return nil, fmt.Errorf("%w: the Pod must mount its service account's token", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("%s holds no certificate", filepath.Join(dir, "ca.crt"))
	}
	// Over HTTP/1.1 a request that times out closes its connection, so a connection to a dead API server is not reused.
	transport := &http.Transport{DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: roots}, IdleConnTimeout: time.Minute}
	return &Cluster{namespace, name, "https://" + server, filepath.Join(dir, "token"), &http.Client{Transport: transport}}, nil
}

// statusError is the API server's response to a request that it did not execute.
type statusError struct {
	code    int
	message string
}

func (r statusError) Error() string {
	return fmt.Sprintf("the API server answers %d: %.300s", r.code, r.message)
}

func hasStatusCode(err error, code int) bool {
	statusErr, ok := errors.AsType[statusError](err)
	return ok && statusErr.code == code
}

// markIfPermanent wraps err with sentinel if a retry cannot fix it. A rejected token is not permanent, because the
// token will be replaced.
func markIfPermanent(err, sentinel error) error {
	if hasStatusCode(err, http.StatusForbidden) || hasStatusCode(err, http.StatusUnprocessableEntity) {
		return fmt.Errorf("%w: %w", sentinel, err)
	}
	return err
}

func (c *Cluster) resourcePath(group, resource string) string {
	return group + "/namespaces/" + c.namespace + "/" + resource
}

func getObject[T any](ctx context.Context, c *Cluster, path string) (T, error) {
	var object T
	text, err := c.sendRequest(ctx, http.MethodGet, path, nil)
	if err == nil {
		err = json.Unmarshal(text, &object)
	}
	return object, err
}

// sendRequest sends one request and returns the response body. body is sent as a JSON merge patch.
func (c *Cluster) sendRequest(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	// The kubelet replaces the token before it expires.
	token, err := os.ReadFile(c.tokenFile)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, c.server+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{
		"Authorization": {"Bearer " + strings.TrimSpace(string(token))}, "User-Agent": {"quorate"},
		"Accept": {"application/json"}, "Content-Type": {"application/merge-patch+json"},
	}
	reply, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("the API server does not answer: %w", errors.Unwrap(err))
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(io.LimitReader(reply.Body, maxResponseBytes))
	if err != nil || reply.StatusCode == http.StatusOK {
		return text, err
	}
	status := struct{ Message string }{http.StatusText(reply.StatusCode)}
	_ = json.Unmarshal(text, &status) // a proxy's error page is not JSON, and then the status code is enough
	return nil, statusError{reply.StatusCode, status.Message}
}
