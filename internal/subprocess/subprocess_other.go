//go:build !linux

package subprocess

import (
	"errors"
	"os"
	"os/exec"
)

func executablePath() string {
	path, _ := os.Executable() // if path is empty, the command fails to start
	return path
}

// setParentDeathSignal makes cmd fail to start, since only Linux can kill a child when its parent exits.
func setParentDeathSignal(cmd *exec.Cmd) { cmd.Err = errors.ErrUnsupported }
