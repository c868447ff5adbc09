package dev

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/quorate-io/quorate/internal/atomicfile"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/filelock"
	"github.com/quorate-io/quorate/internal/pki"
)

const (
	stateFile   = "dev.json"
	stateFormat = 1
)

type state struct {
	Format int `json:"format"`
	// Size is the agents' --size, which applies only at bootstrap.
	Size     int `json:"size"`
	Machines int `json:"machines"`
	// Bootstrapped prevents an automatic second bootstrap of a cluster that has lost all its disks.
	Bootstrapped bool `json:"founded"`
}

// workDir is the directory that holds the cluster's state, certificates, logs and data.
type workDir struct {
	state
	dir       string
	temporary bool
	unlock    func()
	machines  []machine
	// gatewayURL is set once the gateway listens.
	gatewayURL string
}

func openWorkDir(o Options) (*workDir, error) {
	h := &workDir{Format: stateFormat, Size: o.Size, temporary: o.Dir == ""}
	var err error
	if h.temporary {
		h.dir, err = os.MkdirTemp("", "quorate-dev-")
	} else if h.dir, err = filepath.Abs(o.Dir); err == nil {
		err = atomicfile.MkdirAll(h.dir, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: give --data-dir a directory that this user can write to", err)
	}
	if h.unlock, err = filelock.TryLock(h.dir); errors.Is(err, filelock.ErrHeld) {
		return nil, fmt.Errorf("another `quorate dev` is using %s: stop it, or give another --data-dir", h.dir)
	} else if err != nil {
		return nil, err
	}
	if err := h.initWorkDir(o); err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

func (h *workDir) initWorkDir(o Options) error {
	if err := h.loadState(); err != nil {
		return err
	}
	if !h.Bootstrapped {
		h.Size = o.Size
	}
	h.Machines = max(h.Machines, o.Size+o.Spares)
	for i, addr := 0, o.FirstAddress; i < h.Machines; i, addr = i+1, addr.Next() {
		h.machines = append(h.machines, machine{addr: addr, dir: filepath.Join(h.dir, fmt.Sprintf("machine-%d", i))})
	}
	if err := h.saveState(); err != nil {
		return err
	}
	_, err := pki.Init(h.pkiPath(), time.Now())
	return err
}

func (h *workDir) loadState() error {
	text, err := os.ReadFile(filepath.Join(h.dir, stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		if entries, _ := os.ReadDir(h.dir); len(entries) > 0 {
			return fmt.Errorf("--data-dir %s holds %q, and was not made by `quorate dev`: give an empty directory", h.dir, entries[0].Name())
		}
		return nil
	} else if err != nil {
		return err
	}
	if json.Unmarshal(text, &h.state) != nil || h.Format != stateFormat {
		return fmt.Errorf("%s is damaged, or from a later release: upgrade Quorate, or give another --data-dir", filepath.Join(h.dir, stateFile))
	}
	return nil
}

func (h *workDir) saveState() error {
	text, _ := json.Marshal(h.state) // state contains no type that can fail to encode
	return atomicfile.WriteFile(filepath.Join(h.dir, stateFile), append(text, '\n'), 0o600)
}

func (h *workDir) close() {
	h.unlock()
	if h.temporary {
		_ = os.RemoveAll(h.dir)
	}
}

func (h *workDir) pkiPath() string { return filepath.Join(h.dir, "pki") }

func (h *workDir) backupURL() string {
	return (&url.URL{Scheme: "file", Path: filepath.Join(h.dir, "backups")}).String()
}

func (h *workDir) endpoints() []string {
	var urls []string
	for _, m := range h.machines {
		urls = append(urls, "https://"+netip.AddrPortFrom(m.addr, cluster.DefaultPorts.Client).String())
	}
	return urls
}
