// Package subprocess starts child processes that cannot outlive this process.
package subprocess

import (
	"context"
	"os"
	"os/exec"
	"runtime"
)

// NewSelfCommand returns a command that runs this executable with args, even if an upgrade has replaced its file.
func NewSelfCommand(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, executablePath(), args...)
	cmd.Args[0] = os.Args[0]
	return cmd
}

// Start starts cmd. The returned channel receives the result of cmd.Wait.
func Start(cmd *exec.Cmd) (<-chan error, error) {
	setParentDeathSignal(cmd)
	started, exited := make(chan error), make(chan error, 1)
	go func() {
		// The parent-death signal is sent when the thread that started the child exits, so keep that thread alive.
		runtime.LockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			exited <- cmd.Wait()
		}
	}()
	return exited, <-started
}
