package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/quorate-io/quorate/internal/sanitize"
	"github.com/quorate-io/quorate/internal/subprocess"
)

// Linux implements Host with blkid, mount and the ext4 tools.
type Linux struct{}

// HasDevice implements Host.
func (Linux) HasDevice(device string) bool {
	info, err := os.Stat(device)
	return err == nil && info.Mode().Type() == fs.ModeDevice
}

// IsMounted implements Host.
func (Linux) IsMounted(device, dir string) bool {
	var deviceStat, dirStat syscall.Stat_t
	return syscall.Stat(device, &deviceStat) == nil && syscall.Stat(dir, &dirStat) == nil && deviceStat.Rdev == dirStat.Dev
}

// ReadFileSystemUUID implements Host.
func (Linux) ReadFileSystemUUID(ctx context.Context, device string) string {
	properties, _ := probeDevice(context.WithoutCancel(ctx), device) // otherwise cancellation would look like a missing file system
	return properties["UUID"]
}

// PrepareFileSystem implements Host.
func (Linux) PrepareFileSystem(ctx context.Context, v Volume) error {
	properties, err := probeDevice(ctx, v.Device)
	switch {
	case err != nil:
		return err
	case len(properties) == 0:
		return formatVolume(ctx, v)
	case properties["TYPE"] != "ext4" || properties["PTTYPE"] != "":
		contents := properties["TYPE"]
		if properties["PTTYPE"] != "" {
			contents = "a " + properties["PTTYPE"] + " partition table"
		}
		return fmt.Errorf("it holds %s, not ext4, and was left as it is: %s", sanitize.Line(contents), foreignDataHint)
	}
	if err := clearMarker(v.Device); err != nil {
		return err
	}
	// Status 1 and 2 mean that errors were found, and all corrected.
	if _, status, err := runCommand(ctx, "e2fsck", "-p", v.Device); err != nil && status != 1 && status != 2 {
		return fmt.Errorf("%w: take a snapshot of it, and then run e2fsck by hand", err)
	}
	return nil
}

// Mount implements Host.
func (Linux) Mount(ctx context.Context, device, dir string) error {
	if _, _, err := runCommand(ctx, "mount", "-t", "ext4", "-o", "rw,noatime,nodev,nosuid", "--source", device, "--target", dir); err != nil {
		return err
	}
	return os.Chmod(dir, 0o700)
}

// Unmount implements Host.
func (Linux) Unmount(ctx context.Context, dir string) error {
	_, _, err := runCommand(ctx, "umount", "--", dir)
	return err
}

// probeDevice returns the properties that blkid reads from device itself. An empty result does not prove that the
// device is blank: blkid returns the same when it cannot read.
func probeDevice(ctx context.Context, device string) (map[string]string, error) {
	output, status, err := runCommand(ctx, "blkid", "--probe", "--output", "export", device)
	if err != nil && status != 2 {
		return nil, err
	}
	properties := map[string]string{}
	for line := range strings.Lines(output) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok && name != "DEVNAME" {
			properties[name] = value
		}
	}
	return properties, nil
}

func runCommand(ctx context.Context, program string, args ...string) (output string, status int, err error) {
	cmd := exec.CommandContext(ctx, program, args...)
	var text strings.Builder
	cmd.Stdout, cmd.Stderr = &text, &text
	exited, err := subprocess.Start(cmd)
	if err == nil {
		err = <-exited
	}
	switch {
	case errors.Is(err, exec.ErrNotFound):
		err = fmt.Errorf("--volumes needs %s on the PATH: install util-linux and e2fsprogs", program)
	case err != nil:
		err = fmt.Errorf("%s: %w: %s", program, err, sanitize.Line(strings.Join(strings.Fields(text.String()), " ")))
	}
	return text.String(), cmd.ProcessState.ExitCode(), err
}
