package agent

import (
	"context"
	"encoding/json"
	"hash/fnv"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/backups"
	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/sanitize"
)

// loopTimeout is longer than any step. A loop that has not published for that long is blocked.
const loopTimeout = 8 * time.Second

// publication is the loop's latest report, for the goroutines that serve it.
type publication struct {
	report *cluster.Report
	// digest changes when the report has a change that other agents should fetch at once.
	digest string
	at     time.Time
	// member is nil while etcd is stopped.
	member       *localMember
	binary       etcd.Binary
	backupAccess backups.Access
}

func (p *publication) isBlocked() bool { return time.Since(p.at) > loopTimeout }

// withLatestIndexes asks etcd now, since indexes read up to a second apart would show a lag that is not there.
func (p *publication) withLatestIndexes(ctx context.Context) *cluster.Report {
	report := *p.report
	if report.Etcd.State == cluster.EtcdServing {
		ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		if status, err := p.member.client.Status(ctx); err == nil {
			report.Etcd.Committed, report.Etcd.Applied, report.Etcd.DBSize = status.Committed, status.Applied, status.DBSize
		}
	}
	return &report
}

func (a *agent) publish(effect plan.Publish) {
	report := messages.AddText(effect.Report)
	a.state, report.Quarantined = report.State, a.quarantined
	if a.Certificates != nil {
		report.Trust = a.Certificates.Trust()
	}
	now := &publication{report: report, digest: computeReportDigest(*report), at: time.Now(), member: a.member, binary: a.Binary, backupAccess: effect.BackupAccess}
	before := a.published.Swap(now)
	if before == nil || before.digest != now.digest {
		a.reports.announce()
		if a.member != nil {
			a.member.process.SetHostTable(etcd.NewHostTable(report))
		}
	}
	switch status := "STATUS=" + sanitize.Line(report.Reason); {
	case before == nil:
		// A bootstrapping machine or a spare may wait indefinitely, so readiness cannot depend on etcd.
		notify(daemon.SdNotifyReady + "\n" + status)
	case report.Stopping && !before.report.Stopping:
		notify(daemon.SdNotifyStopping + "\n" + status)
	case report.Reason != before.report.Reason:
		notify(status)
	}
}

func computeReportDigest(r cluster.Report) string {
	r.Progress, r.Maintenance.FreeBytes = cluster.Progress{}, 0
	r.Etcd.Applied, r.Etcd.Committed, r.Etcd.DBSize, r.Etcd.DBInUse = 0, 0, 0, 0
	r.Etcd.Revision = 0
	digest := fnv.New64a()
	_ = json.NewEncoder(digest).Encode(r) // plain data always encodes
	return strconv.FormatUint(digest.Sum64(), 16)
}

// listServedRecords returns the answers of --dns-listen, or nil until the agent knows of a cluster.
func (a *agent) listServedRecords() []cluster.RecordSet {
	p := a.published.Load()
	if p == nil || p.report.State.ClusterState == nil {
		return nil
	}
	return slices.Collect(maps.Values(cluster.DesiredRecords(a.Config.Naming, p.report.State.ClusterState, uint32(a.Config.TTL.Seconds()))))
}
