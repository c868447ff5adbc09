package lab_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/quorate-io/quorate/test/lab"
)

// parentAndChildArgv starts a parent, and a child in another process group. The child prints its PID.
var parentAndChildArgv = []string{"bash", "-c", `set -m; sh -c 'echo "$$ started"; exec sleep 600' & set +m; exec sleep 600`}

func waitForState(t *testing.T, pid int, states string) {
	t.Helper()
	lab.WaitUntil(t, fmt.Sprintf("process %d to be in one of the states %q", pid, states), func() error {
		state := "X"
		if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err == nil {
			state = strings.Fields(string(stat))[2]
		}
		if !strings.Contains(states, state) {
			return fmt.Errorf("its state is %s", state)
		}
		return nil
	})
}

func TestProcessSignalsReachSession(t *testing.T) {
	t.Parallel()
	p := lab.NewLoopback(t).AddHost("a").Start("family", parentAndChildArgv...)
	p.WaitForOutput("started")
	child := p.ChildPIDs()[0]
	p.Freeze()
	waitForState(t, p.PID, "T")
	waitForState(t, child, "T")
	p.Unfreeze()
	if code := p.Stop(); code != -1 {
		t.Errorf("exit status %d after SIGTERM", code)
	}
	waitForState(t, child, "S")
	p.Kill()
	waitForState(t, child, "XZ")
}

func TestRunDropsInheritedVariables(t *testing.T) {
	for _, name := range []string{"ETCD_NAME", "ETCDCTL_CERT", "QUORATE_SIZE", "https_proxy"} {
		t.Setenv(name, "outside")
	}
	h := lab.NewLoopback(t).AddHost("a")
	h.Env = []string{"QUORATE_DOMAIN=inside"}
	got := h.Run("sh", "-c", `echo "$ETCD_NAME$ETCDCTL_CERT$QUORATE_SIZE$https_proxy$QUORATE_DOMAIN"; echo oops >&2; exit 3`)
	if want := (lab.Result{Stdout: "inside\n", Stderr: "oops\n", Code: 3}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestReaperCleansUpAfterKilledProgram(t *testing.T) {
	if os.Getenv("LAB_VICTIM") != "" {
		lab.Main("victim", func(t lab.TB) {
			l := lab.NewLoopback(t)
			p := l.AddHost("a").Start("family", parentAndChildArgv...)
			p.WaitForOutput("started")
			fmt.Println(l.Dir, p.PID, p.ChildPIDs()[0], "ready")
			time.Sleep(lab.WaitTimeout)
		})
		return
	}
	t.Parallel()
	executable, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	program := lab.NewLoopback(t).AddHost("a").Start("victim", "env", "LAB_VICTIM=1", executable, "-test.run=^"+t.Name()+"$")
	program.WaitForOutput("ready")
	var dir string
	var parent, child int
	if _, err := fmt.Sscan(program.Output(), &dir, &parent, &child); err != nil {
		t.Fatal(err)
	}
	program.Kill()
	waitForState(t, parent, "XZ")
	waitForState(t, child, "XZ")
	lab.WaitUntil(t, "removal of the lab directory", func() error {
		if _, err := os.Stat(dir); err == nil {
			return fmt.Errorf("%s still exists", dir)
		}
		return nil
	})
}

// errorRecorder records Errorf calls instead of failing the test.
type errorRecorder struct {
	*testing.T
	errors string
}

func (r *errorRecorder) Errorf(format string, args ...any) { r.errors += fmt.Sprintf(format, args...) }

func TestWriterDetectsOutageAndLostWrite(t *testing.T) {
	t.Parallel()
	r := &errorRecorder{T: t}
	l := lab.NewLoopback(r)
	h := l.AddHost("a")
	member := l.StartUnmanaged([]*lab.Host{h}, lab.UnmanagedOptions{}).Members[0]
	w := h.StartWriter(lab.WriterOptions{Endpoints: []string{member.ClientURL}})
	w.WaitForWrites(3)
	member.Process.Kill()
	killed := time.Now()
	var failed lab.Write
	lab.WaitUntil(t, "a failed write", func() error {
		for _, failed = range w.Failed() {
			if failed.Start.After(killed) {
				return nil
			}
		}
		return errors.New("no write has failed since the member was killed")
	})
	member.Start()
	w.WaitForWrites(3)
	if gap, minGap := w.LongestGap(time.Time{}), failed.End.Sub(failed.Start); gap < minGap {
		t.Errorf("LongestGap = %v, want at least %v, the duration of a failed write", gap, minGap)
	}
	w.Verify()
	if r.errors != "" {
		t.Fatal(r.errors)
	}
	if _, err := h.NewEtcdClient(nil, member.ClientURL).Delete(t.Context(), w.Acknowledged()[1].Key); err != nil {
		t.Fatal(err)
	}
	w.Verify()
	if !strings.HasPrefix(r.errors, "1 of ") {
		t.Errorf("after a lost write, Verify reported %q", r.errors)
	}
}
