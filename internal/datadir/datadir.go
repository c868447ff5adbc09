// Package datadir reads and writes an agent's --data-dir: the state file, etcd's data, quarantined data and the
// staged restore image. It contains no decision logic.
package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/quorate-io/quorate/internal/atomicfile"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/filelock"
)

// The entries of a data directory.
const (
	stateFile     = "agent.json"
	stateCopyFile = ".agent.json.copy"
	etcdDir       = "etcd"
	quarantineDir = "aside"
	tlsDir        = "tls"
	// hostsFile lists the names under which clients and peers knew an adopted member, for its certificates to cover.
	hostsFile = "stock-names"
)

// ErrVanished means that the state file was deleted while the directory was open.
var ErrVanished = errors.New("the data directory was emptied or unmounted while the agent ran, so etcd was stopped: start the agent again, and it will rejoin")

// Dir is an agent's --data-dir.
type Dir struct {
	// Path is absolute.
	Path string
	// Stored is the state that Open read. It is nil for a new directory.
	Stored *cluster.PersistentState
	// Damage is why the state file was unusable, if Stored was read from its copy.
	Damage error

	naming cluster.Naming
	// unlock is nil until the directory exists.
	unlock func()
	// isRedundant is set if Open found the state file and its copy intact and equal.
	isRedundant bool
}

// Open locks and reads the directory at path, if it exists. It writes nothing.
func Open(path string, naming cluster.Naming) (*Dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	d := &Dir{Path: path, naming: naming}
	if err := d.checkWritable(); err != nil {
		return nil, fmt.Errorf("cannot write to --data-dir %s: %w; give a directory that this user owns", path, err)
	}
	if _, err := os.Stat(path); err != nil {
		return d, nil //nolint:nilerr // Create creates it
	}
	if err := d.lock(); err != nil {
		return nil, err
	}
	if err := d.load(); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Dir) join(name string) string { return filepath.Join(d.Path, name) }

// Etcd returns etcd's data directory.
func (d *Dir) Etcd() etcd.DataDir { return etcd.DataDir(d.join(etcdDir)) }

// TLSPath returns the directory of the machine's own certificates.
func (d *Dir) TLSPath() string { return d.join(tlsDir) }

func (d *Dir) checkWritable() error {
	for dir := d.Path; ; dir = filepath.Dir(dir) {
		switch info, err := os.Stat(dir); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return errors.Unwrap(err)
		case !info.IsDir():
			return unix.ENOTDIR
		default:
			return unix.Access(dir, unix.R_OK|unix.W_OK|unix.X_OK)
		}
	}
}

func (d *Dir) lock() (err error) {
	if d.unlock, err = filelock.TryLock(d.Path); errors.Is(err, filelock.ErrHeld) {
		return fmt.Errorf("another agent is using --data-dir %s: stop it, or give this one its own directory", d.Path)
	}
	return err
}

// load sets Stored, and rejects a directory whose content the state does not account for.
func (d *Dir) load() error {
	content, err := d.readState()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return d.checkEmpty()
	case err != nil:
		return err
	case content.State.Phase() == cluster.Uninitialized && content.Naming != d.naming:
		return d.checkEmpty()
	}
	if difference := d.naming.Difference(content.Naming); difference != "" {
		return fmt.Errorf("--data-dir %s belongs to another cluster (%s): correct the flag, or give an empty directory", d.Path, difference)
	}
	d.Stored = &content.State
	if d.Stored.Assignment == nil {
		return d.checkNoData()
	}
	return nil
}

// checkEmpty allows only what a file system or an agent leaves in a directory that holds no member.
func (d *Dir) checkEmpty() error {
	entries, err := os.ReadDir(d.Path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		if name == "member" {
			return fmt.Errorf("--data-dir %s holds the data of an etcd that Quorate did not start: give an empty directory, and see `quorate adopt`", d.Path)
		}
		if !slices.Contains([]string{stateFile, etcdDir, quarantineDir, tlsDir, hostsFile, workDir, imageDir, "lost+found"}, name) && !strings.HasPrefix(name, ".") {
			return fmt.Errorf("--data-dir %s holds %q, which is not an agent's: give an empty directory, or one that an agent has used", d.Path, name)
		}
	}
	return d.checkNoData()
}

func (d *Dir) checkNoData() error {
	if data := d.Etcd().ReadState(); data == cluster.DataWritten || (data == cluster.DataUnreadable && !d.Etcd().IsFenced()) {
		return fmt.Errorf("%s holds etcd data that %s does not account for: put that file back, or move the data away and this machine will join as a new member", d.Etcd(), d.join(stateFile))
	}
	return nil
}

// Create creates and locks the directory, if Open did not find it.
func (d *Dir) Create() error {
	if d.unlock != nil {
		return nil
	}
	if err := atomicfile.MkdirAll(d.Path, 0o700); err != nil {
		return fmt.Errorf("cannot create --data-dir: %w", err)
	}
	return d.lock()
}

// Close releases the lock.
func (d *Dir) Close() {
	if d.unlock != nil {
		d.unlock()
	}
}

// WriteUnmanagedHosts stores the names that an adopted member's certificates must cover.
func (d *Dir) WriteUnmanagedHosts(hosts []string) error {
	return atomicfile.WriteFile(d.join(hostsFile), []byte(strings.Join(hosts, "\n")+"\n"), 0o600)
}

// ReadUnmanagedHosts returns what WriteUnmanagedHosts stored, or nil for a member that was not adopted.
func (d *Dir) ReadUnmanagedHosts() ([]string, error) {
	text, err := os.ReadFile(d.join(hostsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return strings.Fields(string(text)), err
}
