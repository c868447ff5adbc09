package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/step"
)

// executeStep executes a step that the loop waits for.
func (a *agent) executeStep(ctx context.Context, s step.Step) (step.Outcome, error) {
	var err error
	switch s := s.(type) {
	case step.Save:
		err = a.DataDir.Save(s.State)
	case step.SaveCounter:
		err = a.DataDir.Save(s.State)
	case step.AcceptAssignment:
		if err = a.DataDir.Etcd().Prepare(); err == nil {
			err = a.DataDir.Save(s.State)
		}
	case step.QuarantineData:
		if err = a.DataDir.Quarantine(s.Old, time.Now()); err == nil {
			err = a.DataDir.Save(s.State)
		}
		a.quarantined = a.DataDir.ListQuarantined()
	case step.InstallImage:
		err = a.stagingArea.Install(s.Token)
	case step.DiscardImage:
		err = a.stagingArea.Discard(s.Token)
	case step.Resolve:
		err = a.resolveMembers(ctx)
	case step.StartEtcd:
		err = a.startEtcd(ctx, s)
	case step.StopEtcd:
		err = a.stopEtcd(s)
	case step.StopForMaintenance:
		err = a.stopEtcd(step.StopEtcd{})
	case step.DisarmAlarm, step.RaiseAlarm, step.Compact:
		err = a.executeMaintenance(ctx, s)
	case step.MoveLeader:
		err = a.moveLeader(ctx, s)
	case step.Check:
		return a.checkMembers(ctx, s)
	case step.Reconfigure:
		return a.reconfigure(ctx, s)
	}
	return step.Outcome{}, err
}

// startStep runs s in the background, and queues the event with which it ends.
func (l *loop) startStep(ctx context.Context, s step.Step) {
	switch s := s.(type) {
	case step.ReadZone, step.WriteZone:
		l.runInBackground(func() plan.Event { return l.syncZone(ctx, s) })
	case step.SyncChannel:
		l.runInBackground(func() plan.Event { return l.syncChannel(ctx, s) })
	case step.ListMachines:
		l.runInBackground(func() plan.Event { return l.listMachines(ctx, s.Watched) })
	case step.ListBackups:
		l.runInBackground(func() plan.Event { return l.listBackups(l.backupCtx) })
	case step.BackUp:
		own := l.published.Load().report
		go func() { _, _ = l.backUpFrom(l.backupCtx, own, cluster.BackupScheduled) }() // it queues its own events
	case step.BackUpForUpgrade:
		l.metrics.countStep(s, nil)
		l.runInBackground(func() plan.Event { return l.backUpForUpgrade(ctx) })
	case step.CompareData:
		l.metrics.countStep(s, nil)
		locations := l.state.ClusterState.Locations
		l.runInBackground(func() plan.Event { return l.compareData(ctx, s.Members, locations) })
	}
}

// checkLocally returns why this machine could not work after request.
func (a *agent) checkLocally(ctx context.Context, request cluster.AdminRequest) error {
	switch {
	case request.Kind == cluster.RequestScale && a.Certificates != nil && cluster.CheckSize(request.Size) == nil:
		return pki.CheckMachine(a.Config.PKI, a.Config.Naming, request.Size)
	case request.Kind == cluster.RequestFinishAdoption && !a.Binary.IsBuiltIn() && a.state.ClusterState != nil:
		if err := a.resolveMembers(ctx); err != nil {
			return fmt.Errorf("the --etcd-binary on %s would find its peers through DNS, where %w", a.Machine, err)
		}
	}
	return nil
}
