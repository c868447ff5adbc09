package probe

import (
	"context"
	"errors"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quorate-io/quorate/internal/doctor"
)

// probeIdleWatches opens a watch on each session, leaves it without traffic for idle, and then checks that it is still
// open.
func probeIdleWatches(ctx context.Context, sessions []*session, idle time.Duration) []doctor.IdleWatch {
	results := make([]doctor.IdleWatch, len(sessions))
	var watches sync.WaitGroup
	for i, s := range sessions {
		watches.Go(func() {
			started, err := s.probeIdleWatch(ctx, idle)
			results[i] = doctor.IdleWatch{URL: s.port.URL, Idle: idle, Started: started && ctx.Err() == nil}
			if err != nil {
				results[i].Problem = rpctypes.ErrorDesc(err)
			}
		})
	}
	watches.Wait()
	return results
}

func (s *session) probeIdleWatch(ctx context.Context, idle time.Duration) (started bool, err error) {
	ctx, cancel := context.WithTimeout(s.withAuthToken(ctx), idle+2*s.stepTimeout())
	defer cancel()
	stream, err := pb.NewWatchClient(s.conn).Watch(ctx)
	if err != nil {
		return false, err
	}
	// The stream is tested by creating a second watch on it, since grpc-proxy ignores progress requests.
	createWatch := func() error {
		request := &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte(probeKey)}}
		_ = stream.Send(&pb.WatchRequest{RequestUnion: request}) // Recv returns the cause of a failure.
		reply, err := stream.Recv()
		if err == nil && reply.GetCanceled() {
			return errors.New(reply.GetCancelReason())
		}
		return err
	}
	if err := createWatch(); err != nil {
		return false, err
	}
	select {
	case <-time.After(idle):
	case <-ctx.Done():
	}
	return true, createWatch()
}
