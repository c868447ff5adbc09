package backup

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/quorate-io/quorate/internal/atomicfile"
	"github.com/quorate-io/quorate/internal/backup/backupname"
)

const (
	unfinishedPrefix = ".quorate-unfinished-"
	// staleUploadAge is much longer than stallTimeout.
	staleUploadAge = time.Hour
)

// fileBucket is a bucket on a file system, which is often a network mount that can hang.
type fileBucket struct {
	root string
	// semaphore limits the number of threads that a hung mount can block.
	semaphore chan struct{}
}

func openFileBucket(u *url.URL) (bucket, error) {
	if u.Host != "" || !path.IsAbs(u.Path) {
		return nil, errors.New("needs three slashes before a directory, as in file:///mnt/backups")
	}
	return fileBucket{root: filepath.Clean(u.Path), semaphore: make(chan struct{}, 8)}, nil
}

// runCancelable runs call in a goroutine, and stops waiting for it when ctx is done.
func (f fileBucket) runCancelable(ctx context.Context, call func() error) error {
	select {
	case f.semaphore <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	done := make(chan error, 1)
	go func() {
		done <- call()
		<-f.semaphore
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f fileBucket) listObjects(ctx context.Context, prefix string, visit func(string, int64)) error {
	sizes := map[string]int64{}
	if err := f.runCancelable(ctx, func() error { return f.collectSizes(prefix, sizes) }); err != nil {
		return err
	}
	for key, size := range sizes {
		visit(key, size)
	}
	return nil
}

func (f fileBucket) collectSizes(prefix string, sizes map[string]int64) error {
	clusters, err := os.ReadDir(f.root)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrMissing
	}
	for _, c := range clusters {
		if c.Type().IsRegular() || !backupname.IsClusterPrefix(c.Name()) || !sharesPrefix(c.Name()+"/", prefix) {
			continue
		}
		files, err := os.ReadDir(filepath.Join(f.root, c.Name()))
		if err != nil {
			return err
		}
		for _, file := range files {
			if !strings.HasPrefix(c.Name()+"/"+file.Name(), prefix) {
				continue
			}
			if info, err := file.Info(); err == nil {
				sizes[c.Name()+"/"+file.Name()] = info.Size()
			} else if !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return err
}

// sharesPrefix reports whether one of a and b is a prefix of the other.
func sharesPrefix(a, b string) bool { return strings.HasPrefix(a, b) || strings.HasPrefix(b, a) }

func (f fileBucket) openObject(_ context.Context, key string) (io.ReadCloser, error) {
	return os.Open(filepath.Join(f.root, key))
}

func (f fileBucket) writeObject(ctx context.Context, key string, content io.Reader) error {
	target := filepath.Join(f.root, key)
	dir := filepath.Dir(target)
	return f.runCancelable(ctx, func() error {
		if err := atomicfile.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		removeStaleUploads(dir)
		file, err := os.CreateTemp(dir, unfinishedPrefix)
		if err != nil {
			return err
		}
		defer os.Remove(file.Name())
		if _, err = io.Copy(file, content); err == nil {
			err = file.Sync()
		}
		if err := errors.Join(err, file.Close(), ctx.Err()); err != nil {
			// Omit the temporary file's name, which differs between attempts.
			if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
				return pathErr.Err
			}
			return err
		}
		return atomicfile.Rename(file.Name(), target)
	})
}

// removeStaleUploads deletes the temporary files in dir left by agents that were killed during a write.
func removeStaleUploads(dir string) {
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		if !strings.HasPrefix(file.Name(), unfinishedPrefix) {
			continue
		}
		if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > staleUploadAge {
			_ = os.Remove(filepath.Join(dir, file.Name()))
		}
	}
}

func (f fileBucket) deleteObject(ctx context.Context, key string) error {
	err := f.runCancelable(ctx, func() error { return os.Remove(filepath.Join(f.root, key)) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
