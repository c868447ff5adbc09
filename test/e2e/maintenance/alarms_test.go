package maintenance_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

func TestNoSpaceAlarmIsClearedOnlyWhenDefragFreesSpace(t *testing.T) {
	t.Parallel()
	c := lab.NewLoopback(t).StartCluster(lab.ClusterOptions{Flags: []string{"--", "--quota-backend-bytes", "16777216"}})
	enableAuth(t, c)
	w := c.StartWriter()
	writeLargeValues(t, c, 24)
	if s := c.WaitForCause(reason.DefragWouldNotHelp); s.Healthy || !strings.Contains(s.Summary, "--quota-backend-bytes") || countSteps(c, "disarm") > 0 {
		t.Fatal(s.Text())
	}
	waitForMetric(t, c, c.Agents[0], "quorate_alarm_nospace 1")

	// The agents would compact after 10 minutes. This is the call that they make, and it is idempotent.
	agentsClient, err := etcd.Dial(c.Naming, c.Agents[0].Host.IP, c.TLS)
	lab.NoError(t, err)
	defer agentsClient.Close()
	for range 2 {
		lab.WaitUntil(t, "a compaction", func() error { return agentsClient.Compact(t.Context(), 5) })
	}
	callEtcd(t, c, func(ctx context.Context, client *clientv3.Client) error {
		if _, err := client.Get(ctx, "any", clientv3.WithRev(4)); !errors.Is(err, rpctypes.ErrCompacted) {
			return fmt.Errorf("reading a compacted revision returned %w", err)
		}
		return nil
	})

	deleteLargeValues(t, c)
	c.WaitForStatus("small files", func(s admin.Status) bool {
		return isHealthyAndAllMatch(s, func(m admin.MemberStatus) bool { return m.DBSize < 14*mebibyte })
	})
	w.WaitForWrites(5)
	w.Verify()
}

func TestCorruptAlarmNamesMemberAndClearsOnReplace(t *testing.T) {
	t.Parallel()
	c := lab.NewLoopback(t).StartCluster(lab.ClusterOptions{Machines: 4, Flags: []string{"--", "--compact-hash-check-time=1s"}})
	enableAuth(t, c)
	provokeCorruptAlarm(t, c)
}

// provokeCorruptAlarm corrupts one member's data, and applies the fix that status suggests. It needs a spare.
func provokeCorruptAlarm(t *testing.T, c *lab.Cluster) {
	t.Helper()
	const originalValue, corruptValue = "the true value", "a wrong value!"
	callEtcd(t, c, func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Put(ctx, "key", originalValue)
		return err
	})
	corrupt := c.WaitHealthy().Members[1]
	a := c.FindAgent(corrupt)
	c.WaitForStatus("the write on every member", func(s admin.Status) bool {
		return isHealthyAndAllMatch(s, func(m admin.MemberStatus) bool { return m.Lag != nil && *m.Lag == 0 })
	})
	a.Process.Stop()
	db, err := bbolt.Open(filepath.Join(a.EtcdDir(), "member/snap/db"), 0o600, nil)
	lab.NoError(t, err)
	lab.NoError(t, db.Update(func(tx *bbolt.Tx) error {
		keys := tx.Bucket([]byte("key"))
		revision, value := keys.Cursor().Last()
		if !bytes.Contains(value, []byte(originalValue)) {
			t.Fatalf("the last revision is %q", value)
		}
		return keys.Put(revision, bytes.ReplaceAll(value, []byte(originalValue), []byte(corruptValue)))
	}))
	lab.NoError(t, db.Close())
	a.Start()
	c.WaitHealthy()

	compactHistory(t, c)
	c.WaitForCauseWith(reason.MemberDataDiffers, reason.Args{Member: corrupt.Name})
	c.WaitForStatus("the member's row to report the alarm", func(s admin.Status) bool { return strings.Contains(s.Members[1].Problem, "CORRUPT") })
	lab.RequireFailure(t, c.RunCLI("restart", "--yes"), "no member can be spared")

	c.MustRunOperation("replace", corrupt.Name)
	for _, m := range c.WaitHealthy().Members {
		response, err := c.Operator.NewEtcdClient(c.TLS, "https://"+c.FindAgent(m).Host.Addr(c.Naming.ClientPort)).Get(t.Context(), "key")
		if lab.NoError(t, err); string(response.Kvs[0].Value) != originalValue {
			t.Errorf("%s has %q", m.Name, response.Kvs[0].Value)
		}
	}
	c.StartWriter().Verify()
}
