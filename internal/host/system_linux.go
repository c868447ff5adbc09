package host

import (
	"path/filepath"

	"golang.org/x/sys/unix"
)

// IsClockSynchronized reports whether the kernel's clock follows a time source.
func IsClockSynchronized() bool {
	state, err := unix.Adjtimex(&unix.Timex{})
	return err == nil && state != unix.TIME_ERROR
}

// DescribeVolume describes the file system of dir, or of its nearest parent that exists.
func DescribeVolume(dir string) (freeBytes int64, inMemory bool) {
	var volume unix.Statfs_t
	for unix.Statfs(dir, &volume) != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return int64(volume.Bavail) * volume.Bsize, volume.Type == unix.TMPFS_MAGIC
}
