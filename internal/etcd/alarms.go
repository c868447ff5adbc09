package etcd

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcdrpc"
)

// The Status RPC returns alarms only as text.
var (
	alarmMemberPattern = regexp.MustCompile(`memberID: ?(\d+)`)
	alarmKindPattern   = regexp.MustCompile(`alarm: ?(NOSPACE|CORRUPT)`)
)

func parseAlarms(statusErrors []string) []cluster.Alarm {
	var alarms []cluster.Alarm
	for _, text := range statusErrors {
		if kind := alarmKindPattern.FindStringSubmatch(text); kind != nil {
			alarm := cluster.Alarm{Corrupt: kind[1] == "CORRUPT"}
			if member := alarmMemberPattern.FindStringSubmatch(text); member != nil {
				id, _ := strconv.ParseUint(member[1], 10, 64)
				alarm.Member = cluster.ID(id)
			}
			alarms = append(alarms, alarm)
		}
	}
	slices.SortFunc(alarms, func(a, b cluster.Alarm) int { return cmp.Compare(a.Member, b.Member) })
	return alarms
}

// DisarmAlarm clears one alarm on every member.
func (c *Client) DisarmAlarm(ctx context.Context, alarm cluster.Alarm) error {
	return c.setAlarm(ctx, alarm, pb.AlarmRequest_DEACTIVATE)
}

// RaiseAlarm sets one alarm on every member.
func (c *Client) RaiseAlarm(ctx context.Context, alarm cluster.Alarm) error {
	return c.setAlarm(ctx, alarm, pb.AlarmRequest_ACTIVATE)
}

func (c *Client) setAlarm(ctx context.Context, alarm cluster.Alarm, action pb.AlarmRequest_AlarmAction) error {
	request := &pb.AlarmRequest{Action: action, MemberID: uint64(alarm.Member), Alarm: pb.AlarmType_NOSPACE}
	if alarm.Corrupt {
		request.Alarm = pb.AlarmType_CORRUPT
	}
	_, err := pb.NewMaintenanceClient(c.conn).Alarm(ctx, request)
	return unwrapGRPCError(err)
}

// HashKV returns the compact revision, revision and hash of a voter's keys and history, after the voter has caught up.
// It returns "" unless member responds. The member reads its whole database, and applies no writes meanwhile.
func (c *Client) HashKV(ctx context.Context, member cluster.ID) string {
	if _, err := c.ListMembers(ctx, 0, true); err != nil {
		return ""
	}
	reply, err := pb.NewMaintenanceClient(c.conn).HashKV(ctx, &pb.HashKVRequest{})
	if err != nil || cluster.ID(reply.GetHeader().GetMemberId()) != member {
		return ""
	}
	return fmt.Sprint(reply.GetCompactRevision(), reply.GetHeader().GetRevision(), reply.GetHash())
}

// Compact discards the history before revision. Members free its space in the background.
func (c *Client) Compact(ctx context.Context, revision int64) error {
	_, err := pb.NewKVClient(c.conn).Compact(ctx, &pb.CompactionRequest{Revision: revision})
	if err = unwrapGRPCError(err); etcdrpc.IsOneOf(err, rpctypes.ErrCompacted) {
		return nil
	}
	return err
}
