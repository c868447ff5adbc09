//go:build race

package lab_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/test/lab"
)

// raceRecorder records a lab's Errorf calls instead of failing the test.
type raceRecorder struct {
	*testing.T
	errors strings.Builder
}

func (r *raceRecorder) Errorf(format string, args ...any) { fmt.Fprintf(&r.errors, format, args...) }

func TestDataRaceInProcessFailsTest(t *testing.T) {
	if os.Getenv("LAB_RACER") != "" {
		shared, done := 0, make(chan struct{})
		go func() { shared++; close(done) }()
		shared++
		<-done
		return
	}
	executable, err := os.Executable()
	lab.NoError(t, err)
	recorder := &raceRecorder{}
	t.Run("racer", func(inner *testing.T) {
		recorder.T = inner
		lab.NewLoopback(recorder).AddHost("a").Run("env", "LAB_RACER=1", executable, "-test.run=^"+t.Name()+"$")
	})
	if !strings.Contains(recorder.errors.String(), "WARNING: DATA RACE") {
		t.Errorf("the lab reported %q, want a data race", recorder.errors.String())
	}
}
