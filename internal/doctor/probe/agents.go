package probe

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/internal/pki"
)

// detectAgents determines from port whether Quorate's agents manage its cluster, since that changes the fixes. It looks
// for a certificate that an agent issued, or for an agent's metrics on the adjacent metrics port. Those metrics also
// include the backup status.
func (c *crawler) detectAgents(port *doctor.Port) {
	c.facts.Managed = c.facts.Managed || len(port.Chain) > 0 && pki.IsAgentIssued(port.Chain[0])
	if c.facts.Managed && port.Role == doctor.RolePeer || !slices.ContainsFunc(port.Members, hasSlotName) {
		return
	}
	client := port.URL
	if port.Role == doctor.RolePeer {
		client.Port--
	}
	if !hasDefaultPortLayout(client) {
		return
	}
	metricsProber := prober{c.Options, &doctor.Port{Host: client.Host, Port: client.Port + 2, IP: port.IP}}
	c.startTask(optional, func(ctx context.Context) func() {
		ctx, cancel := context.WithTimeout(ctx, c.stepTimeout())
		defer cancel()
		f, _ := parseFamilies(metricsProber.fetchPage(ctx, "/metrics")) // A truncated page still has the agent's metrics.
		return func() {
			c.facts.Managed = c.facts.Managed || f["quorate_etcd_exits_total"] != nil
			if f["quorate_backup_stale"] != nil {
				c.facts.Backups = append(c.facts.Backups, f.parseBackupStatus(port.IP.String()))
			}
		}
	})
}

func (f metricFamilies) parseBackupStatus(host string) doctor.Backups {
	b := doctor.Backups{Host: host, Stale: f.readGauge("quorate_backup_stale") == 1, Failing: f.readGauge("quorate_backup_failing") == 1}
	if last := f.readGauge("quorate_backup_last_timestamp_seconds"); last > 0 {
		b.Last = time.Unix(last, 0)
	}
	return b
}

// hasSlotName reports whether the name of m is a prefix of its host name, as it is for every managed member.
func hasSlotName(m doctor.Member) bool {
	return slices.ContainsFunc(m.URLs(), func(u doctor.URL) bool { return strings.HasPrefix(u.Host, m.Name+".") })
}
