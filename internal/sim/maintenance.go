package sim

import (
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/permit"
	"github.com/quorate-io/quorate/internal/plan/step"
)

// This file is the database's space, and the disruption permits.

const (
	quota           = 1 << 30
	defragmentAfter = 3 * time.Second
)

// space is how full the cluster's database is. Each member's file has its own free space.
type space struct {
	// history fills what is not free, until it is compacted.
	history bool
	alarm   bool
}

// activePermit is a permit in use, from its decision until a new etcd serves.
type activePermit struct {
	old           *node
	defragmenting bool
}

func (w *simulator) observeSpace(m *machine) {
	a := m.agent
	if out := m.agent.permit; out != nil && m.etcd != nil && m.etcd != out.old && m.etcd.served {
		m.agent.permit = nil
	}
	if a.etcd.State != cluster.EtcdServing {
		return
	}
	a.etcd.DBSize, a.etcd.DBInUse, a.etcd.Alarms = quota/10, quota/10, nil
	if m.disk.isFragmented {
		a.etcd.DBSize = quota
	}
	if m.disk.isFragmented && w.space.history {
		a.etcd.DBInUse = quota
	}
	if w.space.alarm {
		a.etcd.Alarms = []cluster.Alarm{{Member: 1}}
	}
}

func (w *simulator) fragmentDatabases() {
	for _, m := range w.machines {
		m.disk.isFragmented = m.disk.data != nil
	}
}

func (w *simulator) maintenanceFaults(m *machine) []fault {
	return []fault{
		{"sees every database fragment", 2, func() { w.fragmentDatabases(); w.space.alarm = w.chance(0.5) }},
		{"is asked for a rolling restart", 2, func() { w.sendRequest(m, w.newRollingRestart(w.chance(0.5))) }},
	}
}

// newRollingRestart returns the request that `quorate restart` or `quorate defrag` would give.
func (w *simulator) newRollingRestart(defragment bool) cluster.AdminRequest {
	request := cluster.AdminRequest{Kind: cluster.RequestRollingRestart, Generation: w.generation(), RollingRestart: cluster.RollingRestart{Defragment: defragment}}
	for _, m := range w.machines {
		if m.etcd != nil && m.agent.published != nil {
			request.RollingRestart.Runs = append(request.RollingRestart.Runs, m.agent.published.Run())
		}
	}
	return request
}

func (w *simulator) executeMaintenance(m *machine, s step.Step) {
	switch s := s.(type) {
	case step.StopForMaintenance:
		w.stopEtcd(m)
	case step.StartEtcd:
		if s.Defragment {
			w.defragment(m)
		}
	case step.Compact:
		w.space.history = false
	case step.DisarmAlarm:
		w.space.alarm = false
	}
}

// defragment often takes longer than a dead member is waited for.
func (w *simulator) defragment(m *machine) {
	n, out := m.etcd, m.agent.permit
	m.loading, out.defragmenting = true, true
	w.after(w.between(0, 2*replaceAfter), func() {
		m.loading, out.defragmenting = false, false
		m.disk.isFragmented = m.disk.isFragmented && m.etcd != n
	})
}

// checkPermit checks a decision when it is published, because an agent may hang before it executes the step.
func (w *simulator) checkPermit(m *machine, published plan.Publish) {
	if m.etcd == nil || m.etcd.data == nil {
		return
	}
	granted, used := published.Report.Maintenance.GrantedPermit, permit.UsedBy(published.Step)
	isUnproven := func(voter cluster.Member) bool { return w.invariants.inQuorumAt[voter.ID] < m.agent.readAt }
	if granted != nil && (w.now-m.agent.readAt > slowClockInterval || slices.ContainsFunc(m.etcd.applied.config.list().Voters(), isUnproven)) {
		w.recordViolation(3, "%s grants a permit without proof that every voter is healthy", m.name)
	}
	if used == nil {
		return
	}
	for _, other := range w.machines {
		if a := other.agent; other != m && a != nil && a.permit != nil && a.permit.old.cluster == m.etcd.cluster && m.etcd.applied.config.isVoter(a.permit.old.member) {
			w.recordViolation(3, "%s goes out of service while %s uses a permit", m.name, other.name)
		}
	}
	w.invariants.permits++
	m.agent.permit = &activePermit{old: m.etcd}
}

// isDefragmenting is true of a member that is defragmenting, and whose agent the others can hear say so.
func (w *simulator) isDefragmenting(id cluster.ID) bool {
	return w.failureRate == 0 && w.now-w.invariants.networkFaultAt > observationDelay && slices.ContainsFunc(w.machines, func(m *machine) bool {
		return m.etcd != nil && m.etcd.start.Defragment && m.etcd.start.Assignment.Member == id && m.agent.permit != nil && m.agent.permit.defragmenting
	})
}

// unfinishedMaintenance is empty once no alarm, rolling restart or isFragmented member is left. A lone voter is left as it is.
func (w *simulator) unfinishedMaintenance(leader *node) string {
	isFragmented := slices.ContainsFunc(w.machines, func(m *machine) bool { return m.etcd != nil && m.etcd.cluster == leader.cluster && m.disk.isFragmented })
	if w.space.alarm || isFragmented && leader.applied.config.voterCount() > 1 || len(leader.on.agent.state.ClusterState.Desired.RollingRestart.Runs) > 0 {
		return "maintenance is unfinished"
	}
	return ""
}
