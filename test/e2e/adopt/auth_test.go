//go:build lab

package adopt_test

import (
	"errors"
	"os"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

// enableAuth enables etcd auth, and grants the user app access to the prefix /lab/ only.
func enableAuth(t *testing.T, c *lab.Cluster) {
	root, ctx := c.Operator.NewEtcdClient(c.TLS, c.Endpoints()...), lab.NewContext(t)
	requireSuccess := func(_ any, err error) {
		t.Helper()
		lab.NoError(t, err)
	}
	for _, name := range []string{"root", "app"} {
		requireSuccess(root.UserAddWithOptions(ctx, name, "", &clientv3.UserAddOptions{NoPassword: true}))
		requireSuccess(root.RoleAdd(ctx, name))
		requireSuccess(root.UserGrantRole(ctx, name, name))
	}
	requireSuccess(root.RoleGrantPermission(ctx, "app", "/lab/", clientv3.GetPrefixRangeEnd("/lab/"), clientv3.PermissionType(clientv3.PermReadWrite)))
	requireSuccess(root.AuthEnable(ctx))
}

// issueAppCert reissues the application's certificate from the current signing CA.
func issueAppCert(t *testing.T, c *lab.Cluster) pki.ClientFiles {
	dir := c.Operator.Path("app")
	lab.NoError(t, os.RemoveAll(dir))
	c.Operator.MustRun(lab.BuildQuorate(t), "cert", "app", "--pki", c.PKI, "--out-dir", dir)
	return pki.ClientFiles{CA: pki.AdminFiles(c.PKI).CA, Cert: dir + "/app.crt", Key: dir + "/app.key"}
}

// requireAuthAndValue fails the test unless authentication is enabled and the application's key holds value.
func requireAuthAndValue(t *testing.T, c *lab.Cluster, app pki.ClientFiles, value string) {
	t.Helper()
	client := c.Operator.NewEtcdClient(loadTLSConfig(t, app), c.Endpoints()...)
	defer client.Close()
	if _, err := client.Get(lab.NewContext(t), "secret"); !errors.Is(err, rpctypes.ErrPermissionDenied) {
		t.Fatalf("reading a key outside the granted prefix returned %v, want permission denied", err)
	}
	response, err := client.Get(lab.NewContext(t), "/lab/key")
	if lab.NoError(t, err); len(response.Kvs) != 1 || string(response.Kvs[0].Value) != value {
		t.Fatalf("the key is %v, want %q", response.Kvs, value)
	}
}

func putAppKey(t *testing.T, c *lab.Cluster, app pki.ClientFiles, value string) {
	t.Helper()
	client := c.Operator.NewEtcdClient(loadTLSConfig(t, app), c.Endpoints()...)
	defer client.Close()
	lab.PutWithRetry(t, client, "/lab/key", value)
}

func TestOperationsSucceedWithEtcdAuthEnabled(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	c := l.StartCluster(lab.ClusterOptions{DNS: l.StartKnot("example.test").URL, Machines: 5, Flags: []string{"--backup", "file://" + t.TempDir()}})
	enableAuth(t, c)
	app := issueAppCert(t, c)
	putAppKey(t, c, app, "first")
	var client reloadingTLSConfig
	client.loadFiles(t, app)
	traffic := c.Operator.StartTraffic(client.newConfig(), "--pki", c.PKI, "--endpoints", "srv://"+c.Naming.Domain)

	wipeFollowerAndAwaitRepair(c)
	c.MustRunOperation("scale", "5")
	c.MustRunOperation("scale", "3")
	lab.NoError(t, c.RunCLI("backup", "now").Err())
	lab.NoError(t, c.RunCLI("backup", "verify", "latest").Err())

	runRotationStep(t, c, "trust")
	client.loadFiles(t, app)
	c.MustRunOperation("restart")
	runRotationStep(t, c, "switch")
	client.loadFiles(t, issueAppCert(t, c))
	runRotationStep(t, c, "drop")
	c.MustRunOperation("defrag") // Defragmentation also restarts etcd.
	runRotationStep(t, c)
	traffic.Verify()
	requireAuthAndValue(t, c, app, "first")

	putAppKey(t, c, app, "recovered")
	_, followers := c.WaitForRoles()
	wipeAndRestart(followers...)
	c.WaitForCause(reason.QuorumLost)
	c.MustRunOperation("recover")
	c.WaitHealthy()
	requireAuthAndValue(t, c, app, "recovered")

	lab.NoError(t, c.RunCLI("backup", "now").Err())
	putAppKey(t, c, app, "lost")
	wipeAndRestart(c.Agents...)
	lab.WaitUntil(t, "the restore", func() error { return c.RunCLI("restore", "latest", "--yes").Err() })
	c.WaitHealthy()
	requireAuthAndValue(t, c, app, "recovered")
}

// wipeAndRestart wipes the disks of all agents, and then starts them again.
func wipeAndRestart(agents ...*lab.Agent) {
	for _, a := range agents {
		a.WipeDisk()
	}
	for _, a := range agents {
		a.Start()
	}
}
