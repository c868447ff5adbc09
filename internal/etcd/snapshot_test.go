package etcd

import (
	"bytes"
	"net"
	"net/netip"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate-io/quorate/internal/cluster"
)

// fakeSnapshotServer sends each of blobs, and then ends the stream with err.
type fakeSnapshotServer struct {
	pb.UnimplementedMaintenanceServer
	blobs []string
	err   error
}

func (f *fakeSnapshotServer) Snapshot(_ *pb.SnapshotRequest, stream pb.Maintenance_SnapshotServer) error {
	for _, blob := range f.blobs {
		if err := stream.Send(&pb.SnapshotResponse{Blob: []byte(blob)}); err != nil {
			return err
		}
	}
	return f.err
}

func TestWriteSnapshotReturnsStreamError(t *testing.T) {
	streamErr := status.Error(codes.Internal, "read failed")
	for _, test := range []struct {
		fake                 *fakeSnapshotServer
		wantContent, wantErr string
	}{
		{&fakeSnapshotServer{blobs: []string{"data", "hash"}}, "datahash", ""},
		{&fakeSnapshotServer{blobs: []string{"data"}, err: streamErr}, "data", "read failed"},
		{&fakeSnapshotServer{err: streamErr}, "", "read failed"},
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		server := grpc.NewServer()
		pb.RegisterMaintenanceServer(server, test.fake)
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		addr := netip.MustParseAddrPort(listener.Addr().String())
		client, err := Dial(cluster.Naming{ClientPort: addr.Port()}, addr.Addr(), nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(client.Close)
		var content bytes.Buffer
		gotErr := ""
		if err := client.WriteSnapshot(t.Context(), &content); err != nil {
			gotErr = err.Error()
		}
		if content.String() != test.wantContent || gotErr != test.wantErr {
			t.Errorf("got %q and error %q, want %q and error %q", &content, gotErr, test.wantContent, test.wantErr)
		}
	}
}
