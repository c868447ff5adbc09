package gateway

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcdrpc"
)

// callTimeout is slightly longer than etcd's own read timeout of 7 s.
const callTimeout = 8 * time.Second

// probeKey is only used in count-only reads and a watch, and need not exist.
var probeKey = []byte("quorate-gateway-probe")

// errMissingCredentials means that a TLS server is up, but the gateway lacks the CA or client certificate to connect.
var errMissingCredentials = errors.New("no probe can be made")

var errCertificateExpired = errors.New("the certificate that the member last presented has expired")

// session is one connection to a member. It never reconnects, because the next server at the address may belong to
// another cluster.
type session struct {
	conn           *grpc.ClientConn
	user, password string
	token          string
	// certificate is the member's, and nil without TLS.
	certificate *x509.Certificate
}

// openSession takes ownership of conn. The session is closed when ctx is done.
func (g *Gateway) openSession(ctx context.Context, conn net.Conn, host string) (*session, error) {
	s := &session{user: g.config.User, password: g.config.Password}
	transport := insecure.NewCredentials()
	if g.config.TLS != nil {
		config, err := g.config.TLS()
		if err != nil {
			return nil, err
		}
		tlsConn, err := performHandshake(ctx, conn, config, host)
		if err != nil {
			return nil, err
		}
		conn, transport = tlsConn, establishedTLSCredentials{credentials.NewTLS(config)}
		s.certificate = tlsConn.ConnectionState().PeerCertificates[0]
		g.withLock(func(time.Time) { g.checkCertificateNames(s.certificate, host) })
	}
	client, err := etcdrpc.Dial(conn.RemoteAddr().String(), transport, etcdrpc.WithSingleConn(conn),
		// A fixed window avoids gRPC's bandwidth estimation ping on each probe.
		grpc.WithStaticStreamWindowSize(1<<16), grpc.WithStaticConnWindowSize(1<<16))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = client.Close() })
	s.conn = client
	return s, nil
}

// waitForCertificateExpiry returns an error when the member's certificate expires. Otherwise probes would keep
// succeeding while no new client can connect. The next handshake shows whether the member has renewed its certificate.
func (s *session) waitForCertificateExpiry(ctx context.Context) error {
	if s.certificate == nil {
		return nil
	}
	// A single timer would miss a clock step or a system suspend.
	for !time.Now().After(s.certificate.NotAfter) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(time.Until(s.certificate.NotAfter), time.Minute)):
		}
	}
	return errCertificateExpired
}

// performHandshake does the TLS handshake instead of gRPC, which would report a failure only as text.
func performHandshake(ctx context.Context, conn net.Conn, config *tls.Config, host string) (*bufferedTLSConn, error) {
	config = config.Clone()
	config.ServerName, config.NextProtos = host, []string{"h2"}
	tlsConn := tls.Client(conn, config)
	reader := bufio.NewReader(tlsConn)
	_ = conn.SetDeadline(time.Now().Add(callTimeout))
	err := tlsConn.HandshakeContext(ctx)
	if err == nil {
		// In TLS 1.3, a rejection of the client certificate arrives only with the server's first bytes.
		_, err = reader.Peek(1)
	}
	_ = conn.SetDeadline(time.Time{})

	alert, _ := errors.AsType[*net.OpError](err)
	_, unknownCA := errors.AsType[x509.UnknownAuthorityError](err)
	_, plainText := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case alert != nil && alert.Op == "remote error" && strings.Contains(alert.Error(), "certificate"),
		unknownCA && config.RootCAs == nil:
		return nil, fmt.Errorf("%w: %w", errMissingCredentials, err)
	case plainText || isClosedByPeer(err):
		return nil, fmt.Errorf("TLS handshake: %w (if the member has no TLS, add --insecure)", err)
	}
	return &bufferedTLSConn{tlsConn, reader}, err
}

type bufferedTLSConn struct {
	*tls.Conn
	reader *bufio.Reader
}

func (c bufferedTLSConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// establishedTLSCredentials tells gRPC that the connection already uses TLS.
type establishedTLSCredentials struct {
	credentials.TransportCredentials
}

func (establishedTLSCredentials) ClientHandshake(_ context.Context, _ string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return conn, credentials.TLSInfo{}, nil
}

// readLinearizable performs a linearizable read, and returns the Raft term if the response has one. etcd checks
// permissions only after a quorum has confirmed the read, so a permission error counts as success, and probes need no
// etcd user.
func (s *session) readLinearizable(ctx context.Context) (term uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := pb.NewKVClient(s.conn).Range(ctx, &pb.RangeRequest{Key: probeKey, CountOnly: true})
	if etcdrpc.IsDenied(err) {
		return 0, nil
	}
	return response.GetHeader().GetRaftTerm(), err
}

// isRejected reports whether the member responded with an error, as opposed to being unavailable. That includes a
// denial, an expired auth token, and a request that a learner does not serve.
func isRejected(err error) bool {
	code := status.Code(err)
	return code != codes.OK && code != codes.Unavailable && code != codes.DeadlineExceeded && code != codes.Canceled
}

// fetchStatus returns the member's report. It authenticates only if the member rejects the request.
func (s *session) fetchStatus(ctx context.Context) (report, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	r, err := s.requestReport(ctx)
	if isRejected(err) && s.user != "" {
		var authResponse *pb.AuthenticateResponse
		authResponse, err = pb.NewAuthClient(s.conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: s.user, Password: s.password})
		if s.token = authResponse.GetToken(); err == nil {
			r, err = s.requestReport(ctx)
		}
	}
	if isRejected(err) {
		return s.fetchIDsViaWatch(ctx, rpctypes.Error(err))
	}
	return r, err
}

func (s *session) requestReport(ctx context.Context) (report, error) {
	if s.token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, s.token)
	}
	response, err := pb.NewMaintenanceClient(s.conn).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return report{}, err
	}
	r := newReportFromHeader(response.GetHeader())
	r.term, r.leader, r.learner = response.GetRaftTerm(), cluster.ID(response.GetLeader()), response.GetIsLearner()
	for _, problem := range response.GetErrors() {
		r.corrupt = r.corrupt || strings.Contains(problem, "CORRUPT") && strings.Contains(problem, fmt.Sprint(uint64(r.id)))
	}
	// A learner rejects MemberList, and the list is optional.
	if list, err := pb.NewClusterClient(s.conn).MemberList(ctx, &pb.MemberListRequest{}); err == nil {
		r.members = map[cluster.ID][]string{}
		for _, m := range list.GetMembers() {
			if !m.GetIsLearner() {
				r.members[cluster.ID(m.GetID())] = m.GetClientURLs()
			}
		}
	}
	return r, nil
}

// fetchIDsViaWatch reads the cluster ID and member ID from a watch response header, which etcd sends even if it rejects
// the watch.
func (s *session) fetchIDsViaWatch(ctx context.Context, authErr error) (report, error) {
	stream, err := pb.NewWatchClient(s.conn).Watch(ctx)
	if err != nil {
		return report{}, err
	}
	create := &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: probeKey}}
	sendErr := stream.Send(&pb.WatchRequest{RequestUnion: create})
	response, err := stream.Recv()
	r := newReportFromHeader(response.GetHeader())
	r.authErr = authErr
	if r.learner = strings.Contains(rpctypes.ErrorDesc(cmp.Or(err, authErr)), "learner"); r.learner {
		return r, nil
	}
	return r, cmp.Or(err, sendErr)
}

func newReportFromHeader(header *pb.ResponseHeader) report {
	return report{cluster: cluster.ID(header.GetClusterId()), id: cluster.ID(header.GetMemberId()), term: header.GetRaftTerm()}
}
