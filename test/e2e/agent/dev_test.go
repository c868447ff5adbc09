package agent_test

import (
	"os"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/test/lab"
)

func TestDevRepairsMemberAndKeepsData(t *testing.T) {
	t.Parallel()
	h := lab.NewLoopback(t).AddHost("laptop")
	argv := []string{lab.BuildQuorate(t), "dev", "--data-dir", "it's mine", "--first-address", h.IP.String(), "--listen", "127.0.0.1:0"}
	runShell := func(command string) {
		t.Helper()
		lab.WaitUntil(t, command, func() error {
			return h.Run("sh", "-c", `. "./it's mine/env"; etcdctl=$1 quorate=$2; `+command, "sh", lab.BuildEtcdctl(t), lab.BuildQuorate(t)).Err()
		})
	}
	dev := h.Start("dev", argv...)
	dev.WaitForOutput("# a lost disk")
	runShell(`"$etcdctl" put greeting hello`)
	runShell(`test "$("$etcdctl" member list | grep -c 'started.*https://')" = 3`)
	lab.RequireFailure(t, h.Run(argv...), "another `quorate dev` is using")

	// Run the exact command that `quorate dev` prints.
	_, advice, _ := strings.Cut(dev.Output(), "# a crash\n")
	wipe, _, _ := strings.Cut(advice, "\n")
	runShell(`"$etcdctl" member list > before; ` + wipe)
	runShell(`"$etcdctl" member list > after && ! cmp before after && test "$(grep -c ', started.*false$' after)" = 3`)

	if code := dev.Stop(); code != 0 {
		t.Fatalf("exit status %d", code)
	}
	lab.NoError(t, os.Remove(h.Path("it's mine/env")))
	h.Start("dev", argv...).WaitForOutput("# a lost disk")
	runShell(`"$etcdctl" get greeting | grep hello`)
	runShell(`"$quorate" backup now && "$quorate" backup verify && ls "it's mine"/backups/*/*_manual.db.zst`)
}
