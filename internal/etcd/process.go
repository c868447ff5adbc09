package etcd

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/quorate-io/quorate/internal/subprocess"
)

// drainTimeout is how long Stop waits after SIGTERM. By then etcd has told its clients to disconnect; one open watch
// would delay its exit by 8 s.
const drainTimeout = 2 * time.Second

// dataClosedMessage is logged by etcd 3.5 to 3.7 after clients have disconnected, raft has stopped and the data is
// closed. After it, etcd only waits up to a second for peer connections that are no longer used.
const dataClosedMessage = "stopping serving peer traffic"

// Process is a running etcd.
type Process struct {
	cmd        *exec.Cmd
	launch     LaunchConfig
	hostTables chan HostTable
	done       chan struct{}
	exit       Exit
	stopping   atomic.Bool
	startedAt  time.Time
	snapshot   atomic.Pointer[snapshotTimes]
}

// Start runs etcd, forwards its output to log, and calls notify after each line: etcd logs every election and
// membership change, and nothing while idle.
func Start(l LaunchConfig, hosts HostTable, log *slog.Logger, notify func()) (*Process, error) {
	p := &Process{launch: l, startedAt: time.Now(), hostTables: make(chan HostTable, 1), done: make(chan struct{})}
	p.cmd = l.Binary.newCommand(context.Background(), SupervisedCommand, l.buildArgs())
	output, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	p.cmd.Stdout, p.cmd.Stderr = input, input
	growPipeBuffer(input)
	var stdin io.Writer
	if l.Binary.IsBuiltIn() {
		if stdin, err = p.cmd.StdinPipe(); err != nil {
			output.Close()
			return nil, err
		}
	}
	exited, err := subprocess.Start(p.cmd)
	if err != nil {
		output.Close()
		return nil, err
	}
	if stdin != nil {
		p.hostTables <- hosts
		go p.sendHostTables(stdin)
	}
	go func() {
		defer close(p.done)
		defer output.Close()
		last := p.forwardLog(output, log, notify)
		<-exited //nolint:errcheck // ProcessState has the same information
		p.exit = p.diagnoseExit(last)
	}()
	return p, nil
}

func (p *Process) diagnoseExit(last exitLog) Exit {
	exit := last.buildExit(p.cmd.ProcessState.String())
	// Some corruption makes etcd crash without logging the cause.
	if last.crashed && !exit.Corrupt {
		if corruption := p.launch.Dir.detectCorruption(); corruption != "" {
			return Exit{Failure: corruption, Corrupt: true}
		}
	}
	return exit
}

func (p *Process) forwardLog(output io.Reader, log *slog.Logger, notify func()) exitLog {
	var last exitLog
	reader := bufio.NewReaderSize(output, 64<<10)
	for {
		// A line longer than the buffer is read in fragments, which are forwarded separately.
		text, _, err := reader.ReadLine()
		if err != nil {
			break
		}
		line := parseLogLine(text)
		line.forwardTo(log, p.stopping.Load())
		last.recordLine(line)
		p.recordSnapshotTimes(line)
		if line.Message == dataClosedMessage && p.stopping.Load() {
			_ = p.cmd.Process.Kill() // fails only if etcd has exited
		}
		notify()
	}
	return last
}

// SetHostTable sends hosts to the built-in etcd. It never blocks.
func (p *Process) SetHostTable(hosts HostTable) {
	select {
	case <-p.hostTables:
	default:
	}
	p.hostTables <- hosts
}

func (p *Process) sendHostTables(stdin io.Writer) {
	encoder := json.NewEncoder(stdin)
	config := childConfig{Dir: p.launch.Dir, Identity: p.launch.Identity, PeerPort: p.launch.Naming.PeerPort, NoMemberHasServed: p.launch.NoMemberHasServed}
	for {
		select {
		case config.HostTable = <-p.hostTables:
			_ = encoder.Encode(config) // fails only if etcd has exited
		case <-p.done:
			return
		}
	}
}

// Done returns a channel that is closed when etcd has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit returns why etcd exited. Call it after Done is closed.
func (p *Process) Exit() Exit { return p.exit }

// Stop sends SIGTERM, then SIGKILL after drainTimeout, and waits for etcd to exit.
func (p *Process) Stop() error { return p.stopWith(syscall.SIGTERM, syscall.SIGKILL) }

// Kill sends SIGKILL, and waits for etcd to exit.
func (p *Process) Kill() error { return p.stopWith(syscall.SIGKILL) }

func (p *Process) stopWith(signals ...syscall.Signal) error {
	p.stopping.Store(true)
	for _, signal := range signals {
		_ = p.cmd.Process.Signal(signal) // fails only if etcd has exited
		select {
		case <-p.done:
			return nil
		case <-time.After(drainTimeout):
		}
	}
	return fmt.Errorf("etcd (process %d) did not exit after SIGKILL; its disk may be hung", p.cmd.Process.Pid)
}
