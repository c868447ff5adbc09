package cli

import (
	"fmt"
	"slices"
	"strings"
)

// linuxCommands lists the commands that need Linux, because they run members or move their data.
var linuxCommands = []string{"agent", "dev", "adopt member", "adopt undo"}

// checkOSSupport fails if the command at path cannot run on goos. path[0] is the program name.
func checkOSSupport(goos string, path []string) error {
	if name := strings.Join(path[1:], " "); goos != "linux" && slices.Contains(linuxCommands, name) {
		return fmt.Errorf("`quorate %s` needs Linux: run it on a Linux machine, and operate the cluster from this one", name)
	}
	return nil
}
