package lab

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gofrs/flock"
)

// BuildQuorate builds the quorate command from this source tree and returns its path. Under `go test -race`, the binary
// includes the race detector.
func BuildQuorate(t TB) string {
	t.Helper()
	return mustBuild(t, "quorate", quorateBuilder)
}

// BuildOperator builds the quorate-operator command from this source tree and returns its path.
func BuildOperator(t TB) string {
	t.Helper()
	return mustBuild(t, "quorate-operator", operatorBuilder)
}

// BuildEtcd builds the upstream etcd command at the version in go.mod and returns its path.
func BuildEtcd(t TB) string {
	t.Helper()
	return mustBuild(t, "etcd", etcdBuilder)
}

// OlderEtcdPath returns the path of an etcd binary that install.sh built. minor is "3.5" or "3.6".
func OlderEtcdPath(t TB, minor string) string {
	t.Helper()
	return findInstalled(t, "etcd-"+minor, "etcd")
}

// CondaBinaryPath returns the path of program in a conda-forge environment. install.sh names each environment after one
// of its programs.
func CondaBinaryPath(t TB, environment, program string) string {
	t.Helper()
	return findInstalled(t, "forge", environment, "bin", program)
}

func findInstalled(t TB, parts ...string) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	mustSucceed(t, "finding the cache", err)
	path := filepath.Join(cache, "quorate", filepath.Join(parts...))
	_, err = os.Stat(path)
	mustSucceed(t, "run test/lab/install.sh", err)
	return path
}

// BuildEtcdctl builds etcdctl at the version in go.mod and returns its path.
func BuildEtcdctl(t TB) string {
	t.Helper()
	return mustBuild(t, "etcdctl", etcdctlBuilder)
}

// BuildEtcdutl builds etcdutl at the version in go.mod and returns its path.
func BuildEtcdutl(t TB) string {
	t.Helper()
	return mustBuild(t, "etcdutl", etcdutlBuilder)
}

var (
	etcdutlBuilder  = buildOnce("etcdutl", "go.etcd.io/etcd/etcdutl/v3")
	quorateBuilder  = buildOnce("quorate", "./cmd/quorate")
	operatorBuilder = buildOnce("quorate-operator", "./cmd/quorate-operator")
	etcdBuilder     = buildOnce("etcd", "go.etcd.io/etcd/server/v3")
	etcdctlBuilder  = buildOnce("etcdctl", "go.etcd.io/etcd/etcdctl/v3")
)

func mustBuild(t TB, name string, build func() (string, error)) string {
	t.Helper()
	path, err := build()
	mustSucceed(t, "building "+name, err)
	return path
}

func buildOnce(name, pkg string) func() (string, error) {
	return sync.OnceValues(func() (string, error) { return buildBinary(name, pkg) })
}

// buildBinary builds pkg as name. Each source tree has a fixed output directory, so go build skips linking when the
// binary is up to date.
func buildBinary(name, pkg string) (string, error) {
	root, err := findModuleRoot()
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "quorate-lab", fmt.Sprintf("%.6x", sha256.Sum256([]byte(root))))
	args := []string{"build", "-buildvcs=false", "-ldflags=-w"}
	if raceEnabled && strings.HasPrefix(pkg, "./") {
		dir, args = filepath.Join(dir, "race"), append(args, "-race")
	}
	path := filepath.Join(dir, name)
	lock := flock.New(path + ".lock")
	if err := errors.Join(os.MkdirAll(dir, 0o755), lock.Lock()); err != nil {
		return "", err
	}
	defer func() { _ = lock.Unlock() }()

	cmd := exec.Command("go", append(args, "-o", path, pkg)...)
	cmd.Dir = root
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return path, trackSourceTree(root)
}

// trackSourceTree reads every directory under root. go test records those reads, so a source change invalidates the
// cached result of a test that only executes the binary.
func trackSourceTree(root string) error {
	return filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".git" {
			return filepath.SkipDir
		}
		return nil // a directory that was deleted during the walk contained no source files
	})
}

func findModuleRoot() (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("finding go.mod: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(goMod))), nil
}
