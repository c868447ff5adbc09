package etcd

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// growPipeBuffer enlarges pipe to 1 MiB, so that etcd can keep logging while its agent is hung. On failure the default
// size is acceptable.
func growPipeBuffer(pipe *os.File) { _, _ = unix.FcntlInt(pipe.Fd(), unix.F_SETPIPE_SZ, 1<<20) }

func findMountID(path string) [3]uint64 {
	var stat unix.Statx_t
	for unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_MNT_ID, &stat) != nil && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return [3]uint64{stat.Mnt_id, uint64(stat.Dev_major), uint64(stat.Dev_minor)}
}
