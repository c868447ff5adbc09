package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net/netip"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcdrpc"
)

// Client connects to exactly one member. Unlike clientv3 it never retries a call, so no request is sent later than its
// caller intended.
type Client struct {
	conn   *grpc.ClientConn
	naming cluster.Naming
}

// Dial returns a client for the etcd at addr. If config is nil, the client uses plain text.
func Dial(n cluster.Naming, addr netip.Addr, config *tls.Config) (*Client, error) {
	creds := insecure.NewCredentials()
	if config != nil {
		creds = credentials.NewTLS(config)
	}
	conn, err := etcdrpc.Dial(netip.AddrPortFrom(addr, n.ClientPort).String(), creds,
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.2, MaxDelay: 250 * time.Millisecond},
			// A starting etcd accepts connections long before it serves them.
			MinConnectTimeout: time.Minute,
		}))
	return &Client{conn: conn, naming: n}, err
}

// Close closes the connection.
func (c *Client) Close() { _ = c.conn.Close() }

// Status is a member's response to the Status RPC.
type Status struct {
	cluster.Etcd
	Identity
	Learner bool
	// StorageMinorVersion is the minor version of the member's storage format.
	StorageMinorVersion int
}

// Status calls the Status RPC, which needs no quorum. It is the only call that waits for a connection.
func (c *Client) Status(ctx context.Context) (Status, error) {
	s, err := pb.NewMaintenanceClient(c.conn).Status(ctx, &pb.StatusRequest{}, grpc.WaitForReady(true))
	if err != nil {
		return Status{}, unwrapGRPCError(err)
	}
	return Status{
		State: cluster.EtcdServing, Leader: cluster.ID(s.GetLeader()), Version: s.GetVersion(),
		Committed: s.GetRaftIndex(), Applied: s.GetRaftAppliedIndex(), DBSize: s.GetDbSize(), DBInUse: s.GetDbSizeInUse(),
		Revision: s.GetHeader().GetRevision(), Alarms: parseAlarms(s.GetErrors()),
		Cluster: cluster.ID(s.GetHeader().GetClusterId()), Member: cluster.ID(s.GetHeader().GetMemberId()),
		Learner:             s.GetIsLearner(),
		StorageMinorVersion: cluster.ParseVersion(cmp.Or(s.GetStorageVersion(), s.GetVersion())).Minor,
	}, nil
}

// ListMembers returns the member list of a voter that had applied index applied before the call. If linearizable is
// set, success also proves that the member can reach a quorum.
func (c *Client) ListMembers(ctx context.Context, applied uint64, linearizable bool) (cluster.Membership, error) {
	list, err := pb.NewClusterClient(c.conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: linearizable})
	if err != nil {
		return cluster.Membership{}, unwrapGRPCError(err)
	}
	members := make([]cluster.Member, len(list.GetMembers()))
	for i, m := range list.GetMembers() {
		members[i] = cluster.Member{ID: cluster.ID(m.GetID()), Learner: m.GetIsLearner(), PeerURLs: m.GetPeerURLs()}
		// An initial member has a name from bootstrap, but has client URLs only after it has run.
		if len(m.GetClientURLs()) > 0 {
			members[i].Name = m.GetName()
		}
	}
	return cluster.NewMembership(c.naming, applied, members), nil
}

// AddLearner adds a learner in slot, and returns its member ID.
func (c *Client) AddLearner(ctx context.Context, slot cluster.Slot) (cluster.ID, error) {
	added, err := pb.NewClusterClient(c.conn).MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{c.naming.PeerURL(slot)}, IsLearner: true})
	return cluster.ID(added.GetMember().GetID()), unwrapGRPCError(err)
}

// PromoteLearner makes learner id a voter.
func (c *Client) PromoteLearner(ctx context.Context, id cluster.ID) error {
	_, err := pb.NewClusterClient(c.conn).MemberPromote(ctx, &pb.MemberPromoteRequest{ID: uint64(id)})
	return unwrapGRPCError(err)
}

// RemoveMember removes member id. etcd permanently rejects that ID afterwards.
func (c *Client) RemoveMember(ctx context.Context, id cluster.ID) error {
	_, err := pb.NewClusterClient(c.conn).MemberRemove(ctx, &pb.MemberRemoveRequest{ID: uint64(id)})
	return unwrapGRPCError(err)
}

// UpdatePeerURLs sets the peer URLs of member id.
func (c *Client) UpdatePeerURLs(ctx context.Context, id cluster.ID, peerURLs []string) error {
	_, err := pb.NewClusterClient(c.conn).MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: uint64(id), PeerURLs: peerURLs})
	return unwrapGRPCError(err)
}

// MoveLeader transfers leadership to targetID. c must be connected to the leader.
func (c *Client) MoveLeader(ctx context.Context, targetID cluster.ID) error {
	_, err := pb.NewMaintenanceClient(c.conn).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: uint64(targetID)})
	return unwrapGRPCError(err)
}

// unwrapGRPCError returns an error with only the status message of err.
func unwrapGRPCError(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(status.Convert(err).Message())
}

// IsRejected reports whether err proves that etcd rejected a change. After any other error the change may still commit.
func IsRejected(err error) bool {
	return etcdrpc.IsOneOf(err, rpctypes.ErrUnhealthy, rpctypes.ErrMemberNotEnoughStarted, rpctypes.ErrMemberLearnerNotReady, rpctypes.ErrMemberNotFound,
		rpctypes.ErrMemberExist, rpctypes.ErrPeerURLExist, rpctypes.ErrMemberNotLearner, rpctypes.ErrTooManyLearners)
}

// IsAuthDenied reports whether etcd auth denied the request.
func IsAuthDenied(err error) bool { return etcdrpc.IsDenied(err) }

// RewordError replaces rpctypes.ErrUnhealthy, which is routine but reads like a failure. It returns other errors
// unchanged.
func RewordError(err error) error {
	if etcdrpc.IsOneOf(err, rpctypes.ErrUnhealthy) {
		return errors.New("etcd allows it only once its voters have been connected for 5 s")
	}
	return err
}
