package lab

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const tailLineCount = 40

// Process is a program on a host. It is the leader of its own session and process group. The session contains the
// process and all its descendants, in any process group.
type Process struct {
	Name string
	PID  int

	host         *Host
	logPath      string
	exitCode     int
	exited       chan struct{}
	sessionEnded chan struct{} // closed when every process in the session has exited
}

// Result is the output and exit status of a finished command.
type Result struct {
	Stdout, Stderr string
	// Code is the exit status, or -1 after a signal.
	Code int
}

func (r Result) String() string {
	return fmt.Sprintf("exit status %d\nstdout:\n%s\nstderr:\n%s", r.Code, r.Stdout, r.Stderr)
}

// Err returns nil for exit status 0, and otherwise an error that contains the whole result.
func (r Result) Err() error {
	if r.Code == 0 {
		return nil
	}
	return fmt.Errorf("%v", r)
}

// Start runs argv in the host's directory until the test ends. name identifies the process in logs.
func (h *Host) Start(name string, argv ...string) *Process {
	h.lab.t.Helper()
	log := h.createLog(name)
	defer func() { _ = log.Close() }()
	p := h.startProcess(name, argv, log, log)
	h.lab.mu.Lock()
	defer h.lab.mu.Unlock()
	h.lab.processes = append(h.lab.processes, p)
	return p
}

// Run runs argv in the host's directory and waits for it to exit.
func (h *Host) Run(argv ...string) Result {
	h.lab.t.Helper()
	stdout, stderr := h.createLog("stdout"), h.createLog("stderr")
	defer func() { _, _ = stdout.Close(), stderr.Close() }()
	p := h.startProcess(strings.Join(argv, " "), argv, stdout, stderr)
	defer p.Kill()
	code := p.Wait()
	return Result{Stdout: readLog(stdout.Name()), Stderr: p.Output(), Code: code}
}

// MustRun is Run for a command that must succeed. It returns the standard output.
func (h *Host) MustRun(argv ...string) string {
	h.lab.t.Helper()
	result := h.Run(argv...)
	mustSucceed(h.lab.t, strings.Join(argv, " "), result.Err())
	return result.Stdout
}

// createLog creates a log file. Unlike a pipe, a file never blocks the process until the test reads it.
func (h *Host) createLog(name string) *os.File {
	h.lab.t.Helper()
	file, err := os.CreateTemp(h.lab.Dir, h.Name+"."+name+".*.log")
	mustSucceed(h.lab.t, "creating a log file", err)
	return file
}

func readLog(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// excludedEnvPattern matches the inherited environment variables that would affect a test.
var excludedEnvPattern = regexp.MustCompile(`^(ETCD\w*|QUORATE_\w*|(?i:\w*_proxy)|NOTIFY_SOCKET|LOCALDOMAIN|RES_OPTIONS)=`)

func (h *Host) startProcess(name string, argv []string, stdout, stderr *os.File) *Process {
	h.lab.t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = h.Dir, stdout, stderr
	cmd.Env = slices.Concat(slices.DeleteFunc(cmd.Environ(), excludedEnvPattern.MatchString), []string{h.lab.raceEnvVar()}, h.Env)
	// Pdeathsig covers the interval before the session is registered with the reaper.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	mustSucceed(h.lab.t, "starting "+name+" on "+h.Name, h.thread.call(cmd.Start))
	p := &Process{
		Name: name, PID: cmd.Process.Pid, host: h, logPath: stderr.Name(),
		exited: make(chan struct{}), sessionEnded: make(chan struct{}),
	}
	mustSucceed(h.lab.t, "registering the session with the reaper", h.lab.reaper.addSession(p.PID))
	go p.reap(cmd)
	return p
}

func (p *Process) reap(cmd *exec.Cmd) {
	_ = cmd.Wait() // cmd.ProcessState has the exit status
	p.exitCode = cmd.ProcessState.ExitCode()
	close(p.exited)
	for len(p.sessionPIDs()) > 0 {
		time.Sleep(pollInterval)
	}
	p.host.lab.reaper.removeSession(p.PID)
	close(p.sessionEnded)
}

// sessionPIDs lists the processes in the session that can still run or hold files open.
func (p *Process) sessionPIDs() []int {
	if isClosed(p.sessionEnded) {
		return nil // an unrelated process may have reused the session ID
	}
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && isAliveInSession(pid, p.PID) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func isAliveInSession(pid, session int) bool {
	if id, err := unix.Getsid(pid); err != nil || id != session {
		return false
	}
	// A process shows as a zombie while its other threads still hold its ports and locks.
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err == nil && (!bytes.Contains(status, []byte("\nState:\tZ")) || !bytes.Contains(status, []byte("\nThreads:\t1\n")))
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// ChildPIDs lists the other processes in the session, such as an agent's etcd.
func (p *Process) ChildPIDs() []int {
	return slices.DeleteFunc(p.sessionPIDs(), func(pid int) bool { return pid == p.PID })
}

// Signal sends signal to this process only. It does nothing after the process has exited.
func (p *Process) Signal(signal syscall.Signal) {
	if !p.Exited() {
		signalAll(signal, p.PID)
	}
}

// SignalChildren sends signal to every other process in the session.
func (p *Process) SignalChildren(signal syscall.Signal) { signalAll(signal, p.ChildPIDs()...) }

func signalAll(signal syscall.Signal, pids ...int) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // it may just have exited
	}
}

// Freeze suspends every process in the session. Their sockets stay open, and the kernel still accepts connections.
func (p *Process) Freeze() {
	p.Signal(syscall.SIGSTOP)
	p.SignalChildren(syscall.SIGSTOP)
}

// Unfreeze resumes every process in the session.
func (p *Process) Unfreeze() { signalAll(syscall.SIGCONT, p.sessionPIDs()...) }

// Kill sends SIGKILL to every process in the session, and returns when their ports and locks are released.
func (p *Process) Kill() {
	p.host.lab.t.Helper()
	deadline := time.After(WaitTimeout)
	for {
		p.Signal(syscall.SIGKILL)
		p.SignalChildren(syscall.SIGKILL)
		select {
		case <-p.sessionEnded:
			return
		case <-deadline:
			p.host.lab.t.Errorf("lab: %v is still running after SIGKILL", p)
			return
		case <-time.After(pollInterval):
		}
	}
}

// Stop sends SIGTERM to the process and waits for its exit status.
func (p *Process) Stop() int {
	p.host.lab.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait returns the exit status, or -1 after a signal. It fails the test after WaitTimeout.
func (p *Process) Wait() int {
	p.host.lab.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(WaitTimeout):
		p.host.lab.t.Fatalf("lab: waited %v for %v to exit:\n%s", WaitTimeout, p, p.outputTail())
	}
	return p.exitCode
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool { return isClosed(p.exited) }

// Output returns all that the session's processes have written to standard output and standard error so far.
func (p *Process) Output() string { return readLog(p.logPath) }

// WaitForOutput waits until the output contains text. It fails immediately if the process exits first.
func (p *Process) WaitForOutput(text string) {
	p.host.lab.t.Helper()
	p.waitUntil(fmt.Sprintf("print %q", text), func() error {
		if !strings.Contains(p.Output(), text) {
			return errors.New("the output does not contain the text")
		}
		return nil
	})
}

// waitUntil is like WaitUntil, but fails immediately if the process exits before check succeeds.
func (p *Process) waitUntil(description string, check func() error) {
	t := p.host.lab.t
	t.Helper()
	WaitUntil(t, fmt.Sprintf("%v to %s", p, description), func() error {
		exited := p.Exited()
		err := check()
		if err != nil && exited {
			t.Fatalf("lab: %v exited with status %d before it could %s", p, p.exitCode, description)
		}
		return err
	})
}

func (p *Process) String() string { return p.Name + " on " + p.host.Name }

func (p *Process) outputTail() string {
	lines := slices.Collect(strings.Lines(p.Output()))
	return strings.Join(lines[max(0, len(lines)-tailLineCount):], "")
}

func (p *Process) reportOutput() {
	t := p.host.lab.t
	if t.Failed() {
		state := "still running"
		if p.Exited() {
			state = fmt.Sprint("exit status ", p.exitCode)
		}
		t.Logf("--- last log lines of %v (%v, %s):\n%s", p, p.host.IP, state, p.outputTail())
	}
	if root := os.Getenv("LAB_LOGS"); root != "" {
		dir := filepath.Join(root, t.Name())
		file := filepath.Join(dir, fmt.Sprintf("%s.%s.%d.log", p.host.Name, p.Name, p.PID))
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(file, []byte(p.Output()), 0o644)); err != nil {
			t.Errorf("lab: saving a log in LAB_LOGS: %v", err)
		}
	}
}
