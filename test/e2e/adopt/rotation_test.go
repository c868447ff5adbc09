//go:build lab

package adopt_test

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/test/lab"
)

// reloadingTLSConfig lets a client keep its connections, and open new connections with the most recently loaded files.
type reloadingTLSConfig struct{ atomic.Pointer[tls.Config] }

func (r *reloadingTLSConfig) loadFiles(t *testing.T, files pki.ClientFiles) {
	r.Store(pki.NewAgentClientConfig(loadTLSConfig(t, files)))
}

func (r *reloadingTLSConfig) newConfig() *tls.Config {
	config := r.Load().Clone()
	config.VerifyConnection = func(state tls.ConnectionState) error { return r.Load().VerifyConnection(state) }
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &r.Load().Certificates[0], nil }
	return config
}

func TestRotateCAReplacesBothCAsUnderWrites(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	c := l.PlanCluster(lab.ClusterOptions{DNS: l.StartKnot("example.test").URL, Machines: 5})
	// Each machine has its own copy, which cp overwrites file by file.
	copyPKITo := func(agents ...*lab.Agent) {
		for _, a := range agents {
			c.Operator.MustRun("cp", "-rT", c.PKI, a.Host.Path("pki"))
		}
	}
	copyPKITo(c.Agents...)
	for _, a := range c.Agents {
		a.Argv = append(a.Argv, "--pki", a.Host.Path("pki"))
	}
	members, spare, absent := c.Agents[:3], c.Agents[3], c.Agents[4]
	c.Start(members...)
	spare.Start()
	before := c.WaitForSpares(3, 1)

	app := pki.ClientFiles{CA: filepath.Join(c.PKI, "ca.crt"), Cert: filepath.Join(c.PKI, "app.crt"), Key: filepath.Join(c.PKI, "app.key")}
	c.Operator.MustRun(lab.BuildQuorate(t), "cert", "app", "--pki", c.PKI)
	var client reloadingTLSConfig
	client.loadFiles(t, app)
	traffic := c.Operator.StartTraffic(client.newConfig(), "--pki", c.PKI, "--endpoints", "srv://"+c.Naming.Domain)

	lab.RequireFailure(t, c.RunCLI("rotate-ca", "switch", "--yes"), "the first step is")
	lab.RequireContains(t, c.MustRunOperation("rotate-ca", "trust"), "Copy the directory to every machine")
	lab.RequireFailure(t, c.RunCLI("rotate-ca", "drop", "--yes"), "run `quorate rotate-ca switch` first")
	copyPKITo(members...)
	waitForStepRejection(t, c, "switch", "run `quorate restart`")
	c.MustRunOperation("restart")
	waitForStepRejection(t, c, "switch", spare.Host.IP.String()+" has not loaded this directory")
	client.loadFiles(t, app)
	oldClient := client.Load()

	t.Log("A member that is down blocks the step, because it could not rejoin.")
	_, followers := c.WaitForRoles()
	followers[0].Process.Stop()
	copyPKITo(spare)
	waitForStepRejection(t, c, "switch", "no agent answers for")
	followers[0].Start()
	c.WaitHealthy()
	runRotationStep(t, c, "switch")
	waitForStepRejection(t, c, "drop", "has not loaded this directory")
	copyPKITo(c.Agents[:4]...)
	waitForStepRejection(t, c, "drop", "would invalidate app.crt")
	lab.NoError(t, os.Remove(app.Cert))
	lab.NoError(t, os.Remove(app.Key))
	c.Operator.MustRun(lab.BuildQuorate(t), "cert", "app", "--pki", c.PKI)
	client.loadFiles(t, app)
	runRotationStep(t, c, "drop")
	copyPKITo(c.Agents[:4]...)
	c.MustRunOperation("restart")
	runRotationStep(t, c)
	client.loadFiles(t, app)
	if sendHTTPSGet(t, c.Operator, oldClient, members[0].Host.Addr(lab.ClientPort), "/version") == nil {
		t.Error("a certificate from the old CA still works")
	}

	t.Log("A machine that missed the rotation does not bootstrap a cluster, and joins once it has the new PKI directory.")
	absent.Start()
	absent.Process.WaitForOutput("both sides need the same --pki")
	copyPKITo(absent)
	after := c.WaitForStatus("both spares", func(s admin.Status) bool { return lab.IsFullyHealthy(s) && lab.HasSpares(s, 2) })
	if !slices.EqualFunc(before.Members, after.Members, func(a, b admin.MemberStatus) bool { return a.ID == b.ID }) {
		t.Errorf("the members changed:\n%s\n%s", before.Text(), after.Text())
	}
	c.MustRunOperation("replace", "etcd-1")
	traffic.Verify()
	if spare.Process.Exited() || traffic.Gateway.Exited() {
		t.Error("the spare or the gateway has exited")
	}
}
