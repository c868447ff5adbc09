package agent_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

// These tests change etcd directly, as operators do, without going through the agents.

func TestManuallyAddedMemberIsRemovedOnlyOnRequest(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{Flags: []string{"--replace-after", "2s"}})
	c.Start(c.Agents...)
	before := c.WaitHealthy()
	callEtcd(t, c, c.Agents[0], func(ctx context.Context, client *clientv3.Client) error {
		if _, err := client.MemberAdd(ctx, []string{"https://" + c.Operator.Addr(2380)}); !errors.Is(err, rpctypes.ErrPeerURLExist) {
			return err
		}
		return nil
	})
	status := c.WaitForCause(reason.MemberNeverStarted)
	if status.Healthy || len(status.Members) != 4 {
		t.Fatal(status.Text())
	}
	c.MustRunOperation("replace", status.Members[3].ID.String())
	c.WaitSameMembers(before)
}

func enableAuth(t *testing.T, c *lab.Cluster) {
	t.Helper()
	client := c.Operator.NewEtcdClient(c.TLS, c.Endpoints()...)
	ctx, cancel := context.WithTimeout(t.Context(), lab.WaitTimeout)
	defer cancel()
	_, addErr := client.UserAdd(ctx, "root", "secret")
	_, grantErr := client.UserGrantRole(ctx, "root", "root")
	_, err := client.AuthEnable(ctx)
	lab.NoError(t, errors.Join(addErr, grantErr, err))
}

func TestRepairSucceedsWithEtcdAuthEnabled(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{})
	c.Start(c.Agents...)
	enableAuth(t, c)
	w, before := c.StartWriter(), c.WaitHealthy()
	target := c.FindAgent(before.Members[1])
	target.WipeDisk()
	target.Start()
	waitForReplacement(t, c, before, 1)
	w.WaitAndVerify()
}

func TestStatusReportsAgentsDeniedByEtcdAuth(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{Size: 1, Insecure: true})
	c.Start(c.Agents...)
	enableAuth(t, c)
	c.WaitForCause(reason.AuthDeniesAgents)
	lab.RequireFailure(t, c.RunCLI("reset", "--yes"), "may be serving out of sight")
}

func TestStatusReportsCorruptAlarmAndFix(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{})
	c.Start(c.Agents...)
	before := c.WaitHealthy()
	callEtcd(t, c, c.Agents[0], func(ctx context.Context, client *clientv3.Client) error {
		alarm := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: uint64(before.Members[2].ID), Alarm: pb.AlarmType_CORRUPT}
		_, err := pb.NewMaintenanceClient(client.ActiveConnection()).Alarm(ctx, alarm)
		return err
	})
	c.WaitForStatus("status to report the corrupt member", func(s admin.Status) bool {
		return s.Cause.Find(reason.MemberDataDiffers).Args.Member == "etcd-2" && strings.Contains(s.Members[2].Problem, "CORRUPT alarm")
	})

	target := c.FindAgent(before.Members[2])
	target.WipeDisk()
	target.Start()
	waitForReplacement(t, c, before, 2)
}

func TestAgentWithoutDNSFlagTransfersLeadership(t *testing.T) {
	c, _ := planLoopbackCluster(t, lab.ClusterOptions{})
	c.Start(c.Agents...)
	before := c.WaitHealthy()
	misconfigured := c.FindAgent(before.Members[1])
	misconfigured.Process.Stop()
	i := slices.Index(misconfigured.Argv, "--dns")
	misconfigured.Argv = slices.Delete(misconfigured.Argv, i, i+2)
	misconfigured.Start()

	lab.WaitUntil(t, "leadership to be transferred back", func() error {
		if strings.Contains(misconfigured.Process.Output(), "it has --dns, and this agent does not") {
			return nil
		}
		leader, _ := c.WaitForRoles()
		result := c.Operator.Run(lab.BuildEtcdctl(t), "move-leader", before.Members[1].ID.String(), "--endpoints", "https://"+leader.Host.Addr(2379),
			"--cacert", c.PKI+"/ca.crt", "--cert", c.PKI+"/client.crt", "--key", c.PKI+"/client.key")
		return fmt.Errorf("not yet: %s", result)
	})
}
