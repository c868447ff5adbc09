package sim

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/quorate-io/quorate/internal/cluster"
)

var (
	seeds     = flag.Uint64("seeds", 2000, "how many seeds to run")
	firstSeed = flag.Uint64("first", 0, "the first seed")
	untilRule = flag.String("until-rule", "", "stop at the first seed that breaks this rule, and report no other")
	keepGoing = flag.Bool("keep-going", false, "go on after a seed has failed")
	replay    = flag.Int64("seed", -1, "run only this seed, and print every step")
)

func TestSeeds(t *testing.T) {
	if *replay >= 0 {
		if result := Run(uint64(*replay), os.Stdout); result.Err != nil {
			t.Fatal(result.Err)
		}
		return
	}
	defer debug.SetGCPercent(debug.SetGCPercent(1600))
	var next atomic.Uint64
	var totals totals
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := next.Add(1) - 1; n < *seeds && (*keepGoing || !t.Failed()); n = next.Add(1) - 1 {
				seed := *firstSeed + n
				result := runCatchingPanics(seed)
				if result.Err != nil && (*untilRule == "" || strings.HasPrefix(result.Err.Error(), "rule "+*untilRule+" ")) {
					t.Errorf("%v\nreplay: go test ./internal/sim -run TestSeeds -seed %d", result.Err, seed)
				}
				totals.add(result)
			}
		})
	}
	workers.Wait()
	t.Logf("%d seeds: %+v", *seeds, totals.counts)
	if !t.Failed() && *seeds >= 1000 {
		totals.checkCoverage(t, int(*seeds))
	}
}

// totals sums the results of concurrent runs.
type totals struct {
	mutex  sync.Mutex
	counts map[string]int
}

func (s *totals) add(r Result) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.counts == nil {
		s.counts = map[string]int{}
	}
	s.counts["changes"] += r.Changes
	s.counts["permits"] += r.Permits
	s.counts["commits"] += r.Commits
	s.counts["interrupts"] += r.Interrupts
	s.counts["takeovers"] += r.Takeovers
	s.counts["lost-quorum"] += cluster.BoolToInt(r.LostQuorum)
	if r.SkipReason != "" {
		s.counts["skipped"]++
		s.counts[string(r.SkipReason)]++
	}
}

// checkCoverage fails if the runs exercised too little for their success to mean much.
func (s *totals) checkCoverage(t *testing.T, seedCount int) {
	t.Helper()
	for name, minPercent := range map[string]int{"changes": 100, "permits": 25, "commits": 10, "interrupts": 2, "takeovers": 10} {
		if s.counts[name]*100 < minPercent*seedCount {
			t.Errorf("%d %s in %d seeds, want at least %d per 100 seeds", s.counts[name], name, seedCount, minPercent)
		}
	}
	for name, maxPercent := range map[string]int{"skipped": 5, "lost-quorum": 40} {
		if s.counts[name]*100 > maxPercent*seedCount {
			t.Errorf("%d %s in %d seeds, want at most %d per 100 seeds", s.counts[name], name, seedCount, maxPercent)
		}
	}
}

func runCatchingPanics(seed uint64) (result Result) {
	defer func() {
		if cause := recover(); cause != nil {
			result.Err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return Run(seed, nil)
}

func TestSeedReplaysExactly(t *testing.T) {
	for seed := range uint64(30) {
		var first, second strings.Builder
		Run(seed, &first)
		Run(seed, &second)
		if first.Len() == 0 || first.String() != second.String() {
			t.Fatalf("seed %d gave two different runs", seed)
		}
	}
}
