package etcd_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdmain"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/test/lab"
)

// TestMain gives the test binary Quorate's hidden commands.
func TestMain(m *testing.M) {
	switch {
	case slices.Index(os.Args, etcd.UnmanagedCommand) == 1:
		etcdmain.Main(os.Args[1:])
	case slices.Index(os.Args, etcd.CheckCommand) == 1:
		os.Exit(etcd.RunDatabaseCheck(os.Args[2]))
	default:
		m.Run()
	}
}

func TestReplayWALAndRestore(t *testing.T) { testReplayWALAndRestore(t, "") }

func testReplayWALAndRestore(t *testing.T, path string) {
	t.Parallel()
	l := lab.NewLoopback(t)
	source, lease := loseQuorumMidWrite(t, l, path)
	before := hashDir(t, source.DataDir)
	db := replayWAL(t, path, source)
	if hashDir(t, source.DataDir) != before {
		t.Error("ReplayWAL modified the source data directory")
	}

	const minRevision = 5_000_000_000
	first := startRestoredMember(t, path, db, l.AddHost("seed"), minRevision)
	client := connectAsRoot(t, first)
	assertKeys(t, client, "committed", "leased", "uncommitted", "uncommitted after its removal")
	_, err := first.Host.NewEtcdClient(nil, first.ClientURL).Get(t.Context(), "committed")
	assertErrorContains(t, err, "user name is empty")
	if got := must(client.TimeToLive(t.Context(), lease, clientv3.WithAttachedKeys()))(t); len(got.Keys) != 1 {
		t.Errorf("the lease is %+v", got)
	}
	if got := putKey(t, client, "later"); got != minRevision+etcd.RevisionBump+1 {
		t.Errorf("the first write has revision %d", got)
	}
	if event := <-client.Watch(t.Context(), "committed", clientv3.WithRev(3)); !errors.Is(event.Err(), rpctypes.ErrCompacted) {
		t.Errorf("a watch from an old revision got %+v", event)
	}

	learner := l.PlanUnmanaged(l.AddHosts("learner", 1), lab.UnmanagedOptions{Command: etcdCommand(t, path), Flags: func(int) []string { return []string{"--initial-cluster-state=existing"} }}).Members[0]
	learner.Argv = append(learner.Argv, "--initial-cluster=127="+first.PeerURL+",etcd-0="+learner.PeerURL)
	must(client.MemberAddAsLearner(t.Context(), []string{learner.PeerURL}))(t)
	learner.Start()
	learner.Process.WaitForOutput("applied snapshot")
	must(client.Revoke(t.Context(), lease))(t)
	putKey(t, client, "seen by the learner")
	must(pb.NewMaintenanceClient(client.ActiveConnection()).Alarm(t.Context(), &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 1, Alarm: pb.AlarmType_NOSPACE}))(t)
	lab.WaitUntil(t, "the learner to catch up", func() error {
		if learnerPosition, leaderPosition := readLogPosition(t, learner), readLogPosition(t, first); learnerPosition != leaderPosition {
			return fmt.Errorf("the learner is at %v, and the leader at %v", learnerPosition, leaderPosition)
		}
		return nil
	})
	learner.Process.Kill()

	client = connectAsRoot(t, startRestoredMember(t, path, replayWAL(t, path, learner), l.AddHost("second"), 0))
	assertKeys(t, client, "committed", "later", "seen by the learner", "uncommitted", "uncommitted after its removal")
	if got := putKey(t, client, "despite the alarm"); got <= minRevision+2*etcd.RevisionBump {
		t.Errorf("the first write has revision %d", got)
	}
}

// loseQuorumMidWrite returns a killed member whose log ends in uncommitted writes and its own uncommitted removal.
func loseQuorumMidWrite(t *testing.T, l *lab.Lab, path string) (*lab.Member, clientv3.LeaseID) {
	// The leader stays leader for one election timeout after it loses quorum, and the test depends on that.
	unmanaged := l.PlanUnmanaged(l.AddHosts("old", 1), lab.UnmanagedOptions{Command: etcdCommand(t, path), Flags: func(int) []string {
		return []string{"--strict-reconfig-check=false", "--bcrypt-cost=4", "--heartbeat-interval=20", "--election-timeout=3000"}
	}})
	source := unmanaged.Members[0]
	source.Start()
	source.WaitReady()
	ctx, anonymous := t.Context(), source.Host.NewEtcdClient(nil, source.ClientURL)
	must(anonymous.UserAdd(ctx, "root", "secret"))(t)
	must(anonymous.UserGrantRole(ctx, "root", "root"))(t)
	must(anonymous.AuthEnable(ctx))(t)
	client := connectAsRoot(t, source)
	putKey(t, client, "committed")
	lease := must(client.Grant(ctx, 600))(t)
	must(client.Put(ctx, "leased", "", clientv3.WithLease(lease.ID)))(t)
	self := must(client.MemberAdd(ctx, []string{"http://" + l.AddHost("absent").Addr(lab.PeerPort)}))(t).Header.MemberId

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, propose := range []func(){
		func() { _, _ = client.Put(ctx, "uncommitted", "") },
		func() { _, _ = client.MemberRemove(ctx, self) },
		func() { _, _ = client.Put(ctx, "uncommitted after its removal", "") },
	} {
		before := readLogPosition(t, source)
		go propose()
		lab.WaitUntil(t, "the log to grow", func() error {
			if readLogPosition(t, source) == before {
				return errors.New("the log position is unchanged")
			}
			return nil
		})
	}
	source.Process.Kill()
	return source, lease.ID
}

func TestRecoveryIgnoresTornTailAndRejectsCorruptDatabase(t *testing.T) {
	t.Parallel()
	l := lab.NewLoopback(t)
	member := l.StartUnmanaged(l.AddHosts("old", 1), lab.UnmanagedOptions{Command: etcdCommand(t, "")}).Members[0]
	client, value := member.Host.NewEtcdClient(nil, member.ClientURL), strings.Repeat("torn", 4096)
	for i := range 50 {
		must(client.Put(t.Context(), fmt.Sprint(i), value[:2000]))(t)
	}
	must(client.Put(t.Context(), "last", value))(t)
	_, err := etcd.ReplayWAL(t.Context(), findBinary(t, ""), etcd.DataDir(member.DataDir), t.TempDir())
	assertErrorContains(t, err, "still has")
	member.Process.Kill()

	intactPosition, db := readLogPosition(t, member), replayWAL(t, "", member)
	log := must(filepath.Glob(filepath.Join(member.DataDir, "member", "wal", "*.wal")))(t)[0]
	written := must(os.ReadFile(log))(t)
	clear(written[bytes.Index(written, []byte(value))+100:])
	must(0, os.WriteFile(log, written, 0o600))(t)
	if torn := readLogPosition(t, member); torn.Index != intactPosition.Index-1 {
		t.Errorf("the log ends at %v, and when torn at %v", intactPosition, torn)
	}

	intactDB := must(os.ReadFile(db))(t)
	for name, damaged := range map[string][]byte{
		"empty": nil, "truncated": intactDB[:20<<10], "text": []byte(value),
		"overwritten": slices.Concat(intactDB[:20<<10], bytes.Repeat([]byte{0xee}, 40<<10), intactDB[60<<10:]),
	} {
		host := l.AddHost(strings.ReplaceAll(name, " ", "-"))
		_, err := createRestoreImage(t, "", host.WriteFile("db", string(damaged)), host, 0)
		if err == nil || etcd.DataDir(host.Path("etcd-0")).ReadState() != cluster.DataNone {
			t.Errorf("%s database: got error %v", name, err)
		}
	}
}

func replayWAL(t *testing.T, path string, m *lab.Member) string {
	t.Helper()
	return must(etcd.ReplayWAL(t.Context(), findBinary(t, path), etcd.DataDir(m.DataDir), t.TempDir()))(t)
}

func createRestoreImage(t *testing.T, path, db string, host *lab.Host, minRevision int64) (int64, error) {
	// Slot 1's host name equals the host's IP address, so that no DNS lookup is needed.
	naming := cluster.Naming{SlotTemplate: "%d27", Domain: strings.TrimPrefix(host.IP.String(), "127."), PeerPort: lab.PeerPort}
	if name := naming.SlotHost(1); name != host.IP.String() {
		t.Fatalf("etcd would need a DNS lookup for %s", name)
	}
	source, _ := etcd.InspectDatabase(db) // CreateRestoreImage returns the same error
	spec := etcd.ImageSpec{Naming: naming, Slot: 1, Record: cluster.Record{Token: "fresh", FirstSlot: new(cluster.Slot(1)), InitialDisks: []cluster.DiskID{"disk"}}}
	revision, err := etcd.CreateRestoreImage(t.Context(), findBinary(t, path), db, etcd.DataDir(host.Path("etcd-0")), spec, minRevision)
	if err != nil {
		return 0, err
	}
	if revision != source.Revision {
		t.Errorf("CreateRestoreImage returned revision %d, expected %d", revision, source.Revision)
	}
	image, err := etcd.InspectDatabase(etcd.DataDir(host.Path("etcd-0")).DatabasePath())
	return image.Revision, err
}

func startRestoredMember(t *testing.T, path, db string, host *lab.Host, minRevision int64) *lab.Member {
	t.Helper()
	must(createRestoreImage(t, path, db, host, minRevision))(t)
	m := &lab.Member{Host: host, DataDir: host.Path("etcd-0"), ClientURL: "http://" + host.Addr(lab.ClientPort), PeerURL: "http://" + host.Addr(lab.PeerPort)}
	m.Argv = append(etcdCommand(t, path), "--name=127", "--data-dir="+m.DataDir, "--listen-client-urls="+m.ClientURL, "--advertise-client-urls="+m.ClientURL,
		"--listen-peer-urls="+m.PeerURL, "--initial-advertise-peer-urls="+m.PeerURL)
	m.Start()
	m.Process.WaitForOutput("ready to serve client requests")
	return m
}

func etcdCommand(t *testing.T, path string) []string {
	if path == "" {
		return []string{must(os.Executable())(t), etcd.UnmanagedCommand}
	}
	return []string{path}
}

func findBinary(t *testing.T, path string) etcd.Binary {
	return must(etcd.FindBinary(t.Context(), path, nil))(t)
}

func readLogPosition(t *testing.T, m *lab.Member) cluster.LogPosition {
	t.Helper()
	return must(etcd.DataDir(m.DataDir).ReadLogPosition())(t)
}

func connectAsRoot(t *testing.T, m *lab.Member) *clientv3.Client {
	config := m.Host.ClientConfig(nil, m.ClientURL)
	config.Username, config.Password = "root", "secret"
	client := must(clientv3.New(config))(t)
	t.Cleanup(func() { client.Close() })
	return client
}

func putKey(t *testing.T, client *clientv3.Client, key string) (revision int64) {
	t.Helper()
	return must(client.Put(t.Context(), key, ""))(t).Header.Revision
}

func assertKeys(t *testing.T, client *clientv3.Client, want ...string) {
	t.Helper()
	var got []string
	for _, kv := range must(client.Get(t.Context(), "", clientv3.WithPrefix()))(t).Kvs {
		got = append(got, string(kv.Key))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the keys are %q, want %q", got, want)
	}
}

func assertErrorContains(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
}

func hashDir(t *testing.T, dir string) string {
	sum := sha256.New()
	must(0, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			sum.Write([]byte(path))
			sum.Write(must(os.ReadFile(path))(t))
		}
		return err
	}))(t)
	return string(sum.Sum(nil))
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}
