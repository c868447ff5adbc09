package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/sanitize"
	"github.com/quorate-io/quorate/srv"
)

func newEndpointsCommand() *cli.Command {
	output := newChoiceFlag("output", "`FORMAT` of the list", "text", "text", "json", "env", "kubeadm")
	output.Aliases = []string{"o"}
	return &cli.Command{
		Name:      "endpoints",
		Usage:     "print the client URLs that DNS lists, for programs that take a fixed list",
		ArgsUsage: "srv://DOMAIN",
		Description: "Queries only DNS, and never the members.\n\n" +
			`  kube-apiserver --etcd-servers="$(quorate endpoints --wait --min 3 srv://etcd.example.org)"`,
		Flags: []cli.Flag{
			output,
			&cli.BoolFlag{Name: "wait", Usage: "wait until the records exist and every name in them has an address"},
			&cli.DurationFlag{Name: "timeout", Value: 5 * time.Minute, Validator: newDurationRangeValidator(time.Millisecond, 24*time.Hour), Usage: "give up after `TIME`"},
			&cli.Uint16Flag{Name: "min", Value: 1, Usage: "fail, or keep waiting, with fewer than `N` endpoints"},
			&cli.BoolFlag{Name: "insecure", Usage: "list the members that use plain text, instead of those that use TLS"},
			newServiceFlag(), newResolverFlag(),
		},
		Action: runEndpoints,
	}
}

func newServiceFlag() cli.Flag {
	return &cli.StringFlag{Name: "discovery-srv-name", Usage: "etcd's suffix for the SRV names: the same as srv://DOMAIN/`NAME`"}
}

func newResolverFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "resolver", Usage: "ask the DNS server at `IP[:PORT]` instead of the system's",
		Validator: func(value string) error {
			if _, err := netip.ParseAddrPort(addDefaultDNSPort(value)); err != nil {
				return errors.New("give the server's IP address, as in 10.0.0.2 or 10.0.0.2:5353")
			}
			return nil
		},
	}
}

func readResolverAddress(cmd *cli.Command) string { return addDefaultDNSPort(cmd.String("resolver")) }

func addDefaultDNSPort(server string) string {
	if _, err := netip.ParseAddr(server); err == nil {
		return net.JoinHostPort(server, "53")
	}
	return server
}

// parseEndpointList parses endpoints. If they include srv:// without a service name, it uses --discovery-srv-name.
func parseEndpointList(cmd *cli.Command, endpoints []string) (srv.List, error) {
	list, err := srv.Parse(endpoints...)
	if err == nil && list.Domain != "" {
		name := cmd.String("discovery-srv-name")
		if list.Service = cmp.Or(list.Service, name); name != "" && !strings.EqualFold(name, list.Service) {
			return list, usageErrorf("srv:// names the service %q, and --discovery-srv-name %q: drop one", list.Service, name)
		}
		_, err = srv.Parse("srv://" + list.Domain + "/" + list.Service)
		list.Service = strings.ToLower(list.Service)
	}
	return list, asUsageError(err)
}

func runEndpoints(ctx context.Context, cmd *cli.Command) error {
	list, err := parseEndpointList(cmd, cmd.Args().Slice())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, cmd.Duration("timeout"))
	defer cancel()
	resolver := srv.Resolver{Server: readResolverAddress(cmd), TLS: !cmd.Bool("insecure"), PlainText: cmd.Bool("insecure")}
	var endpoints []srv.Endpoint
	if cmd.Bool("wait") {
		endpoints, err = waitForEndpoints(ctx, cmd, resolver, list)
	} else if endpoints, err = resolver.Resolve(ctx, list); err == nil {
		err = checkMinEndpoints(cmd, endpoints)
	}
	if err != nil {
		return err
	}
	return printEndpoints(cmd, endpoints)
}

func checkMinEndpoints(cmd *cli.Command, endpoints []srv.Endpoint) error {
	if minCount := int(cmd.Uint16("min")); len(endpoints) < minCount {
		return fmt.Errorf("DNS lists only %d of the %d endpoints that --min requires", len(endpoints), minCount)
	}
	return nil
}

func waitForEndpoints(ctx context.Context, cmd *cli.Command, resolver srv.Resolver, list srv.List) ([]srv.Endpoint, error) {
	lastError := "DNS has not answered"
	for {
		answer := resolver.Lookup(ctx, list)
		err := cmp.Or(answer.Err, checkMinEndpoints(cmd, answer.Endpoints))
		if err == nil {
			return answer.Endpoints, nil
		}
		if ctx.Err() == nil && err.Error() != lastError {
			lastError = err.Error()
			fmt.Fprintln(cmd.ErrWriter, "Waiting:", sanitize.Lines(lastError))
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("gave up waiting: %s", lastError)
		case <-time.After(time.Second):
		}
	}
}

func printEndpoints(cmd *cli.Command, endpoints []srv.Endpoint) error {
	urls := srv.URLs(endpoints)
	text := strings.Join(urls, ",")
	switch readChoiceFlag(cmd, "output") {
	case "json":
		return printJSON(cmd, buildEndpointsReport(endpoints))
	case "env":
		text = "ETCDCTL_ENDPOINTS=" + text
	case "kubeadm":
		text = "etcd:\n  external:\n    endpoints:\n      - " + strings.Join(urls, "\n      - ")
	}
	_, err := fmt.Fprintln(cmd.Writer, text)
	return err
}

type endpointJSON struct {
	URL      string `json:"url"`
	Host     string `json:"host"`
	Port     uint16 `json:"port"`
	Priority uint16 `json:"priority"`
	Weight   uint16 `json:"weight"`
}

func buildEndpointsReport(endpoints []srv.Endpoint) map[string][]endpointJSON {
	listed := make([]endpointJSON, len(endpoints))
	for i, e := range endpoints {
		listed[i] = endpointJSON{e.URL(), e.Host, e.Port, e.Priority, e.Weight}
	}
	return map[string][]endpointJSON{"endpoints": listed}
}
