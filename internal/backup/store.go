package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/backup/backupname"
	"github.com/quorate-io/quorate/internal/cloud/sdk"
	"github.com/quorate-io/quorate/internal/cluster"
)

const (
	// requestTimeout applies to list and delete requests.
	requestTimeout = 30 * time.Second
	// stallTimeout cancels a transfer that makes no progress. It allows one part to upload at 45 kB/s.
	stallTimeout = 2 * time.Minute
	// partSize is the number of bytes sent, or retried, in one upload request. It is the minimum that S3 accepts, and
	// S3's limit of 10,000 parts then allows 52 GB.
	partSize = 5 << 20
)

// ErrMissing is returned by List for a directory that does not exist. The first backup creates it.
var ErrMissing = errors.New("the directory does not exist; create it, or mount it")

// bucket is the interface that each storage backend implements.
type bucket interface {
	// listObjects calls visit for at least every object whose key has prefix.
	listObjects(ctx context.Context, prefix string, visit func(key string, size int64)) error
	openObject(ctx context.Context, key string) (io.ReadCloser, error)
	// writeObject makes the object visible only after content has been read to its end without error.
	writeObject(ctx context.Context, key string, content io.Reader) error
	deleteObject(ctx context.Context, key string) error
}

// Store is the storage location that a --backup URL names. It lists and reads the backups of all clusters.
type Store struct {
	url    string
	bucket bucket
	// prefix is empty, or ends in a slash.
	prefix       string
	stallTimeout time.Duration
}

// ClusterStore is the part of a Store that holds one cluster's backups and takeover documents. Unlike a Store, it can
// write and delete.
type ClusterStore struct {
	root          *Store
	clusterPrefix string
}

// String is the URL without its options.
func (s *Store) String() string { return s.url }

// ForCluster returns the part of s that belongs to the cluster named by n.
func (s *Store) ForCluster(n cluster.Naming) *ClusterStore {
	return &ClusterStore{root: s, clusterPrefix: formatClusterPrefix(n)}
}

// HasClusterPrefix reports whether name is under s.clusterPrefix.
func (s *ClusterStore) HasClusterPrefix(name string) bool {
	return strings.HasPrefix(name, s.clusterPrefix+"/")
}

// List returns the backups of all clusters oldest first, and ignores all other objects.
func (s *Store) List(ctx context.Context) ([]cluster.Backup, error) { return s.listBackups(ctx, "") }

// List returns the cluster's backups oldest first, and ignores all other objects.
func (s *ClusterStore) List(ctx context.Context) ([]cluster.Backup, error) {
	return s.root.listBackups(ctx, s.clusterPrefix+"/")
}

func (s *Store) listBackups(ctx context.Context, namePrefix string) ([]cluster.Backup, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	prefix := s.prefix + namePrefix
	backups := []cluster.Backup{}
	err := s.bucket.listObjects(ctx, prefix, func(key string, size int64) {
		if b, ok := backupname.Parse(strings.TrimPrefix(key, s.prefix)); ok && strings.HasPrefix(key, prefix) {
			b.Bytes = size
			backups = append(backups, b)
		}
	})
	if err != nil {
		return nil, s.wrapError("list", err)
	}
	slices.SortFunc(backups, func(a, b cluster.Backup) int {
		return cmp.Or(a.TakenAt.Compare(b.TakenAt), cmp.Compare(a.Name, b.Name))
	})
	return backups, nil
}

// DescribeEmptyListing returns where an empty List looked, because a typo in the URL looks like data loss.
func (s *Store) DescribeEmptyListing(context.Context) string {
	return "in " + s.url + ": give --backup as the agents have it, without the cluster's own directory"
}

// DescribeEmptyListing returns where an empty List looked, and which other clusters the store holds, because a typo in
// the URL or the domain looks like data loss.
func (s *ClusterStore) DescribeEmptyListing(ctx context.Context) string {
	others, _ := s.root.List(ctx) // the credentials may allow only one cluster's prefix
	var clusterPrefixes []string
	for _, b := range others {
		clusterPrefixes = append(clusterPrefixes, path.Dir(b.Name))
	}
	if slices.Sort(clusterPrefixes); len(clusterPrefixes) == 0 {
		return "of " + s.clusterPrefix + " " + s.root.DescribeEmptyListing(ctx)
	}
	return fmt.Sprintf("of %s in %s, only of %s: choose with --domain", s.clusterPrefix, s.root, strings.Join(slices.Compact(clusterPrefixes), ", "))
}

// Read returns the stored bytes of the backup name, which may belong to any cluster.
func (s *Store) Read(ctx context.Context, name string) (io.ReadCloser, error) {
	if _, ok := backupname.Parse(name); !ok {
		return nil, fmt.Errorf("%q is not the name of a backup: see `quorate backup list`", name)
	}
	detector := s.startStallDetector(ctx)
	content, err := s.bucket.openObject(detector.ctx, s.prefix+name)
	if err != nil {
		defer detector.stop()
		return nil, s.wrapError("read from", detector.resolveCause(err))
	}
	return progressReader{content, detector}, nil
}

// Read is Store.Read: a restore may name another cluster's backup. HasClusterPrefix identifies the cluster's own.
func (s *ClusterStore) Read(ctx context.Context, name string) (io.ReadCloser, error) {
	return s.root.Read(ctx, name)
}

// Write stores the output of writeSnapshot, in the format of `etcdctl snapshot save`, and returns b with its name and
// size. The context passed to writeSnapshot is canceled if the store stalls.
func (s *ClusterStore) Write(ctx context.Context, b cluster.Backup, recipients Recipients, writeSnapshot func(context.Context, io.Writer) error) (cluster.Backup, error) {
	b.Encrypted = len(recipients) > 0
	name := backupname.Format(s.clusterPrefix, b)
	b, ok := backupname.Parse(name)
	if !ok {
		return b, fmt.Errorf("%q cannot be the name of a backup", name)
	}
	detector := s.root.startStallDetector(ctx)
	defer detector.stop()
	content, input := io.Pipe()
	uploadResult := make(chan error, 1)
	go func() {
		err := s.root.bucket.writeObject(detector.ctx, s.root.prefix+name, content)
		content.CloseWithError(errUploadEnded)
		uploadResult <- err
	}()
	counter := &countingWriter{Writer: input}
	err := writeBackup(counter, name, recipients, func(w io.Writer) error { return writeSnapshot(detector.ctx, progressWriter{w, detector}) })
	if err != nil {
		// Do not pass err: an SDK treats io.ErrUnexpectedEOF as the end of the object.
		input.CloseWithError(errors.New("the snapshot failed"))
	}
	input.Close()
	storeErr := <-uploadResult
	switch {
	case err != nil && !errors.Is(err, errUploadEnded) && detector.ctx.Err() == nil:
		return b, fmt.Errorf("cannot take a snapshot: %w", err)
	case err != nil || storeErr != nil:
		return b, s.root.wrapError("write to", detector.resolveCause(cmp.Or(storeErr, err)))
	}
	b.Bytes = counter.written
	return b, nil
}

var errUploadEnded = errors.New("the store ended the upload")

// Prune deletes the backups that have expired under retention, but only if the listing has latest with its full size.
func (s *ClusterStore) Prune(ctx context.Context, retention Retention, latest cluster.Backup) error {
	backups, err := s.List(ctx)
	if err != nil {
		return err
	}
	if !slices.Contains(backups, latest) {
		return fmt.Errorf("cannot find %s in %s as it was written, so nothing older was deleted", latest.Name, s.root)
	}
	for _, old := range retention.selectExpired(backups, latest) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		err := s.root.bucket.deleteObject(ctx, s.root.prefix+old.Name)
		cancel()
		if err != nil {
			return s.root.wrapError("delete old backups from", err)
		}
	}
	return nil
}

func (s *Store) wrapError(action string, err error) error {
	if !errors.Is(err, ErrMissing) {
		err = sdk.ParseError(simplifyAzureError(err))
	}
	return fmt.Errorf("cannot %s %s: %w", action, s, err)
}
