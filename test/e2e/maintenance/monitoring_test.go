//go:build lab

package maintenance_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

const (
	repoRoot      = "../../../"
	monitoringDir = repoRoot + "deploy/monitoring/"
)

type rule struct {
	Alert       string            `json:"alert,omitempty"`
	Record      string            `json:"record,omitempty"`
	Expr        string            `json:"expr"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

type ruleGroup struct {
	Name  string `json:"name"`
	Rules []rule `json:"rules"`
}

type ruleFile struct {
	Groups []ruleGroup `json:"groups"`
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	lab.NoError(t, err)
	return text
}

func loadAlerts(t *testing.T) (rules []rule) {
	t.Helper()
	var file ruleFile
	lab.NoError(t, yaml.Unmarshal(readFile(t, monitoringDir+"alerts.yaml"), &file))
	for _, group := range file.Groups {
		rules = append(rules, group.Rules...)
	}
	return rules
}

// loadDashboardQueries returns the dashboard's queries as recording rules.
func loadDashboardQueries(t *testing.T) (rules []rule) {
	t.Helper()
	var dashboard struct {
		Panels []struct {
			Targets []rule `json:"targets"`
		} `json:"panels"`
	}
	lab.NoError(t, json.Unmarshal(readFile(t, monitoringDir+"dashboard.json"), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules = append(rules, rule{Record: fmt.Sprint("query", len(rules)), Expr: strings.ReplaceAll(target.Expr, "$__rate_interval", "1m")})
		}
	}
	return rules
}

func TestAlertsAndDashboardPassPromtool(t *testing.T) {
	t.Parallel()
	text, err := json.Marshal(ruleFile{[]ruleGroup{{"dashboard", loadDashboardQueries(t)}}})
	lab.NoError(t, err)
	recorded := filepath.Join(t.TempDir(), "dashboard.yaml")
	lab.NoError(t, os.WriteFile(recorded, text, 0o600))
	for _, args := range [][]string{{"check", "rules", monitoringDir + "alerts.yaml", recorded}, {"test", "rules", monitoringDir + "alerts_test.yaml"}} {
		if output, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args[0], err, output)
		}
	}
}

func TestAlertsHaveTestsAndRunbookSections(t *testing.T) {
	tests := string(readFile(t, monitoringDir+"alerts_test.yaml"))
	runbook := strings.NewReplacer(" ", "-", `"`, "", ",", "").Replace(strings.ToLower(string(readFile(t, repoRoot+"docs/runbook.md"))))
	for _, alert := range loadAlerts(t) {
		if !strings.Contains(tests, `"`+alert.Alert+`"`) {
			t.Errorf("no test makes %s fire", alert.Alert)
		}
		if _, section, _ := strings.Cut(alert.Annotations["runbook"], "#"); !strings.Contains(runbook, "\n##-"+section+"\n") {
			t.Errorf("%s names the section %q, which the runbook lacks", alert.Alert, section)
		}
	}
}

func TestMonitoringReferencesOnlyExportedMetrics(t *testing.T) {
	t.Parallel()
	l := lab.NewLoopback(t)
	c := l.PlanCluster(lab.ClusterOptions{Size: 1, Flags: []string{"--backup", "file://" + t.TempDir()}})
	c.Agents[0].Start()
	c.WaitHealthy()
	gateway := gatewayenv.StartGateway(t, c.Operator, c.Operator.Addr(23790), "--pki", c.PKI, "--endpoints", c.Endpoints()[0])
	gateway.WaitForState("serving", c.Agents[0].Host)
	_, served := gateway.FetchPath("/metrics")
	served += c.Operator.FetchURL(nil, "http://"+c.Agents[0].Host.Addr(2381)+"/metrics")

	name, checkedCount := regexp.MustCompile(`\b(quorate|etcd|process|grpc|go)_\w+`), 0
	for _, r := range append(loadAlerts(t), loadDashboardQueries(t)...) {
		for _, metric := range name.FindAllString(r.Expr, -1) {
			if checkedCount++; !strings.Contains(served, "\n"+metric+" ") && !strings.Contains(served, "\n"+metric+"{") {
				t.Errorf("metric %s is not exported, but is used in %s", metric, r.Expr)
			}
		}
	}
	if checkedCount == 0 {
		t.Error("no metric was found in the files")
	}
}
