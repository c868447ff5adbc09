//go:build lab

package deploy_test

import (
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns/dnsfake"
	"github.com/quorate-io/quorate/test/guides"
	"github.com/quorate-io/quorate/test/lab"
)

// The settings in predecessors.md must produce the records that it lists.
func TestPredecessorSettingsPublishDocumentedRecords(t *testing.T) {
	t.Parallel()
	examples := guides.ReadBlocks(t, "predecessors.md")
	if len(examples) != 2 {
		t.Fatalf("the page has %d examples", len(examples))
	}
	for _, example := range examples {
		settings, domain, table := example.Text, strings.Fields(example.Text)[1], example.After
		t.Run(domain, func(t *testing.T) {
			t.Parallel()
			zone := dnsfake.NewRoute53("ZONEID", "example.org")
			startAgents(t, lab.New(t), zone, settings, domain).WaitHealthy()
			rows := regexp.MustCompile("(?m)^\\| `(\\S+)` \\| (\\w+) \\| (Each)?.*?(?:port (\\d+))? \\|$").FindAllStringSubmatch(table, -1)
			if len(rows) < 3 {
				t.Fatalf("no records in:\n%s", table)
			}
			for _, row := range rows {
				name, recordType, perMember, port := row[1], cluster.RecordType(row[2]), row[3] != "", row[4]
				lab.WaitUntil(t, name, func() error {
					values := zone.Lookup(name, recordType)
					if len(values) != map[bool]int{false: 1, true: 3}[perMember] || port != "" && strings.Count(fmt.Sprint(values), " "+port+" ") != 3 {
						return fmt.Errorf("the record values are %q", values)
					}
					return nil
				})
			}
		})
	}
}

func TestSnapshotRestoreReplacesOldRecords(t *testing.T) {
	t.Parallel()
	l, zone := lab.New(t), dnsfake.NewRoute53("ZONEID", "example.org")
	const name = "_etcd-client._tcp.v1.example.org"
	zone.Set(name, cluster.TypeSRV, "1 1 2379 ip-192-0-2-1.invalid")
	host := l.AddHost("appliance")
	old := l.StartUnmanaged([]*lab.Host{host}, lab.UnmanagedOptions{}).Endpoints()[0]
	host.MustRun(lab.BuildEtcdctl(t), "--endpoints", old, "put", "kept", "yes")
	host.MustRun(lab.BuildEtcdctl(t), "--endpoints", old, "snapshot", "save", "old.db")
	host.Kill()

	c := startAgents(t, l, zone, "insecure: true\ndns: route53://ZONEID\nawait-restore: true\n", "v1.example.org")
	c.WaitForStatus("every agent", func(s admin.Status) bool { return len(s.Spares) == len(c.Agents) })
	c.MustRunOperation("restore", host.Path("old.db"))
	c.WaitHealthy()
	if got := c.Operator.MustRun(lab.BuildEtcdctl(t), "--endpoints", c.Endpoints()[0], "get", "kept"); got != "kept\nyes\n" {
		t.Errorf("the key reads %q", got)
	}
	if got := zone.Lookup(name, cluster.TypeSRV); len(got) != 3 || got[0] != "0 1 2379 etcd-0.v1.example.org" {
		t.Errorf("%s has the values %q", name, got)
	}
}

// startAgents starts agents with settings, and serves zone as their fake Route 53 API.
func startAgents(t *testing.T, l *lab.Lab, zone *dnsfake.API, settings, domain string) *lab.Cluster {
	api := l.AddHost("api")
	serveHTTP(t, api.Listen(8080), zone)
	c := l.PlanCluster(lab.ClusterOptions{Domain: domain, Insecure: strings.Contains(settings, "insecure: true")})
	for _, a := range c.Agents {
		a.Host.Env = []string{
			"AWS_ENDPOINT_URL=http://" + api.Addr(8080), "AWS_EC2_METADATA_DISABLED=true", "AWS_ACCESS_KEY_ID=lab", "AWS_SECRET_ACCESS_KEY=lab",
			"AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null", "AWS_PROFILE=",
		}
		a.Argv = append(a.Argv, "--config", a.Host.WriteFile("config.yaml", settings))
		a.Start()
	}
	return c
}

func serveHTTP(t *testing.T, listener net.Listener, handler http.Handler) {
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
}
