package volume

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/quorate-io/quorate/internal/atomicfile"
	"github.com/quorate-io/quorate/internal/cluster"
)

const claimFileName = ".quorate-volume"

// claimFile identifies the volume that this machine has attached or requested. It is stored in the data directory both
// under the mount and on the volume, so that it is found both after a reboot and after an agent restart.
type claimFile struct {
	ID     cluster.VolumeID `json:"id"`
	Name   string           `json:"name"`
	Device string           `json:"device"`
	// FileSystem is the UUID of the file system that was last mounted. Some clouds derive device names from names that
	// new volumes reuse.
	FileSystem string `json:"fileSystem,omitempty"`
}

func newClaimFile(v Volume) claimFile { return claimFile{ID: v.ID, Name: v.Name, Device: v.Device} }

func (f claimFile) toVolume() Volume {
	return Volume{ID: f.ID, Name: f.Name, Device: f.Device}
}

// readClaimFile returns the zero claimFile if the file in dir cannot be read. The caller then queries the cloud.
func readClaimFile(dir string) claimFile {
	var f claimFile
	if text, err := os.ReadFile(filepath.Join(dir, claimFileName)); err != nil || json.Unmarshal(text, &f) != nil {
		return claimFile{}
	}
	return f
}

func (f claimFile) write(dir string) error {
	text, err := json.Marshal(f)
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(filepath.Join(dir, claimFileName), text, 0o600)
}

func removeClaimFile(dir string) error { return os.RemoveAll(filepath.Join(dir, claimFileName)) }

// checkMountPointEmpty returns an error if a mount on dir would hide a file.
func checkMountPointEmpty(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		// A crash may have left the claim file's temporary file.
		if !strings.Contains(entry.Name(), claimFileName) && entry.Name() != "lost+found" {
			return fmt.Errorf("%s holds %q, which a volume mounted there would hide: move it away, or run without --volumes", dir, entry.Name())
		}
	}
	return err
}
