//go:build lab

// Package doctor_test reproduces each fault with real unmanaged etcd and Knot, and runs `quorate doctor` as a user
// would.
package doctor_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/test/lab"
)

const (
	zone       = "example.test"
	srvZone    = "srv://" + zone
	peerSRV    = "_etcd-server._tcp." + zone
	clientSRV  = "_etcd-client._tcp." + zone
	debianEtcd = "/usr/bin/etcd"
)

// fixture is a lab with hosts for members, and a host on which the doctor runs.
type fixture struct {
	*testing.T
	*lab.Lab
	operator *lab.Host
	hosts    []*lab.Host
	knot     *lab.Knot
}

func newFixture(t *testing.T, machineCount int) *fixture {
	t.Parallel()
	l := lab.New(t)
	return &fixture{T: t, Lab: l, hosts: l.AddHosts("m", machineCount), operator: l.AddHost("workstation")}
}

func hostName(i int) string { return fmt.Sprintf("etcd-%d.%s", i, zone) }

func formatSRVValues(port int, members ...int) (values []string) {
	for _, i := range members {
		values = append(values, fmt.Sprintf("0 0 %d %s.", port, hostName(i)))
	}
	return values
}

// publishAddresses starts Knot and publishes an A record for each host.
func (f *fixture) publishAddresses() {
	f.knot = f.StartKnot(zone)
	for i, h := range f.hosts {
		f.knot.SetRecords(hostName(i), "A", h.IP.String())
	}
}

func (f *fixture) publishSRV(members ...int) {
	f.knot.SetRecords(peerSRV, "SRV", formatSRVValues(lab.PeerPort, members...)...)
	f.knot.SetRecords(clientSRV, "SRV", formatSRVValues(lab.ClientPort, members...)...)
}

// startClusterWithDNS starts a healthy cluster of three members, with all its DNS records.
func (f *fixture) startClusterWithDNS() *lab.UnmanagedCluster {
	f.publishAddresses()
	f.publishSRV(0, 1, 2)
	return f.StartUnmanaged(f.hosts[:3], lab.UnmanagedOptions{HostName: hostName})
}

// listEtcdReleases returns the command for each minor version of etcd.
func listEtcdReleases(t *testing.T) map[string][]string {
	return map[string][]string{"current": nil, "3.6": {lab.OlderEtcdPath(t, "3.6")}, "3.5": {lab.OlderEtcdPath(t, "3.5")}, "debian": {debianEtcd}}
}

func constantFlags(flags ...string) func(int) []string { return func(int) []string { return flags } }

// enableSRVDiscovery makes members discover each other through SRV records instead of --initial-cluster.
func enableSRVDiscovery(members ...*lab.Member) {
	for _, m := range members {
		m.Argv = slices.DeleteFunc(m.Argv, func(arg string) bool { return strings.HasPrefix(arg, "--initial-cluster=") })
		m.Argv = append(m.Argv, "--discovery-srv="+zone)
	}
}

// startMembers starts members that may never become ready, and waits until each has determined its identity and serves
// peer traffic.
func startMembers(members ...*lab.Member) {
	for _, m := range members {
		m.Start()
	}
	for _, m := range members {
		m.Process.WaitForOutput("serving peer traffic")
	}
}

func endpointsFlag(s *lab.UnmanagedCluster) string {
	return "--endpoints=" + strings.Join(s.Endpoints(), ",")
}

// callWithRetry retries request against m until it succeeds.
func (f *fixture) callWithRetry(m *lab.Member, request func(context.Context, *clientv3.Client) error) {
	f.Helper()
	client := m.Host.NewEtcdClient(nil, m.ClientURL)
	defer client.Close()
	lab.CallWithRetry(f, client, request)
}

func (f *fixture) putKey(m *lab.Member, key, value string) (revision int64) {
	f.Helper()
	client := m.Host.NewEtcdClient(nil, m.ClientURL)
	defer client.Close()
	return lab.PutWithRetry(f, client, key, value)
}

type report struct {
	*testing.T
	doctor.Report
}

func (f *fixture) runDoctor(args ...string) (report, error) {
	result := f.operator.Run(slices.Concat([]string{lab.BuildQuorate(f), "doctor", "-o", "json"}, args)...)
	r := report{T: f.T}
	if err := json.Unmarshal([]byte(result.Stdout), &r.Report); err != nil {
		return r, errors.New(result.String())
	}
	if wantCode := min(1, r.Count(doctor.Error)); result.Code != wantCode {
		f.Fatalf("exit status %d, want %d:\n%s", result.Code, wantCode, r.Text())
	}
	return r, nil
}

// hasCodes reports whether the errors and warnings have exactly the codes in want, in that order. It first removes disk
// findings that are not in want, because the test does not control the speed of the disk.
func (r *report) hasCodes(want string) bool {
	r.Findings = slices.DeleteFunc(r.Findings, func(finding *doctor.Finding) bool {
		return (finding.Code == "disk-slow" || finding.Code == "agent-disk") && !strings.Contains(want, finding.Code)
	})
	var codes []string
	for _, finding := range r.Findings {
		if finding.Severity != doctor.Info && !slices.Contains(codes, finding.Code) {
			codes = append(codes, finding.Code)
		}
	}
	return slices.Equal(codes, strings.Fields(want))
}

// waitForFindings reruns the doctor until the errors and warnings have exactly codes, in that order. A fault takes time
// to become visible.
func (f *fixture) waitForFindings(codes string, args ...string) report {
	f.Helper()
	var r report
	lab.WaitUntil(f, "the findings ["+codes+"]", func() (err error) {
		if r, err = f.runDoctor(args...); err == nil && !r.hasCodes(codes) {
			err = errors.New(r.Text())
		}
		return err
	})
	f.Log(r.Text())
	return r
}

// requireNoFindings fails the test on any error or warning. It does not retry, because even one false positive is a
// bug.
func (f *fixture) requireNoFindings(args ...string) report {
	f.Helper()
	return f.requireFindings("", args...)
}

// requireFindings runs the doctor once and requires exactly codes. The long timeout allows for an overloaded machine.
func (f *fixture) requireFindings(codes string, args ...string) report {
	f.Helper()
	r, err := f.runDoctor(append(args, "--timeout=60s")...)
	lab.NoError(f, err)
	if !r.hasCodes(codes) {
		f.Fatalf("want [%s], got:\n%s", codes, r.Text())
	}
	f.Log(r.Text())
	return r
}

// requireText fails the test unless the first finding contains all substrings.
func (r report) requireText(substrings ...string) report {
	r.Helper()
	finding := r.Findings[0]
	text := finding.Summary + "\n" + strings.Join(finding.Evidence, "\n") + "\n" + finding.Fix
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			r.Fatalf("the first finding lacks %q:\n%s", substring, text)
		}
	}
	return r
}

// requireMark fails the test unless each of claims has the mark want.
func (r report) requireMark(want doctor.Mark, claims ...string) report {
	r.Helper()
	for _, claim := range claims {
		if !slices.ContainsFunc(r.Checks, func(c doctor.Check) bool { return c.Claim == claim && c.Mark == want }) {
			r.Fatalf("%q is not marked %q:\n%s", claim, want, r.Text())
		}
	}
	return r
}

// runFixCommands runs in a shell each etcdctl command in the first finding's fix that contains one of substrings.
func (f *fixture) runFixCommands(r report, substrings ...string) (output string) {
	f.Helper()
	for line := range strings.Lines(r.Findings[0].Fix) {
		if strings.HasPrefix(line, "etcdctl ") && slices.ContainsFunc(substrings, func(p string) bool { return strings.Contains(line, p) }) {
			lab.WaitUntil(f, line, func() error {
				result := f.operator.Run("/bin/sh", "-c", lab.BuildEtcdctl(f)+strings.TrimPrefix(line, "etcdctl"))
				output += result.Stdout
				return result.Err()
			})
		}
	}
	return output
}

// publishFix publishes the records in the first finding's fix.
func (f *fixture) publishFix(r report) {
	sets := map[[2]string][]string{}
	for line := range strings.Lines(r.Findings[0].Fix) {
		if fields := strings.Fields(line); len(fields) > 4 && fields[2] == "IN" {
			key := [2]string{fields[0], fields[3]}
			sets[key] = append(sets[key], strings.Join(fields[4:], " "))
		}
	}
	for key, values := range sets {
		f.knot.SetRecords(key[0], key[1], values...)
	}
}

// writeEnvFile writes the flags of m as an environment file and returns its path.
func writeEnvFile(m *lab.Member) string {
	var text strings.Builder
	for _, arg := range m.Argv[1:] {
		name, value, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
		fmt.Fprintf(&text, "ETCD_%s=%s\n", strings.ToUpper(strings.ReplaceAll(name, "-", "_")), value)
	}
	return m.Host.WriteFile("etcd.env", text.String())
}

// startCachingResolver starts Unbound as a caching resolver between the doctor and Knot.
func (f *fixture) startCachingResolver() {
	h := f.AddHost("cache")
	h.Start("unbound", "/usr/sbin/unbound", "-d", "-c", h.WriteFile("unbound.conf", fmt.Sprintf(`server:
  interface: %s
  access-control: 192.0.2.0/24 allow
  username: ""
  chroot: ""
  directory: "%s"
  pidfile: ""
  use-syslog: no
  verbosity: 1
  do-ip6: no
  module-config: "iterator"
  local-zone: "test." nodefault
stub-zone:
  name: %s
  stub-addr: %s
`, h.IP, h.Dir, zone, f.knot.Host.IP))).WaitForOutput("start of service")
	f.operator.SetResolvConf("nameserver " + h.IP.String() + "\n")
}
