// Package dev runs a whole cluster on one machine: real agents, each on its own loopback address.
package dev

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"time"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/internal/sanitize"
	"github.com/quorate-io/quorate/srv"
)

// domain is under .localhost, so that it is never queried in DNS.
const domain = "quorate.localhost"

// Options describe the cluster.
type Options struct {
	// Dir keeps the cluster between runs. If it is empty, a temporary directory is used and deleted.
	Dir          string
	Size, Spares int
	// FirstAddress is the first machine's address. The other machines use the next addresses.
	FirstAddress netip.Addr
	// Listen is the gateway's address.
	Listen netip.AddrPort
	// Command is the shell command that invokes this program.
	Command string
}

// Run runs the cluster and prints its status to out until ctx is canceled.
func Run(ctx context.Context, o Options, out io.Writer) error {
	workDir, err := openWorkDir(o)
	if err != nil {
		return err
	}
	defer workDir.close()
	config, err := pki.AdminFiles(workDir.pkiPath()).Load()
	if err != nil {
		return err
	}
	serve, err := openGateway(ctx, workDir, o.Listen)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel(nil)
	console := &console{out: out}
	workers.Go(func() { serve(ctx) })
	for _, m := range workDir.machines {
		workers.Go(func() { cancel(m.superviseAgent(ctx, workDir, console)) })
	}
	err = watchCluster(ctx, workDir, config, o, console)
	if cause := context.Cause(ctx); errors.Is(cause, errAgentStartFailed) {
		return cause
	} else if ctx.Err() != nil {
		console.printTimestamped("Stopping.")
		return nil
	}
	return err
}

// watchCluster bootstraps the cluster if it is new, and then prints each change of its status summary.
func watchCluster(ctx context.Context, workDir *workDir, config *tls.Config, o Options, console *console) error {
	endpoints, err := srv.Parse(workDir.endpoints()...)
	if err != nil {
		return err
	}
	client := admin.NewClient(ctx, endpoints, cluster.DefaultPorts.Agent, pki.NewAgentClientConfig(config))
	defer client.Close()
	startTime, instructionsShown, lastSummary := time.Now(), false, ""
	for pollInterval := 50 * time.Millisecond; sleepContext(ctx, pollInterval); {
		reports, err := client.CollectReports(ctx)
		if err != nil {
			continue
		}
		status := reports.Status()
		switch {
		case !workDir.Bootstrapped && status.ClusterID == 0 && len(reports.Reports) == len(workDir.machines):
			op, _ := reports.Bootstrap()
			err = client.Run(ctx, reports, op, func(string) {})
		case !workDir.Bootstrapped && status.ClusterID != 0:
			workDir.Bootstrapped = true
			err = workDir.saveState()
		case !instructionsShown && status.Healthy:
			instructionsShown, lastSummary, pollInterval = true, status.Summary, 250*time.Millisecond
			console.print(status.Text() + workDir.formatInstructions(o.Command, status))
		case status.Summary != lastSummary && (instructionsShown || time.Since(startTime) > 5*time.Second):
			lastSummary = status.Summary
			console.printTimestamped(lastSummary + ".")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sleepContext waits for d. It returns false if ctx is canceled first.
func sleepContext(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

type console struct {
	mu  sync.Mutex
	out io.Writer
}

func (s *console) print(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprint(s.out, sanitize.Lines(text))
}

func (s *console) printTimestamped(line string) {
	s.print(time.Now().Format(time.TimeOnly) + "  " + line + "\n")
}
