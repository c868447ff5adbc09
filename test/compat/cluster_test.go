package compat_test

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/quorate-io/quorate/test/lab"
)

// updateSettleDelay lets transient keys disappear before -update records a listing.
const updateSettleDelay = 5 * time.Second

// pinnedLabels are the label values that every run produces. metrics/steps.txt has all step names.
var pinnedLabels = []string{"result=done", "step=start-etcd", "step=take-seat", "state=serving"}

// backupNamePattern is the name format that commit 41a5ee1 can list.
var backupNamePattern = regexp.MustCompile(`^etcd\.localhost/\d{8}T\d{6}\.\d{3}Z_g1_[A-Za-z0-9-]+_[0-9a-f]+_r\d+_manual\.db\.zst$`)

func TestRunningClusterKeepsInterfaces(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 3, 4)
	f.startCluster(t)
	f.client.Start("gateway", slices.Concat([]string{
		buildQuorate(t), "gateway", "--listen", f.client.Addr(clientPort), "--metrics-listen", f.client.Addr(metricsPort), "--resolver", f.dnsAddress,
	}, f.connectionFlags())...)
	if *shouldUpdate {
		time.Sleep(updateSettleDelay)
	}
	member := f.waitForLeader(t)

	t.Run("output", func(t *testing.T) { checkCommandOutput(t, f) })
	t.Run("agent API", func(t *testing.T) {
		for name, path := range map[string]string{"report": "/v1/report", "backups": "/v1/backups"} {
			waitForListing(t, "wire/"+name+".live.txt", func() []string {
				lines := listJSONShape(t, f.retryGet(t, formatAgentURL(f.waitForLeader(t), path)))
				// homeSlot is omitted when the leader is in slot 0. The populated report covers it.
				return slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "$.homeSlot:") })
			})
		}
		waitUntil(t, "the agent to accept an admin request", func() error {
			_, err := f.sendRequest(t, http.MethodPost, formatAgentURL(member, "/v1/order"), `{"kind": "pause", "generation": 1, "dryRun": true}`)
			return err
		})
	})
	t.Run("data directory", func(t *testing.T) {
		waitForListing(t, "wire/agent-state.live.txt", func() []string { return listJSONShape(t, readFile(t, member.Path("data/agent.json"))) })
		var lines []string
		for _, dir := range []string{"tls", "etcd/member/snap"} {
			for _, name := range listFiles(t, member.Path("data/"+dir)) {
				lines = append(lines, dir+"/"+name)
			}
		}
		requireListing(t, "stored/data-dir.txt", lines)
	})
	t.Run("backup name", func(t *testing.T) {
		if names := listFiles(t, f.backupDir()); !slices.ContainsFunc(names, backupNamePattern.MatchString) {
			t.Errorf("no file of %q matches %s", names, backupNamePattern)
		}
	})
	t.Run("metrics", func(t *testing.T) {
		for name, host := range map[string]*lab.Host{"agent": member, "gateway": f.client} {
			waitForListing(t, "metrics/"+name+".txt", func() []string {
				return listMetrics(t, f.retryGet(t, "http://"+host.Addr(metricsPort)+"/metrics"))
			})
		}
	})
}

// waitForListing polls list until it has every golden line, since optional keys can be absent during an election.
func waitForListing(t *testing.T, name string, list func() []string) {
	t.Helper()
	waitUntil(t, "a listing that matches "+name, func() error {
		err := compareListing(t, name, list())
		if err != nil {
			time.Sleep(commandRetryDelay)
		}
		return err
	})
}

func checkCommandOutput(t *testing.T, f *fixture) {
	t.Helper()
	for _, command := range []string{"status", "backup now", "backup list", "backup verify"} {
		waitForListing(t, "output/"+strings.ReplaceAll(command, " ", "-")+".txt", func() []string {
			return listJSONShape(t, f.retryCommand(t, append(strings.Fields(command), "-o", "json")...))
		})
	}
	for name, arguments := range map[string][]string{
		"version":   {"version", "-o", "json"},
		"endpoints": {"endpoints", "-o", "json", "--wait", "--resolver", f.dnsAddress, "srv://" + clusterDomain},
	} {
		requireListing(t, "output/"+name+".txt", listJSONShape(t, requireSuccess(t, runQuorate(t, f.client, arguments...))))
	}
	// No process listens on unusedPort, which guarantees a finding. The exit status depends on its severity.
	const unusedPort = 2390
	endpoints := strings.Join(append(f.endpoints(), "https://"+f.client.Addr(unusedPort)), ",")
	waitForListing(t, "output/doctor.txt", func() []string {
		result := runQuorate(t, f.client, "doctor", "-o", "json", "--resolver", f.dnsAddress, "--endpoints", endpoints, "--pki", f.pkiDir)
		return listJSONShape(t, []byte(result.Stdout))
	})
}

// listMetrics returns the type and label names of each quorate_ metric in page.
func listMetrics(t *testing.T, page []byte) []string {
	t.Helper()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(page))
	lab.NoError(t, err)
	var lines []string
	for name, family := range families {
		// The process collector's network metrics depend on the kernel.
		if !strings.HasPrefix(name, "quorate_") || strings.HasPrefix(name, "quorate_process_network_") {
			continue
		}
		for _, metric := range family.GetMetric() {
			var labelNames []string
			for _, label := range metric.GetLabel() {
				labelNames = append(labelNames, label.GetName())
				if pair := label.GetName() + "=" + label.GetValue(); label.GetName() == "reason" || slices.Contains(pinnedLabels, pair) {
					lines = append(lines, name+" has "+pair)
				}
			}
			slices.Sort(labelNames)
			lines = append(lines, fmt.Sprintf("%s %s {%s}", name, strings.ToLower(family.GetType().String()), strings.Join(labelNames, ",")))
		}
	}
	return lines
}
