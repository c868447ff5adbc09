//go:build !linux

package rfc2136

import "net"

func acknowledgeNow(net.Conn) {}
