// Package release reports the version of the running Quorate build.
package release

import "runtime/debug"

// version is set by the linker in `make dist`.
var version string

// Version returns the release version, or else the tag or commit that the Go tool recorded in the binary.
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
