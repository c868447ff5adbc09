package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/internal/cloud/platforms"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/dns/providers"
	"github.com/quorate-io/quorate/internal/host"
)

// readAgentConfig builds and validates the agent's configuration from the flags of cmd. It does not use the network.
func readAgentConfig(cmd *cli.Command) (host.Config, error) {
	config := host.Config{
		Naming: cluster.Naming{
			Domain: cluster.CanonicalName(cmd.String("domain")), SlotTemplate: cluster.CanonicalName(cmd.String("slot-name")),
			Pool: cluster.CanonicalName(cmd.String("pool-name")), Service: cluster.CanonicalName(cmd.String("discovery-srv-name")),
			TLS: !cmd.Bool("insecure"), ClientPort: cmd.Uint16("client-port"), PeerPort: cmd.Uint16("peer-port"),
		},
		Expect: cmd.Int("expect"), AwaitRestore: cmd.Bool("await-restore"), ListEvery: cmd.Duration("peers-interval"), NoSRV: !cmd.Bool("dns-srv"),
		DataDir: cmd.String("data-dir"), RequireMount: cmd.Bool("require-mount"),
		PKI: cmd.String("pki"), CertLifetime: cmd.Duration("cert-lifetime"),
		AgentPort: cmd.Uint16("agent-port"), MetricsPort: cmd.Uint16("metrics-port"),
		TTL: cmd.Duration("dns-ttl"), CheckZoneEvery: cmd.Duration("dns-check-interval"), DNSListen: cmd.String("dns-listen"),
		ReplaceAfter: cmd.Duration("replace-after"), DefragmentAfter: cmd.Duration("defrag-after"), EtcdBinary: cmd.String("etcd-binary"),
		EtcdFlags: append(joinFlagValues(cmd.StringSlice("etcd-flags")), cmd.Args().Slice()...),
	}
	for _, text := range cmd.StringSlice("server-names") {
		name := cluster.CanonicalName(text)
		if _, err := netip.ParseAddr(name); err == nil || !cluster.IsHostName(strings.TrimPrefix(name, "*.")) {
			return config, usageErrorf("--server-names entry %q is not a DNS name: write it as in etcd.example.org or *.example.org", text)
		}
		config.ServerNames = append(config.ServerNames, name)
	}
	for _, text := range cmd.StringSlice("address") {
		addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
		if err != nil {
			return config, usageErrorf("--address %q is not an IP address: write it as in 10.0.0.1 or 2001:db8::1, with no port", text)
		}
		config.Addrs = append(config.Addrs, addr)
	}
	err := readPeersAndSize(cmd, &config)
	if err != nil {
		return config, err
	}
	if url := cmd.String("dns"); url != "" {
		if config.Provider, err = providers.Open(url); err != nil {
			return config, err
		}
	}
	if err := readBackupConfig(cmd, &config); err != nil {
		return config, err
	}
	return config, config.Validate()
}

// readPeersAndSize parses --peers, --volumes and --size into config.
func readPeersAndSize(cmd *cli.Command, config *host.Config) (err error) {
	peers, onPlatform := readPlatformURL(cmd)
	switch {
	case onPlatform:
		config.Machines, config.Volumes, err = platforms.Open(peers, cmd.String("volumes"))
	case cmd.String("volumes") != "":
		err = errors.New("--volumes needs a cloud: give --peers as aws://…, gce://… or digitalocean://…")
	default:
		config.Peers, err = host.ParsePeers(cmd.StringSlice("peers"), config.AgentPort)
	}
	size := strings.TrimSpace(cmd.String("size"))
	switch auto := strings.EqualFold(size, "auto") && onPlatform; {
	case err == nil && auto && config.Volumes != nil:
		return errors.New("--size auto does not go with --volumes: a group that shrinks may leave a member's volume in a zone that has no machine. Give --size a number, and change it with `quorate scale`")
	case err != nil || auto:
		return err
	}
	if config.Size, err = strconv.Atoi(size); err != nil {
		return fmt.Errorf("--size %q is not a size: give 1, 3, 5 or 7, or auto if --peers names a cloud's group", size)
	}
	if err := cluster.CheckSize(config.Size); err != nil {
		return fmt.Errorf("--size: %w", err)
	}
	return nil
}

func readBackupConfig(cmd *cli.Command, config *host.Config) (err error) {
	settings := &config.Backups
	if settings.Recipients, err = backup.ParseRecipients(cmd.StringSlice("backup-recipients")); err != nil {
		return fmt.Errorf("--backup-recipients: %w", err)
	}
	if settings.Every = cmd.Duration("backup-interval"); settings.Every < time.Second || settings.Every > 7*24*time.Hour {
		return fmt.Errorf("--backup-interval %s is out of range: give between 1s and 168h", settings.Every)
	}
	if !cmd.Bool("backup-keep-all") {
		settings.Keep = &backup.Retention{
			Hourly: int(cmd.Uint16("backup-keep-hourly")), Daily: int(cmd.Uint16("backup-keep-daily")), Weekly: int(cmd.Uint16("backup-keep-weekly")),
		}
	}
	switch url := cmd.String("backup"); {
	case url != "":
		config.Backup, err = backup.Open(url)
	case len(settings.Recipients) > 0 || cmd.IsSet("backup-interval"):
		err = errors.New("no backup is taken without --backup: add it, as in --backup s3://BUCKET/PATH, or remove the other --backup flags")
	}
	return err
}

// joinFlagValues rejoins items that were split at a comma inside the value of a single --flag=value.
func joinFlagValues(items []string) []string {
	var flags []string
	for _, item := range items {
		if last := len(flags) - 1; last >= 0 && !strings.HasPrefix(item, "-") && strings.Contains(flags[last], "=") {
			flags[last] += "," + item
		} else {
			flags = append(flags, item)
		}
	}
	return flags
}
