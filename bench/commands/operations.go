//go:build lab

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

// timeOperations times the commands for a running cluster, which has TLS, DNS, a backup store and two spares.
func (s *commandTimer) timeOperations() {
	l := lab.New(s.t)
	store := filepath.Join(l.Dir, "store")
	lab.RequireSuccess(s.t, "creating the store", os.Mkdir(store, 0o700))
	c := l.PlanCluster(lab.ClusterOptions{
		Size: s.size, Machines: s.size + 2, DNS: l.StartKnot("example.test").URL, Flags: []string{"--backup", "file://" + store},
	})
	s.recordTiming("agent, until status is healthy", measure.TimeSeconds(func() { c.Start(c.Agents...) }))
	s.timeOperation("restore FILE", c, "restore", s.snapshot, "--force")
	for _, step := range []func(*lab.Cluster){s.timeStatusCommands, s.timeBackupCommands, s.timeMaintenanceCommands, s.timeMembershipCommands, s.timeRecoveryCommands} {
		s.awaitIdle(c)
		step(c)
	}
	wipeCluster(c)
}

// awaitIdle waits for the first backup of the current generation, and deletes quarantined data to free disk space.
func (s *commandTimer) awaitIdle(c *lab.Cluster) admin.Status {
	status := c.WaitForStatus("a healthy cluster with a backup", func(status admin.Status) bool {
		return lab.IsFullyHealthy(status) && status.Backups.Last != nil && status.Backups.Last.Generation == status.Generation
	})
	for _, a := range c.Agents {
		lab.RequireSuccess(s.t, "cleaning up", os.RemoveAll(filepath.Join(a.DataDir, "aside")))
	}
	return status
}

// timeEtcdctl times etcdctl with the first memberCount members as its endpoints.
func (s *commandTimer) timeEtcdctl(row string, runs int, c *lab.Cluster, memberCount int, args ...string) {
	var endpoints []string
	for _, m := range c.WaitHealthy().Members[:memberCount] {
		endpoints = append(endpoints, "https://"+c.FindAgent(m).Host.Addr(lab.ClientPort))
	}
	s.timeCommand(row, runs, c.Operator, slices.Concat(measure.EtcdctlCommand(s.t, c, endpoints...), args)...)
}

func (s *commandTimer) timeStatusCommands(c *lab.Cluster) {
	srv := "srv://" + c.Naming.Domain
	s.timeClusterCommand("status", readOnlyRuns, c, "status")
	s.timeEtcdctl("etcdctl endpoint status", readOnlyRuns, c, s.size, "endpoint", "status")
	s.timeLocalCommand("doctor", readOnlyRuns, c.Operator, "doctor", "--endpoints", srv, "--pki", c.PKI)
	s.timeEtcdctl("etcdctl endpoint health", readOnlyRuns, c, s.size, "endpoint", "health")
	s.timeLocalCommand("endpoints", readOnlyRuns, c.Operator, "endpoints", srv)
	s.recordTiming("gateway, until all members serve", measure.TimeSeconds(func() {
		gatewayenv.StartGateway(s.t, c.Operator, "127.0.0.1:2379", "--endpoints", srv, "--pki", c.PKI).WaitForMetric(s.size, "member_state", `"serving"`)
	}))
	c.Operator.Kill()
	s.timeOperation("pause", c, "pause")
	s.timeOperation("resume", c, "resume")
}

func (s *commandTimer) timeBackupCommands(c *lab.Cluster) {
	s.timeClusterCommand("backup now", 1, c, "backup", "now")
	s.timeEtcdctl("etcdctl snapshot save", 1, c, 1, "snapshot", "save", "saved.db")
	s.timeClusterCommand("backup list", readOnlyRuns, c, "backup", "list")
	s.timeClusterCommand("backup verify", 1, c, "backup", "verify", "latest")
	s.timeCommand("etcdutl snapshot status", 1, c.Operator, lab.BuildEtcdutl(s.t), "snapshot", "status", "saved.db")
	lab.RequireSuccess(s.t, "cleaning up", os.RemoveAll(c.Operator.Path("saved.db")))
}

// timeMaintenanceCommands uses the rolling restarts of restart and defrag as the two restarts that a CA rotation needs.
func (s *commandTimer) timeMaintenanceCommands(c *lab.Cluster) {
	rotate := func(step string) {
		lab.WaitUntil(s.t, "the machines to be ready for "+step, func() error { return c.RunCLI("rotate-ca", step, "--dry-run").Err() })
		s.timeOperation("rotate-ca "+step, c, "rotate-ca", step)
	}
	s.createFreePages(c)
	c.MustRunOperation("rotate-ca", "trust")
	rotate("cancel")
	rotate("trust")
	s.timeOperation("restart", c, "restart")
	rotate("switch")
	rotate("drop")
	s.timeOperation("defrag", c, "defrag")
	s.timeClusterCommand("rotate-ca", readOnlyRuns, c, "rotate-ca")
	s.timeEtcdctl("etcdctl defrag", 1, c, s.size, "defrag")
}

// createFreePages fragments the database so that `quorate defrag` rewrites it. etcdctl rewrites it unconditionally.
func (s *commandTimer) createFreePages(c *lab.Cluster) {
	ctx, client := context.Background(), c.Operator.NewEtcdClient(c.TLS, c.Endpoints()...)
	defer client.Close()
	for i := range 4 {
		_, err := client.Put(ctx, fmt.Sprint("free/", i), strings.Repeat("x", 1<<20))
		lab.RequireSuccess(s.t, "writing", err)
	}
	deleted, err := client.Delete(ctx, "free/", clientv3.WithPrefix())
	lab.RequireSuccess(s.t, "deleting", err)
	_, err = client.Compact(ctx, deleted.Header.Revision, clientv3.WithCompactPhysical())
	lab.RequireSuccess(s.t, "compacting", err)
}

func (s *commandTimer) timeMembershipCommands(c *lab.Cluster) {
	members := c.WaitHealthy().Members
	time.Sleep(measure.ReconfigureDelay)
	s.timeOperation("replace", c, "replace", members[slices.IndexFunc(members, func(m admin.MemberStatus) bool { return m.Role == admin.RoleFollower })].Name)
	// Both three and seven are two away from five.
	for _, size := range []int{5, s.size} {
		from := len(s.awaitIdle(c).Members)
		time.Sleep(measure.ReconfigureDelay)
		s.timeOperation(map[bool]string{true: "scale up by two", false: "scale down by two"}[size > from], c, "scale", strconv.Itoa(size))
	}
}

func (s *commandTimer) timeRecoveryCommands(c *lab.Cluster) {
	s.timeOperation("restore latest", c, "restore", "latest", "--force")
	s.awaitIdle(c)
	s.timeOperation("recover", c, "recover", "--force")
	s.timeOperation("reset", c, "reset", "--force")
}
