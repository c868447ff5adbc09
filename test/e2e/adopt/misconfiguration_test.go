//go:build lab

package adopt_test

import (
	"errors"
	"io"
	"testing"

	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

func TestAdoptRejectsStaleCopyAndBlocksRestore(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	knot := l.StartKnot("example.test")
	c := l.PlanCluster(lab.ClusterOptions{Insecure: true, DNS: knot.URL})
	first := c.Agents[0]
	hosts := []*lab.Host{first.Host, c.Agents[1].Host, c.Agents[2].Host}
	s := &fixture{Cluster: c, t: t, unmanaged: l.StartUnmanaged(hosts, lab.UnmanagedOptions{}).Members}
	client := c.Operator.NewEtcdClient(nil, c.Endpoints()[1])
	defer client.Close()

	t.Log("The second command names a directory that is an earlier copy of the member's data.")
	staleCopy := first.Host.Path("old")
	first.Host.MustRun("cp", "-a", "--sparse=always", s.unmanaged[0].DataDir, staleCopy)
	firstClient := c.Operator.NewEtcdClient(nil, c.Endpoints()[0])
	defer firstClient.Close()
	lab.PutWithRetry(t, firstClient, "later", "")
	lab.WaitUntil(t, "the checks to pass", func() error { return s.runAdoptCommand(0, "member", "--yes").Err() })
	staleArgv := append([]string{first.Argv[0], "adopt", "member", "--yes", "--stock-data-dir", staleCopy}, first.Argv[2:]...)
	lab.RequireFailure(t, first.Host.Run(staleArgv...), "is an old copy")

	t.Log("The only adopted machine loses its disk, and knows of the cluster only from the record.")
	s.adoptMember(0, 1)
	lab.WaitUntil(t, "the cluster record", func() error {
		if len(knot.Lookup(c.Naming.RecordName(), "TXT")) == 0 {
			return errors.New("the cluster record is not published")
		}
		return nil
	})
	stream, err := client.Snapshot(lab.NewContext(t))
	lab.NoError(t, err)
	snapshot, err := io.ReadAll(stream)
	lab.NoError(t, err)
	first.WipeDisk()
	first.Start()
	c.WaitForCause(reason.MayServeUnmanaged)
	lab.RequireFailure(t, c.RunCLI("restore", c.Operator.WriteFile("snapshot.db", string(snapshot)), "--yes"), "no new generation would stop an unmanaged etcd")
}
