package etcd

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-semver/semver"
	"go.etcd.io/etcd/api/v3/version"

	"github.com/quorate-io/quorate/internal/subprocess"
)

// Binary is an etcd executable that FindBinary has validated.
type Binary struct {
	// path is empty for the built-in etcd.
	path    string
	minor   int
	Version string
}

// IsBuiltIn reports whether b is the etcd linked into Quorate, which resolves names from a HostTable.
func (b Binary) IsBuiltIn() bool { return b.path == "" }

var versionPattern = regexp.MustCompile(`etcd Version: (\S+)`)

// FindBinary checks that the etcd at path, or the built-in etcd if path is empty, has a supported version and accepts
// the user's flags.
func FindBinary(ctx context.Context, path string, flags []string) (Binary, error) {
	if err := checkReservedFlags(flags); err != nil {
		return Binary{}, err
	}
	b, output := Binary{path: path}, []byte("etcd Version: "+version.Version)
	if !b.IsBuiltIn() || len(flags) > 0 {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		var err error
		// etcd parses every flag before it prints its version.
		if output, err = b.newCommand(ctx, UnmanagedCommand, append(slices.Clone(flags), "--version")).CombinedOutput(); err != nil {
			return b, b.versionCheckError(output, err)
		}
	}
	match := versionPattern.FindSubmatch(output)
	var parsed semver.Version
	if match == nil || parsed.Set(string(match[1])) != nil {
		return b, fmt.Errorf("--etcd-binary %s is not etcd: its --version output has no etcd version", path)
	}
	b.Version, b.minor = string(match[1]), int(parsed.Minor)
	switch {
	case parsed.Major != 3 || b.minor < 5 || b.minor > 7:
		return b, fmt.Errorf("--etcd-binary %s is etcd %s, and Quorate runs 3.5 to 3.7: use a supported version, or omit the flag to use the built-in %s", path, b.Version, version.Version)
	case b.minor == 5 && parsed.Patch < 3:
		return b, fmt.Errorf("--etcd-binary %s is etcd %s, which can lose writes in a crash: use a later 3.5", path, b.Version)
	}
	return b, nil
}

func (b Binary) versionCheckError(output []byte, err error) error {
	if len(output) == 0 {
		return fmt.Errorf("cannot run --etcd-binary %s: %w", b.path, err)
	}
	lines := bytes.Split(output, []byte("\n"))
	message := lines[0]
	if line := parseLogLine(lines[max(0, len(lines)-2)]); line.Error != "" {
		message = []byte(line.Error)
	}
	return fmt.Errorf("etcd refuses the flags after --: %s; see `etcd --help`", message)
}

// newCommand returns a command that runs b with args. For the built-in etcd, subcommand is the hidden Quorate command
// to run.
func (b Binary) newCommand(ctx context.Context, subcommand string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, b.path, args...)
	if b.IsBuiltIn() {
		cmd = subprocess.NewSelfCommand(ctx, append([]string{subcommand}, args...)...)
	}
	cmd.Env = slices.DeleteFunc(os.Environ(), isUnsafeEnvVar)
	return cmd
}

// isUnsafeEnvVar reports whether variable would conflict with etcd's flags, send its peer traffic to a proxy, or let
// etcd notify systemd on the agent's behalf.
func isUnsafeEnvVar(variable string) bool {
	name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
	return IsConfigEnvVar(variable) || strings.HasSuffix(name, "_PROXY") || name == "NOTIFY_SOCKET" || strings.HasPrefix(name, "WATCHDOG_")
}

// IsConfigEnvVar reports whether etcd would interpret the environment variable as one of its flags.
func IsConfigEnvVar(variable string) bool {
	return strings.HasPrefix(variable, "ETCD_") && !strings.HasPrefix(variable, "ETCD_UNSUPPORTED_ARCH=")
}
