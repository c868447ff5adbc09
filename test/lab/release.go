package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/gofrs/flock"
)

// BuildQuorateAt builds the quorate command from a commit in this repository's history, and returns its path.
// A commit never changes, so the binary is built once for each machine.
func BuildQuorateAt(t TB, commit string) string {
	t.Helper()
	return mustBuild(t, "quorate at commit "+commit, func() (string, error) { return buildCommit(commit) })
}

func buildCommit(commit string) (string, error) {
	root, err := findModuleRoot()
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "quorate-lab", commit)
	path, sourceDir, archive := filepath.Join(dir, "quorate"), filepath.Join(dir, "source"), filepath.Join(dir, "source.tar")
	lock := flock.New(path + ".lock")
	if err := errors.Join(os.MkdirAll(sourceDir, 0o755), lock.Lock()); err != nil {
		return "", err
	}
	defer func() { _ = lock.Unlock() }()
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	for _, argv := range [][]string{
		{"git", "-C", root, "archive", "--output", archive, commit},
		{"tar", "-C", sourceDir, "-xf", archive},
		{"go", "-C", sourceDir, "build", "-buildvcs=false", "-ldflags=-w", "-o", path + ".new", "./cmd/quorate"},
	} {
		if output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%v: %w\n%s", argv, err, output)
		}
	}
	return path, os.Rename(path+".new", path)
}
