package host

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/moby/sys/mountinfo"

	"github.com/quorate-io/quorate/internal/datadir"
	"github.com/quorate-io/quorate/internal/etcd"
)

// SettingError is a setting that cannot work, found only by trying it.
type SettingError struct{ Err error }

func (e SettingError) Error() string { return e.Err.Error() }
func (e SettingError) Unwrap() error { return e.Err }

// Topic is the part of a machine that a check is about.
type Topic int

// The topics.
const (
	TopicEtcd Topic = iota
	TopicDataDir
	TopicCertificates
	TopicPorts
)

// Check opens or verifies one resource. It writes nothing.
type Check struct {
	Topic Topic
	Run   func(context.Context) error
}

// ListChecks returns the checks in order: each may use the result of an earlier one.
func (h *Host) ListChecks() []Check {
	return []Check{
		{TopicEtcd, h.FindEtcd},
		{TopicDataDir, h.OpenDataDir},
		{TopicDataDir, h.checkUnfenced},
		{TopicCertificates, h.CheckPKI},
		{TopicPorts, h.FindAddress},
		{TopicPorts, h.bindPorts},
	}
}

// addCleanup registers cleanup for Close.
func (h *Host) addCleanup(cleanup func()) { h.cleanups = append(h.cleanups, cleanup) }

// Close releases the lock and the ports.
func (h *Host) Close() {
	for _, cleanup := range slices.Backward(h.cleanups) {
		cleanup()
	}
	h.cleanups = nil
}

// FindEtcd sets Binary.
func (h *Host) FindEtcd(ctx context.Context) (err error) {
	h.BinaryFile = StatBinary(h.Config.EtcdBinary)
	if h.Binary, err = etcd.FindBinary(ctx, h.Config.EtcdBinary, h.Config.EtcdFlags); err != nil {
		return SettingError{Err: err}
	}
	return nil
}

// OpenDataDir sets DataDir.
func (h *Host) OpenDataDir(context.Context) error {
	dir, err := datadir.Open(h.Config.DataDir, h.Config.Naming)
	if err == nil {
		h.DataDir = dir
		h.addCleanup(dir.Close)
	}
	return err
}

// getSize returns the stored cluster size if there is one, because --size applies only to a bootstrap.
func (h *Host) getSize() int {
	if disk := h.DataDir.Stored; disk != nil && disk.ClusterState != nil {
		return disk.ClusterState.Size()
	}
	return max(h.Config.Size, 1)
}

func (h *Host) checkUnfenced(context.Context) error {
	if h.DataDir.Etcd().IsFenced() {
		return fmt.Errorf("the member of --data-dir %s is with unmanaged etcd: run `quorate adopt member` to take it over", h.DataDir.Path)
	}
	return nil
}

// CheckMounted enforces --require-mount. It passes with --volumes, with which the agent does the mounting.
func CheckMounted(config Config) error {
	if !config.RequireMount || config.Volumes != nil {
		return nil
	}
	if mounted, _ := mountinfo.Mounted(config.DataDir); !mounted {
		return fmt.Errorf("--data-dir %s is not a mount point, and with --require-mount the agent waits until it is: mount the volume", config.DataDir)
	}
	return nil
}

// StatBinary returns the file that the command name resolves to, or nil.
func StatBinary(name string) os.FileInfo {
	path, _ := exec.LookPath(name)
	info, _ := os.Stat(path) // FindBinary reports the error
	return info
}
