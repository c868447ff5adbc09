package agent

import (
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/host"
	"github.com/quorate-io/quorate/internal/plan"
	"github.com/quorate-io/quorate/internal/plan/view"
)

// dataSample caches what is slow to read from etcd's data directory.
type dataSample struct {
	// identity is that of the raft log. It is zero if there is no readable log.
	identity        etcd.Identity
	format          int
	hasCorruptAlarm bool
	// isReadSinceStop is set once the database of the stopped etcd has been read.
	isReadSinceStop bool
}

// sampleObservation sends the queued events, and returns what the background goroutines have gathered.
func (a *agent) sampleObservation() view.Observation {
	o := view.Observation{Nonce: host.NewNonce(), Peers: a.reports.listPeers(), Callers: a.reports.listCallers(), Probes: a.listProbes()}
	a.sendQueuedEvents()
	if a.Config.Machines == nil {
		o.StaticPeers, o.UnresolvedPeers = a.Peers.ListAgents(a.Machine.Agent)
	} else if deadline := a.terminateBy.Load(); deadline != nil {
		o.TerminateBy = *deadline
	}
	o.Binary = a.sampleBinary()
	o.Etcd, o.Members = a.sampleEtcd()
	o.Data, o.Image = a.DataDir.Etcd().ReadState(), a.stagingArea.Image()
	a.updateDataSample(o.Data, o.Etcd)
	o.LogCluster, o.LogMember, o.DataFormat, o.HasCorruptAlarm = a.data.identity.Cluster, a.data.identity.Member, a.data.format, a.data.hasCorruptAlarm
	o.FreeBytes, _ = host.DescribeVolume(a.DataDir.Path)
	return o
}

func (a *agent) sampleEtcd() (cluster.Etcd, *cluster.Membership) {
	if a.member != nil && a.member.hasExited() {
		exit := a.member.process.Exit()
		a.member = nil
		a.Log.Warn("etcd exited", "cause", exit.Failure, "corrupt", exit.Corrupt)
		a.metrics.etcdExits.Inc()
		a.node.Step(time.Now(), plan.EtcdExited(exit))
	}
	if a.member == nil {
		return cluster.Etcd{State: cluster.EtcdStopped, Version: a.Binary.Version}, nil
	}
	return a.member.sample(time.Now())
}

// updateDataSample asks a running etcd instead of reading its database, which is locked.
func (a *agent) updateDataSample(state cluster.DataState, status cluster.Etcd) {
	dir, sample := a.DataDir.Etcd(), &a.data
	if state != cluster.DataWritten {
		sample.identity = etcd.Identity{}
	} else if sample.identity.Member == 0 || a.member == nil {
		sample.identity, _ = dir.ReadIdentity() // etcd reports a damaged log itself
	}
	switch {
	case a.member != nil:
		sample.isReadSinceStop = false
		if format := a.member.latest.Load().StorageMinorVersion; format > 0 {
			sample.format = format
		}
		if status.State == cluster.EtcdServing && !status.Denied {
			sample.hasCorruptAlarm = status.HasCorruptAlarmFor(a.state.Member())
		}
	case state != cluster.DataWritten:
		*sample = dataSample{}
	case !sample.isReadSinceStop:
		sample.format, sample.hasCorruptAlarm, sample.isReadSinceStop = dir.ReadStorageMinorVersion(), dir.HasCorruptAlarm(a.state.Member()), true
	}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
