//go:build !linux

package gateway

import (
	"errors"
	"syscall"
)

// Only Linux guarantees stable system call numbers.

func readSocket(fd uintptr, p []byte) (int, syscall.Errno) {
	return convertIOResult(syscall.Read(int(fd), p))
}

func writeSocket(fd uintptr, p []byte) (int, syscall.Errno) {
	return convertIOResult(syscall.Write(int(fd), p))
}

func convertIOResult(n int, err error) (int, syscall.Errno) {
	errno, _ := errors.AsType[syscall.Errno](err)
	return max(n, 0), errno
}
