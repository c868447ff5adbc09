package gateway

import (
	"syscall"
	"unsafe"
)

func readSocket(fd uintptr, p []byte) (int, syscall.Errno) {
	return rawSocketIO(syscall.SYS_READ, fd, p)
}

func writeSocket(fd uintptr, p []byte) (int, syscall.Errno) {
	return rawSocketIO(syscall.SYS_WRITE, fd, p)
}

// rawSocketIO reads or writes a non-blocking socket. syscall.Syscall tells the scheduler that the call might block,
// which wakes a second thread and costs more than the transfer.
func rawSocketIO(trap, fd uintptr, p []byte) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
