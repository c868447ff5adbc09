package lab

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// thread is an operating system thread that represents one machine. It holds the only reference to the machine's
// namespaces, so they have no names that could collide or need cleanup. The processes that it starts inherit them.
type thread struct {
	id    int
	calls chan func()
}

func startThread(setup func() error) (*thread, error) {
	t := &thread{calls: make(chan func())}
	runOnDisposableThread(func() {
		t.id = unix.Gettid()
		for call := range t.calls {
			call()
		}
	})
	if err := t.call(setup); err != nil {
		t.stop()
		return nil, err
	}
	return t, nil
}

// runOnDisposableThread starts f on a thread that exits when f returns, so f may change namespaces.
func runOnDisposableThread(f func()) {
	locked := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread never exits. While it is locked, the next attempt gets another thread.
			runOnDisposableThread(f)
			runtime.UnlockOSThread()
			close(locked)
			return
		}
		close(locked)
		f()
	}()
	<-locked
}

func (t *thread) call(f func() error) error {
	result := make(chan error)
	t.calls <- func() { result <- f() }
	return <-result
}

func (t *thread) stop() { close(t.calls) }

// runInNetwork runs f, which may block, in the thread's network namespace.
func (t *thread) runInNetwork(f func() error) error {
	namespace, err := os.Open(fmt.Sprintf("/proc/self/task/%d/ns/net", t.id))
	if err != nil {
		return err
	}
	defer func() { _ = namespace.Close() }()
	result := make(chan error)
	runOnDisposableThread(func() {
		err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			err = f()
		}
		result <- err
	})
	return <-result
}

func (t *thread) runIPCommands(commands ...string) error {
	return t.runWithInput(strings.Join(commands, "\n"), "ip", "-batch", "-")
}

func (t *thread) runWithInput(input, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Stdin = strings.NewReader(input + "\n")
	return t.call(func() error {
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s (which test/lab/install.sh installs): %w\n%s", program, err, output)
		}
		return nil
	})
}

// zeroedSysctls are set to 0 in each network namespace. Otherwise duplicate address detection makes a new address
// unusable for a second, and ICMP errors for a closed port are rate-limited after a few packets.
var zeroedSysctls = []string{
	"ipv6/conf/all/accept_dad", "ipv6/conf/default/accept_dad",
	"ipv4/icmp_ratemask", "ipv6/icmp/ratelimit",
}

// unshareNamespaces gives the calling thread its own network, UTS and mount namespaces, and bind-mounts each value in
// files over the path that is its key.
func unshareNamespaces(hostname string, files map[string]string) error {
	if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWUTS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("disabling mount propagation to the machine: %w", err)
	}
	for path, file := range files {
		if err := unix.Mount(file, path, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mounting over %s: %w", path, err)
		}
	}
	for _, name := range zeroedSysctls {
		if err := os.WriteFile("/proc/sys/net/"+name, []byte("0"), 0); err != nil {
			return err
		}
	}
	return unix.Sethostname([]byte(hostname))
}
