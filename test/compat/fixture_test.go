package compat_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/test/lab"
)

const (
	clusterDomain = "etcd.localhost"

	clientPort  = 2379
	metricsPort = 2381
	agentPort   = 2382

	// commandRetryDelay limits the rate of polls that start a process.
	commandRetryDelay = 150 * time.Millisecond
)

// fixture is a loopback cluster that uses the stored PKI directory. It is controlled only through the binary and HTTP.
type fixture struct {
	client     *lab.Host
	agents     []*lab.Host
	size       int
	pkiDir     string
	tlsConfig  *tls.Config
	dnsAddress string
	dnsURL     string
}

// newFixture allocates hostCount hosts for a cluster of size voters, and starts no agent.
func newFixture(t *testing.T, size, hostCount int) *fixture {
	t.Helper()
	network := lab.NewLoopback(t)
	f := &fixture{client: network.AddHost("client"), agents: network.AddHosts("agent", hostCount), size: size}
	f.dnsAddress, f.dnsURL = startDNSServer(t)
	f.pkiDir = f.client.Path("pki")
	copyDir(t, goldenPath("stored/pki"), f.pkiDir)

	certificate := loadKeyPair(t, f.pkiDir, "client")
	f.tlsConfig = &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	f.tlsConfig.RootCAs.AddCert(loadKeyPair(t, f.pkiDir, "ca").Leaf)
	return f
}

func loadKeyPair(t *testing.T, pkiDir, name string) tls.Certificate {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(filepath.Join(pkiDir, name+".crt"), filepath.Join(pkiDir, name+".key"))
	lab.NoError(t, err)
	return pair
}

func runQuorate(t *testing.T, host *lab.Host, arguments ...string) lab.Result {
	t.Helper()
	return host.Run(append([]string{buildQuorate(t)}, arguments...)...)
}

// requireSuccess returns the standard output of a command that exited with status 0.
func requireSuccess(t *testing.T, result lab.Result) []byte {
	t.Helper()
	lab.NoError(t, result.Err())
	return []byte(result.Stdout)
}

func (f *fixture) startAgent(t *testing.T, host *lab.Host, extraFlags ...string) {
	t.Helper()
	var peers []string
	for _, peer := range f.agents {
		peers = append(peers, peer.IP.String())
	}
	host.Start("agent", append([]string{
		buildQuorate(t), "agent", "--domain", clusterDomain, "--size", strconv.Itoa(f.size), "--data-dir", host.Path("data"),
		"--pki", f.pkiDir, "--address", host.IP.String(), "--peers", strings.Join(peers, ","), "--dns", f.dnsURL,
	}, extraFlags...)...)
}

// startCluster starts every agent with a shared backup store. It waits until the cluster is healthy and has a backup.
func (f *fixture) startCluster(t *testing.T, extraFlags ...string) {
	t.Helper()
	writeFile(t, filepath.Join(f.backupDir(), ".keep"), nil)
	for _, host := range f.agents {
		f.startAgent(t, host, append([]string{"--backup", "file://" + f.backupDir()}, extraFlags...)...)
	}
	f.retryCommand(t, "status")
	f.retryCommand(t, "backup", "now")
}

func (f *fixture) backupDir() string { return f.client.Path("backups") }

func (f *fixture) endpoints() []string {
	var urls []string
	for _, host := range f.agents {
		urls = append(urls, "https://"+host.Addr(clientPort))
	}
	return urls
}

func (f *fixture) connectionFlags() []string {
	return []string{"--endpoints", strings.Join(f.endpoints(), ","), "--pki", f.pkiDir}
}

// runCommand runs quorate with the cluster's connection flags.
func (f *fixture) runCommand(t *testing.T, arguments ...string) lab.Result {
	t.Helper()
	return runQuorate(t, f.client, slices.Concat(arguments, f.connectionFlags())...)
}

// retryCommand repeats runCommand until it succeeds, and returns the standard output.
func (f *fixture) retryCommand(t *testing.T, arguments ...string) []byte {
	t.Helper()
	var result lab.Result
	waitUntil(t, "quorate "+strings.Join(arguments, " ")+" to succeed", func() error {
		if result = f.runCommand(t, arguments...); result.Code != 0 {
			time.Sleep(commandRetryDelay)
		}
		return result.Err()
	})
	return []byte(result.Stdout)
}

// sendRequest returns the response body, or an error unless the status is 200.
func (f *fixture) sendRequest(t *testing.T, method, url, body string) ([]byte, error) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	lab.NoError(t, err)
	response, err := f.client.NewHTTPClient(f.tlsConfig).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s returned status %d: %s", method, url, response.StatusCode, content)
	}
	return content, err
}

// retryGet repeats a GET of url until it succeeds, and returns the response body.
func (f *fixture) retryGet(t *testing.T, url string) []byte {
	t.Helper()
	var content []byte
	waitUntil(t, "GET "+url+" to succeed", func() (err error) {
		content, err = f.sendRequest(t, http.MethodGet, url, "")
		return err
	})
	return content
}

func formatAgentURL(host *lab.Host, path string) string {
	return "https://" + host.Addr(agentPort) + path
}

// waitForLeader returns the leader's host, once the cluster is healthy.
func (f *fixture) waitForLeader(t *testing.T) *lab.Host {
	t.Helper()
	var leader *lab.Host
	waitUntil(t, "status to list a leader", func() error {
		status := f.retryCommand(t, "status", "-o", "json")
		members, _ := lookupJSON(decodeJSON(t, status), "members").([]any)
		for _, member := range members {
			for _, host := range f.agents {
				if lookupJSON(member, "role") == "leader" && lookupJSON(member, "machine") == host.IP.String() {
					leader = host
					return nil
				}
			}
		}
		return fmt.Errorf("no member has the role leader: %s", status)
	})
	return leader
}

// documentationPrefix replaces the fixture's random loopback prefix in golden files.
const documentationPrefix = "192.0.2."

// addressPrefix returns the first three octets of the fixture's addresses, with the final dot.
func (f *fixture) addressPrefix() string {
	address := f.client.IP.String()
	return address[:strings.LastIndex(address, ".")+1]
}
