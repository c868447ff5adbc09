package gateway_test

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/quorate-io/quorate/test/lab"
)

func TestDevServesThroughGateway(t *testing.T) {
	t.Parallel()
	h := lab.NewLoopback(t).AddHost("laptop")
	dev := h.Start("dev", lab.BuildQuorate(t), "dev", "--data-dir=dev", "--first-address="+h.IP.String(), "--listen=127.0.0.1:0")
	dev.WaitForOutput("Clients connect to https://127.0.0.1:")
	runShell := func(command string) lab.Result {
		return h.Run("sh", "-c", `. dev/env; etcdctl=$1 quorate=$2; `+command, "sh", lab.BuildEtcdctl(t), lab.BuildQuorate(t))
	}
	if endpoints := runShell(`echo $ETCDCTL_ENDPOINTS`).Stdout; !strings.Contains(dev.Output(), strings.TrimSpace(endpoints)+", a gateway") {
		t.Fatalf("ETCDCTL_ENDPOINTS is %s, want the gateway", endpoints)
	}
	lab.WaitUntil(t, "a put", func() error { return runShell(`"$etcdctl" put greeting hello`).Err() })
	lab.WaitUntil(t, "a status", func() error { return runShell(`"$quorate" status`).Err() })

	text, err := os.ReadFile(h.Path("dev/machine-0/pid"))
	lab.RequireSuccess(t, "reading an agent's PID", err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	lab.RequireSuccess(t, "reading an agent's PID", err)
	lab.RequireSuccess(t, "killing an agent", syscall.Kill(pid, syscall.SIGKILL))
	lab.WaitUntil(t, "a get", func() error { return runShell(`"$etcdctl" get greeting | grep hello`).Err() })
	if code := dev.Stop(); code != 0 {
		t.Errorf("exit status %d", code)
	}
}
