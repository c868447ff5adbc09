package agent_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/test/lab"
)

var (
	adminCalls = []string{
		"POST " + api.AdminRequestPath, "GET " + api.RecoveryCandidatesPath, "POST " + api.StagePath,
		"GET " + api.BackupsPath, "POST " + api.BackupsPath, "GET " + api.BackupsPath + "/a/b",
	}
	peerCalls = []string{"GET /members", "GET /members/hashkv", "GET /version", "GET /raft/probing", "POST /raft", "POST /raft/snapshot", "POST /leases"}
)

// fetchStatusCode sends call ("METHOD PATH") to addr and returns the HTTP status code, or zero if there was no
// response.
func fetchStatusCode(t *testing.T, client *http.Client, addr, call string) int {
	t.Helper()
	method, path, _ := strings.Cut(call, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, "https://"+addr+path, strings.NewReader(`{"kind":"pause","generation":1}`))
	lab.NoError(t, err)
	response, err := client.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

func TestCertificateGrantsOnlyItsRoleAccess(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{Size: 1})
	c.Start(c.Agents...)
	a, quorate := c.Agents[0], lab.BuildQuorate(t)
	agentPort, peerPort := a.Host.Addr(2382), a.Host.Addr(2380)
	c.Operator.MustRun(quorate, "cert", "app", "--pki", c.PKI)
	// The other cluster has the same domain, and the same address.
	other := c.Operator.Path("other")
	c.Operator.MustRun(quorate, "init", "--pki", other)
	otherMachine, err := pki.OpenMachine(other, c.Operator.Path("issued"), c.Naming, []netip.Addr{a.Host.IP}, 0)
	lab.NoError(t, err)
	peer, _ := filepath.Glob(filepath.Join(a.DataDir, "tls", "peer*.pem"))
	if len(peer) == 0 {
		t.Fatal("the agent has no peer certificate")
	}
	// Each client skips server verification, so that only the server's authorization is tested.
	newClient := func(cert, key string) *http.Client {
		config, err := pki.ClientFiles{Cert: cert, Key: key}.Load()
		lab.NoError(t, err)
		config.InsecureSkipVerify = true
		if certificates := config.Certificates; len(certificates) > 0 {
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificates[0], nil }
		}
		return c.Operator.NewHTTPClient(config)
	}
	newClientFromDir := func(dir, name string) *http.Client {
		return newClient(filepath.Join(dir, name+".crt"), filepath.Join(dir, name+".key"))
	}
	checkStatus := func(caller string, client *http.Client, status int, addr string, calls ...string) {
		t.Helper()
		for _, call := range calls {
			if got := fetchStatusCode(t, client, addr, call); got != status {
				t.Errorf("%s got %d from %s on %s, want %d", caller, got, call, addr, status)
			}
		}
	}

	for caller, client := range map[string]*http.Client{
		"no certificate": newClient("", ""), "a client": newClientFromDir(c.PKI, "app"), "another cluster's admin": newClientFromDir(other, "client"),
		"another cluster's agent": newClient(otherMachine.Files().PeerCert, otherMachine.Files().PeerKey),
	} {
		checkStatus(caller, client, 0, agentPort, append(adminCalls, "GET "+api.ReportPath, "GET /")...)
		checkStatus(caller, client, 0, peerPort, peerCalls...)
	}
	checkStatus("a client", newClientFromDir(c.PKI, "app"), http.StatusOK, a.Host.Addr(2379), "GET /version")
	checkStatus("an admin", newClientFromDir(c.PKI, "client"), http.StatusOK, agentPort, "GET "+api.ReportPath, "GET "+api.RecoveryCandidatesPath)
	checkStatus("an admin", newClientFromDir(c.PKI, "client"), 0, peerPort, peerCalls...)
	checkStatus("an agent", newClient(peer[0], peer[0]), http.StatusOK, peerPort, "GET /members")
	checkStatus("an agent", newClient(peer[0], peer[0]), http.StatusOK, agentPort, "GET "+api.ReportPath)
	checkStatus("an agent", newClient(peer[0], peer[0]), http.StatusForbidden, agentPort, adminCalls...)
	if c.WaitHealthy().Paused {
		t.Fatal("an unauthorized pause request was accepted")
	}
}

func TestSecretsAreNotExposedAndKeysArePrivate(t *testing.T) {
	const password, token = "pa55-of-the-user", "dop_v1_token-of-the-account"
	c, dnsServer := planLoopbackCluster(t, lab.ClusterOptions{Size: 1, Machines: 2})
	a, store := c.Agents[0], t.TempDir()
	identity, err := age.GenerateHybridIdentity()
	lab.NoError(t, err)
	identityFile := c.Operator.WriteFile("identity", identity.String())
	a.Argv = append(a.Argv, "--log-level", "debug", "--backup", "file://"+store, "--backup-recipients", identity.Recipient().String())
	c.Start(a)
	first := c.WaitForStatus("a backup", func(s admin.Status) bool { return s.Backups != nil && s.Backups.Last != nil })

	// outputs is everything that is visible to someone who cannot read files.
	outputs := map[string]string{}
	for _, args := range [][]string{
		{"backup", "verify", "latest", "--identity", identityFile},
		{"restore", "latest", "--force", "--yes", "--identity", identityFile},
		{"status", "-o", "json"},
	} {
		result := c.RunCLI(args...)
		lab.NoError(t, result.Err())
		outputs[args[0]] = result.String()
	}
	c.WaitForStatus("the restored cluster", func(s admin.Status) bool { return s.Healthy && s.ClusterID != first.ClusterID })
	result := c.RunCLI("doctor", "--user", "app:"+password, "-o", "json")
	outputs["doctor"] = result.Stdout + result.Stderr

	gateway := c.StartCLI("gateway", "--user", "app:"+password, "--log-level", "debug",
		"--listen", c.Operator.Addr(2379), "--metrics-listen", c.Operator.Addr(2381))
	lab.WaitUntil(t, "the gateway to be ready", func() error {
		if got := c.Operator.FetchURL(nil, "http://"+c.Operator.Addr(2381)+"/readyz"); got != "200 ok\n" {
			return errors.New(got)
		}
		return nil
	})

	// A provider that rejects the token.
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"id": "unauthorized", "message": "Unable to authenticate you"}`, http.StatusUnauthorized)
	}))
	defer provider.Close()
	unauthorized := c.Agents[1]
	unauthorized.Host.Env = []string{"DIGITALOCEAN_TOKEN=" + token, "DIGITALOCEAN_API_URL=" + provider.URL, "DIGITALOCEAN_METADATA_URL=" + provider.URL}
	result = unauthorized.Host.Run(append(replaceFlagValue(unauthorized.Argv, "--dns", "digitalocean://localhost"), "--log-level", "debug")...)
	lab.RequireFailure(t, result, "token")
	outputs["a refused agent"] = result.Stdout + result.Stderr

	for _, host := range []*lab.Host{a.Host, c.Operator} {
		metrics := c.Operator.FetchURL(nil, "http://"+host.Addr(2381)+"/metrics")
		lab.RequireContains(t, metrics, "# HELP quorate_")
		outputs["the metrics of "+host.Name] = metrics
	}
	for _, process := range []*lab.Process{a.Process, gateway} {
		outputs["the log of "+process.Name] = process.Output()
		for _, pid := range append(process.ChildPIDs(), process.PID) {
			line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			lab.NoError(t, err)
			outputs[fmt.Sprint("the command line of ", process.Name, " ", pid)] = string(line)
		}
	}
	outputs["the agent's report"] = c.Operator.FetchURL(pki.NewAgentClientConfig(c.TLS), "https://"+a.Host.Addr(2382)+api.ReportPath)
	lab.RequireContains(t, outputs["the agent's report"], `"disk"`)

	tsig, err := os.ReadFile(dnsServer.KeyFile)
	lab.NoError(t, err)
	secrets := []string{password, token, identity.String(), regexp.MustCompile(`secret "(.+?)"`).FindStringSubmatch(string(tsig))[1]}
	secrets = slices.Concat(secrets, collectPrivateKeyLines(t, c.PKI), collectPrivateKeyLines(t, a.DataDir))
	for source, text := range outputs {
		for _, secret := range secrets {
			if strings.Contains(text, secret) {
				t.Errorf("%s contains the secret %s", source, secret)
			}
		}
	}
	for path, text := range readFileTree(t, a.DataDir) {
		if strings.Contains(text, identity.String()) {
			t.Errorf("the agent kept the identity in %s", path)
		}
	}
}

// collectPrivateKeyLines returns the first two lines of each private key under dir, and requires that only its owner
// can read the key file.
func collectPrivateKeyLines(t *testing.T, dir string) (lines []string) {
	t.Helper()
	pattern := regexp.MustCompile(`PRIVATE KEY-----\n(.+)\n(.+)`)
	for path, text := range readFileTree(t, dir) {
		if key := pattern.FindStringSubmatch(text); key != nil {
			lines = append(lines, key[1], key[2])
			if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
				t.Errorf("%s is not private: %v, %v", path, info, err)
			}
		}
	}
	if len(lines) == 0 {
		t.Fatalf("there is no key in %s", dir)
	}
	return lines
}
