// Package filelock acquires the advisory lock that agents hold on their data directories, and etcd on its database.
package filelock

import (
	"errors"
	"os"

	"github.com/gofrs/flock"
)

// ErrHeld is the error that TryLock returns if the lock is already held.
var ErrHeld = errors.New("it is in use")

// TryLock locks the existing file or directory at path, without blocking. The lock is held until release is called or
// the process exits.
func TryLock(path string) (release func(), err error) {
	file := flock.New(path, flock.SetFlag(os.O_RDONLY))
	switch locked, err := file.TryLock(); {
	case err != nil:
		return nil, err
	case !locked:
		return nil, ErrHeld
	}
	return func() { _ = file.Close() }, nil
}

// IsHeld reports whether the lock on path is held.
func IsHeld(path string) bool {
	release, err := TryLock(path)
	if err == nil {
		release()
	}
	return errors.Is(err, ErrHeld)
}
