//go:build lab

// Command backup compares the backup and restore of a large database with etcdctl, etcdutl and zstd, and measures the
// agent's memory during a backup.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/test/lab"
)

var (
	megabytes = flag.Int("mb", 1000, "size of the database")
	runs      = flag.Int("runs", 3, "runs of each side")
)

func main() {
	flag.Parse()
	// One part, so that the database is filled once.
	measure.Main(measure.Part{Name: "all", Run: func(t lab.TB) {
		l := lab.NewLoopback(t)
		store := filepath.Join(l.Dir, "store")
		s := &benchCluster{t: t, store: store, Cluster: l.StartCluster(lab.ClusterOptions{Size: 1, Flags: []string{"--backup", "file://" + store}})}
		s.measureMemory(l)
		s.compareBackups()
		s.compareRestores()
	}})
}

type benchCluster struct {
	*lab.Cluster
	t     lab.TB
	store string
}

func (s *benchCluster) takeBackup() (backup cluster.Backup) {
	result := s.RunCLI("backup", "now", "-o", "json")
	lab.RequireSuccess(s.t, "backup now", result.Err())
	lab.RequireSuccess(s.t, "decoding its output", json.Unmarshal([]byte(result.Stdout), &backup))
	return backup
}

// backUpManually runs zstd on every core, at Quorate's compression level. etcdctl can write only to a file.
func (s *benchCluster) backUpManually(compressed string) {
	plain := s.Operator.Path("snapshot.db")
	s.Operator.MustRun(append(measure.EtcdctlCommand(s.t, s.Cluster, s.Endpoints()...), "snapshot", "save", plain)...)
	s.Operator.MustRun("zstd", "-1", "-T0", "--rm", "-f", "-o", compressed, plain)
	s.Operator.MustRun("sync", compressed)
}

func (s *benchCluster) compareBackups() {
	file := s.Operator.Path("snapshot.db.zst")
	lab.BuildEtcdctl(s.t)
	var backup cluster.Backup
	compareWithManual(fmt.Sprintf("Backup of %d MB to a directory", *megabytes), measure.Backup,
		func() float64 { return measure.TimeSeconds(func() { s.backUpManually(file) }) },
		func() float64 { return measure.TimeSeconds(func() { backup = s.takeBackup() }) })
	info, err := os.Stat(file)
	lab.RequireSuccess(s.t, "finding the snapshot", err)
	fmt.Printf("  %d MB by hand, and %d MB by Quorate\n", info.Size()/1e6, backup.Bytes/1e6)
}

// measureMemory restarts the agent for each measurement, so that none inherits an earlier peak. It leaves the database
// filled.
func (s *benchCluster) measureMemory(l *lab.Lab) {
	agent, s3 := s.Agents[0], l.AddHost("s3").StartS3()
	agent.Host.Env = lab.S3Env
	table := measure.Table{Title: "The agent's resident memory, MiB"}
	for _, size := range []int{*megabytes / 4, *megabytes} {
		client := s.Operator.NewEtcdClient(s.TLS, s.Endpoints()...)
		measure.Objects.Fill(s.t, client, "/registry/pods/", size)
		_ = client.Close()
		for _, url := range []string{s3.URL, "file://" + s.store} {
			s.restartWithStore(url)
			before := measure.ReadMemoryUsage(s.t, agent.Process.PID)
			s.takeBackup()
			after := measure.ReadMemoryUsage(s.t, agent.Process.PID)
			scheme, _, _ := strings.Cut(url, ":")
			row := fmt.Sprintf("%d MB to %s", size, scheme)
			table.Record(row, "Before a backup", before.Resident)
			table.Record(row, "Peak", after.Peak)
			table.Record(row, "After", after.Resident)
		}
	}
	s3.Process.Kill()
}

// restartWithStore restarts the agent with --backup set to url.
func (s *benchCluster) restartWithStore(url string) {
	agent := s.Agents[0]
	agent.Process.Stop()
	agent.Argv[slices.Index(agent.Argv, "--backup")+1] = url
	agent.Start()
	s.WaitForStatus("a first backup", func(status admin.Status) bool { return status.Healthy && status.Backups.Last != nil })
}

// compareWithManual alternates between manual and quorate, so that a change in the machine's load affects both.
func compareWithManual(row string, target measure.Target, manual, quorate func() float64) {
	var manualSample, quorateSample measure.Sample
	for range *runs {
		manualSample, quorateSample = append(manualSample, manual()), append(quorateSample, quorate())
	}
	measure.Backups.Record(row, "By hand", manualSample...)
	measure.Backups.Record(row, "Quorate", quorateSample...)
	target.RecordRatio(quorateSample.Median(), manualSample.Median())
}
