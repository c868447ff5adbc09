//go:build !linux

package host

// IsClockSynchronized returns false, because agents run only on Linux.
func IsClockSynchronized() bool { return false }

// DescribeVolume returns zero values, because agents run only on Linux.
func DescribeVolume(string) (freeBytes int64, inMemory bool) { return 0, false }
