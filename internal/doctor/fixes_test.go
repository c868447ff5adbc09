package doctor

import (
	"strings"
	"testing"
)

func requireFix(t *testing.T, facts *Facts, kind *findingCode) string {
	t.Helper()
	r := Diagnose(facts)
	f := findFirst(r.Findings, func(f *Finding) bool { return f.kind == kind })
	if f == nil {
		t.Fatalf("finding %s is missing from the report:\n%s", kind.id, r.Text())
	}
	return f.Fix
}

// moveToOwnCluster makes the member at port the only member of another cluster.
func moveToOwnCluster(port *Port) {
	self := findFirst(port.Members, func(m Member) bool { return m.ID == port.Status.MemberID })
	port.ClusterID, port.Members, port.Status.Leader, port.Status.Revision = 0xc2, []Member{self}, self.ID, 1
}

func TestFixesAreSafeToFollow(t *testing.T) {
	raiseCorruptAlarm := func(f *Facts, portIndex int) {
		f.Ports[0].Alarms = []Alarm{{MemberID: f.Ports[portIndex].Status.MemberID}}
	}
	for name, c := range map[string]struct {
		change                  func(*Facts)
		kind                    *findingCode
		wantText, forbiddenText string
	}{
		"a member is not replaced through itself": {
			func(f *Facts) { f.ConsistencyChecks[0].Hashes[0].Sum = 1 }, dataDiverged, "192.0.2.2:2379 member remove 1", "192.0.2.1:2379",
		},
		"a voter that the quorum needs stays": {
			func(f *Facts) {
				raiseCorruptAlarm(f, 1)
				stopMember(f, 2)
			}, alarmCorrupt, "alarm disarm", "member remove",
		},
		"a split-off member is not asked to add itself": {
			func(f *Facts) {
				f.Ports[1].Status.Leader, f.Ports[2].Status.Leader = 2, 2
				moveToOwnCluster(f.Ports[0])
				f.Ports[0].ClusterID = 0xc1
			}, splitByLeader, "192.0.2.2:2379 member add m1", "192.0.2.1:2379",
		},
		"a foreign node with a healthy member's URL does not get that member removed": {
			func(f *Facts) {
				moveToOwnCluster(f.Ports[2])
				f.Ports[2].Members[0].PeerURLs = f.Ports[0].Members[1].PeerURLs
			}, splitByID, "member add", "member remove 2",
		},
		"a quorate command goes to the cluster that was examined": {
			func(f *Facts) {
				f.Managed, f.QuorateFlags, f.ConsistencyChecks[0].Hashes[2].Sum = true, []string{"--endpoints=192.0.2.1"}, 1
			}, dataDiverged, "quorate replace m3 --endpoints=192.0.2.1 --insecure", "etcdctl",
		},
		"the alarm names a follower when the leader's data is corrupt": {
			func(f *Facts) {
				raiseCorruptAlarm(f, 1)
				f.ConsistencyChecks[0].Hashes[0].Sum = 1
			}, alarmCorrupt, "data-diverged", "member remove 2",
		},
		"an alarm alone causes no member removal": {
			func(f *Facts) {
				raiseCorruptAlarm(f, 1)
				f.ConsistencyChecks[0].Hashes = nil
			}, alarmCorrupt, "--hash-limit", "member remove",
		},
		"freeing space does not disarm the corruption alarm too": {
			func(f *Facts) { f.Ports[0].Alarms = []Alarm{{1, true}, {2, false}} }, alarmNoSpace, "alarm-corrupt", "alarm disarm",
		},
		"agents are left to defragment": {
			func(f *Facts) { f.Managed, f.Ports[0].Alarms = true, []Alarm{{1, true}} }, alarmNoSpace, "quorate defrag", "alarm disarm",
		},
		"a cluster that has served is not wiped": {
			func(f *Facts) {
				moveToOwnCluster(f.Ports[2])
				for _, port := range f.Ports {
					port.Read = ReadFailed
				}
			}, splitByID, "quorum", "quarantine",
		},
		"an empty cluster is not kept instead of the one with data": {
			func(f *Facts) {
				moveToOwnCluster(f.Ports[2])
				stopMember(f, 1)
				f.Ports[0].Read = ReadFailed
			}, splitByID, "quorum", "member add",
		},
		"the larger cluster is not kept instead of the one with data": {
			func(f *Facts) {
				moveToOwnCluster(f.Ports[2])
				f.Ports[2].Status.Revision = 5000
			}, splitByID, "snapshot", "member remove",
		},
		"a new name does not lose the default data directory": {
			func(f *Facts) { f.Ports[0].Members[1].Name = "m1" }, duplicateName, "--data-dir", "quarantine",
		},
		"a member's name is not parsed as a flag": {
			func(f *Facts) {
				f.Managed, f.Ports[0].Members[2].Name, f.ConsistencyChecks[0].Hashes[2].Sum = true, "--yes", 1
			}, dataDiverged, "quorate replace", "replace --yes",
		},
	} {
		t.Run(name, func(t *testing.T) {
			facts := newHealthyFacts()
			c.change(facts)
			if fix := requireFix(t, facts, c.kind); !strings.Contains(fix, c.wantText) || strings.Contains(fix, c.forbiddenText) {
				t.Errorf("want %q and no %q in:\n%s", c.wantText, c.forbiddenText, fix)
			}
		})
	}
}

// The only reachable member completes a linearizable read, so at least one other member is up.
func TestFirewalledMembersNotReportedDown(t *testing.T) {
	facts := newHealthyFacts()
	stopMember(facts, 2)
	stopMember(facts, 1)
	facts.Targets, facts.Ports[0].Metrics = facts.Targets[:1], nil
	facts.Ports[1].Outcome, facts.Ports[2].Outcome = Unreachable, Unreachable
	checkReport(t, Diagnose(facts), "", "cannot be reached from here")
}

func TestManagedRecordsNotPublishedManually(t *testing.T) {
	facts := newHealthyFacts()
	domain := NewDomain("example.test", "", RoleClient)
	for _, set := range domain.Sets {
		set.Cached.Reply = Absent
	}
	facts.Domains, facts.Managed = []*Domain{domain}, true
	if fix := requireFix(t, facts, srvMissing); !strings.Contains(fix, "--endpoints=etcd-server.example.test") || strings.Contains(fix, "IN SRV") {
		t.Errorf("want --endpoints with the pool name and no SRV record, got the fix:\n%s", fix)
	}
}
