package agent

import (
	"context"
	"slices"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/step"
)

// maintenanceTimeout bounds a backup before an upgrade, which a member may be waiting for, and a comparison of data.
const maintenanceTimeout = 5 * time.Minute

func (a *agent) executeMaintenance(ctx context.Context, s step.Step) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	switch s := s.(type) {
	case step.DisarmAlarm:
		return a.member.client.DisarmAlarm(ctx, s.Alarm)
	case step.RaiseAlarm:
		return a.member.client.RaiseAlarm(ctx, s.Alarm)
	case step.Compact:
		return a.member.client.Compact(ctx, s.Revision)
	}
	return nil
}

func (a *agent) compareData(ctx context.Context, members []cluster.ID, locations map[cluster.ID]cluster.MemberLocation) plan.DataCompared {
	ctx, cancel := context.WithTimeout(ctx, maintenanceTimeout)
	defer cancel()
	fetchHash := func(id cluster.ID) string {
		client, err := a.Dial(locations[id].Machine.Agent.Addr())
		if err != nil {
			return ""
		}
		defer client.Close()
		return client.HashKV(ctx, id)
	}
	result := plan.DataCompared{Hashes: map[cluster.ID]string{}}
	for _, id := range members {
		result.Hashes[id] = fetchHash(id)
	}
	if i := slices.IndexFunc(members, func(id cluster.ID) bool { return result.Hashes[id] != "" }); i >= 0 {
		result.Repeated = map[cluster.ID]string{members[i]: fetchHash(members[i])}
	}
	return result
}

func (a *agent) backUpForUpgrade(ctx context.Context) plan.UpgradeBackupEnded {
	ctx, cancel := context.WithTimeout(ctx, maintenanceTimeout)
	defer cancel()
	_, err := a.backUpNow(ctx, cluster.BackupUpgrade)
	if err != nil {
		a.Log.Error("No backup could be taken before the upgrade", "error", err)
	}
	return plan.UpgradeBackupEnded{Failure: errorText(err)}
}
