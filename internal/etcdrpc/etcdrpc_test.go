package etcdrpc

import (
	"errors"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestIsDeniedIgnoresGRPCCode(t *testing.T) {
	for _, test := range []struct {
		err  error
		want bool
	}{
		{rpctypes.ErrGRPCUserEmpty, true},
		{rpctypes.ErrGRPCUserNotFound, true},
		{rpctypes.ErrGRPCPermissionDenied, true},
		{rpctypes.ErrPermissionDenied, true},
		{errors.New(rpctypes.ErrUserEmpty.Error()), true},
		{status.Error(codes.Unknown, "auth: user not found"), true},
		{nil, false},
		{rpctypes.ErrGRPCNoLeader, false},
		{rpctypes.ErrGRPCInvalidAuthToken, false},
		{status.Error(codes.Unavailable, "dial tcp: connect: permission denied"), false},
	} {
		if got := IsDenied(test.err); got != test.want {
			t.Errorf("IsDenied(%v) = %t", test.err, got)
		}
	}
}

func TestIsOneOfMatchesWithAndWithoutStatus(t *testing.T) {
	if !IsOneOf(rpctypes.ErrGRPCUnhealthy, rpctypes.ErrNoLeader, rpctypes.ErrUnhealthy) || !IsOneOf(errors.New(rpctypes.ErrUnhealthy.Error()), rpctypes.ErrGRPCUnhealthy) {
		t.Error("ErrUnhealthy did not match")
	}
	if IsOneOf(nil, rpctypes.ErrUnhealthy) || IsOneOf(rpctypes.ErrGRPCNoLeader, rpctypes.ErrUnhealthy) {
		t.Error("another error matched ErrUnhealthy")
	}
}
