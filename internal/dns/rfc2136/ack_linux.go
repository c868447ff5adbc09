package rfc2136

import (
	"net"
	"syscall"
)

// acknowledgeNow makes the kernel send a delayed ACK immediately. A server that leaves Nagle's algorithm on, as Knot
// 3.2 does, holds its next reply until the ACK arrives: 40 ms. A failure costs only that delay.
func acknowledgeNow(conn net.Conn) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return
	}
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_QUICKACK, 1) })
	}
}
