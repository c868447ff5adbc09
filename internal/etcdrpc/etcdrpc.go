// Package etcdrpc has the gRPC dialer and the error classification that the agent, the gateway and the doctor share.
//
// Its connections go to exactly one member and never retry a call. clientv3 would retry on any member, which sends a
// request later than its caller intended, and hides the failures that a probe looks for.
package etcdrpc

import (
	"context"
	"net"
	"regexp"
	"slices"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// Dial returns a client for the member at address, which is host:port. It connects on first use, without a proxy.
func Dial(address string, transport credentials.TransportCredentials, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	defaults := []grpc.DialOption{grpc.WithTransportCredentials(transport), grpc.WithNoProxy(), grpc.WithDisableRetry()}
	return grpc.NewClient("passthrough:///"+address, slices.Concat(defaults, options)...)
}

// WithSingleConn makes a client use conn and never reconnect, because the next server at the same address may be
// another member, or belong to another cluster.
func WithSingleConn(conn net.Conn) grpc.DialOption {
	var isUsed atomic.Bool
	return grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
		if isUsed.Swap(true) {
			return nil, net.ErrClosed
		}
		return conn, nil
	})
}

// deniedPattern has the prefix "auth" too, because some calls return the auth store's errors untranslated.
var deniedPattern = regexp.MustCompile(`^(etcdserver|auth): (user name is empty|permission denied|user (name )?not found)$`)

// IsDenied reports whether etcd auth denied a request because its user is missing, unknown or lacks a permission.
func IsDenied(err error) bool {
	return err != nil && deniedPattern.MatchString(rpctypes.ErrorDesc(err))
}

// IsOneOf reports whether err is one of the known etcd errors, with or without a gRPC status. It compares their text,
// because the gRPC codes differ between calls and between etcd releases.
func IsOneOf(err error, known ...error) bool {
	return err != nil && slices.ContainsFunc(known, func(k error) bool { return rpctypes.ErrorDesc(err) == rpctypes.ErrorDesc(k) })
}
