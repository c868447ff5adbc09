package datadir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/quorate-io/quorate/internal/atomicfile"
	"github.com/quorate-io/quorate/internal/cluster"
)

// stateFormat is the version of stateFile, and of the directory's layout.
const stateFormat = 1

// stateContent is the content of stateFile and of stateCopyFile.
type stateContent struct {
	Format int                     `json:"format"`
	Naming cluster.Naming          `json:"naming"`
	State  cluster.PersistentState `json:"disk"`
	// Checksum is optional in format 1.
	Checksum string `json:"checksum,omitempty"`
}

// computeChecksum returns the CRC-32 of the format, naming and disk values in text, without their whitespace. It uses
// the values as written, so that it also covers the fields of a later release.
func computeChecksum(text []byte) (string, error) {
	var values struct {
		Format json.RawMessage `json:"format"`
		Naming json.RawMessage `json:"naming"`
		State  json.RawMessage `json:"disk"`
	}
	if err := json.Unmarshal(text, &values); err != nil {
		return "", err
	}
	compact, err := json.Marshal(values)
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(compact)), err
}

func encodeState(naming cluster.Naming, state cluster.PersistentState) ([]byte, error) {
	content := stateContent{Format: stateFormat, Naming: naming, State: state}
	text, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	if content.Checksum, err = computeChecksum(text); err != nil {
		return nil, err
	}
	text, err = json.MarshalIndent(content, "", "  ")
	return append(text, '\n'), err
}

var errChecksumMismatch = errors.New("its checksum does not match")

// decodeState returns what it could decode, even with an error.
func decodeState(text []byte) (stateContent, error) {
	var content stateContent
	if err := json.Unmarshal(text, &content); err != nil {
		return content, err
	}
	if checksum, _ := computeChecksum(text); content.Checksum != "" && content.Checksum != checksum {
		return content, errChecksumMismatch
	}
	return content, content.State.Validate()
}

// readState reads the state file, or its copy if the file is damaged. A missing state file means that the directory
// was wiped, so the copy does not replace it.
func (d *Dir) readState() (stateContent, error) {
	path := d.join(stateFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return stateContent{}, fmt.Errorf("%w: the agent must be able to read its own data directory", err)
	}
	content, damage := decodeState(text)
	copyText, _ := os.ReadFile(d.join(stateCopyFile)) // a missing copy does not decode
	copied, copyErr := decodeState(copyText)
	d.isRedundant = bytes.Equal(text, copyText)
	switch isCopyUsable := copyErr == nil && copied.Format == stateFormat; {
	case content.Format > stateFormat && (!isCopyUsable || !errors.Is(damage, errChecksumMismatch)):
		return content, fmt.Errorf("%s has format %d, from a later release, and this one reads %d: upgrade Quorate on this machine", path, content.Format, stateFormat)
	case damage == nil:
		return content, nil
	case !isCopyUsable:
		return content, fmt.Errorf("%s is damaged (%w): if the other members are healthy, move the data directory away and start again, and this machine will rejoin", path, damage)
	}
	d.Damage = damage
	return copied, nil
}

// NeedsRewrite reports whether Open found the state file and its copy to differ.
func (d *Dir) NeedsRewrite() bool { return !d.isRedundant }

// HasVanished reports whether the state file is missing.
func (d *Dir) HasVanished() bool {
	_, err := os.Stat(d.join(stateFile))
	return errors.Is(err, fs.ErrNotExist)
}

// Save replaces the state. It fails if the state file was deleted, because writing it again would hide a wipe.
func (d *Dir) Save(state cluster.PersistentState) error {
	if d.HasVanished() {
		return ErrVanished
	}
	return d.Write(state)
}

// Write stores state durably. It writes the copy first, so that the copy is never older than the state file.
func (d *Dir) Write(state cluster.PersistentState) error {
	text, err := encodeState(d.naming, state)
	for _, name := range []string{stateCopyFile, stateFile} {
		if err == nil {
			err = atomicfile.WriteFile(d.join(name), text, 0o600)
		}
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		// Without the name of the temporary file, the message is the same for each attempt.
		return fmt.Errorf("%s: %w", d.Path, errno)
	}
	return err
}
