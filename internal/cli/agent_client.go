package cli

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/admin"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/host"
	"github.com/quorate-io/quorate/internal/pki"
	"github.com/quorate-io/quorate/srv"
)

// This file contains helpers for the commands that connect to agents.

const clusterIDFlag = "cluster-id"

func newAgentClientFlags() []cli.Flag {
	peers := &cli.StringSliceFlag{Name: "peers", Usage: "without --endpoints, query the agents in this `LIST` and the agent on this machine"}
	clusterID := &cli.StringFlag{
		Name: clusterIDFlag, Usage: "refuse any cluster but the one with this `ID`, which `quorate status` shows",
		Validator: func(text string) error {
			if parseClusterID(text) == 0 {
				return errors.New("give the cluster's hexadecimal ID, as `quorate status` shows it")
			}
			return nil
		},
	}
	return append(newConnectionFlags(), peers, newAgentPortFlag(), clusterID)
}

// parseClusterID returns zero if text is not a hexadecimal ID.
func parseClusterID(text string) cluster.ID {
	var id cluster.ID
	if id.UnmarshalText([]byte(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "0x"))) != nil {
		return 0
	}
	return id
}

// readClusterID returns --cluster-id, or zero if it is not set.
func readClusterID(cmd *cli.Command) cluster.ID { return parseClusterID(cmd.String(clusterIDFlag)) }

// addAgentPort appends agentPort to an endpoint that is only a host. Such an endpoint names a machine, and not the
// cluster that has etcd's default port there.
func addAgentPort(endpoint string, agentPort uint16) string {
	host := strings.Trim(endpoint, "[]")
	if _, err := netip.ParseAddr(host); err != nil && strings.ContainsAny(endpoint, ":/") {
		return endpoint
	}
	return net.JoinHostPort(host, strconv.Itoa(int(agentPort)))
}

// connectToAgents returns a client for the agents at --endpoints. The default is this machine's agent and those in
// --peers.
func connectToAgents(ctx context.Context, cmd *cli.Command) (*admin.Client, error) {
	var defaultEndpoints []string
	for _, addr := range host.LocalAddrs() {
		defaultEndpoints = append(defaultEndpoints, netip.AddrPortFrom(addr, cmd.Uint16("agent-port")).String())
	}
	// In an agent's config file, --peers may be a cloud URL. The local agent then reports the other agents' addresses.
	if _, onPlatform := readPlatformURL(cmd); !onPlatform {
		defaultEndpoints = append(defaultEndpoints, cmd.StringSlice("peers")...)
	}
	conn, err := readConnection(cmd, defaultEndpoints...)
	if err != nil {
		return nil, err
	}
	if err := pki.CheckAdmin(conn.TLS); err != nil {
		return nil, asUsageError(err)
	}
	for i, endpoint := range conn.Endpoints {
		conn.Endpoints[i] = addAgentPort(endpoint, cmd.Uint16("agent-port"))
	}
	endpoints, err := srv.Parse(conn.Endpoints...)
	if err != nil {
		return nil, asUsageError(err)
	}
	return admin.NewClient(ctx, endpoints, cmd.Uint16("agent-port"), pki.NewAgentClientConfig(conn.TLS)), nil
}

// collectAgentReports connects to the agents and fetches their reports. The client's connections stay open until the
// process exits.
func collectAgentReports(ctx context.Context, cmd *cli.Command) (*admin.Client, admin.ReportSet, error) {
	client, err := connectToAgents(ctx, cmd)
	if err != nil {
		return nil, admin.ReportSet{}, err
	}
	reports, err := client.CollectClusterReports(ctx, readClusterID(cmd))
	return client, reports, err
}

// readPlatformURL returns the value of --peers, and whether it is a cloud platform's URL instead of a list of machines.
func readPlatformURL(cmd *cli.Command) (url string, ok bool) {
	// The flag was split at commas, which a URL may contain.
	url = strings.Join(cmd.StringSlice("peers"), ",")
	scheme, _, ok := strings.Cut(url, "://")
	scheme = strings.ToLower(scheme)
	return url, ok && !strings.HasPrefix(scheme, "http") && scheme != "srv" && !strings.Contains(scheme, ",")
}
