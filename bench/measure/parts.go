package measure

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/quorate-io/quorate/test/lab"
)

const (
	// ReconfigureDelay exceeds the 5 s for which etcd rejects membership changes after peers have connected.
	ReconfigureDelay = 5500 * time.Millisecond

	// partVariable is the environment variable that tells a child process which part to run.
	partVariable   = "BENCH_PART"
	defaultTimeout = 8 * time.Minute
)

// Part is a measurement with a lab of its own.
type Part struct {
	Name string
	Run  func(lab.TB)
	// Timeout is the time after which the part is killed. The default is 8 minutes.
	Timeout time.Duration
}

// Main runs the parts that the arguments name, or all parts. Each runs in its own process, so that its failure does not
// affect the others. Call flag.Parse first.
func Main(parts ...Part) {
	findPart := func(name string) int { return slices.IndexFunc(parts, func(p Part) bool { return p.Name == name }) }
	if i := findPart(os.Getenv(partVariable)); i >= 0 {
		parts[i].runInProcess()
		return
	}
	for _, name := range flag.Args() {
		if findPart(name) < 0 {
			fmt.Fprintln(os.Stderr, "there is no part named", name)
			os.Exit(2)
		}
	}
	program, start, failed := filepath.Base(os.Args[0]), time.Now(), false
	for _, p := range parts {
		if flag.NArg() == 0 || slices.Contains(flag.Args(), p.Name) {
			failed = p.runInSubprocess(program).Failed || failed
		}
	}
	fmt.Printf("\n== %s took %v\n", program, time.Since(start).Round(time.Second))
	if failed {
		os.Exit(1)
	}
}

func (p Part) runInProcess() {
	lab.Main(p.Name, func(t lab.TB) {
		defer func() {
			recorded.PrintTables(os.Stdout)
			recorded.PrintTargets(os.Stdout, recorded.MeasuredTargets())
		}()
		p.Run(t)
	})
}

func (p Part) runInSubprocess(program string) PartResult {
	result := PartResult{Part: program + " " + p.Name}
	fmt.Printf("\n== %s\n", result.Part)
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(p.Timeout, defaultTimeout))
	defer cancel()
	child := exec.CommandContext(ctx, os.Args[0], os.Args[1:]...)
	child.Env, child.Stdout, child.Stderr = append(os.Environ(), partVariable+"="+p.Name), os.Stdout, os.Stderr
	var err error
	result.Seconds = TimeSeconds(func() { err = child.Run() })
	if result.Failed = err != nil; result.Failed {
		fmt.Printf("\n%s FAILED: %v\n", result.Part, cmp.Or(ctx.Err(), err))
	}
	fmt.Printf("\n%s took %.0f s\n", result.Part, result.Seconds)
	recordEntry(Entry{Ending: &result})
	return result
}
