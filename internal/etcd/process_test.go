package etcd

import (
	"log/slog"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

func TestProcessKilledEarlyOnlyWhenStoppingAndDataClosed(t *testing.T) {
	for _, c := range []struct {
		stopping bool
		message  string
		want     syscall.Signal
	}{
		{true, "stopping serving peer traffic", syscall.SIGKILL},
		{true, "closing etcd server", syscall.SIGTERM},
		{false, "stopping serving peer traffic", syscall.SIGTERM},
	} {
		p := &Process{cmd: exec.CommandContext(t.Context(), "sleep", "600")}
		if err := p.cmd.Start(); err != nil {
			t.Fatal(err)
		}
		p.stopping.Store(c.stopping)
		p.forwardLog(strings.NewReader(`{"level":"info","msg":"`+c.message+`"}`), slog.New(slog.DiscardHandler), func() {})
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
		_ = p.cmd.Wait()
		if got := p.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal(); got != c.want {
			t.Errorf("%+v: the process exited with signal %v", c, got)
		}
	}
}
