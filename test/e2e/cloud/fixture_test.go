//go:build lab

package cloud_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cloud/cloudfake"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/test/e2e/cloud/cloudenv"
	"github.com/quorate-io/quorate/test/lab"
)

// longReplaceAfter is longer than any test, so that only the instance state in the cloud API can trigger a replacement.
const longReplaceAfter = "1h"

// TestMain runs more tests at once than a small machine has cores, since they mostly wait. -parallel still overrides it.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "5")
	m.Run()
}

type fixture struct {
	*cloudenv.Env
	t *testing.T
}

func forEachCloud(t *testing.T, test func(t *testing.T, kind cloudfake.Kind)) {
	t.Helper()
	t.Parallel()
	for _, kind := range cloudfake.Kinds {
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

func newFixture(t *testing.T, kind cloudfake.Kind, flags ...string) fixture {
	return fixture{cloudenv.New(t, kind, append([]string{"--peers-interval", "1s"}, flags...)...), t}
}

// waitConverged waits for the given numbers of members and spares, and requires that each slot's DNS name resolves to
// the etcd member with that name.
func (f fixture) waitConverged(members, spares int) admin.Status {
	f.t.Helper()
	status := f.WaitForMembers(members, spares)
	var voterAddresses []string
	for slot, member := range status.Members {
		name := fmt.Sprint("etcd-", slot)
		list := f.ListMembers(f.FindInstance(member).Agent)
		for _, m := range list.Members {
			if m.IsLearner || (m.ID == list.Header.MemberId) != (m.Name == name) || len(list.Members) != members {
				f.t.Fatalf("%s answers as %x among %v", member.Machine, list.Header.MemberId, list.Members)
			}
		}
		if got := f.lookupAddresses(name); !slices.Equal(got, []string{member.Machine}) {
			f.t.Fatalf("%s is on %s, but its A record is %v", name, member.Machine, got)
		}
		voterAddresses = append(voterAddresses, member.Machine)
	}
	if slices.Sort(voterAddresses); !slices.Equal(f.lookupAddresses("etcd-server"), voterAddresses) {
		f.t.Fatalf("the voters are %v, but the etcd-server record is %v", voterAddresses, f.lookupAddresses("etcd-server"))
	}
	return status
}

func (f fixture) lookupAddresses(label string) []string {
	return f.DNS.Lookup(label+"."+f.Naming.Domain, "A")
}

func memberIDs(status admin.Status) []cluster.ID {
	var all []cluster.ID
	for _, m := range status.Members {
		all = append(all, m.ID)
	}
	return all
}

// requireStableMembership requires that the membership still matches before after minDuration, and after the agents
// have listed the instances many times.
func (f fixture) requireStableMembership(before admin.Status, running *cloudenv.Instance, minDuration time.Duration) {
	f.t.Helper()
	since, calls := time.Now(), f.Cloud.CallCount()
	lab.WaitUntil(f.t, "more listings", func() error {
		if callCount := f.Cloud.CallCount() - calls; callCount < 10 || time.Since(since) < minDuration {
			return fmt.Errorf("there have been %d calls", callCount)
		}
		return nil
	})
	var current []cluster.ID
	for _, m := range f.ListMembers(running.Agent).Members {
		current = append(current, cluster.ID(m.ID))
	}
	if !slices.Equal(slices.Sorted(slices.Values(current)), slices.Sorted(slices.Values(memberIDs(before)))) {
		f.t.Fatalf("the members were %v, and are %v", memberIDs(before), current)
	}
}

func (f fixture) waitForLifecycleHook(i *cloudenv.Instance) {
	f.t.Helper()
	lab.WaitUntil(f.t, "the lifecycle hook of "+i.Host.Name, func() error {
		if !f.Cloud.IsHookCompleted(i.Number, cloudfake.Hook) {
			return fmt.Errorf("the hook is not complete; last log line of the agent: %s", lastLine(i.Process.Output()))
		}
		return nil
	})
}

func lastLine(text string) string { return text[strings.LastIndex(strings.TrimSpace(text), "\n")+1:] }
