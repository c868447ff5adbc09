//go:build lab

package main

import (
	"slices"
	"strconv"

	"github.com/quorate-io/quorate/bench/measure"
	"github.com/quorate-io/quorate/internal/reason"
	"github.com/quorate-io/quorate/test/lab"
)

const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
etcd:
  external:
    endpoints: [srv://etcd.example.test]
`

// timeSetupCommands times the commands that run before there is any data.
func (s *commandTimer) timeSetupCommands() {
	l := lab.New(s.t)
	c := l.PlanCluster(lab.ClusterOptions{Size: s.size})
	operatorHost := c.Operator
	s.timeLocalCommand("version", readOnlyRuns, operatorHost, "version")
	s.timeLocalCommand("init", 1, operatorHost, "init", "--pki", "new")
	s.timeLocalCommand("cert", 1, operatorHost, "cert", "app", "--pki", "new")
	s.timeLocalCommand("kubeadm", readOnlyRuns, operatorHost, "kubeadm", operatorHost.WriteFile("kubeadm.yaml", kubeadmConfig), "--manifest", "pod.yaml", "--image", "quorate", "--insecure")

	s.recordTiming("dev, until it serves", measure.TimeSeconds(func() {
		operatorHost.Start("dev", lab.BuildQuorate(s.t), "dev", "--size", strconv.Itoa(s.size), "--data-dir", "dev").WaitForOutput("Clients connect to")
	}))
	operatorHost.Kill()

	for _, a := range c.Agents {
		a.Start()
	}
	c.WaitForCause(reason.NoDurableRecord)
	s.timeOperation("found", c, "found")
	wipeCluster(c)
}

// timeAdoption runs without TLS. Restoring the unmanaged cluster that it starts from also gives the baseline for a
// restore.
func (s *commandTimer) timeAdoption() {
	l := lab.New(s.t)
	c := l.PlanCluster(lab.ClusterOptions{Size: s.size, Insecure: true, DNS: l.StartKnot("example.test").URL})
	var hosts []*lab.Host
	for _, a := range c.Agents {
		hosts = append(hosts, a.Host)
	}
	unmanaged := l.PlanUnmanaged(hosts, lab.UnmanagedOptions{})
	s.recordTiming(manualRestoreRow, measure.RestoreManually(s.t, unmanaged, func(*lab.Host) string { return s.snapshot }))

	buildAdoptCommand := func(i int, command string) []string {
		a := c.Agents[i]
		return slices.Concat([]string{a.Argv[0], "adopt", command, "--yes", "--stock-data-dir", unmanaged.Members[i].DataDir}, a.Argv[2:])
	}
	var checks, moves measure.Sample
	for i, m := range unmanaged.Members {
		var seconds float64
		lab.WaitUntil(s.t, "the checks to pass", func() (err error) {
			seconds = measure.TimeSeconds(func() { err = m.Host.Run(buildAdoptCommand(i, "member")...).Err() })
			return err
		})
		checks = append(checks, seconds)
		m.Process.Stop()
		moves.AddTiming(func() { m.Host.MustRun(buildAdoptCommand(i, "member")...) })
		c.Agents[i].Start()
		m.Process = c.Agents[i].Process
		unmanaged.WaitReady()
		c.WaitForCauseWith(reason.BeingAdopted, reason.Args{Count: i + 1, Total: s.size})
	}
	s.recordTiming("adopt member, the checks", checks...)
	s.recordTiming("adopt member, the move", moves...)
	lab.WaitUntil(s.t, "the names to be published", func() error { return c.RunCLI("adopt", "finish", "--dry-run").Err() })
	s.timeOperation("adopt finish", c, "adopt", "finish")
	s.timeOperation("adopt reopen", c, "adopt", "reopen")
	c.Agents[0].Process.Stop()
	s.timeCommand("adopt undo", 1, hosts[0], buildAdoptCommand(0, "undo")...)
}
