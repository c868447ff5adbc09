//go:build lab

package guides

import (
	"regexp"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/test/lab"
)

func TestQuickStartRunsDevCluster(t *testing.T) {
	t.Parallel()
	m := newMachine(t, lab.New(t).AddHost("laptop"))
	m.Env = append(m.Env, "TMPDIR="+m.Dir)
	if output := m.runCommand("install.md: quorate completion"); output != "" {
		t.Error(output)
	}

	dev := m.startCommand("README.md: go run ./cmd/quorate dev")
	dev.WaitForOutput("Healthy: 3 voters")
	dev.Stop()

	dev = m.startCommand("quick-start.md: go run ./cmd/quorate dev")
	dev.WaitForOutput("Ctrl-C stops")
	m.runCommand("quick-start.md: /env", "/tmp/quorate-dev-1234/env", regexp.MustCompile(`\S+/env\b`).FindString(dev.Output()))
	m.retryCommand("quick-start.md: put greeting")
	m.startCommand("quick-start.md: status --watch").WaitForOutput("Healthy: 3 voters")
}

func TestReadmeTranscriptMatchesOutput(t *testing.T) {
	t.Parallel()
	m := newMachine(t, lab.New(t).AddHost("laptop"))
	dev := m.startCommand("README.md: --data-dir demo")
	m.retryCommand("README.md: put greeting")
	m.runWithBackground(dev, "README.md: kill -9")
	m.retryCommand("README.md: step=")
	m.retryCommand("README.md: get greeting")
}

func TestQuickStartBootstrapsManually(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 3)
	f.workstation.runCommand("clouds.md: init --pki")
	f.workstation.copyTo("pki", "/etc/quorate/pki", f.machines...)
	settings := regexp.MustCompile(`(?m)^dns: .*\n`).ReplaceAllString(FindBlockText(t, "quick-start.md", "domain:"), "")
	for _, m := range f.machines {
		m.writeFile("/etc/quorate/config.yaml", settings)
	}
	first := f.machines[0]
	first.retryCommand("doctor.md: --config")
	first.startCommand("operating.md: quorate agent")
	f.machines[1].startCommand("quick-start.md: quorate agent")
	f.machines[2].startCommand("quick-start.md: quorate agent")
	first.retryScript("quorate status --config /etc/quorate/config.yaml | grep 'run `quorate found`'")
	first.runCommand("quick-start.md: quorate found")
	first.retryCommand("quick-start.md: status --config")
	first.retryScript("curl -s http://10.0.0.1:2381/metrics | grep '^etcd_server_quota_backend_bytes 8.589934592e+09'")
}

func TestDoctorGuideRunsOnUnmanagedEtcd(t *testing.T) {
	t.Parallel()
	l := lab.NewExample(t)
	unmanaged := l.PlanUnmanaged(l.AddHosts("m", 3), lab.UnmanagedOptions{})
	workstation := newMachine(t, l.AddHost("workstation"))
	for _, member := range unmanaged.Members {
		var variables strings.Builder
		for _, flag := range member.Argv[1:] {
			name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
			variables.WriteString("ETCD_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")) + "=" + value + "\n")
		}
		workstation.writeFile(member.Host.Name+".env", variables.String())
		member.Start()
	}
	lab.RequireContains(t, workstation.retryCommand("doctor.md: --etcd-config"), "all members bootstrap the same cluster", "0 errors")
	unmanaged.WaitReady()
	lab.RequireContains(t, workstation.retryCommand("doctor.md: http://10.0.0.1"), "every member is running (3 of 3)")
}
