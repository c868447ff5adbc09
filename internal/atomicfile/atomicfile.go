// Package atomicfile changes files so that a crash or power failure leaves either the old state or the new one. A
// change is synced to disk before its function returns.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// WriteFile creates or replaces a file, with exactly the given permissions.
func WriteFile(path string, data []byte, perm fs.FileMode) error {
	return writeAtomically(path, data, perm, (*renameio.PendingFile).CloseAtomicallyReplace)
}

// CreateFile is like WriteFile, but never replaces a file: if path exists, the error is fs.ErrExist.
func CreateFile(path string, data []byte, perm fs.FileMode) error {
	return writeAtomically(path, data, perm, func(pending *renameio.PendingFile) error {
		if err := pending.Sync(); err != nil {
			return err
		}
		return os.Link(pending.Name(), path)
	})
}

func writeAtomically(path string, data []byte, perm fs.FileMode, publish func(*renameio.PendingFile) error) error {
	dir := filepath.Dir(path)
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(perm))
	if err != nil {
		return err
	}
	if _, err = pending.Write(data); err == nil {
		err = publish(pending)
	}
	if err := errors.Join(err, pending.Cleanup()); err != nil {
		return err
	}
	return syncDir(dir)
}

// MkdirAll creates the directory path and its missing parents.
func MkdirAll(path string, perm fs.FileMode) error {
	path = filepath.Clean(path)
	parent := filepath.Dir(path)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || parent == path {
		return os.MkdirAll(path, perm) // Creates nothing, and fails if path is not a usable directory.
	}
	if err := MkdirAll(parent, perm); err != nil {
		return err
	}
	if err := os.MkdirAll(path, perm); err != nil {
		return err
	}
	return syncDir(parent)
}

// Rename moves a file or directory within one file system.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return errors.Join(syncDir(filepath.Dir(to)), syncDir(filepath.Dir(from)))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
