//go:build lab

package chaos_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/e2e/gateway/gatewayenv"
	"github.com/quorate-io/quorate/test/lab"
)

var (
	faultCount = flag.Int("faults", 16, "how many faults to inject")
	seed       = flag.Uint64("seed", 1, "random seed for the faults, their targets' roles and their timing")
)

const (
	clusterSize, spareCount = 5, 2
	replaceAfter            = 3 * time.Second
)

type campaign struct {
	*lab.Cluster
	t        *testing.T
	lab      *lab.Lab
	knot     *lab.Knot
	random   *rand.Rand
	commands []*lab.Process
	injected map[string]int
}

// injection is a fault and the machine to which it is applied.
type injection struct {
	fault
	target *lab.Agent
}

// TestCampaign runs rounds of overlapping faults. After each round, the cluster must recover with no operator action
// other than those that its status requests.
func TestCampaign(t *testing.T) {
	l := lab.New(t)
	c := &campaign{t: t, lab: l, knot: l.StartKnot("example.test"), random: rand.New(rand.NewPCG(*seed, 0)), injected: map[string]int{}}
	c.Cluster = l.PlanCluster(lab.ClusterOptions{Size: clusterSize, Machines: clusterSize + spareCount, DNS: c.knot.URL, Flags: []string{"--replace-after", replaceAfter.String()}})
	for _, a := range c.Agents {
		lab.RequireSuccess(t, "creating a data directory", os.Mkdir(a.DataDir, 0o700))
		a.Host.MustRun("mount", "-t", "tmpfs", "-o", diskSizeOption, "disk", a.DataDir)
	}
	c.Start(c.Agents...)
	gateway := gatewayenv.StartGateway(t, l.AddHost("client"), "127.0.0.1:2379", "--endpoints", "srv://"+c.Naming.Domain, "--pki", c.PKI)
	load := startTraffic(t, *seed, func() *clientv3.Client { return gateway.ConnectClient(c.TLS) })
	initial := c.WaitHealthy()

	injectedCount, memberIDs := 0, map[string]bool{}
	for status := initial; injectedCount < *faultCount && !t.Failed(); {
		load.waitForOperations(20)
		injectedCount += c.runRound(status)
		if status = c.waitForRecovery(); status.ClusterID != initial.ClusterID || status.Generation != initial.Generation {
			t.Fatalf("the cluster ID or generation changed:\n%s", status.Text())
		}
		c.checkHashes(status)
		c.CheckDNSRecords(c.knot)
		for _, m := range status.Members {
			memberIDs[m.ID.String()] = true
		}
	}
	load.waitForOperations(20)
	load.stopAndVerify()
	if gateway.Exited() {
		t.Error("the gateway has exited")
	}
	t.Logf("%d faults, and %d members in all: %v", injectedCount, len(memberIDs), c.injected)
}

// runRound injects and undoes one round of faults, and returns their number.
func (c *campaign) runRound(status admin.Status) int {
	var members []*lab.Agent
	var leader *lab.Agent
	for _, m := range status.Members {
		if members = append(members, c.FindAgent(m)); m.Role == admin.RoleLeader {
			leader = c.FindAgent(m)
		}
	}
	spareAgents := slices.DeleteFunc(slices.Clone(c.Agents), func(a *lab.Agent) bool { return slices.Contains(members, a) })
	injections, delayed := c.chooseLosses(members, spareAgents)
	immediateCount, transient := len(injections), c.transientFaults()
	for range 2 + c.random.IntN(3) {
		delayed = append(delayed, transient[c.random.IntN(len(transient))])
	}
	for _, f := range delayed {
		targets := slices.Concat(members, spareAgents[:1], []*lab.Agent{leader, leader})
		injections = append(injections, injection{f, targets[c.random.IntN(len(targets))]})
	}

	type step struct {
		offset time.Duration
		run    func()
	}
	var steps []step
	for i, s := range injections {
		var undo func()
		offset := time.Duration(c.random.Int64N(int64(replaceAfter)))
		if i < immediateCount {
			offset = 0
		}
		duration := time.Duration(c.random.Int64N(int64(2 * replaceAfter)))
		steps = append(steps, step{offset, func() {
			c.t.Logf("%s %s: %s, for %s", time.Now().Format("15:04:05.000"), s.target.Host.IP, s.name, duration.Round(time.Millisecond))
			c.injected[s.name]++
			undo = s.apply(s.target)
		}}, step{offset + duration, func() { undo(); c.restartIfExited(s.target) }})
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.offset, b.offset) })
	startTime := time.Now()
	for _, s := range steps {
		time.Sleep(time.Until(startTime.Add(s.offset)))
		s.run()
	}
	for _, command := range c.commands {
		command.Wait()
	}
	c.commands = nil
	return len(injections)
}

var crashPattern = regexp.MustCompile(`(?m)^(panic|fatal error): .*`)

// restartIfExited restarts an agent that has exited, as systemd would. It fails the test if the agent crashed.
func (c *campaign) restartIfExited(a *lab.Agent) {
	if !a.Process.Exited() {
		return
	}
	if match := crashPattern.FindString(a.Process.Output()); match != "" {
		c.t.Fatalf("the agent on %s crashed: %s", a.Host.IP, match)
	}
	a.Host.Kill()
	a.Start()
}

// waitForRecovery waits for a healthy cluster. It reverts the injected pause and scale requests, and takes the actions
// that the status requests.
func (c *campaign) waitForRecovery() admin.Status {
	return c.WaitForStatus("the cluster to recover", func(s admin.Status) bool {
		for _, a := range c.Agents {
			if s.Cause.Find(reason.EmptyRevokedSpare).Args.Machine == a.Host.IP.String() {
				wipeDisk(a)
			}
			c.restartIfExited(a)
		}
		switch {
		case s.Paused:
			c.RunCLI("resume", "--yes", "--timeout", "3s")
		case s.Size != clusterSize:
			c.RunCLI("scale", fmt.Sprint(clusterSize), "--yes", "--timeout", "3s")
		case lab.IsFullyHealthy(s) && lab.HasSpares(s, spareCount):
			for _, quarantined := range s.Quarantined {
				c.FindAgent(admin.MemberStatus{Machine: quarantined.Machine}).Host.MustRun("rm", "-rf", quarantined.Path)
			}
			return true
		}
		return false
	})
}

// checkHashes compares the members' HashKV results at the same revision.
func (c *campaign) checkHashes(status admin.Status) {
	client := c.Operator.NewEtcdClient(c.TLS, c.Endpoints()...)
	defer client.Close()
	var hashes []string
	lab.WaitUntil(c.t, "each member's hash", func() error {
		ctx, cancel := context.WithTimeout(c.t.Context(), 10*time.Second)
		defer cancel()
		var revision, compacted int64
		hashes = nil
		for i, m := range status.Members {
			reply, err := client.HashKV(ctx, "https://"+c.FindAgent(m).Host.Addr(lab.ClientPort), revision)
			if err != nil {
				return err
			} else if i > 0 && reply.CompactRevision != compacted {
				return fmt.Errorf("%s has not compacted as far as the others", m.Name)
			}
			revision, compacted = reply.HashRevision, reply.CompactRevision
			hashes = append(hashes, fmt.Sprint(reply.Hash))
		}
		return nil
	})
	if len(slices.Compact(slices.Clone(hashes))) != 1 {
		c.t.Fatalf("the members' hashes differ: %v", hashes)
	}
}
