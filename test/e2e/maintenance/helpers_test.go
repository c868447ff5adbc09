// Package maintenance_test runs restarts, upgrades, defragmentation and alarms on real agents and real etcd. The tests
// that need an older etcd carry the build tag "lab".
package maintenance_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/test/lab"
)

const mebibyte = 1 << 20

// longElectionTimeout prevents CPU starvation from causing leader changes, which some tests count.
var longElectionTimeout = []string{"--election-timeout=3000"}

// callEtcd runs call with a client of c, and retries until it succeeds.
func callEtcd(t *testing.T, c *lab.Cluster, call func(context.Context, *clientv3.Client) error) {
	t.Helper()
	client := c.Operator.NewEtcdClient(c.TLS, c.Endpoints()...)
	defer client.Close()
	lab.CallWithRetry(t, client, call)
}

// writeLargeValues writes mebibytes MiB under /big/, or stops at the quota.
func writeLargeValues(t *testing.T, c *lab.Cluster, mebibytes int) {
	t.Helper()
	next := 0
	callEtcd(t, c, func(ctx context.Context, client *clientv3.Client) error {
		for ; next < 2*mebibytes; next++ {
			if _, err := client.Put(ctx, fmt.Sprint("/big/", next), strings.Repeat("x", mebibyte/2)); err != nil && !strings.Contains(err.Error(), "space exceeded") {
				return err
			}
		}
		return nil
	})
}

// deleteLargeValues deletes the keys that writeLargeValues wrote, and compacts their history.
func deleteLargeValues(t *testing.T, c *lab.Cluster) {
	t.Helper()
	callEtcd(t, c, func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Delete(ctx, "/big/", clientv3.WithPrefix())
		return err
	})
	compactHistory(t, c)
}

func compactHistory(t *testing.T, c *lab.Cluster) {
	t.Helper()
	callEtcd(t, c, func(ctx context.Context, client *clientv3.Client) error {
		response, err := client.Get(ctx, "any")
		if err == nil {
			_, err = client.Compact(ctx, response.Header.Revision, clientv3.WithCompactPhysical())
		}
		if err != nil && strings.Contains(err.Error(), "has been compacted") {
			return nil
		}
		return err
	})
}

func runEtcdctl(t *testing.T, c *lab.Cluster, args string) lab.Result {
	t.Helper()
	return c.Operator.Run(append([]string{
		lab.BuildEtcdctl(t), "--endpoints", strings.Join(c.Endpoints(), ","), "--command-timeout=60s", "--dial-timeout=60s",
		"--cacert", c.PKI + "/ca.crt", "--cert", c.PKI + "/client.crt", "--key", c.PKI + "/client.key",
	}, strings.Fields(args)...)...)
}

func enableAuth(t *testing.T, c *lab.Cluster) {
	t.Helper()
	c.WaitHealthy()
	for _, args := range []string{"user add root --no-password", "role add root", "user grant-role root root", "auth enable"} {
		lab.NoError(t, runEtcdctl(t, c, args).Err())
	}
}

func isHealthyAndAllMatch(s admin.Status, condition func(admin.MemberStatus) bool) bool {
	return lab.IsFullyHealthy(s) && !slices.ContainsFunc(s.Members, func(m admin.MemberStatus) bool { return !condition(m) })
}

// findStepTimes returns the timestamps at which agent a logged step. They sort lexically.
func findStepTimes(a *lab.Agent, step string) []string {
	var times []string
	for _, match := range regexp.MustCompile(`(?m)^time=(\S+) level=INFO .* step=`+step+` cause=`).FindAllStringSubmatch(a.Process.Output(), -1) {
		times = append(times, match[1])
	}
	return times
}

func countSteps(c *lab.Cluster, step string) (n int) {
	for _, a := range c.Agents {
		if a.Process != nil {
			n += len(findStepTimes(a, step))
		}
	}
	return n
}

func waitForMetric(t *testing.T, c *lab.Cluster, a *lab.Agent, line string) {
	t.Helper()
	lab.WaitUntil(t, a.Host.Name+" to show "+line, func() error {
		if !strings.Contains(c.Operator.FetchURL(nil, "http://"+a.Host.Addr(2381)+"/metrics"), "\n"+line+"\n") {
			time.Sleep(100 * time.Millisecond)
			return errors.New("the metric line is missing")
		}
		return nil
	})
}
