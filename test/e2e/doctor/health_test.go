//go:build lab

package doctor_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/test/lab"
)

// editDatabase stops m, applies change to the newest revision directly in its bbolt file, and restarts m.
func (f *fixture) editDatabase(m *lab.Member, change func(keys *bbolt.Bucket, revision, value []byte) error) {
	m.WaitReady()
	m.Process.Stop()
	db, err := bbolt.Open(filepath.Join(m.DataDir, "member", "snap", "db"), 0o600, nil)
	lab.NoError(f, err)
	lab.NoError(f, db.Update(func(tx *bbolt.Tx) error {
		keys := tx.Bucket([]byte("key"))
		revision, value := keys.Cursor().Last()
		return change(keys, bytes.Clone(revision), bytes.Clone(value))
	}))
	lab.NoError(f, db.Close())
	m.Start()
	m.WaitReady()
}

func corruptValue(keys *bbolt.Bucket, revision, value []byte) error {
	return keys.Put(revision, bytes.ReplaceAll(value, []byte("good"), []byte("evil")))
}

func (f *fixture) raiseCorruptAlarm(m *lab.Member) {
	f.callWithRetry(m, func(ctx context.Context, c *clientv3.Client) error {
		status, err := c.Status(ctx, m.ClientURL)
		if err == nil {
			request := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_CORRUPT, MemberID: status.Header.MemberId}
			_, err = pb.NewMaintenanceClient(c.ActiveConnection()).Alarm(ctx, request)
		}
		return err
	})
}

func TestDoctorReportsDivergedData(t *testing.T) {
	f := newFixture(t, 3)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{})
	faulty := s.Members[2]
	f.putKey(faulty, "key", "good")
	f.editDatabase(faulty, corruptValue)
	f.waitForFindings("data-diverged", endpointsFlag(s)).requireText("different keys or values", "Send no more clients to etcd-2")
	f.editDatabase(faulty, func(keys *bbolt.Bucket, revision, _ []byte) error { return keys.Delete(revision) })
	f.waitForFindings("data-diverged", endpointsFlag(s), "--hash-limit=0").requireText("different revisions", "Send no more clients to etcd-2")

	// A leader with corrupt data raises the alarm against a healthy member. The fix must not advise replacing that
	// member.
	f.raiseCorruptAlarm(s.Members[0])
	if r := f.waitForFindings("data-diverged alarm-corrupt", endpointsFlag(s)).requireText("member add etcd-2"); strings.Contains(r.Text(), "member add etcd-0") {
		t.Error(r.Text())
	}
}

// readScanCounts returns, for each member, how many times it has scanned its database to compute a hash.
func (f *fixture) readScanCounts(s *lab.UnmanagedCluster) (counts []string) {
	for _, m := range s.Members {
		reply, err := m.Host.NewHTTPClient(nil).Get(m.ClientURL + "/metrics")
		lab.NoError(f, err)
		metrics, err := io.ReadAll(reply.Body)
		lab.NoError(f, err)
		lab.NoError(f, reply.Body.Close())
		_, rest, _ := strings.Cut(string(metrics), "\netcd_mvcc_hash_rev_duration_seconds_count ")
		counts = append(counts, strings.Fields(rest)[0])
	}
	return counts
}

func TestDoctorNeverScansLargeDatabase(t *testing.T) {
	commands := listEtcdReleases(t)
	delete(commands, "debian") // That release stores no compaction hash.
	for name, command := range commands {
		t.Run(name, func(t *testing.T) { checkLargeDatabase(t, command) })
	}
}

func checkLargeDatabase(t *testing.T, command []string) {
	f := newFixture(t, 3)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{Command: command})
	faulty, args := s.Members[2], []string{endpointsFlag(s), "--hash-limit=1"}
	compact := func() {
		revision := f.putKey(faulty, "tick", "")
		for _, m := range s.Members {
			m.WaitReady()
		}
		f.callWithRetry(faulty, func(ctx context.Context, c *clientv3.Client) error {
			_, err := c.Compact(ctx, revision, clientv3.WithCompactPhysical())
			return err
		})
	}
	for i := range 3 {
		f.putKey(faulty, fmt.Sprint("bulk", i), strings.Repeat("x", 1<<20))
	}
	f.putKey(faulty, "key", "good")
	f.editDatabase(faulty, corruptValue)
	compact()
	f.waitForFindings("", args...).requireMark(doctor.NotChecked, "members hold the same data")
	compact()
	f.waitForFindings("data-diverged", args...).requireText("Send no more clients to etcd-2")
	if got := strings.Join(f.readScanCounts(s), " "); got != "0 0 0" {
		t.Fatalf("the members made %s scans", got)
	}
	f.putKey(faulty, "tick", "")
	f.waitForFindings("data-diverged", endpointsFlag(s))
	if got := f.readScanCounts(s); got[0] == "0" {
		t.Fatal("the metric shows no scan below --hash-limit either, so it cannot detect scans")
	}
}

func TestDoctorReportsFrozenAndDisconnectedMembers(t *testing.T) {
	f := newFixture(t, 3)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{})
	leader, followers := s.WaitForRoles()
	followers[0].Process.Freeze()
	f.waitForFindings("member-unreachable", endpointsFlag(s)).requireText(followers[0].Name, "accepts a connection and then says nothing")
	followers[1].Host.Disconnect()
	f.waitForFindings("member-unreachable no-quorum", "--endpoints", leader.ClientURL)
}

func TestDoctorReportsIsolatedMember(t *testing.T) {
	f := newFixture(t, 3)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{})
	f.Partition(f.hosts[:2], f.hosts[2:])
	f.waitForFindings("member-isolated", endpointsFlag(s)).requireText("etcd-2", "old data")
}

func TestDoctorReportsDisconnectedPeers(t *testing.T) {
	f := newFixture(t, 3)
	f.Partition(f.hosts[1:2], f.hosts[2:])
	// Only the member that reaches both others may lead.
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{Flags: func(i int) []string {
		return []string{fmt.Sprint("--election-timeout=", 1000+min(i, 1)*40000), "--initial-election-tick-advance=false"}
	}})
	f.waitForFindings("peers-disconnected", endpointsFlag(s)).requireText("etcd-1", "etcd-2")
}

func TestDoctorReportsLoopbackPeerListener(t *testing.T) {
	f := newFixture(t, 3)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{})
	faulty := s.Members[2]
	restart := func(flag string) {
		faulty.Process.Kill()
		faulty.Argv = append(faulty.Argv, flag)
		startMembers(faulty)
	}
	fixFlag := "--listen-peer-urls=" + faulty.PeerURL
	restart("--listen-peer-urls=http://127.0.0.1:2380")
	f.waitForFindings("peer-port-closed", endpointsFlag(s)).requireText(fixFlag)
	restart(fixFlag)
	f.waitForFindings("", endpointsFlag(s))
}

func TestDoctorReportsMemberReachableOnlyByPeers(t *testing.T) {
	f := newFixture(t, 3)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{})
	leader, followers := s.WaitForRoles()
	f.Partition([]*lab.Host{f.operator}, []*lab.Host{followers[0].Host})
	f.waitForFindings("member-out-of-reach", "--endpoints", leader.ClientURL).requireText(followers[0].Name)
}

func TestDoctorReportsNoSpaceAlarm(t *testing.T) {
	for name, command := range listEtcdReleases(t) {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1)
			s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{Command: command, Flags: constantFlags("--quota-backend-bytes=8388608")})
			f.callWithRetry(s.Members[0], func(ctx context.Context, c *clientv3.Client) (err error) {
				for err == nil {
					_, err = c.Put(ctx, "key", strings.Repeat("x", 256<<10))
				}
				if strings.Contains(err.Error(), "database space exceeded") {
					return nil
				}
				return err
			})
			f.runFixCommands(f.waitForFindings("alarm-no-space", endpointsFlag(s)), "compact", "defrag", "disarm")
			f.waitForFindings("", endpointsFlag(s))
			f.putKey(s.Members[0], "key", "fits")

			f.raiseCorruptAlarm(s.Members[0])
			f.waitForFindings("alarm-corrupt", endpointsFlag(s)).requireText("it names etcd-0")
		})
	}
}

func TestDoctorReportsQuotaAndFragmentation(t *testing.T) {
	f := newFixture(t, 1)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{})
	m := s.Members[0]
	for range 125 {
		f.putKey(m, "key", strings.Repeat("x", 1<<20))
	}
	restart := func(quota int64) {
		m.Process.Stop()
		m.Argv = append(m.Argv, fmt.Sprint("--quota-backend-bytes=", quota))
		m.Start()
		m.WaitReady()
	}
	// The database file grows in uneven steps, so the quota is computed from its size.
	restart(0)
	f.callWithRetry(m, func(ctx context.Context, c *clientv3.Client) error {
		status, err := c.Status(ctx, m.ClientURL)
		if err == nil {
			restart(status.DbSize * 11 / 10)
		}
		return err
	})
	f.runFixCommands(f.waitForFindings("quota-near", endpointsFlag(s)), "compact")
	restart(0)
	f.putKey(m, "key", "small")
	f.runFixCommands(f.waitForFindings("fragmented", endpointsFlag(s)), "defrag")
	f.waitForFindings("", endpointsFlag(s))
}

// delaySyscalls makes m run under strace, which delays syscalls as injectOptions specifies.
func delaySyscalls(m *lab.Member, syscalls, injectOptions string, filters ...string) {
	m.Argv = slices.Concat([]string{"strace", "-f", "--seccomp-bpf", "-o", "/dev/null", "-e", "trace=" + syscalls, "-e", "inject=" + syscalls + ":" + injectOptions}, filters, m.Argv)
}

func TestDoctorReportsSlowDisk(t *testing.T) {
	f := newFixture(t, 1)
	s := f.PlanUnmanaged(f.hosts, lab.UnmanagedOptions{})
	delaySyscalls(s.Members[0], "fdatasync", "delay_enter=140ms:when=10+20")
	startMembers(s.Members...)
	f.operator.StartWriter(lab.WriterOptions{Endpoints: s.Endpoints(), Interval: 1}).WaitForWrites(500)
	f.waitForFindings("disk-slow", endpointsFlag(s)).requireText("etcd-0", "slow enough to cause elections")
}

func TestDoctorReportsDefragmentingMember(t *testing.T) {
	f := newFixture(t, 3)
	s := f.PlanUnmanaged(f.hosts, lab.UnmanagedOptions{})
	busy := s.Members[2]
	delaySyscalls(busy, "/^rename", "delay_enter=600s", "-P", filepath.Join(busy.DataDir, "member", "snap", "db"))
	startMembers(s.Members[:2]...)
	s.Members[0].WaitReady()
	startMembers(busy)
	busy.WaitReady()
	f.operator.Start("defrag", lab.BuildEtcdctl(t), "--endpoints", busy.ClientURL, "--command-timeout=600s", "defrag")
	f.waitForFindings("member-defragmenting", endpointsFlag(s)).requireText("etcd-2")
}

// startProxy forwards TCP connections to a member and closes them after idleTimeout, as load balancers do. It returns
// the proxy's address.
func (f *fixture) startProxy(to *lab.Member, idleTimeout time.Duration) string {
	listener := f.operator.Listen(0)
	forward := func(from, to net.Conn) {
		defer from.Close()
		defer to.Close()
		for from.SetReadDeadline(time.Now().Add(idleTimeout)) == nil {
			buffer := make([]byte, 32<<10)
			n, err := from.Read(buffer)
			if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
				return
			}
		}
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if member, err := f.operator.Dial(f.Context(), "tcp", to.Host.Addr(lab.ClientPort)); err == nil {
				go forward(client, member)
				go forward(member, client)
			}
		}
	}()
	return listener.Addr().String()
}

func TestDoctorReportsIdleWatchTimeout(t *testing.T) {
	f := newFixture(t, 1)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{})
	f.waitForFindings("", endpointsFlag(s), "--idle-watch=1s").requireMark(doctor.Pass, "an idle watch stays open")
	f.waitForFindings("idle-watch-cut", "--endpoints", f.startProxy(s.Members[0], time.Second), "--idle-watch=2s")
}

func TestDoctorReportsVersionSkew(t *testing.T) {
	f := newFixture(t, 3)
	s := f.PlanUnmanaged(f.hosts, lab.UnmanagedOptions{Command: []string{lab.CondaBinaryPath(t, "etcdctl", "etcd")}})
	s.Members[0].Argv[0] = debianEtcd
	for _, m := range s.Members {
		m.Start()
	}
	f.waitForFindings("version-skew", endpointsFlag(s)).requireText("cannot skip", "runs 3.4.", "runs 3.2.", "by which clients choose their API, is 3.2.0")
}

func TestDoctorEscapesMaliciousMemberName(t *testing.T) {
	f := newFixture(t, 3)
	s := f.StartUnmanaged(f.hosts, lab.UnmanagedOptions{})
	m, markerPath := s.Members[2], f.operator.Path("trap")
	m.Process.Kill()
	m.Argv = append(m.Argv, "--name=\x1b[2J'\n$(touch "+markerPath+");`touch "+markerPath+"`")
	m.Start()
	m.WaitReady()
	m.Process.Kill()
	r := f.waitForFindings("member-stopped", endpointsFlag(s)).requireText("touch")
	if output := f.operator.Run(lab.BuildQuorate(t), "doctor", endpointsFlag(s)).Stdout; strings.Contains(output, "\x1b") || !strings.Contains(output, `\x1b[2J`) {
		t.Errorf("the name is not shown escaped:\n%q", output)
	}
	f.operator.MustRun("/bin/sh", "-c", "etcdctl() { :; }\n"+r.Findings[0].Fix+"\ntest ! -e "+markerPath)
}
