//go:build lab

// Command cloud measures how long a cluster takes to repair the loss of an instance, against the fake of each cloud.
package main

import (
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cloud/cloudfake"
	"github.com/quorate-io/quorate/test/e2e/cloud/cloudenv"
	"github.com/quorate-io/quorate/test/lab"
)

func main() {
	runs := flag.Int("runs", 1, "how often to measure each case")
	flag.Parse()
	measure.Main(measure.Part{Name: "terminate", Run: func(t lab.TB) { measureTermination(t, *runs) }})
}

var roles = []admin.Role{admin.RoleFollower, admin.RoleLeader}

func measureTermination(t lab.TB, runs int) {
	var clusters []*benchCluster
	for _, kind := range cloudfake.Kinds {
		clusters = append(clusters, newBenchCluster(t, kind, false), newBenchCluster(t, kind, true))
	}
	// The clusters alternate, so each stabilizes while the others are measured.
	var all measure.Sample
	for range runs {
		for _, role := range roles {
			for _, s := range clusters {
				seconds := s.measureRepair(role).Seconds()
				s.repairSeconds[role], all = append(s.repairSeconds[role], seconds), append(all, seconds)
			}
		}
	}
	for _, s := range clusters {
		s.recordResults()
	}
	measure.Terminated.RecordResult(slices.Max(all), "%d runs, with the median %.2f s", len(all), all.Median())
}

type benchCluster struct {
	*cloudenv.Env
	t             lab.TB
	volumes       bool
	repairedAt    time.Time
	repairSeconds map[admin.Role]measure.Sample
}

func newBenchCluster(t lab.TB, kind cloudfake.Kind, volumes bool) *benchCluster {
	// With this timeout, only the cloud API's report of a termination can trigger a replacement.
	flags := []string{"--replace-after", "1h"}
	if volumes {
		flags = append(flags, "--volumes", kind.Volumes)
	}
	s := &benchCluster{Env: cloudenv.New(t, kind, flags...), t: t, volumes: volumes, repairSeconds: map[admin.Role]measure.Sample{}}
	if volumes {
		for range 3 {
			s.AddVolume(0)
		}
	}
	s.LaunchInstances(0, 0, 0)
	s.WaitForMembers(3, 0)
	s.addSpare()
	return s
}

func (s *benchCluster) addSpare() {
	s.LaunchInstances(0)
	s.repairedAt = time.Now()
}

// measureRepair terminates the instance of a member with role, and returns the time until each of three voters has
// served a linearizable read.
func (s *benchCluster) measureRepair(role admin.Role) time.Duration {
	// The random delay prevents the runs from synchronizing with the agents' timers.
	time.Sleep(time.Until(s.repairedAt.Add(measure.ReconfigureDelay)) + rand.N(500*time.Millisecond))
	members := s.WaitHealthy().Members
	instance := s.FindInstance(members[slices.IndexFunc(members, func(m admin.MemberStatus) bool { return m.Role == role })])
	start := time.Now()
	s.PowerOffInstance(instance, cloudfake.Terminated)
	for _, endpoint := range s.Endpoints() {
		client := s.Operator.NewEtcdClient(s.TLS, endpoint)
		lab.WaitUntil(s.t, "three voters", func() error {
			ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
			defer cancel()
			return measure.CheckThreeVoters(ctx, client, 0)
		})
		_ = client.Close()
	}
	defer s.addSpare()
	return time.Since(start)
}

func (s *benchCluster) recordResults() {
	for _, role := range roles {
		row := string(role)
		if s.volumes {
			row += ", with --volumes"
		}
		measure.Table{Title: "From a termination to three voters, seconds"}.Record(row, s.Cloud.Name, s.repairSeconds[role]...)
	}
}
