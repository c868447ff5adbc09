package cli

import (
	"context"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dev"
)

const maxDevSpares = 8

func newDevCommand() *cli.Command {
	return &cli.Command{
		Name:  "dev",
		Usage: "run a test cluster on this machine; needs no root, DNS or etcd",
		Flags: []cli.Flag{
			&cli.IntFlag{Name: "size", Value: 3, Usage: "`NUMBER` of voters at bootstrap: 1, 3, 5 or 7; to change it later, use `quorate scale`"},
			&cli.IntFlag{Name: "spares", Usage: "`NUMBER` of spare machines, for trying `quorate replace` and `quorate scale`"},
			&cli.StringFlag{Name: "data-dir", TakesFile: true, Usage: "keep the cluster in `DIR` between runs (default: a temporary directory)"},
			&cli.StringFlag{Name: "first-address", Value: "127.0.0.11", Usage: "the first machine's loopback `IP`; the other machines use the next addresses"},
			&cli.StringFlag{Name: "listen", Value: gatewayAddress, Usage: "`IP:PORT` on which the gateway listens for clients; port 0 selects a free port"},
		},
		Action: func(ctx context.Context, cmd *cli.Command) error {
			options := dev.Options{Dir: cmd.String("data-dir"), Size: cmd.Int("size"), Spares: cmd.Int("spares"), Command: shellquote.Join(os.Args[0])}
			options.FirstAddress, _ = netip.ParseAddr(cmd.String("first-address")) // an invalid value fails the loopback check below
			options.Listen, _ = netip.ParseAddrPort(cmd.String("listen"))          // likewise
			switch err := cluster.CheckSize(options.Size); {
			case err != nil:
				return usageErrorf("--size: %w", err)
			case options.Spares < 0 || options.Spares > maxDevSpares:
				return usageErrorf("--spares must be between 0 and %d", maxDevSpares)
			case !options.FirstAddress.Is4() || !options.FirstAddress.IsLoopback() || options.FirstAddress.As4()[3] > 230:
				return usageErrorf("--first-address must be an IPv4 loopback address whose last byte is at most 230, such as 127.0.0.11")
			case options.Listen.Addr().String() != "127.0.0.1" && options.Listen.Addr() != netip.IPv6Loopback():
				return usageErrorf("--listen must be a port of 127.0.0.1 or [::1], which the members' certificates cover, such as 127.0.0.1:12379")
			}
			if strings.Contains(os.Args[0], "go-build") {
				options.Command = "go run ./cmd/quorate"
			}
			// Closing the terminal cleans up as Ctrl-C does.
			ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
			defer stop()
			return dev.Run(ctx, options, cmd.Writer)
		},
	}
}
