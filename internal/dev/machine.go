package dev

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/quorate-io/quorate/internal/subprocess"
)

const (
	// restartDelay is long enough for the user to see that a member is down.
	restartDelay = 2 * time.Second
	// startupTimeout is the time after an agent's first start during which an exit counts as a failure to start.
	startupTimeout = 5 * time.Second
	stopTimeout    = 10 * time.Second
)

var errAgentStartFailed = errors.New("an agent cannot start")

// machine is one agent with its address and directory.
type machine struct {
	addr netip.Addr
	dir  string
}

func (m machine) dataDir() string { return filepath.Join(m.dir, "data") }
func (m machine) pidFile() string { return filepath.Join(m.dir, "pid") }
func (m machine) logFile() string { return filepath.Join(m.dir, "log") }

// superviseAgent restarts the agent whenever it exits, as systemd would.
func (m machine) superviseAgent(ctx context.Context, h *workDir, console *console) error {
	for isFirstRun := true; ; isFirstRun = false {
		startTime := time.Now()
		err := m.runAgent(ctx, h)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // cancellation is a normal shutdown
		}
		reason, hasError := m.readExitError()
		if isFirstRun && hasError && time.Since(startTime) < startupTimeout && !strings.Contains(reason, "emptied") {
			if address, _, inUse := strings.Cut(reason, " is in use:"); inUse {
				reason = address + " is in use; if that is another `quorate dev`, give this one another --first-address"
			}
			return fmt.Errorf("%w: %s", errAgentStartFailed, reason)
		}
		if !hasError {
			reason = fmt.Sprint(err)
		}
		if err == nil {
			reason = "exit status 0"
		}
		console.printTimestamped(fmt.Sprintf("The agent on %s exited (%s). It restarts in %s.", m.addr, reason, restartDelay))
		if !sleepContext(ctx, restartDelay) {
			return nil
		}
	}
}

func (m machine) runAgent(ctx context.Context, h *workDir) error {
	if err := os.MkdirAll(m.dir, 0o700); err != nil {
		return err
	}
	log, err := os.OpenFile(m.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	var peers []string
	for _, peer := range h.machines {
		peers = append(peers, peer.addr.String())
	}
	cmd := subprocess.NewSelfCommand(ctx, "agent", "--domain", domain, "--size", strconv.Itoa(h.Size), "--data-dir", m.dataDir(),
		"--pki", h.pkiPath(), "--address", m.addr.String(), "--peers", strings.Join(peers, ","), "--backup", h.backupURL())
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "QUORATE_") })
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, stopTimeout
	// Use a separate process group, so that Ctrl-C reaches only this process, which then stops each agent gracefully.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return m.runWithPIDFile(cmd)
}

func (m machine) runWithPIDFile(cmd *exec.Cmd) error {
	exited, err := subprocess.Start(cmd)
	if err != nil {
		return err
	}
	defer os.Remove(m.pidFile())
	return errors.Join(os.WriteFile(m.pidFile(), []byte(strconv.Itoa(cmd.Process.Pid)+"\n"), 0o600), <-exited)
}

// readExitError returns the error message on the last line of the agent's log, and whether that line is one.
func (m machine) readExitError() (string, bool) {
	text, _ := os.ReadFile(m.logFile())
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.CutPrefix(lines[len(lines)-1], "quorate: ")
}
