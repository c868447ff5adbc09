package cli

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"

	"github.com/quorate-io/quorate/internal/etcd"
)

// runEtcd runs the built-in etcd. args is etcd's command line, starting with the program name.
func runEtcd(args []string) int {
	if args[0] == etcd.SupervisedCommand {
		etcd.InitChild()
	}
	os.Args = args // etcd's gateway and grpc-proxy read their flags from here.
	etcdmain.Main(args)
	return exitOK
}
