package recovery_test

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/dns/dnstest"
	"github.com/quorate-io/quorate/test/lab"
)

// startLoopbackCluster starts a cluster, which publishes to the fake DNS server if publishDNS is set.
func startLoopbackCluster(t *testing.T, publishDNS bool, o lab.ClusterOptions) *lab.Cluster {
	t.Helper()
	t.Parallel()
	l := lab.NewLoopback(t)
	if publishDNS {
		o.DNS = dnstest.NewServer(t, "127.0.0.1:0", "localhost").URL
	}
	return l.StartCluster(o)
}

// callEtcd retries request until some member accepts it.
func callEtcd[T any](t *testing.T, c *lab.Cluster, request func(context.Context, *clientv3.Client) (T, error)) (response T) {
	t.Helper()
	lab.WaitUntil(t, "etcd to answer", func() (err error) {
		client := c.Operator.NewEtcdClient(c.TLS, c.Endpoints()...)
		defer client.Close()
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		response, err = request(ctx, client)
		return err
	})
	return response
}

func putKey(t *testing.T, c *lab.Cluster, key string) (revision int64) {
	t.Helper()
	return callEtcd(t, c, func(ctx context.Context, client *clientv3.Client) (*clientv3.PutResponse, error) {
		return client.Put(ctx, "/k/"+key, "")
	}).Header.Revision
}

func requireKeys(t *testing.T, c *lab.Cluster, want ...string) {
	t.Helper()
	var got []string
	for _, kv := range callEtcd(t, c, func(ctx context.Context, client *clientv3.Client) (*clientv3.GetResponse, error) {
		return client.Get(ctx, "/k/", clientv3.WithPrefix())
	}).Kvs {
		got = append(got, strings.TrimPrefix(string(kv.Key), "/k/"))
	}
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Fatalf("the keys are %v, want %v", got, want)
	}
}

func wipeAndStart(agents ...*lab.Agent) {
	for _, a := range agents {
		a.WipeDisk()
	}
	for _, a := range agents {
		a.Start()
	}
}

func newBackupFlags(t *testing.T) []string { return []string{"--backup", "file://" + t.TempDir()} }

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	lab.NoError(t, err)
	return string(text)
}

func takeBackup(t *testing.T, c *lab.Cluster) {
	t.Helper()
	lab.WaitUntil(t, "a backup", func() error { return c.RunCLI("backup", "now").Err() })
}
