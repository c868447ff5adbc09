// Quorate runs etcd on machines that come and go, and keeps its DNS records correct.
package main

import (
	"os"

	"github.com/quorate-io/quorate/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args)) }
