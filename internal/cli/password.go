package cli

import (
	"strings"
	"unsafe"
)

// hidePassword overwrites the password of --user NAME:PASSWORD in the process list. args must be os.Args, whose strings
// point to the memory that ps reads. It returns a copy of args that still contains the password.
func hidePassword(args []string) []string {
	original := make([]string, len(args))
	for i, arg := range args {
		original[i] = strings.Clone(arg)
		flag, _, _ := strings.Cut(arg, "=")
		if colon := strings.IndexByte(arg, ':'); colon >= 0 && (isUserFlag(flag) || i > 0 && isUserFlag(args[i-1])) {
			copy(unsafe.Slice(unsafe.StringData(arg), len(arg))[colon+1:], strings.Repeat("x", len(arg)))
		}
	}
	return original
}

func isUserFlag(arg string) bool { return arg == "--user" || arg == "-user" }
