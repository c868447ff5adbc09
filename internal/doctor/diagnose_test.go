package doctor

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"mvdan.cc/sh/v3/shell"
	"pgregory.net/rapid"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/sanitize"
)

var update = flag.Bool("update", false, "rewrite generated files instead of comparing with them")

func checkGolden(t *testing.T, path, want string) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || strings.ReplaceAll(string(got), "\r\n", "\n") != want {
		t.Errorf("%s is out of date (%v): run this test with -update, and review the change to\n%s", path, err, want)
	}
}

func checkReport(t *testing.T, r Report, codes, phrase string) {
	t.Helper()
	got := appendUnique(nil, mapSlice(r.Findings, func(f *Finding) string { return f.Code })...)
	if !slices.Equal(got, strings.Fields(codes)) || !strings.Contains(r.Text(), phrase) {
		t.Errorf("want [%s] and %q, got:\n%s", codes, phrase, r.Text())
	}
	for _, f := range r.Findings {
		if f.Fix == "" || len(f.Evidence) == 0 || strings.Contains(r.Text(), "%!") {
			t.Errorf("a finding lacks a fix or evidence, or has a format error:\n%s", r.Text())
		}
	}
}

// newHealthyFacts returns the facts from the client ports of three healthy members. Ports[i] is member i+1, and member
// 1 is the leader.
func newHealthyFacts() *Facts {
	f := &Facts{Live: true, ConsistencyChecks: []ConsistencyCheck{{}}}
	var members []Member
	for id := range cluster.ID(3) {
		host := fmt.Sprint("192.0.2.", id+1)
		members = append(members, Member{ID: id + 1, Name: fmt.Sprint("m", id+1), PeerURLs: []string{"http://" + host + ":2380"}, ClientURLs: []string{"http://" + host + ":2379"}})
	}
	for _, m := range members {
		u := ParseURLs(m.ClientURLs)[0]
		f.Targets = append(f.Targets, Target{u, RoleClient, Given})
		f.Ports = append(f.Ports, &Port{
			URL: u, IP: u.Addr(), Outcome: Answered, Role: RoleClient, ClusterID: 0xc1, Members: members, Version: "3.7.4", Read: ReadDone,
			Status:  &Status{MemberID: m.ID, Leader: 1, Committed: 90000, Applied: 90000, Revision: 7, Size: 20 << 20, SizeInUse: 15 << 20, Quota: 2 << 30},
			Metrics: &Metrics{MemberID: m.ID, HasLeader: true, Connected: subtractSlice([]cluster.ID{1, 2, 3}, []cluster.ID{m.ID}), Fsync: newFsyncHistogram(0, 0)},
		})
		f.ConsistencyChecks[0].Hashes = append(f.ConsistencyChecks[0].Hashes, Hash{MemberID: m.ID, To: 7, Sum: 42})
	}
	return f
}

// newFsyncHistogram returns a histogram of 1000 syncs, of which slow took between 16 and 128 ms and verySlow took
// longer.
func newFsyncHistogram(slow, verySlow uint64) Histogram {
	return Histogram{1000, []Bucket{{4 * time.Millisecond, 1000 - slow - verySlow}, {128 * time.Millisecond, 1000 - verySlow}}}
}

func stopMember(f *Facts, i int) {
	port := f.Ports[i]
	*port = Port{URL: port.URL, IP: port.IP, Outcome: Refused}
	for _, other := range filterSlice(f.Ports[:3], hasAnswered) {
		other.Metrics.Connected = subtractSlice(other.Metrics.Connected, []cluster.ID{cluster.ID(i + 1)})
	}
	f.ConsistencyChecks[0].Hashes = slices.Delete(f.ConsistencyChecks[0].Hashes, i, i+1)
}

// publishRecords gives each member a host name and a client SRV record.
func publishRecords(f *Facts) {
	domain := NewDomain("example.test", "", RoleClient)
	f.Domains, f.Names = []*Domain{domain}, map[string]*Name{}
	for i, port := range f.Ports {
		host := fmt.Sprintf("m%d.example.test", i+1)
		f.Names[host] = &Name{Hosts: []HostsLine{{1, port.IP}}}
		plain := &domain.Sets[1].Cached
		plain.Reply, plain.Records = Found, append(plain.Records, SRV{Port: port.Port, Target: host})
	}
}

var manualChange = regexp.MustCompile(`etcdctl .* member |quarantine|--force-new-cluster|--name=|--advertise-client-urls=`)

// A broken cluster can return any combination of values, and Diagnose must handle all of them.
func TestDiagnoseHandlesArbitraryFacts(t *testing.T) {
	urls := rapid.SliceOfN(rapid.SampledFrom([]string{
		"", "unix://x", "http://localhost:2380", "http://0.0.0.0:2379", "https://m1.example.test:2380", "http://192.0.2.2:2380", "http://192.0.2.3:2379", "http://[::1]:0",
	}), 0, 2)
	id := rapid.Map(rapid.Uint64Range(0, 4), func(n uint64) cluster.ID { return cluster.ID(n) })
	rapid.Check(t, func(t *rapid.T) {
		f := newHealthyFacts()
		publishRecords(f)
		addPeerPorts(f)
		for range rapid.IntRange(1, 12).Draw(t, "faults") {
			port := f.Ports[rapid.IntRange(0, 5).Draw(t, "port")]
			member := &Member{}
			if len(port.Members) > 0 {
				member = &port.Members[rapid.IntRange(0, len(port.Members)-1).Draw(t, "member")]
			}
			rapid.SampledFrom([]func(){
				func() {
					*port = Port{URL: port.URL, IP: port.IP, Outcome: Outcome(rapid.IntRange(0, 5).Draw(t, "outcome"))}
				},
				func() { port.ClusterID = id.Draw(t, "cluster") },
				func() { port.Status = nil },
				func() { port.Status = &Status{MemberID: id.Draw(t, "id"), Leader: id.Draw(t, "leader")} },
				func() { port.Metrics = nil },
				func() { port.Members = port.Members[:len(port.Members)/2] },
				func() { port.Read = ReadFailed },
				func() { port.TLS = true },
				func() { port.Alarms = []Alarm{{1, true}, {2, false}} },
				func() { member.PeerURLs = urls.Draw(t, "peer URLs") },
				func() { member.ClientURLs = urls.Draw(t, "client URLs") },
				func() { member.Name = rapid.SampledFrom([]string{"", "0", "m1"}).Draw(t, "name") },
				func() { member.IsLearner = true },
				func() {
					f.Names["m2.example.test"] = &Name{Cached: Answer[netip.Addr]{Reply: Absent}}
				},
			}).Draw(t, "fault")()
		}
		f.Managed = rapid.Bool().Draw(t, "managed")
		r := Diagnose(f)
		if f.Managed && manualChange.MatchString(r.Text()) {
			t.Fatalf("the report advises a manual change to a managed cluster:\n%s", r.Text())
		}
		if strings.Contains(r.Text(), "%!") || slices.ContainsFunc(r.Findings, func(f *Finding) bool { return f.Fix == "" }) {
			t.Fatal(r.Text())
		}
		if slices.ContainsFunc(f.Ports[:3], func(p *Port) bool { return p.Outcome == Refused }) && r.Count(Error) == 0 {
			t.Fatalf("an endpoint is down, but the report has no error:\n%s", r.Text())
		}
	})
}

func withVersions(versions ...string) func(*Facts) {
	return func(f *Facts) {
		for i, port := range f.Ports {
			port.Version = versions[min(i, len(versions)-1)]
		}
	}
}

// These states are too transient for an end-to-end test, or need etcd releases that it does not have.
func TestDiagnoseLiveClusterStates(t *testing.T) {
	for _, c := range []struct {
		change        func(*Facts)
		codes, phrase string
	}{
		{func(*Facts) {}, "", "3 of 3, and it takes 2"},
		{func(f *Facts) { f.Agent = &Agent{FreeBytes: 9 << 30} }, "agent-clock", "0 warnings"},
		{func(f *Facts) { f.Agent = &Agent{FreeBytes: 1 << 30, ClockSynchronized: true} }, "agent-disk", "1024 MiB is free"},
		{func(f *Facts) { f.Ports[0].Denied = true }, "auth-needed", "0 warnings"},
		{func(f *Facts) {
			f.Ports[0].Members[2].IsLearner = true
			publishRecords(f)
		}, "learner-stuck even-size srv-lists-learner", "IN SRV 0 0 2379 m3.example.test."},
		{withVersions("3.7.4", "3.7.1"), "", "3.7.1, 3.7.4"},
		{withVersions("3.6.14", "3.5.33"), "version-skew", "unfinished"},
		{withVersions("3.6.14", "3.5.19"), "version-skew version-upgrade", "3.5.32"},
		{withVersions("3.5.19"), "version-upgrade", "0 warnings"},
		{withVersions("3.5.33", "3.5.1"), "version-hazard", "m2 (2) runs 3.5.1"},
		{func(f *Facts) { f.Ports[1].Metrics.Fsync = newFsyncHistogram(0, 10) }, "", "within 4 ms"},
		{func(f *Facts) { f.Ports[1].Metrics.Fsync = newFsyncHistogram(50, 0) }, "disk-slow", "0 warnings"},
		{func(f *Facts) { f.Ports[1].Metrics.Fsync = newFsyncHistogram(0, 11) }, "disk-slow", "1 warning"},
		{func(f *Facts) { f.Ports[1].Status.Size = 400 << 20 }, "fragmented", "etcdctl --endpoints=http://192.0.2.2:2379 defrag"},
		{func(f *Facts) { f.Ports[1].Status.Size = 1700 << 20 }, "quota-near", "compact --physical 7"},
		{func(f *Facts) { f.Ports[1].Status.Applied, f.Ports[1].Read = 100, ReadFailed }, "member-lagging", "89900 entries"},
		{func(f *Facts) { f.Ports[1].Status.Leader = 3 }, "", "led by m1"},
		{func(f *Facts) { f.ConsistencyChecks[0].Hashes[0].From, f.ConsistencyChecks[0].Hashes[0].Sum = 5, 1 }, "", "2 hashes"},
		{func(f *Facts) { f.ConsistencyChecks[0].Samples = []Sample{{1, 7}, {2, 9}, {3, 9}, {1, 12}} }, "", ""},
		{func(f *Facts) { f.ConsistencyChecks[0].Samples = []Sample{{1, 7}, {2, 3}, {3, 9}, {1, 12}} }, "data-diverged", "No majority"},
		{func(f *Facts) { f.ConsistencyChecks[0].Samples = []Sample{{1, 3}, {2, 9}, {3, 9}, {1, 3}} }, "data-diverged", "member remove 1\n"},
		{func(f *Facts) { f.ConsistencyChecks[0].Samples = []Sample{{1, 3}, {2, 9}, {3, 12}, {1, 3}} }, "data-diverged", "No majority"},
		{func(f *Facts) {
			f.Ports[2].Members[2].PeerURLs[0] = "http://m3.example.test:2380"
			u := URL{Host: "m3.example.test", Port: 2380}
			f.Names = map[string]*Name{u.Host: {Hosts: []HostsLine{{1, f.Ports[1].IP}}}}
			f.Ports = append(f.Ports, &Port{URL: u, IP: f.Ports[1].IP, Outcome: Answered, Role: RolePeer, ClusterID: 0xc1, Members: f.Ports[1].Members})
		}, "peer-url-shared", "m3.example.test. 60 IN A"},
		{func(f *Facts) {
			port := f.Ports[1]
			port.Outcome, port.Role, port.Status, port.Members, port.Read, port.Metrics.Defragmenting = Unresponsive, "", nil, nil, ReadUntried, true
			f.Ports = append(f.Ports, &Port{Host: port.Host, Port: 2381, IP: netip.MustParseAddr(port.Host), Outcome: Answered, Role: RoleMetrics, Metrics: port.Metrics})
		}, "member-defragmenting", "m2 (2)"},
	} {
		facts := newHealthyFacts()
		c.change(facts)
		checkReport(t, Diagnose(facts), c.codes, c.phrase)
	}
}

func TestReportText(t *testing.T) {
	facts := newHealthyFacts()
	stopMember(facts, 2)
	checkGolden(t, "testdata/member-stopped.txt", Diagnose(facts).Text())
}

func TestCodesPage(t *testing.T) { checkGolden(t, "../../docs/doctor-codes.md", RenderCodesPage()) }

func TestCodesListedOnce(t *testing.T) {
	var codes []*findingCode
	for _, topic := range topics {
		for _, c := range topic.checks {
			codes = append(codes, c.codes...)
		}
	}
	if ids := mapSlice(codes, func(c *findingCode) string { return c.id }); len(appendUnique(nil, ids...)) != len(ids) {
		t.Errorf("duplicate finding code in %v", ids)
	}
	for _, c := range codes {
		for _, unlisted := range subtractSlice(c.hides, codes) {
			t.Errorf("%s hides %s, which no check lists", c.id, unlisted.id)
		}
	}
}

func TestSafeSprintfQuotesUntrustedText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		untrusted := rapid.StringOf(rapid.RuneFrom([]rune("a '\"`$();|&<>*?!#~{}\\\n\r\x1b\u009b\u202e"))).Draw(t, "text")
		line := string(safeSprintf("echo %v", untrusted))
		if strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			t.Fatalf("%q has a control character", line)
		}
		// shell.Fields expands line like a shell, and fails on a command substitution or on any syntax other than
		// words.
		words, err := shell.Fields(line, func(string) string { return "expanded" })
		if err != nil || !slices.Equal(words, []string{"echo", sanitize.Line(untrusted)}) {
			t.Fatalf("a shell reads %q as %q: %v", line, words, err)
		}
	})
}
