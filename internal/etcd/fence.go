package etcd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/quorate-io/quorate/internal/atomicfile"
	"github.com/quorate-io/quorate/internal/filelock"
)

// A fence is a regular file at the path of etcd's "member" directory. No etcd can start there, whereas in an empty data
// directory an unmanaged etcd would bootstrap a new cluster at the old cluster's address.
const fenceText = "This etcd member's data is elsewhere, and this file keeps any etcd from starting here without it.\n" +
	"`quorate adopt member` moves the data to the agent's directory, and `quorate adopt undo` moves it back.\n"

// IsFenced reports whether d contains a fence instead of data.
func (d DataDir) IsFenced() bool {
	info, err := os.Lstat(d.memberDir())
	return err == nil && info.Mode().IsRegular()
}

// CreateFence creates a fence in d, which must have no data.
func (d DataDir) CreateFence() error {
	if err := atomicfile.MkdirAll(string(d), 0o700); err != nil || d.IsFenced() {
		return err
	}
	err := atomicfile.CreateFile(d.memberDir(), []byte(fenceText), 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already holds etcd data, so nothing was changed: move that data elsewhere if it is not needed", d)
	}
	return err
}

// IsInUse reports whether a running etcd holds the lock on the database in d.
func (d DataDir) IsInUse() bool { return filelock.IsHeld(d.DatabasePath()) }

// MoveDataTo exchanges a stopped etcd's data in d with a fence in to. At every moment, even after a crash, one
// directory has the intact data and the other is fenced.
func (d DataDir) MoveDataTo(to DataDir) error {
	release, err := filelock.TryLock(d.DatabasePath())
	if errors.Is(err, filelock.ErrHeld) {
		err = errors.New("an etcd is running on it")
	} else if err == nil {
		defer release()
		err = to.CreateFence()
	}
	if err == nil {
		err = atomicfile.Exchange(d.memberDir(), to.memberDir())
	}
	if err != nil {
		return fmt.Errorf("cannot move the data in %s: %w", d, err)
	}
	return nil
}

// IsOnSameMount reports whether d and other are on the same mount, which MoveDataTo requires. They need not exist yet.
func (d DataDir) IsOnSameMount(other DataDir) bool {
	return findMountID(string(d)) == findMountID(string(other))
}
