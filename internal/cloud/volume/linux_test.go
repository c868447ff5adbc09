//go:build lab

package volume_test

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate-io/quorate/internal/cloud/volume"
	"github.com/quorate-io/quorate/test/e2e/cloud/cloudenv"
)

const deviceSize = 32 << 20

func runShell(t *testing.T, script string, device *os.File) string {
	t.Helper()
	output, err := exec.Command("sh", "-ec", script, device.Name()).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
	return string(output)
}

func hashDevice(t *testing.T, device *os.File) []byte {
	t.Helper()
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(device, 0, deviceSize)); err != nil {
		t.Fatal(err)
	}
	return hash.Sum(nil)
}

func prepareDevice(t *testing.T, device *os.File) error {
	t.Helper()
	return volume.Linux{}.PrepareFileSystem(t.Context(), volume.Volume{Device: device.Name()})
}

func TestPrepareLeavesNonBlankDeviceUnchanged(t *testing.T) {
	const eraseSuperblock = `; dd if=/dev/zero of=$0 bs=4096 count=1 conv=fsync`
	for script, want := range map[string]string{
		`mkswap $0`:       "holds swap, not ext4",
		`mkfs.ext2 -q $0`: "holds ext2, not ext4",
		`printf '\125\252' | dd of=$0 bs=1 seek=510`:      "a dos partition table",
		`mkfs.ext4 -q $0` + eraseSuperblock:               "no file system, yet holds something",
		`echo data | dd of=$0 bs=1M seek=17`:              "no file system, yet holds something",
		`head -c 1M /dev/urandom | dd of=$0 bs=1M seek=2`: "no file system, yet holds something",
	} {
		device := cloudenv.NewLoopDevice(t, deviceSize)
		runShell(t, script, device)
		before := hashDevice(t, device)
		if err := prepareDevice(t, device); err == nil || !strings.Contains(err.Error(), want) || !bytes.Equal(before, hashDevice(t, device)) {
			t.Errorf("after %s: %v", script, err)
		}
	}
}

func TestPrepareFormatsOnlyOnce(t *testing.T) {
	device := cloudenv.NewLoopDevice(t, deviceSize)
	if _, err := io.CopyN(device, rand.Reader, deviceSize); err != nil {
		t.Fatal(err)
	}
	v := volume.Volume{Device: device.Name(), MayReadAsRandom: true, Used: true}
	if err := (volume.Linux{}).PrepareFileSystem(t.Context(), v); err == nil {
		t.Fatal("random bytes on a used volume were treated as blank")
	}
	v.Used = false
	if err := (volume.Linux{}).PrepareFileSystem(t.Context(), v); err != nil {
		t.Fatal(err)
	}
	runShell(t, `debugfs -w -R "mkdir kept" $0`, device)
	if err := prepareDevice(t, device); err != nil || !strings.Contains(runShell(t, `debugfs -R ls $0`, device), "kept") {
		t.Fatalf("second Prepare: %v", err)
	}
	runShell(t, `debugfs -w -R "clri <2>" $0; debugfs -w -R dirty $0`, device)
	if err := prepareDevice(t, device); err == nil || !strings.Contains(err.Error(), "e2fsck by hand") {
		t.Errorf("with the root directory destroyed: %v", err)
	}
	runShell(t, `dd if=/dev/zero of=$0 bs=4096 count=1 conv=fsync`, device)
	if err := (volume.Linux{}).PrepareFileSystem(t.Context(), v); err == nil {
		t.Error("a volume with an erased superblock and without the used tag was formatted again")
	}
}

func TestPrepareRejectsDeviceInUse(t *testing.T) {
	device := cloudenv.NewLoopDevice(t, deviceSize)
	exclusiveFile, err := os.OpenFile(device.Name(), os.O_RDONLY|os.O_EXCL, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer exclusiveFile.Close()
	if err := prepareDevice(t, device); err == nil || !strings.Contains(err.Error(), "is in use") {
		t.Errorf("got %v", err)
	}
}

func TestPrepareRecoversFromCrashAtAnyWrite(t *testing.T) {
	mkfs, err := exec.LookPath("mkfs.ext4")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	for _, call := range []string{"pwrite64", "fsync"} {
		crashes := 0
		for n := 1; ; n++ {
			shim := filepath.Join(dir, "mkfs.ext4")
			script := fmt.Sprintf("#!/bin/sh\nexec strace -o /dev/null -e inject=%s:signal=KILL:when=%d %s \"$@\"\n", call, n, mkfs)
			if err := os.WriteFile(shim, []byte(script), 0o700); err != nil {
				t.Fatal(err)
			}
			device := cloudenv.NewLoopDevice(t, deviceSize)
			if prepareDevice(t, device) == nil {
				break
			}
			crashes++
			_ = os.Remove(shim)
			if err := prepareDevice(t, device); err != nil {
				t.Fatalf("after a crash at %s number %d: %v", call, n, err)
			}
			runShell(t, `e2fsck -fn $0; ! tail -c 512 $0 | grep -q Quorate`, device)
			_ = device.Close()
		}
		if crashes == 0 {
			t.Errorf("mkfs was never killed at %s", call)
		}
	}
}
