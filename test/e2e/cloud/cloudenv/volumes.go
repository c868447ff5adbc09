package cloudenv

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/quorate-io/quorate/internal/cloud/cloudfake"
	"github.com/quorate-io/quorate/test/lab"
)

// privateDevScript gives a host, in its mount namespace, a /dev that has no disk until one is attached.
const privateDevScript = `
mount -t tmpfs tmpfs /dev
mknod -m 666 /dev/null c 1 3
mknod -m 666 /dev/zero c 1 5
mknod -m 666 /dev/urandom c 1 9
mkdir -p /dev/disk/by-id
`

// volumeSize leaves room for etcd's two WAL files of 64 MB.
const volumeSize = 512 << 20

// NewLoopDevice creates a blank loop device of size bytes. The kernel frees it however the test ends.
func NewLoopDevice(t lab.TB, size int64) *os.File {
	t.Helper()
	image, err := os.CreateTemp("", "volume")
	if err != nil {
		t.Fatalf("creating a volume: %v", err)
	}
	defer image.Close()
	control, err := os.Open("/dev/loop-control")
	if err := errors.Join(err, os.Remove(image.Name()), image.Truncate(size)); err != nil {
		t.Fatalf("creating a volume, which requires root: %v", err)
	}
	defer control.Close()
	for {
		var d *os.File
		index, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err == nil {
			d, err = os.OpenFile(fmt.Sprint("/dev/loop", index), os.O_RDWR, 0)
		}
		if err == nil {
			err = unix.IoctlLoopConfigure(int(d.Fd()), &unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}})
		}
		if err == nil {
			t.Cleanup(func() { _ = d.Close() })
			return d
		}
		// Another test may have been given the same free device.
		if _ = d.Close(); !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			t.Fatalf("creating a loop device: %v", err)
		}
	}
}

// AddVolume creates a blank volume with the cluster's tag, and returns its number and its device.
func (e *Env) AddVolume(zone int) (int, *os.File) {
	device := NewLoopDevice(e.t, volumeSize)
	return e.Cloud.AddVolume(cloudfake.Volume{Zone: e.Cloud.Zones[zone], BackingDevice: device.Name()}), device
}

// setDeviceAttached creates or removes the device node backing and its symlink link on an instance, as a hypervisor and
// udev would.
func (e *Env) setDeviceAttached(machine int, backing, link string, attached bool) {
	e.mu.Lock()
	i := e.instances[machine]
	e.mu.Unlock()
	var node unix.Stat_t
	err := unix.Stat(backing, &node)
	script := `mknod "$0" b "$2" "$3" && ln -s "$0" "$1"`
	if !attached {
		script = `rm -f "$0" "$1"`
		// A mounted device cannot be opened exclusively.
		var exclusive *os.File
		if exclusive, err = os.OpenFile(backing, os.O_RDONLY|os.O_EXCL, 0); err == nil {
			err = exclusive.Close()
		}
	}
	result := i.Host.Run("sh", "-c", script, backing, link,
		strconv.Itoa(int(unix.Major(node.Rdev))), strconv.Itoa(int(unix.Minor(node.Rdev))))
	if err := errors.Join(err, result.Err()); err != nil {
		e.t.Errorf("attaching or detaching %s on %s: %v", backing, i.Host.Name, err)
	}
}
