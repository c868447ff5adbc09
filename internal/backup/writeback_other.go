//go:build !linux

package backup

import "os"

// startWriteback is a no-op, because only Linux supports this hint.
func startWriteback(*os.File, int64, int64) {}
