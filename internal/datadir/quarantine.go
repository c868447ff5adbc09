package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/quorate-io/quorate/internal/atomicfile"
	"github.com/quorate-io/quorate/internal/cluster"
)

// maxListedQuarantines bounds the report of a machine that has been evicted repeatedly.
const maxListedQuarantines = 10

// Quarantine moves etcd's data, with the state that belongs to it, to a new directory under quarantineDir.
func (d *Dir) Quarantine(state cluster.PersistentState, now time.Time) error {
	if _, err := os.Stat(string(d.Etcd())); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	name := fmt.Sprintf("%s-generation-%d-member-%s", now.UTC().Format("20060102T150405.000Z"), state.Generation, state.Member())
	target := &Dir{Path: filepath.Join(d.join(quarantineDir), name), naming: d.naming}
	if err := atomicfile.MkdirAll(target.Path, 0o700); err != nil {
		return err
	}
	if err := target.Write(state); err != nil {
		_ = os.Remove(target.join(stateCopyFile)) // it may not exist
		_ = os.Remove(target.Path)                // it is empty
		return err
	}
	return atomicfile.Rename(string(d.Etcd()), string(target.Etcd()))
}

// ListQuarantined returns the paths of the latest quarantine directories, oldest first.
func (d *Dir) ListQuarantined() []string {
	paths := d.listAllQuarantined()
	return paths[max(0, len(paths)-maxListedQuarantines):]
}

func (d *Dir) listAllQuarantined() []string {
	entries, _ := os.ReadDir(d.join(quarantineDir)) // it exists only after a quarantine
	var paths []string
	for _, entry := range entries {
		paths = append(paths, filepath.Join(d.join(quarantineDir), entry.Name()))
	}
	return paths
}
