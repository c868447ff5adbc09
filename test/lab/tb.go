package lab

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// WaitTimeout limits every wait. It is far longer than any operation takes, so that only a real failure reaches it,
// even on an overloaded machine.
const WaitTimeout = 90 * time.Second

const pollInterval = 20 * time.Millisecond

// TB is the part of testing.TB that the lab uses. Main provides one to programs.
type TB interface {
	Name() string
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// WaitUntil polls check until it returns nil. After WaitTimeout, it fails the test with description and the last error.
func WaitUntil(t TB, description string, check func() error) {
	t.Helper()
	start := time.Now()
	for err := check(); err != nil; err = check() {
		elapsed := time.Since(start)
		if elapsed > WaitTimeout {
			t.Fatalf("waited %v for %s: %v", WaitTimeout, description, err)
		}
		// The poll interval grows with the elapsed time, so the added delay stays proportional.
		time.Sleep(min(pollInterval+elapsed/50, 250*time.Millisecond))
	}
}

// mustSucceed is RequireSuccess for the lab's own operations.
func mustSucceed(t TB, description string, err error) {
	t.Helper()
	RequireSuccess(t, "lab: "+description, err)
}

// Main runs body like a test, runs its cleanup functions, and exits with status 1 if it failed. A program may call it
// several times. Logs go to standard error.
func Main(name string, body func(t TB)) {
	p := &programTB{name: name}
	p.runInGoroutine(func() { body(p) })
	for cleanup := p.popCleanup(); cleanup != nil; cleanup = p.popCleanup() {
		p.runInGoroutine(cleanup)
	}
	if p.Failed() {
		os.Exit(1)
	}
}

type programTB struct {
	name     string
	failed   atomic.Bool
	mu       sync.Mutex
	cleanups []func()
}

// runInGoroutine runs f in a new goroutine, which Fatalf can exit, and waits for it.
func (p *programTB) runInGoroutine(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func (p *programTB) popCleanup() func() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.cleanups) == 0 {
		return nil
	}
	cleanup := p.cleanups[0]
	p.cleanups = p.cleanups[1:]
	return cleanup
}

func (p *programTB) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = slices.Insert(p.cleanups, 0, f)
}

func (p *programTB) Name() string { return p.name }
func (p *programTB) Helper()      {}
func (p *programTB) Failed() bool { return p.failed.Load() }

func (p *programTB) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", p.name, fmt.Sprintf(format, args...))
}

func (p *programTB) Errorf(format string, args ...any) {
	p.failed.Store(true)
	p.Logf(format, args...)
}

func (p *programTB) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	runtime.Goexit()
}
