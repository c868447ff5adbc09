package backups

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan/observe"
	"github.com/quorate-io/quorate/internal/plan/spares"
	"github.com/quorate-io/quorate/internal/plan/step"
	"github.com/quorate-io/quorate/internal/plan/view"
	"github.com/quorate-io/quorate/internal/reason"
)

// agent is a Scheduler, and the parts of its agent's report that are not in the View.
type agent struct {
	*Scheduler
	takeover cluster.Takeover
}

// newAgents returns three members, of which the first leads. The last backup is two hours old, and one is due each hour.
func newAgents() []*agent {
	naming := cluster.DefaultNaming("example.test")
	state := cluster.NewState(naming, cluster.Record{Generation: 1, Lineage: "lineage", Token: "token", Size: 3, ClusterID: 0xc1, InitialDisks: make([]cluster.DiskID, 3)})
	var agents []*agent
	for _, m := range state.Membership.Members {
		a := &agent{Scheduler: NewScheduler(&view.View{
			Now: time.Unix(1e9, 0), Data: cluster.DataWritten,
			Config: view.Config{
				Naming: naming, BacksUp: true, BackupInterval: time.Hour,
				Machine: cluster.Machine{Agent: netip.MustParseAddrPort(fmt.Sprintf("192.0.2.%d:2382", m.Slot+1))},
			},
			State: cluster.PersistentState{Generation: 1, ClusterState: state, Assignment: &cluster.Assignment{Slot: m.Slot, Member: m.ID}},
			Etcd:  cluster.Etcd{State: cluster.EtcdServing, Leader: state.Membership.Members[0].ID, Committed: 1e6, Applied: 1e6},
		})}
		a.listBackups(a.newBackup(-2 * time.Hour))
		agents = append(agents, a)
	}
	exchangeReports(agents)
	return agents
}

func (a *agent) newBackup(offset time.Duration) cluster.Backup {
	identity := a.v.State.Identity()
	return cluster.Backup{Name: offset.String(), TakenAt: a.v.Now.Add(offset), Lineage: identity.Lineage, Generation: identity.Generation, ClusterID: identity.ClusterID}
}

func (a *agent) listBackups(stored ...cluster.Backup) { a.RecordListing(stored, a.v.Now, false, "") }

func (a *agent) buildReport() *cluster.Report {
	v := a.v
	return &cluster.Report{
		Machine: v.Config.Machine, Settings: v.Config.Settings, State: v.State, Data: v.Data, Etcd: v.Etcd, Stopping: v.Stopping,
		Backups: a.Status(), Takeover: a.takeover,
	}
}

func (a *agent) startBackupIfDue() bool {
	pool := spares.NewPool(a.v, observe.NewDetector(a.v), observe.NewMerger(a.v))
	return slices.Contains(a.NextSteps(pool), step.Step(step.BackUp{}))
}

func exchangeReports(agents []*agent) {
	for range 2 {
		for _, a := range agents {
			a.v.Peers = nil
			for _, other := range view.Filter(agents, func(other *agent) bool { return other != a }) {
				a.v.Peers = append(a.v.Peers, view.Peer{Addr: other.v.Config.Machine.Agent, AskedAt: a.v.Now, Report: other.buildReport()})
			}
			a.v.SetSelf(a.buildReport())
			a.Update()
		}
	}
}

func failBackups(agents ...*agent) {
	for _, a := range agents {
		a.RecordBackup(nil, "denied")
	}
}

func raiseCorruptAlarm(member cluster.ID, agents ...*agent) {
	for _, a := range agents {
		a.v.Etcd.Alarms = append(a.v.Etcd.Alarms, cluster.Alarm{Member: member, Corrupt: true})
	}
}

func TestSchedulerSelectsSource(t *testing.T) {
	// In each case a leads, and b and c follow.
	for name, test := range map[string]struct {
		edit      func(a, b, c *agent)
		wantSlots []int
	}{
		"default":                    {func(_, _, _ *agent) {}, []int{1}},
		"follower lags":              {func(_, b, _ *agent) { b.v.Etcd.Applied = 1 }, []int{2}},
		"follower is stopping":       {func(_, b, _ *agent) { b.v.Stopping = true }, []int{2}},
		"follower is corrupt":        {func(_, b, _ *agent) { raiseCorruptAlarm(b.v.State.Member(), b) }, []int{2}},
		"alarm names no member":      {func(a, b, c *agent) { raiseCorruptAlarm(0, a, b, c) }, nil},
		"follower cannot list":       {func(_, b, _ *agent) { b.RecordListing(nil, b.v.Now, false, "denied") }, []int{2}},
		"follower failed":            {func(_, b, _ *agent) { failBackups(b) }, []int{2}},
		"both followers just failed": {func(_, b, c *agent) { failBackups(b, c) }, nil},
		"followers keep failing":     {func(_, b, c *agent) { failBackups(b, b, b, c, c, c) }, []int{0}},
		"followers have no leader":   {func(_, b, c *agent) { b.v.Etcd.Leader, c.v.Etcd.Leader = 0, 0 }, []int{0}},
		"no leader":                  {func(a, b, c *agent) { a.v.Etcd.Leader, b.v.Etcd.Leader, c.v.Etcd.Leader = 0, 0, 0 }, nil},
		"backup is running":          {func(a, _, _ *agent) { a.SetTaking(true) }, nil},
		"peer lists a recent backup": {func(a, _, _ *agent) { a.listBackups(a.newBackup(-time.Minute)) }, nil},
		"backup is dated next week":  {func(_, b, _ *agent) { b.listBackups(b.newBackup(168 * time.Hour)) }, []int{1}},
		"store has another owner":    {func(a, _, _ *agent) { a.takeover.StoreBlocker = reason.OwnedByOtherMachines.New() }, nil},
		"second alarm names a member": {func(a, b, c *agent) {
			raiseCorruptAlarm(0, a, b, c)
			raiseCorruptAlarm(b.v.State.Member(), a, b, c)
		}, []int{2}},
		"recent backup precedes the alarm": {func(a, b, c *agent) {
			a.listBackups(a.newBackup(-time.Minute))
			raiseCorruptAlarm(b.v.State.Member(), a, b, c)
		}, []int{2}},
		"recent backup follows the alarm": {func(a, b, c *agent) {
			a.listBackups(a.newBackup(0))
			raiseCorruptAlarm(b.v.State.Member(), a, b, c)
		}, nil},
		"recent backup is of another cluster": {func(_, b, _ *agent) {
			foreign := b.newBackup(0)
			foreign.ClusterID++
			b.listBackups(foreign)
		}, []int{1}},
		"empty listing began before the backup": {func(_, b, _ *agent) {
			b.RecordBackup(new(b.newBackup(0)), "")
			b.RecordListing(nil, b.v.Now.Add(-time.Second), false, "")
		}, nil},
	} {
		agents := newAgents()
		test.edit(agents[0], agents[1], agents[2])
		exchangeReports(agents)
		var got []int
		for slot, a := range agents {
			if a.startBackupIfDue() {
				got = append(got, slot)
			}
		}
		if !slices.Equal(got, test.wantSlots) {
			t.Errorf("%s: slots %v start a backup, want %v", name, got, test.wantSlots)
		}
	}
}

func TestSchedulerClearsFailureAfterPeerBackup(t *testing.T) {
	agents := newAgents()
	failed, other := agents[1], agents[2]
	failed.v.Now = failed.v.Now.Add(time.Second)
	failBackups(failed)
	if exchangeReports(agents); failed.Status().Error == "" || !failed.Status().Stale {
		t.Errorf("the status is %+v, want an error and Stale", failed.Status())
	}
	other.RecordBackup(new(other.newBackup(0)), "cannot prune")
	if exchangeReports(agents); failed.Status().Error != "" || failed.Status().Stale || other.Status().Error == "" {
		t.Errorf("the statuses are %+v and %+v, want only the second to have an error", failed.Status(), other.Status())
	}
}

func TestSchedulerDelaysFirstBackupForLearnerUntilTimeout(t *testing.T) {
	agents := newAgents()
	state := agents[0].v.State.ClusterState
	state.Record.FirstSlot, state.Membership.Members[2].Learner = new(cluster.Slot(0)), true
	for _, elapsed := range []time.Duration{0, time.Minute, maxJoinDelay} {
		for _, a := range agents {
			a.v.Now = a.v.Now.Add(elapsed)
			a.listBackups()
		}
		exchangeReports(agents)
		if got, want := agents[1].startBackupIfDue(), elapsed == maxJoinDelay; got != want {
			t.Errorf("after %s more, starting a backup is %t, want %t", elapsed, got, want)
		}
	}
}
