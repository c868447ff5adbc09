package agent_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

func readFileTree(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			text, _ := os.ReadFile(path)
			files[path] = string(text)
		}
		return nil
	})
	return files
}

// requireStartFailure runs the agent with flags. It requires exit status code, a one-line error that contains want, and
// an unchanged data directory.
func requireStartFailure(t *testing.T, a *lab.Agent, code int, want string, flags ...string) {
	t.Helper()
	before := readFileTree(t, a.DataDir)
	result := a.Host.Run(slices.Concat(a.Argv, flags)...)
	lab.RequireExitCode(t, result, code, want)
	if strings.Count(result.Stderr, "\n") != 1 || !maps.Equal(before, readFileTree(t, a.DataDir)) {
		t.Fatalf("want one line and no change, got %s", result)
	}
}

func TestAgentRejectsInvalidFlagsWithoutChanges(t *testing.T) {
	c, dnsServer := planLoopbackCluster(t, lab.ClusterOptions{})
	a := c.Agents[0]
	for want, flags := range map[string][]string{
		"choose 3 or 5":                         {"--size", "4"},
		"choose 1, 3, 5 or 7":                   {"--size", "9"},
		"is not a DNS name":                     {"--domain", "etcd_example"},
		"is not a machine":                      {"--peers", "https://a.localhost"},
		"cannot stand in a DNS record":          {"--address", "::"},
		"four different ports":                  {"--peer-port", "2379"},
		"which is a port of etcd":               {"--peers", a.Host.Addr(2380)},
		"put commas between":                    {"stray"},
		"give at least 2s":                      {"--replace-after", "500ms"},
		"drop it, or drop --pki":                {"--insecure"},
		"quorate init":                          {"--pki", a.Host.Path("nowhere")},
		"the agent names members":               {"--", "--initial-cluster-state=new"},
		"it could split the cluster":            {"--", "-force-new-cluster"},
		"flag provided but not defined: -quota": {"--", "--quota=1"},
		"cannot run --etcd-binary":              {"--etcd-binary", a.Host.Path("nothing")},
		"is not etcd":                           {"--etcd-binary", "true"},
	} {
		requireStartFailure(t, a, 2, want, flags...)
	}

	key, err := os.ReadFile(dnsServer.KeyFile)
	lab.NoError(t, err)
	wrongKey := a.Host.WriteFile("wrong.key", regexp.MustCompile(`secret "[^"]*"`).ReplaceAllString(string(key), `secret "d3Jvbmcgc2VjcmV0"`))
	requireStartFailure(t, a, 1, "secret", "--dns", "rfc2136://"+dnsServer.Addr+"/localhost?key-file="+wrongKey)
	requireStartFailure(t, a, 1, "give a directory that this user owns", "--data-dir", wrongKey+"/data")

	a.Host.Listen(2380)
	requireStartFailure(t, a, 1, "choose another --peer-port")
	if record := dnsServer.Lookup(c.Naming.RecordName(), cluster.TypeTXT); len(record) > 0 {
		t.Fatalf("a record was written: %v", record)
	}
}

func TestAgentLeavesForeignDataDirUnchanged(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{})
	a := c.Agents[0]
	for want, file := range map[string][2]string{
		"which is not an agent's":      {"notes.txt", "mine"},
		`holds "staging"`:              {"staging/agent.json", "another cluster's"},
		"that Quorate did not start":   {"member/wal/0.wal", "log"},
		"does not account for":         {"etcd/member/wal/0.wal", "log"},
		"is damaged":                   {"agent.json", `{"format": 1, "disk": {`},
		"upgrade Quorate on this mach": {"agent.json", `{"format": 2, "disk": 7}`},
	} {
		a.WipeDisk()
		lab.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(a.DataDir, file[0])), 0o700))
		a.Host.WriteFile("data/"+file[0], file[1])
		requireStartFailure(t, a, 1, want)
	}
}

func TestDataDirIsBoundToOneAgentAndCluster(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{Size: 1})
	c.Start(c.Agents...)
	a := c.Agents[0]
	lab.RequireFailure(t, a.Host.Run(a.Argv...), "another agent is using --data-dir")
	if code := a.Process.Stop(); code != 0 {
		t.Fatalf("exit status %d after SIGTERM", code)
	}
	requireStartFailure(t, a, 1, `belongs to another cluster (--domain is "other.localhost" here and "etcd.localhost" there)`, "--domain", "other.localhost")

	// The same domain, in non-canonical form.
	a.Argv = append(a.Argv, "--domain", "ETCD.Localhost.")
	a.Start()
	c.WaitHealthy()
}

func TestBootstrapRefusedWhenSettingsDiffer(t *testing.T) {
	for want, flags := range map[string][]string{
		"--size is 3 here and 5 there":                                 {"--size", "5"},
		`--domain is "etcd.localhost" here and "typo.localhost" there`: {"--domain", "typo.localhost"},
	} {
		t.Run(flags[0], func(t *testing.T) {
			c, dnsServer := planLoopbackCluster(t, lab.ClusterOptions{})
			misconfigured, validArgv := c.Agents[2], c.Agents[2].Argv
			misconfigured.Argv = slices.Concat(validArgv, flags)
			misconfigured.Start()
			misconfigured.Process.WaitForLoggedCause(reason.AwaitingMachines)
			c.Agents[0].Start()
			c.Agents[1].Start()

			lab.RequireContains(t, c.WaitForCause(reason.PeerDisagrees).Summary, want)
			misconfigured.Process.WaitForLoggedCause(reason.PeerDisagrees)
			if record := dnsServer.Lookup(c.Naming.RecordName(), cluster.TypeTXT); len(record) > 0 {
				t.Fatalf("a record was written: %v", record)
			}

			misconfigured.Process.Stop()
			misconfigured.Argv = validArgv
			misconfigured.Start()
			c.WaitForStatus("three members", func(s admin.Status) bool { return s.Healthy && len(s.Members) == 3 })
		})
	}
}

func TestAgentReadsConfigFile(t *testing.T) {
	c, dnsServer := planLoopbackCluster(t, lab.ClusterOptions{Size: 1})
	a := c.Agents[0]
	file := a.Host.WriteFile("agent.yaml", strings.Join([]string{
		"\ufeffdomain: Etcd.Localhost.", "size: 1", "", "data-dir: " + a.DataDir, "pki: " + c.PKI, "address: " + a.Host.IP.String(), "dns: " + dnsServer.URL,
		"etcd-flags:", "  - --quota-backend-bytes=123456789", "  - --cors=https://a.localhost:1,https://b.localhost:1", "",
	}, "\r\n"))
	a.Argv = []string{a.Argv[0], "agent", "--config", file}
	a.Host.Env = []string{"ETCD_NAME=stray"}
	c.Start(a)
	waitForResponse(t, c, a, "/metrics", "etcd_server_quota_backend_bytes 1.23456789e+08")
}

// A spare with foreign certificates sees a cluster record and no member, just as if every disk were lost.
func TestResetRefusedFromSpareWithForeignCertificates(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{Machines: 4})
	c.Start(c.Agents[:3]...)
	spare, other := c.Agents[3], c.Operator.Path("other")
	c.Operator.MustRun(lab.BuildQuorate(t), "init", "--pki", other)
	spare.Argv = append(spare.Argv, "--pki", other)
	spare.Start()

	spare.Process.WaitForOutput("both sides need the same --pki")
	lab.RequireFailure(t, c.Operator.Run(lab.BuildQuorate(t), "reset", "--yes", "--pki", other, "--endpoints", spare.Host.IP.String()), "may be serving out of sight")
}
