package agent

import (
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

func notify(state string) {
	_, _ = daemon.SdNotify(false, state) // without systemd there is nobody to tell
}

// newWatchdogTicker is nil without a watchdog.
func newWatchdogTicker() <-chan time.Time {
	limit, _ := daemon.SdWatchdogEnabled(false)
	return time.Tick(limit / 3)
}

// startWatchdogKeepAlive notifies systemd during a wait of unbounded length, until the returned function is called.
func startWatchdogKeepAlive(status string) (end func()) {
	notify(daemon.SdNotifyReady + "\nSTATUS=" + status)
	ended := make(chan struct{})
	go func() {
		for watchdog := newWatchdogTicker(); ; {
			select {
			case <-watchdog:
				notify(daemon.SdNotifyWatchdog)
			case <-ended:
				return
			}
		}
	}()
	return func() { close(ended) }
}
