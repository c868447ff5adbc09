package probe

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"regexp"
	"slices"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns"
	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/internal/etcdrpc"
	"github.com/quorate-io/quorate/srv"
)

// These limits are far above those of any working cluster. A longer member list is rejected.
const (
	maxMembers  = 64
	maxListSize = 32 << 10
)

// probeKey is read and watched. It need not exist.
const probeKey = "quorate-doctor"

// session is a gRPC client on a single connection that never reconnects. clientv3 would retry and reconnect to any
// member, which hides the failures that the doctor looks for.
type session struct {
	prober
	raw    net.Conn
	conn   *grpc.ClientConn
	token  string
	opened time.Time
}

// openSession succeeds if etcd's client API answers, even if only to deny access.
func (p prober) openSession(ctx context.Context) (*session, error) {
	raw, handshake, err := p.connect(ctx, "h2")
	if err != nil {
		return nil, err
	}
	s := &session{prober: p, raw: raw, opened: time.Now()}
	s.conn, err = etcdrpc.Dial(net.JoinHostPort(p.port.Host, strconv.Itoa(int(p.port.Port))),
		insecure.NewCredentials(), // connect has already set up TLS.
		etcdrpc.WithSingleConn(raw), grpc.WithIdleTimeout(0),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxListSize))) // The member list is the largest response.
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	if err = s.readStatus(ctx); err != nil && !etcdrpc.IsDenied(err) {
		s.close()
		if ctx.Err() != nil || status.Code(err) == codes.DeadlineExceeded {
			err = context.DeadlineExceeded
		}
		return nil, err
	}
	s.readMemberList(ctx)
	p.port.PasswordWithheld = p.User != "" && !p.canSendPassword(handshake.Chain)
	if p.User != "" && !p.port.PasswordWithheld && s.logIn(ctx) {
		err = s.readStatus(ctx)
		s.readMemberList(ctx)
	}
	p.port.Denied = etcdrpc.IsDenied(err)
	return s, nil
}

func (s *session) close() {
	_ = s.conn.Close()
	_ = s.raw.Close()
}

func (p prober) canSendPassword(chain []*x509.Certificate) bool {
	if !p.port.TLS {
		return p.AllowPlaintextPassword
	}
	_, err := doctor.VerifyChain(chain, x509.VerifyOptions{Roots: p.TLS.RootCAs, DNSName: p.port.Host})
	return err == nil && p.isTrustedHost(p.port.Host)
}

func (s *session) logIn(ctx context.Context) bool {
	reply, err := pb.NewAuthClient(s.conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: s.User, Password: s.Password})
	s.port.BadPassword = errors.Is(rpctypes.Error(err), rpctypes.ErrAuthFailed)
	s.token = reply.GetToken()
	return err == nil
}

func (s *session) withAuthToken(ctx context.Context) context.Context {
	if s.token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, s.token)
}

func (s *session) readStatus(ctx context.Context) error {
	reply, err := pb.NewMaintenanceClient(s.conn).Status(s.withAuthToken(ctx), &pb.StatusRequest{})
	if err != nil {
		return err
	}
	header := reply.GetHeader()
	s.port.ClusterID, s.port.Version, s.port.Alarms = cluster.ID(header.GetClusterId()), reply.GetVersion(), parseAlarms(reply.GetErrors())
	s.port.Status = &doctor.Status{
		MemberID: cluster.ID(header.GetMemberId()), Leader: cluster.ID(reply.GetLeader()), Revision: header.GetRevision(),
		Committed: reply.GetRaftIndex(), Applied: reply.GetRaftAppliedIndex(), IsLearner: reply.GetIsLearner(),
		Size: reply.GetDbSize(), SizeInUse: reply.GetDbSizeInUse(), Quota: reply.GetDbSizeQuota(),
	}
	return nil
}

// readMemberList requests the member's local member list, which needs no quorum. A learner rejects the request.
func (s *session) readMemberList(ctx context.Context) {
	reply, err := pb.NewClusterClient(s.conn).MemberList(s.withAuthToken(ctx), &pb.MemberListRequest{})
	if err != nil || len(reply.GetMembers()) > maxMembers {
		return
	}
	s.port.Members = nil
	for _, m := range reply.GetMembers() {
		// grpc-proxy lists itself, without an ID.
		if m.GetID() != 0 {
			s.port.ClusterID = cluster.ID(reply.GetHeader().GetClusterId())
			s.port.Members = append(s.port.Members, doctor.Member{
				ID: cluster.ID(m.GetID()), Name: m.GetName(), PeerURLs: m.GetPeerURLs(), ClientURLs: m.GetClientURLs(), IsLearner: m.GetIsLearner(),
			})
		}
	}
}

// readLinearizable does a linearizable read. etcd checks permissions only after a majority has confirmed the read, so a
// denial counts as ReadDone, although it has no header.
func (s *session) readLinearizable(ctx context.Context) (doctor.Read, *pb.ResponseHeader) {
	ctx, cancel := context.WithTimeout(ctx, s.stepTimeout())
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(s.withAuthToken(ctx), rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
	reply, err := pb.NewKVClient(s.conn).Range(ctx, &pb.RangeRequest{Key: []byte(probeKey), CountOnly: true})
	switch {
	case err == nil || etcdrpc.IsDenied(err):
		return doctor.ReadDone, reply.GetHeader()
	case etcdrpc.IsOneOf(err, rpctypes.ErrGRPCNotSupportedForLearner):
		return doctor.ReadUntried, nil
	}
	return doctor.ReadFailed, nil
}

var alarmPattern = regexp.MustCompile(`(?i)(?:memberID:\s*(\d+)\s+)?alarm:?\s*(NOSPACE|CORRUPT)`)

func parseAlarms(texts []string) []doctor.Alarm {
	var alarms []doctor.Alarm
	for _, text := range texts[:min(len(texts), 2*maxMembers)] {
		if match := alarmPattern.FindStringSubmatch(text); match != nil {
			id, _ := strconv.ParseUint(match[1], 10, 64) // The health check reports no member ID.
			alarms = append(alarms, doctor.Alarm{MemberID: cluster.ID(id), NoSpace: match[2] == "NOSPACE"})
		}
	}
	return alarms
}

// isTrustedHost reports whether a valid certificate for host proves that it is part of the user's cluster. A
// certificate from a public CA does not, unless the user named host, because DNS records and member lists can be
// forged.
func (o *Options) isTrustedHost(host string) bool {
	domain := o.Endpoints.Domain
	return o.TLS.RootCAs != nil || domain != "" && dns.IsSubdomain(host, domain) ||
		slices.ContainsFunc(o.Endpoints.Fixed, func(e srv.Endpoint) bool { return e.Host == host })
}
