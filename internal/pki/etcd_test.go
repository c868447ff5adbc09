package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
)

func startEtcd(t *testing.T, files Files) *embed.Etcd {
	t.Helper()
	anyPort := []url.URL{{Scheme: "https", Host: "127.0.0.1:0"}}
	config := embed.NewConfig()
	config.Dir = t.TempDir()
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	config.EnableGRPCGateway = true
	config.ListenPeerUrls, config.AdvertisePeerUrls = anyPort, anyPort
	// The JSON gateway dials the configured address, so the port must not be 0.
	config.ListenClientUrls = []url.URL{{Scheme: "https", Host: findFreeAddress(t)}}
	config.AdvertiseClientUrls = config.ListenClientUrls
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	config.ClientTLSInfo = transport.TLSInfo{TrustedCAFile: files.CA, CertFile: files.ServerCert, KeyFile: files.ServerKey, ClientCertAuth: true}
	config.PeerTLSInfo = transport.TLSInfo{
		TrustedCAFile: files.PeerCA, CertFile: files.PeerCert, KeyFile: files.PeerKey, ClientCertAuth: true, SkipClientSANVerify: true,
	}
	etcd, err := embed.StartEtcd(config)
	requireNoError(t, err)
	t.Cleanup(etcd.Close)
	<-etcd.Server.ReadyNotify()
	return etcd
}

// findFreeAddress returns a free port on a dedicated loopback address, where no other process will bind it before etcd
// does.
func findFreeAddress(t *testing.T) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.80.75.73:0")
	if err != nil { // Some systems have only one loopback address.
		listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	}
	requireNoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// sendRequest sends one request on a new connection, and returns the server's certificate if the status is 200.
func sendRequest(config *tls.Config, method, url, body string) (*x509.Certificate, error) {
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	resp, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if text, err := io.ReadAll(resp.Body); err != nil || resp.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("%s: %s", resp.Status, text), err)
	}
	return resp.TLS.PeerCertificates[0], nil
}

func TestMachineFilesWorkWithEtcd(t *testing.T) {
	f := newTestPKIDir(t)
	m := openTestMachine(t, f)
	etcd := startEtcd(t, m.Files())
	putURL := "https://" + etcd.Clients[0].Addr().String() + "/v3/kv/put"
	membersURL := "https://" + etcd.Peers[0].Addr().String() + "/members"

	// This uses the JSON gateway, which authenticates with the server certificate.
	before, err := sendRequest(m.EtcdClientConfig(), http.MethodPost, putURL, `{"key": "YQ=="}`)
	requireNoError(t, err)
	_, err = sendRequest(m.PeerClientConfig(), http.MethodGet, membersURL, "")
	requireNoError(t, err)

	adminAsPeer := m.PeerClientConfig()
	adminAsPeer.GetClientCertificate = m.EtcdClientConfig().GetClientCertificate
	if _, err := sendRequest(adminAsPeer, http.MethodGet, membersURL, ""); err == nil {
		t.Error("the peer port accepted a client certificate")
	}

	m.addrs = nil
	requireRenewed(t, m, time.Now(), true)
	after, err := sendRequest(m.EtcdClientConfig(), http.MethodPost, putURL, `{"key": "YQ=="}`)
	requireNoError(t, err)
	if after.Equal(before) {
		t.Error("etcd still serves the old certificate")
	}
}
