package agent

import (
	"context"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

const peerLookUpInterval = 5 * time.Second

// runPeriodicTasks does the slow, regular work that needs no decision.
func (a *agent) runPeriodicTasks(ctx context.Context) {
	watchdog := newWatchdogTicker()
	renewal := time.Tick(min(time.Minute, a.Config.CertLifetime/6))
	pkiChecks := time.Tick(time.Second)
	lookUps := time.Tick(peerLookUpInterval)
	for {
		select {
		case <-watchdog:
			if !a.published.Load().isBlocked() {
				notify(daemon.SdNotifyWatchdog)
			}
		case <-renewal:
			a.renewCertificates()
		case <-pkiChecks:
			if a.Certificates != nil && a.Certificates.HasSourceChanged() {
				a.renewCertificates()
			}
		case <-lookUps:
			a.Peers.Resolve(ctx)
		case <-ctx.Done():
			return
		}
	}
}
