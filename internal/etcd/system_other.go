//go:build !linux

package etcd

import "os"

// Members run only on Linux. These stubs let the client commands import this package.

func growPipeBuffer(*os.File) {}

func findMountID(string) [3]uint64 { return [3]uint64{} }
