package agent

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/plan/step"
)

const (
	statusTimeout = 2 * time.Second
	// logLineDelay lets etcd finish what it logged, and limits the rate of status requests.
	logLineDelay = 10 * time.Millisecond
)

// localMember is the agent's own running etcd.
type localMember struct {
	process  *etcd.Process
	version  string
	client   *etcd.Client
	activity etcd.Activity
	latest   atomic.Pointer[statusSample]
	logged   signal
}

type statusSample struct {
	etcd.Status
	// members is nil on a learner, which refuses to list them.
	members *cluster.Membership
}

func (a *agent) startEtcd(ctx context.Context, s step.StartEtcd) error {
	launch := etcd.LaunchConfig{
		Binary: a.Binary, Dir: a.DataDir.Etcd(), Naming: a.Config.Naming, Machine: a.Machine, Flags: a.Config.EtcdFlags,
		Slot: s.Assignment.Slot, Identity: etcd.Identity{Cluster: s.Record.ClusterID, Member: s.Assignment.Member},
		Token: s.Record.Token, Bootstrap: s.Bootstrap, NoMemberHasServed: s.FirstOfAll, Members: s.Members, Defragment: s.Defragment,
	}
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		if a.member == nil {
			cancel()
		}
	}()
	if a.Certificates != nil {
		files, ended, err := a.Certificates.PrepareEtcdFiles()
		if err != nil {
			return err
		}
		launch.Certificates = &files
		context.AfterFunc(ctx, ended)
	}
	m := &localMember{version: a.Binary.Version, logged: newSignal()}
	m.latest.Store(&statusSample{Status: etcd.Status{Etcd: cluster.Etcd{State: cluster.EtcdStarting}}})
	var err error
	if m.client, err = a.Dial(a.Machine.Agent.Addr()); err != nil {
		return err
	}
	if m.process, err = etcd.Start(launch, etcd.NewHostTable(a.published.Load().report), a.Log, m.logged.send); err != nil {
		m.client.Close()
		return err
	}
	a.member = m
	go m.pollStatus(ctx, launch.Identity, a.wakeUp)
	go func() {
		<-m.process.Done()
		cancel()
		m.client.Close()
		a.wakeUp.send()
	}()
	return nil
}

func (a *agent) stopEtcd(s step.StopEtcd) error {
	if a.member == nil {
		return nil
	}
	stop := a.member.process.Stop
	if s.Kill {
		stop = a.member.process.Kill
	}
	if err := stop(); err != nil {
		return err
	}
	a.member = nil
	return nil
}

// pollStatus fetches etcd's status after each line that it logs, and otherwise periodically.
func (m *localMember) pollStatus(ctx context.Context, identity etcd.Identity, wakeUp signal) {
	for ctx.Err() == nil {
		before := m.latest.Load()
		now := m.fetchStatus(ctx, identity, before)
		m.latest.Store(now)
		sameMembers := now.members == before.members || now.members != nil && before.members != nil && now.members.HasSameMembers(*before.members)
		if now.State != before.State || now.Denied != before.Denied || now.Leader != before.Leader || !sameMembers {
			wakeUp.send()
		}
		pause := idleInterval
		if now.Leader == 0 && !now.Denied || now.Learner {
			pause = activeInterval
		}
		select {
		case <-m.logged:
			time.Sleep(logLineDelay)
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (m *localMember) fetchStatus(ctx context.Context, identity etcd.Identity, before *statusSample) *statusSample {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status, err := m.client.Status(ctx)
	switch {
	case etcd.IsAuthDenied(err):
		return &statusSample{Status: etcd.Status{Etcd: cluster.Etcd{State: cluster.EtcdServing, Denied: true}}}
	case (err != nil || status.Identity != identity) && before.State == cluster.EtcdStarting:
		return before
	case err != nil:
		return &statusSample{Status: etcd.Status{Etcd: cluster.Etcd{State: cluster.EtcdUnresponsive}}}
	case status.Learner:
		return &statusSample{Status: status}
	case before.members != nil && status.Applied == before.Applied:
		return &statusSample{Status: status, members: before.members}
	}
	members, err := m.client.ListMembers(ctx, status.Applied, false)
	if err != nil {
		return &statusSample{Status: status}
	}
	return &statusSample{Status: status, members: &members}
}

func (m *localMember) sample(now time.Time) (cluster.Etcd, *cluster.Membership) {
	seen := m.latest.Load()
	state := seen.Etcd
	state.Version = m.version
	if state.State != cluster.EtcdServing || seen.Learner {
		state.Working = m.activity.IsActive(m.process, now)
	}
	state.Stalled = state.State == cluster.EtcdStarting && m.process.ShouldRestartForLostProposal(now)
	return state, seen.members
}

func (m *localMember) hasExited() bool {
	select {
	case <-m.process.Done():
		return true
	default:
		return false
	}
}
