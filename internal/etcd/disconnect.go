package etcd

import (
	"net/netip"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// closePeerConnections shuts down this process's connections on peerPort with addrs.
//
// A machine that fails silently leaves the connections open, and etcd's writes to it blocked. Removing its member then
// waits for those writes with the transport locked, which stalls the whole cluster for 5 s or more. Streams for a
// member whose disk has moved would stay on its old address for minutes.
func closePeerConnections(addrs []netip.Addr, peerPort uint16) {
	if len(addrs) == 0 {
		return
	}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		// Only sockets are duplicated: closing a duplicate of a file descriptor could release a lock on the file.
		originalFD, _ := strconv.Atoi(entry.Name())
		if !isPeerConnection(originalFD, addrs, peerPort) {
			continue
		}
		// originalFD may be reused for another connection at any time. A duplicate cannot.
		if fd, err := unix.FcntlInt(uintptr(originalFD), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			if isPeerConnection(fd, addrs, peerPort) {
				_ = unix.Shutdown(fd, unix.SHUT_RDWR)
			}
			_ = unix.Close(fd)
		}
	}
}

func isPeerConnection(fd int, addrs []netip.Addr, peerPort uint16) bool {
	remote := toAddrPort(unix.Getpeername(fd))
	return slices.Contains(addrs, remote.Addr()) && (remote.Port() == peerPort || toAddrPort(unix.Getsockname(fd)).Port() == peerPort)
}

// toAddrPort returns the zero value unless socket is an IP socket address.
func toAddrPort(socket unix.Sockaddr, _ error) netip.AddrPort {
	switch s := socket.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(s.Addr), uint16(s.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(s.Addr).Unmap(), uint16(s.Port))
	}
	return netip.AddrPort{}
}
