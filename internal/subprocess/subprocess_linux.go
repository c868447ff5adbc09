package subprocess

import (
	"os/exec"
	"syscall"
)

func executablePath() string { return "/proc/self/exe" }

func setParentDeathSignal(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}
