package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/plan/quorum"
	"github.com/quorate-io/quorate/internal/plan/step"
)

// changeTimeout is the wait for etcd's answer to a change, after which its outcome is unknown.
const changeTimeout = 2 * time.Second

func (a *agent) moveLeader(ctx context.Context, s step.MoveLeader) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	client, err := a.dialMember(ctx, s.From)
	if err != nil {
		return err
	}
	return client.MoveLeader(ctx, s.To)
}

func (a *agent) checkMembers(ctx context.Context, s step.Check) (step.Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, quorum.CheckTimeout)
	defer cancel()
	list, err := a.listMembers(ctx, true)
	if err != nil {
		return step.Outcome{}, fmt.Errorf("no linearizable read was possible (%w)", err)
	}
	leader, err := a.member.client.Status(ctx)
	if err != nil || leader.Leader != leader.Member {
		return step.Outcome{}, errors.New("this member no longer leads")
	}
	confirmed := slices.Clone(s.Ask)
	var requests sync.WaitGroup
	for i, id := range s.Ask {
		if id == leader.Member {
			continue
		}
		client, err := a.dialMember(ctx, id)
		requests.Go(func() {
			if err != nil || !isUpToDate(ctx, client, id, leader) {
				confirmed[i] = 0
			}
		})
	}
	requests.Wait()
	return step.Outcome{Membership: list, Confirmed: slices.DeleteFunc(confirmed, func(id cluster.ID) bool { return id == 0 })}, nil
}

// isUpToDate asks the member's own etcd, and makes sure that it is that member which answers.
func isUpToDate(ctx context.Context, client *etcd.Client, id cluster.ID, leader etcd.Status) bool {
	for {
		status, err := client.Status(ctx)
		switch {
		case err != nil || status.Identity != etcd.Identity{Cluster: leader.Cluster, Member: id}:
			return false
		case !status.Learner:
			_, err := client.ListMembers(ctx, 0, true)
			return err == nil
		case status.Applied >= leader.Committed:
			return true
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (a *agent) listMembers(ctx context.Context, linearizable bool) (cluster.Membership, error) {
	status, err := a.member.client.Status(ctx)
	if err != nil {
		return cluster.Membership{}, err
	}
	return a.member.client.ListMembers(ctx, status.Applied, linearizable)
}

func (a *agent) reconfigure(ctx context.Context, s step.Reconfigure) (step.Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	var outcome step.Outcome
	var err error
	switch client := a.member.client; {
	case s.IsExpired(time.Now()):
		return outcome, errors.New("the step was over a second old")
	case s.Kind == step.AddLearner:
		outcome.Added, err = client.AddLearner(ctx, s.Slot)
	case s.Kind == step.Promote:
		err = client.PromoteLearner(ctx, s.Member)
	case s.Kind == step.UpdatePeerURLs:
		err = client.UpdatePeerURLs(ctx, s.Member, s.PeerURLs)
	default:
		err = client.RemoveMember(ctx, s.Member)
	}
	if err == nil {
		outcome.Membership, err = a.listMembers(ctx, false)
	}
	outcome.MayCommit = err != nil && !etcd.IsRejected(err)
	return outcome, etcd.RewordError(err)
}
