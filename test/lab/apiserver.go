package lab

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/quorate-io/quorate/internal/pki"
)

const (
	// AdminToken is a bearer token with full access to an APIServer.
	AdminToken = "lab"
	// ServiceRange is the CIDR range of an APIServer's cluster IPs.
	ServiceRange = "198.51.100.0/24"
)

// APIServer is a running kube-apiserver.
type APIServer struct {
	*Process
	// Addr is its address and port.
	Addr string
	// CAFile verifies the server's certificate. AccountKeyFile signs service account tokens.
	CAFile, AccountKeyFile string

	client *http.Client
}

// StartAPIServer starts kube-apiserver and waits until it is ready. flags must include its etcd endpoints.
func (h *Host) StartAPIServer(flags ...string) *APIServer {
	t := h.lab.t
	t.Helper()
	s := &APIServer{Addr: h.Addr(6443), CAFile: h.Path("certs/apiserver.crt"), AccountKeyFile: h.WriteFile("account.key", generateKeyPEM(t))}
	s.Process = h.Start("kube-apiserver", append([]string{
		CondaBinaryPath(t, "kube-apiserver", "kube-apiserver"), "--cert-dir=" + h.Path("certs"), "--advertise-address=" + h.IP.String(),
		"--service-account-key-file=" + s.AccountKeyFile, "--service-account-signing-key-file=" + s.AccountKeyFile,
		"--service-account-issuer=https://kubernetes.default.svc", "--service-cluster-ip-range=" + ServiceRange,
		"--token-auth-file=" + h.WriteFile("tokens.csv", AdminToken+",admin,1,system:masters\n"),
	}, flags...)...)
	s.waitUntil("be ready", func() error {
		config, err := pki.ClientFiles{CA: s.CAFile}.Load()
		if err != nil {
			return err
		}
		s.client = &http.Client{Transport: &http.Transport{DialContext: h.Dial, TLSClientConfig: config, ForceAttemptHTTP2: true}}
		if err := s.SendRequest(context.Background(), http.MethodGet, "/readyz", ""); err != nil {
			return err
		}
		return s.SendRequest(context.Background(), http.MethodGet, "/api/v1/namespaces/default", "")
	})
	return s
}

func generateKeyPEM(t TB) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	mustSucceed(t, "generating a key", err)
	der, err := x509.MarshalECPrivateKey(key)
	mustSucceed(t, "encoding a key", err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))
}

// SendRequest sends a request with a YAML body and discards the response. It returns an error for a status of 300 or
// above.
func (s *APIServer) SendRequest(ctx context.Context, method, path, body string) error {
	reply, err := s.OpenResponse(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer reply.Close()
	_, err = io.Copy(io.Discard, reply)
	return err
}

// OpenResponse is like SendRequest, but returns the response body for the caller to read and close.
func (s *APIServer) OpenResponse(ctx context.Context, method, path, body string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+s.Addr+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + AdminToken}, "Content-Type": {"application/yaml"}}
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body) // The status code is sufficient if the body cannot be read.
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	}
	return response.Body, nil
}
