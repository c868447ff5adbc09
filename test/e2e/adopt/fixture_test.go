//go:build lab

package adopt_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

// fixture is an unmanaged cluster, and the agents that are to run it. Member i and agent i share a machine.
type fixture struct {
	*lab.Cluster
	t         *testing.T
	unmanaged []*lab.Member
	// afterStop and beforeStart simulate the operator's steps for the local clients of machine i.
	afterStop, beforeStart func(i int)
}

// runAdoptCommand runs `quorate adopt member` or `quorate adopt undo` on machine i, with its agent's settings.
func (s *fixture) runAdoptCommand(i int, command string, flags ...string) lab.Result {
	a := s.Agents[i]
	return a.Host.Run(slices.Concat([]string{a.Argv[0], "adopt", command, "--stock-data-dir", s.unmanaged[i].DataDir}, a.Argv[2:], flags)...)
}

func (s *fixture) mustRunAdoptCommand(i int, command string) string {
	s.t.Helper()
	result := s.runAdoptCommand(i, command, "--yes")
	lab.NoError(s.t, result.Err())
	return result.Stdout
}

// adoptMember follows the adoption guide on machine i, and returns when agents run adoptedCount members.
func (s *fixture) adoptMember(i, adoptedCount int) {
	s.t.Helper()
	lab.WaitUntil(s.t, "the checks to pass", func() error { return s.runAdoptCommand(i, "member", "--yes").Err() })
	s.unmanaged[i].Process.Stop()
	if s.afterStop != nil {
		s.afterStop(i)
	}
	lab.RequireContains(s.t, s.mustRunAdoptCommand(i, "member"), "Now start `quorate agent`")
	s.Agents[i].Start()
	s.WaitForStatus(fmt.Sprint(adoptedCount, " adopted members"), func(status admin.Status) bool {
		healthy := slices.DeleteFunc(status.Members, func(m admin.MemberStatus) bool { return m.Problem != "" })
		return status.Cause.Find(reason.BeingAdopted).Args.Count == adoptedCount && len(healthy) == adoptedCount
	})
}

// undoAdoption follows the guide's rollback steps on machine i.
func (s *fixture) undoAdoption(i int) {
	s.t.Helper()
	s.Agents[i].Process.Stop()
	lab.RequireContains(s.t, s.mustRunAdoptCommand(i, "undo"), "start unmanaged etcd")
	if s.beforeStart != nil {
		s.beforeStart(i)
	}
	s.unmanaged[i].Start()
	s.unmanaged[i].WaitReady()
}

// fetchIdentity returns the sorted cluster/member ID pairs and peer URLs from etcd's member list.
func (s *fixture) fetchIdentity() (ids, urls []string) {
	s.t.Helper()
	client := s.Operator.NewEtcdClient(s.TLS, s.Endpoints()[:len(s.unmanaged)]...)
	defer client.Close()
	list, err := client.MemberList(lab.NewContext(s.t))
	lab.NoError(s.t, err)
	for _, m := range list.Members {
		ids, urls = append(ids, fmt.Sprintf("%x/%x", list.Header.ClusterId, m.ID)), append(urls, m.PeerURLs...)
	}
	slices.Sort(ids)
	slices.Sort(urls)
	return ids, urls
}

func (s *fixture) requireIdentity(ids, urls []string) {
	s.t.Helper()
	if gotIDs, gotURLs := s.fetchIdentity(); !slices.Equal(gotIDs, ids) || !slices.Equal(gotURLs, urls) {
		s.t.Fatalf("the members are %v at %v, want %v at %v", gotIDs, gotURLs, ids, urls)
	}
}

func (s *fixture) slotURLs() []string {
	return []string{s.Naming.PeerURL(0), s.Naming.PeerURL(1), s.Naming.PeerURL(2)}
}

// wipeFollowerAndAwaitRepair wipes a follower's disk, and returns once its machine is a new member.
func wipeFollowerAndAwaitRepair(c *lab.Cluster) {
	members := c.WaitHealthy().Members
	lost := members[slices.IndexFunc(members, func(m admin.MemberStatus) bool { return m.Role == admin.RoleFollower })]
	a := c.FindAgent(lost)
	// A crash would fail the writes in flight, which is not what these tests are about.
	a.Process.Stop()
	_ = os.RemoveAll(a.DataDir) // If this fails, no new member appears and the wait below fails.
	a.Start()
	c.WaitForStatus("a new member to replace "+lost.Name, func(s admin.Status) bool {
		return lab.IsFullyHealthy(s) && !slices.ContainsFunc(s.Members, func(m admin.MemberStatus) bool { return m.ID == lost.ID })
	})
}

// runRotationStep runs `quorate rotate-ca` with args, retrying until the machines are ready for the step.
func runRotationStep(t *testing.T, c *lab.Cluster, args ...string) {
	t.Helper()
	lab.WaitUntil(t, fmt.Sprint("quorate rotate-ca ", args), func() error {
		return c.RunCLI(slices.Concat([]string{"rotate-ca"}, args, []string{"--yes"})...).Err()
	})
}

// waitForStepRejection waits until the rotation step is rejected with reason. It fails the test if the step is
// accepted.
func waitForStepRejection(t *testing.T, c *lab.Cluster, step, reason string) {
	t.Helper()
	lab.WaitUntil(t, step+" to be refused", func() error {
		result := c.RunCLI("rotate-ca", step, "--yes")
		if result.Err() == nil {
			t.Fatalf("%s was not refused: %v", step, result)
		}
		if !strings.Contains(result.Stderr, reason) {
			return result.Err()
		}
		return nil
	})
}
