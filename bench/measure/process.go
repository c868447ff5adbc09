package measure

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/quorate-io/quorate/test/lab"
)

// ReadCPUTime returns the total run time of the threads of processes. It reads schedstat, which is more precise than
// clock ticks.
func ReadCPUTime(processes ...*lab.Process) time.Duration {
	var total time.Duration
	for _, p := range processes {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID))
		for _, path := range threads {
			text, _ := os.ReadFile(path) // A thread may have just exited.
			first, _, _ := strings.Cut(string(text), " ")
			nanoseconds, _ := strconv.ParseInt(first, 10, 64)
			total += time.Duration(nanoseconds)
		}
	}
	return total
}

// MemoryUsage is a process's memory, in MiB. Anonymous excludes file-backed pages, such as those of the executable.
type MemoryUsage struct{ Resident, Peak, Anonymous float64 }

// ReadMemoryUsage returns the current memory usage of process pid.
func ReadMemoryUsage(t lab.TB, pid int) MemoryUsage {
	process, err := procfs.NewProc(pid)
	lab.RequireSuccess(t, "finding a process", err)
	status, err := process.NewStatus()
	lab.RequireSuccess(t, "reading its memory", err)
	return MemoryUsage{float64(status.VmRSS) / (1 << 20), float64(status.VmHWM) / (1 << 20), float64(status.RssAnon) / (1 << 20)}
}
