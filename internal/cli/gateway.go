package cli

import (
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/gateway"
	"github.com/quorate-io/quorate/internal/netlimit"
	"github.com/quorate-io/quorate/srv"
)

const (
	gatewayAddress = "127.0.0.1:2379"
	// etcdGatewayAddress is the default address of `etcd gateway start`, kept so that its clients need no change.
	etcdGatewayAddress = "127.0.0.1:23790"
)

func newGatewayCommand() *cli.Command {
	return &cli.Command{
		Name:      "gateway",
		Usage:     "give clients one address that always routes to a healthy member",
		ArgsUsage: "[start]",
		Description: "Relays TCP, so TLS and client identity stay end to end. The certificates and user given here\n" +
			"are only for the gateway's own probes.\n\n" +
			"  quorate gateway --endpoints srv://etcd.example.org --pki /etc/quorate/pki",
		Flags: append(append(newConnectionFlags(),
			newListenFlag(), newRouteFlag(), newResolverFlag(),
			&cli.StringFlag{Name: "metrics-listen", Usage: "serve /metrics, /livez and /readyz on `HOST:PORT`", Validator: checkHostPort},
			newCutAfterFlag(),
			&cli.DurationFlag{
				Name: "hold", Value: gateway.DefaultHoldTimeout, Validator: newDurationRangeValidator(100*time.Millisecond, time.Hour),
				Usage: "longest `TIME` that a new connection waits for a healthy member",
			},
			&cli.Uint32Flag{Name: "max-connections", HideDefault: true, Usage: "refuse more than `N` clients (default: what the limit on open files allows)"},
			&cli.StringFlag{Name: "discovery-srv", Usage: "the same as --endpoints srv://`DOMAIN`"},
			newServiceFlag(),
			// The remaining flags of `etcd gateway`, accepted for compatibility.
			&cli.StringFlag{Name: "trusted-ca-file", Hidden: true},
			&cli.BoolFlag{Name: "insecure-discovery", Hidden: true},
			&cli.DurationFlag{Name: "retry-delay", Hidden: true},
		), newLogFlags()...),
		Action: runGateway,
	}
}

func newListenFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "listen", Aliases: []string{"listen-addr"}, Value: gatewayAddress, Validator: checkHostPort,
		Usage: "`HOST:PORT` on which the gateway listens for clients",
	}
}

func newCutAfterFlag() cli.Flag {
	return &cli.DurationFlag{
		Name: "cut-after", Value: gateway.DefaultCutAfter, Validator: newDurationRangeValidator(50*time.Millisecond, time.Minute),
		Usage: "minimum `TIME` that a member is unresponsive, while others respond, before its client connections are closed; a larger value also slows the probes",
	}
}

func newRouteFlag() cli.Flag {
	return newChoiceFlag("route", "`WHERE` the gateway sends new connections", string(gateway.Spread), string(gateway.Spread), string(gateway.Leader))
}

func runGateway(ctx context.Context, cmd *cli.Command) error {
	config, err := readGatewayConfig(cmd)
	if err != nil {
		return err
	}
	g, err := gateway.Listen(ctx, cmd.String("listen"), config)
	if err != nil {
		return fmt.Errorf("cannot start the gateway: %w", err)
	}
	defer g.Close()
	if address := cmd.String("metrics-listen"); address != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err != nil {
			return fmt.Errorf("cannot use --metrics-listen: %w", err)
		}
		// Keep answering health probes until the gateway has drained.
		metricsCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
		defer stop()
		go netlimit.DefaultHTTP.Serve(metricsCtx, g.Handler(), nil, config.Log, listener)
	}
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // Does nothing without systemd.
	g.Serve(ctx)
	return nil
}

func readGatewayConfig(cmd *cli.Command) (gateway.Config, error) {
	if err := translateEtcdGateway(cmd); err != nil {
		return gateway.Config{}, err
	}
	conn, err := readConnection(cmd)
	if err != nil {
		return gateway.Config{}, err
	}
	config := gateway.Config{
		Resolver: srv.Resolver{Server: readResolverAddress(cmd)}, User: conn.User, Password: conn.Password,
		Route: gateway.Route(readChoiceFlag(cmd, "route")), CutAfter: cmd.Duration("cut-after"), HoldTimeout: cmd.Duration("hold"),
		MaxConnections: int(cmd.Uint32("max-connections")), Log: newLogger(cmd),
	}
	if conn.TLS != nil {
		config.TLS = conn.Files.Load
	}
	config.Endpoints, err = parseEndpointList(cmd, conn.Endpoints)
	return config, err
}

// translateEtcdGateway sets Quorate's flags from the equivalent flags and arguments of `etcd gateway start`.
func translateEtcdGateway(cmd *cli.Command) error {
	flagValues := map[string]string{"cacert": cmd.String("trusted-ca-file")}
	switch args := strings.Join(cmd.Args().Slice(), " "); {
	case args == "start" && !cmd.IsSet("listen"):
		flagValues["listen"] = etcdGatewayAddress
	case args != "start" && args != "":
		return usageErrorf("unexpected argument %q: name the cluster with --endpoints", args)
	}
	if domain := cmd.String("discovery-srv"); domain != "" {
		flagValues["endpoints"] = "srv://" + domain
	}
	if cmd.Bool("insecure-discovery") && flagValues["cacert"]+cmd.String("cacert")+cmd.String("pki") == "" {
		flagValues["insecure"] = "true"
	}
	for name, value := range flagValues {
		if value == "" {
			continue
		}
		if err := cmd.Set(name, value); err != nil {
			return asUsageError(err)
		}
	}
	return nil
}
