package plan

import (
	"slices"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/member"
	"github.com/quorate-io/quorate/internal/plan/permit"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/reason"
)

// refresh rebuilds the agent's own report, without the parts that depend on the other reports.
func (n *Node) refresh() {
	v := n.v
	r := &cluster.Report{
		Protocol: cluster.Protocol, Machine: v.Config.Machine, Placement: v.Config.Placement, OnlySlot: v.Config.OnlySlot, Settings: v.Config.Settings,
		State: v.State, Data: v.Data, DiskError: v.DiskError, Etcd: v.Etcd,
		DNS: cluster.DNS{Blocker: reason.External(v.Zone.Failure)}, Backups: n.backups.Status(), PlatformError: v.Platform.Failure,
		Maintenance: cluster.Maintenance{
			Next: v.Binary.Version, StartBlockerCause: n.upgrade.Blocker(), Quota: v.Config.Quota, FreeBytes: v.FreeBytes, HasCorruptAlarm: v.HasCorruptAlarm,
		},
		Stopping: v.Stopping, Terminating: !v.TerminateBy.IsZero(), MayBootstrap: n.bootstrap.IsAllowed(), StoppedForRecovery: n.participant.MustStopEtcd(),
		Unresponsive: n.detector.ListUnresponsive(), LearnerAssignment: n.reconfig.Offer(),
	}
	n.member.Describe(r)
	n.permits.Describe(r)
	n.space.Describe(r)
	v.SetSelf(r)
}

// completeSelf adds the parts of the agent's own report that depend on the other reports.
func (n *Node) completeSelf() {
	v, r := n.v, n.v.Self
	for _, p := range v.Peers {
		switch {
		case v.IsFresh(p):
			r.ReachablePeers = append(slices.Grow(r.ReachablePeers, len(v.Peers)-len(r.ReachablePeers)), p.Report.Machine.Agent)
		case !p.AskedAt.IsZero():
			r.UnreachablePeers = append(r.UnreachablePeers, p.Addr)
		}
	}
	n.updateTakeover()
	r.DNS, r.Takeover, r.PreferredSlot = n.publisher.Status(n.takeover.FindNamesBlocker()), n.takeover.Status(), member.SelectPreferredSlot(v)
	r.DNS.Checked = r.DNS.Checked && !n.takeover.IsOwnerPending()
}

// buildFinalReport returns the report that the agent serves while it acts on d.
func (n *Node) buildFinalReport(d step.Decision) *cluster.Report {
	r := *n.v.Self
	r.Cause, r.Converged = d.Reason, d.Converged
	r.SetPermit(d.Permit)
	// The report shows the member as out of service before its etcd stops.
	if used := permit.UsedBy(d.Step); used != nil {
		r.Maintenance.ActivePermit, r.Etcd.Working, r.Etcd.Activity = used, true, cluster.ActivityUsingPermit
	}
	return &r
}
