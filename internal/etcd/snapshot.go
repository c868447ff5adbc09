package etcd

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/quorate-io/quorate/internal/cluster"
)

// WaitForCatchUp waits until the member has every write that was acknowledged before the call, and returns its
// revision. It fails if the member is not in cluster clusterID.
func (c *Client) WaitForCatchUp(ctx context.Context, clusterID cluster.ID) (revision int64, err error) {
	if _, err := c.ListMembers(ctx, 0, true); err != nil {
		return 0, err
	}
	status, err := pb.NewMaintenanceClient(c.conn).Status(ctx, &pb.StatusRequest{})
	if actualID := cluster.ID(status.GetHeader().GetClusterId()); err == nil && actualID != clusterID {
		return 0, fmt.Errorf("it is in cluster %s, not %s", actualID, clusterID)
	}
	return status.GetHeader().GetRevision(), unwrapGRPCError(err)
}

// WriteSnapshot writes to w what `etcdctl snapshot save` would: the database, then its SHA-256.
func (c *Client) WriteSnapshot(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The client from NewCtxClient has no connection. It supplies only the logger that Maintenance requires.
	maintenance := clientv3.NewMaintenanceFromMaintenanceClient(pb.NewMaintenanceClient(c.conn), clientv3.NewCtxClient(ctx))
	response, err := maintenance.SnapshotWithVersion(ctx)
	if err != nil {
		return unwrapGRPCError(err)
	}
	defer response.Snapshot.Close()
	_, err = io.Copy(w, response.Snapshot)
	// Any other error may be from w, and the caller compares it with errors.Is.
	if _, isGRPCError := grpcstatus.FromError(err); isGRPCError {
		return unwrapGRPCError(err)
	}
	return err
}

// WriteSnapshotFromFile is like WriteSnapshot for the database at path, which no etcd may have open.
func WriteSnapshotFromFile(path string, w io.Writer) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(io.MultiWriter(w, sum), file); err != nil {
		return err
	}
	_, err = w.Write(sum.Sum(nil))
	return err
}
