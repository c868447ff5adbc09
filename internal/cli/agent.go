package cli

import (
	"context"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/agent"
	"github.com/quorate-io/quorate/internal/backup"
	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/internal/pki"
)

const etcdFlagsUsage = "[-- ETCD FLAGS]"

func newAgentCommand() *cli.Command {
	return &cli.Command{
		Name:      "agent",
		Usage:     "run and manage this machine's etcd member; use the same command on every machine",
		ArgsUsage: etcdFlagsUsage,
		Description: "quorate agent --domain etcd.example.org --data-dir /var/lib/quorate --pki /etc/quorate/pki \\\n" +
			"  --peers 10.0.0.1,10.0.0.2,10.0.0.3 --dns 'rfc2136://10.0.0.53/example.org?key-file=/etc/quorate/tsig.key'",
		Flags: slices.Concat(newAgentFlags(), newAgentBackupFlags(), newLogFlags()),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			config, err := readAgentConfig(cmd)
			if err != nil {
				return asUsageError(err)
			}
			return agent.Run(ctx, config, newLogger(cmd))
		},
	}
}

func newAgentFlags() []cli.Flag {
	ports := cluster.DefaultPorts
	return []cli.Flag{
		&cli.StringFlag{Name: "domain", Required: true, Usage: "the DNS `DOMAIN` that contains the members' names"},
		&cli.StringFlag{Name: "size", Value: "3", Usage: "`NUMBER` of voters at bootstrap: 1, 3, 5 or 7; to change it later, use `quorate scale`. With auto, the size follows the group's desired capacity"},
		&cli.IntFlag{Name: "expect", HideDefault: true, Usage: "if --dns has no compare-and-swap, bootstrap only when exactly this `NUMBER` of machines is listed (default: --size)"},
		&cli.BoolFlag{Name: "await-restore", Usage: "do not bootstrap a cluster; wait for quorate restore"},
		&cli.StringFlag{Name: "data-dir", Required: true, TakesFile: true, Usage: "keep this machine's state and etcd's data in `DIR`"},
		&cli.BoolFlag{Name: "require-mount", Usage: "wait until --data-dir is a mount point, so that a volume that is mounted late is not treated as lost"},
		newPKIFlag("read certificates from `DIR`, which `quorate init` created"),
		&cli.BoolFlag{Name: "insecure", Usage: "use plain text: anyone who can reach the machine can read, write and send admin requests"},
		&cli.StringSliceFlag{Name: "peers", Usage: "the machines, as a `LIST` of addresses or names, each with or without the agent's port; or as aws://…, gce://… or digitalocean://…"},
		&cli.DurationFlag{Name: "peers-interval", Value: 10 * time.Second, Usage: "list the cloud's machines every `INTERVAL`, and sooner when a member fails"},
		&cli.StringFlag{Name: "volumes", Usage: "claim a cloud volume that has this `TAG`, and mount it on --data-dir"},
		&cli.StringSliceFlag{Name: "address", Usage: "this machine's `IP`, or one for each address family (default: its address in --peers, or the local address that routes to the peers)"},
		&cli.StringFlag{Name: "dns", Usage: "publish the records at `URL`: route53://ZONEID, clouddns://PROJECT/ZONE, digitalocean://ZONE or rfc2136://SERVER/ZONE?key-file=FILE"},
		&cli.StringFlag{Name: "dns-listen", Usage: "answer DNS queries for the domain on `ADDR`, such as 10.0.0.1:53 or :53"},
		&cli.BoolFlag{Name: "dns-srv", Value: true, Usage: "publish SRV records (the default); use --dns-srv=false if the zone does not support them"},
		&cli.DurationFlag{Name: "dns-ttl", Value: 5 * time.Second, Usage: "`TTL` of the records"},
		&cli.DurationFlag{Name: "dns-check-interval", Value: 30 * time.Second, Usage: "compare the DNS records with the membership every `INTERVAL`, and repair them"},
		&cli.DurationFlag{Name: "replace-after", Value: 10 * time.Second, Usage: "give a member's slot to a spare after the member has been unresponsive for this `TIME`"},
		&cli.DurationFlag{Name: "defrag-after", Value: 2 * time.Hour, Usage: "defragment a member after it has been fragmented for this `TIME`, or immediately when etcd is out of space; 0 disables both"},
		&cli.StringFlag{Name: "etcd-binary", TakesFile: true, Usage: "run the etcd binary (3.5 to 3.7) at `PATH` instead of the built-in etcd"},
		&cli.StringSliceFlag{Name: "etcd-flags", Usage: "`LIST` of flags for etcd, for use in a config file or variable; on the command line, put them after --"},
		&cli.StringFlag{Name: "slot-name", Value: cluster.DefaultSlotTemplate, Usage: "`TEMPLATE` of the members' names"},
		&cli.StringFlag{Name: "pool-name", Value: cluster.DefaultPool, Usage: "the DNS `NAME` that resolves to every voter's address"},
		&cli.StringFlag{Name: "discovery-srv-name", Usage: "`SUFFIX` of the SRV records' names, as in etcd"},
		&cli.Uint16Flag{Name: "client-port", Value: ports.Client, Usage: "etcd's `PORT` for clients, the same on every machine"},
		&cli.Uint16Flag{Name: "peer-port", Value: ports.Peer, Usage: "etcd's `PORT` for peers, the same on every machine"},
		&cli.Uint16Flag{Name: "metrics-port", Value: ports.Metrics, Usage: "`PORT` for metrics and probes"},
		newAgentPortFlag(),
		&cli.StringSliceFlag{Name: "server-names", Usage: "a `LIST` of other DNS names that clients dial, such as a load balancer's, for the certificates that the agent issues"},
		&cli.DurationFlag{Name: "cert-lifetime", Value: pki.DefaultMachineLifetime, Usage: "`LIFETIME` of the certificates that the agent issues and renews"},
	}
}

func newAgentPortFlag() cli.Flag {
	return &cli.Uint16Flag{Name: "agent-port", Value: cluster.DefaultPorts.Agent, Usage: "`PORT` on which agents listen"}
}

func newAgentBackupFlags() []cli.Flag {
	retention := backup.DefaultRetention
	return []cli.Flag{
		&cli.StringFlag{Name: "backup", Usage: "keep backups at `URL`: " + backup.URLFormats},
		&cli.DurationFlag{Name: "backup-interval", Value: time.Hour, Usage: "take a backup every `INTERVAL`"},
		&cli.StringSliceFlag{Name: "backup-recipients", Usage: "encrypt backups to each public age key in this `LIST`"},
		&cli.Uint16Flag{Name: "backup-keep-hourly", Value: uint16(retention.Hourly), Usage: "`NUMBER` of hours for which the last backup of each hour is kept"},
		&cli.Uint16Flag{Name: "backup-keep-daily", Value: uint16(retention.Daily), Usage: "`NUMBER` of days for which the last backup of each day is kept"},
		&cli.Uint16Flag{Name: "backup-keep-weekly", Value: uint16(retention.Weekly), Usage: "`NUMBER` of weeks for which the last backup of each week is kept"},
		&cli.BoolFlag{Name: "backup-keep-all", Usage: "never delete a backup; use this if the bucket forbids deletion or expires objects itself"},
	}
}
