package agent

import (
	"context"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/quorate-io/quorate/internal/agent/api"
	"github.com/quorate-io/quorate/internal/plan/view"
)

const (
	// reportPollInterval only has to detect a failure, because a changed report is fetched as soon as it is announced.
	reportPollInterval = time.Second
	reportTimeout      = 1500 * time.Millisecond
	// callerLifetime is how long an agent that called is polled.
	callerLifetime = 5 * time.Second
	// bareEtcdTimeout is short, because each failed machine in --peers adds it to a bootstrap.
	bareEtcdTimeout = 200 * time.Millisecond
)

// reportPoller fetches the other agents' reports.
type reportPoller struct {
	*pollers[netip.AddrPort, reportSample]

	callersMu sync.Mutex
	calledAt  map[netip.AddrPort]time.Time
}

type reportSample struct {
	view.Peer
	digest string
}

func (a *agent) newReportPoller(ctx context.Context) *reportPoller {
	client := api.NewClient(a.PeerTLS)
	context.AfterFunc(ctx, client.Close)
	poll := func(ctx context.Context, addr netip.AddrPort, before reportSample) (reportSample, bool) {
		ctx, cancel := context.WithTimeout(ctx, reportTimeout)
		defer cancel()
		header := http.Header{api.CallerHeader: {a.Machine.Agent.String()}, api.ClusterHeader: {a.Config.Naming.RecordName()}}
		if own := a.published.Load(); own != nil {
			header.Set(api.DigestHeader, own.digest)
		}
		now := reportSample{Peer: view.Peer{AskedAt: time.Now()}}
		var err error
		now.Report, now.digest, err = client.FetchReport(ctx, addr.String(), header)
		now.Error, now.Mismatch = errorText(err), api.IsMismatch(err)
		now.BareEtcd = err != nil && !now.Mismatch && a.hasBareEtcd(ctx, addr.Addr())
		return now, now.digest != before.digest || now.Error != before.Error || now.AskedAt.Sub(before.AskedAt) > 2*reportPollInterval
	}
	return &reportPoller{
		pollers:  &pollers[netip.AddrPort, reportSample]{ctx: ctx, every: reportPollInterval, poll: poll, wakeUp: a.wakeUp},
		calledAt: map[netip.AddrPort]time.Time{},
	}
}

func (l *reportPoller) listPeers() []view.Peer {
	var peers []view.Peer
	for addr, reportSample := range l.latest() {
		reportSample.Addr = addr
		peers = append(peers, reportSample.Peer)
	}
	slices.SortFunc(peers, func(a, b view.Peer) int { return a.Addr.Compare(b.Addr) })
	return peers
}

// announce polls every reachable agent, which makes it fetch this agent's report.
func (l *reportPoller) announce() {
	l.pollNow(func(_ netip.AddrPort, last reportSample) (bool, bool) { return last.Error == "", false })
}

// recordCaller polls at once a calling agent whose report has another digest than the last one fetched.
func (l *reportPoller) recordCaller(caller netip.AddrPort, digest string) {
	l.callersMu.Lock()
	returning := time.Since(l.calledAt[caller]) > 2*reportPollInterval
	if len(l.calledAt) < view.MaxPeers || !returning {
		l.calledAt[caller] = time.Now()
	}
	l.callersMu.Unlock()
	l.pollNow(func(addr netip.AddrPort, last reportSample) (bool, bool) {
		// An attempt that began while the machine was down would hang for its whole timeout.
		return addr == caller && (digest != last.digest || last.Report == nil), addr == caller && returning && last.Error != ""
	})
	if returning {
		l.wakeUp.send()
	}
}

func (l *reportPoller) listCallers() []netip.AddrPort {
	l.callersMu.Lock()
	defer l.callersMu.Unlock()
	maps.DeleteFunc(l.calledAt, func(_ netip.AddrPort, at time.Time) bool { return time.Since(at) > callerLifetime })
	return slices.Collect(maps.Keys(l.calledAt))
}

// hasBareEtcd is for a machine whose agent does not answer. It is asked only by an agent that could overlook unmanaged members.
func (a *agent) hasBareEtcd(ctx context.Context, addr netip.Addr) bool {
	if own := a.published.Load(); own != nil && !own.report.State.MayOverlookUnmanaged() {
		return false
	}
	conn, err := (&net.Dialer{Timeout: bareEtcdTimeout}).DialContext(ctx, "tcp", netip.AddrPortFrom(addr, a.Config.Naming.PeerPort).String())
	return err == nil && conn.Close() == nil
}
