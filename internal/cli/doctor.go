package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/doctor"
	"github.com/quorate-io/quorate/internal/doctor/probe"
	"github.com/quorate-io/quorate/internal/host"
	"github.com/quorate-io/quorate/internal/preflight"
	"github.com/quorate-io/quorate/srv"
)

func newDoctorCommand() *cli.Command {
	return &cli.Command{
		Name:      "doctor",
		Usage:     "diagnose any etcd cluster, or check settings before anything starts",
		ArgsUsage: "[MORE FILES FOR --etcd-config]",
		Description: "quorate doctor --endpoints srv://etcd.example.org --cacert ca.crt --cert client.crt --key client.key\n" +
			"quorate doctor --etcd-config m0.env m1.env m2.env\n" +
			"quorate doctor --config /etc/quorate/quorate.yaml",
		Flags: append(newConnectionFlags(),
			&cli.StringSliceFlag{Name: "etcd-config", TakesFile: true,
				Usage: "check members' settings, one `FILE` each: etcd's YAML, an environment file, a systemd unit or drop-in, or a static Pod"},
			newServiceFlag(), newResolverFlag(),
			&cli.DurationFlag{Name: "timeout", Value: 4 * time.Second, Usage: "stop probing and report the results after this `TIME`", Validator: checkAtLeastOneSecond},
			&cli.Uint32Flag{Name: "hash-limit", Value: 32, Usage: "compare key hashes only if the members hold at most this many `MiB`"},
			&cli.DurationFlag{Name: "idle-watch", Usage: "also test whether a watch survives this `TIME` without traffic", Validator: checkAtLeastOneSecond},
			newOutputFlag(),
		),
		Action: runDoctor,
	}
}

func runDoctor(ctx context.Context, cmd *cli.Command) error {
	options, etcdctlFlags, err := readDoctorOptions(cmd)
	if err != nil {
		return err
	}
	settings, err := readSettings(cmd)
	if err != nil {
		return asUsageError(err)
	}
	isAgentConfig := settings["domain"].key != "" || settings["data-dir"].key != ""
	if !isAgentConfig && options.Endpoints == nil && len(options.EtcdConfigs) == 0 {
		return usageErrorf("say what to check: --endpoints srv://etcd.example.org, --etcd-config FILE..., or an agent's --config FILE")
	}
	options.Managed = options.Managed || isAgentConfig
	preflight := make(chan *doctor.Agent, 1)
	if isAgentConfig {
		go func() { preflight <- runAgentPreflight(ctx, cmd) }()
	} else {
		preflight <- nil
	}
	facts := probe.Gather(ctx, options)
	facts.Agent, facts.EtcdctlFlags, facts.QuorateFlags = <-preflight, etcdctlFlags, formatConnectionFlags(cmd, options.Endpoints)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	report := doctor.Diagnose(facts)
	if isJSONOutput(cmd) {
		err = printJSON(cmd, report)
	} else {
		_, err = io.WriteString(cmd.Writer, report.Text())
	}
	if err == nil && report.Count(doctor.Error) > 0 {
		return errUnhealthy
	}
	return err
}

// readDoctorOptions reads the probe options. Unlike other commands, it accepts http:// without --insecure: the doctor's
// job is to detect a port's protocol, and only the password must not be sent in plain text.
func readDoctorOptions(cmd *cli.Command) (options probe.Options, etcdctlFlags []string, err error) {
	options = probe.Options{
		EtcdConfigs: slices.Concat(cmd.StringSlice("etcd-config"), cmd.Args().Slice()), Resolver: readResolverAddress(cmd),
		TLS: &tls.Config{}, AllowPlaintextPassword: cmd.Bool("insecure"), Managed: cmd.String("pki") != "",
		Timeout: cmd.Duration("timeout"), HashLimit: int64(cmd.Uint32("hash-limit")) << 20, IdleWatch: cmd.Duration("idle-watch"),
	}
	if cmd.Args().Present() && !cmd.IsSet("etcd-config") {
		return options, nil, usageErrorf("unexpected argument %q: put --endpoints or --etcd-config before it", cmd.Args().First())
	}
	endpoints := readRawEndpoints(cmd)
	if endpoints == "" {
		return options, nil, nil
	}
	list, err := parseEndpointList(cmd, []string{endpoints})
	if err != nil {
		return options, nil, err
	}
	options.Endpoints = &list
	if options.User, options.Password, err = readUser(cmd); err != nil {
		return options, nil, err
	}
	files, err := readClientFiles(cmd)
	if err != nil {
		return options, nil, err
	}
	for _, flag := range [][2]string{{"--cacert=", files.CA}, {"--cert=", files.Cert}, {"--key=", files.Key}, {"--user=", options.User}} {
		if flag[1] != "" {
			etcdctlFlags = append(etcdctlFlags, flag[0]+flag[1])
		}
	}
	options.TLS, err = files.Load()
	return options, etcdctlFlags, asUsageError(err)
}

// formatConnectionFlags returns the flags that other commands need to reach the same agents, whether the values came
// from flags, variables or the config file.
func formatConnectionFlags(cmd *cli.Command, list *srv.List) (flags []string) {
	addFlag := func(name, value string) {
		if value != "" {
			flags = append(flags, "--"+name+"="+value)
		}
	}
	if list != nil && list.Service != "" {
		addFlag("endpoints", "srv://"+list.Domain+"/"+list.Service)
	} else {
		addFlag("endpoints", readRawEndpoints(cmd))
	}
	for _, name := range []string{configFlag, "pki", "cacert", "cert", "key"} {
		addFlag(name, cmd.String(name))
	}
	return flags
}

func runAgentPreflight(ctx context.Context, cmd *cli.Command) *doctor.Agent {
	config, err := parseAgentSettings(cmd)
	if err != nil {
		return &doctor.Agent{Settings: err}
	}
	ctx, cancel := context.WithTimeout(ctx, cmd.Duration("timeout"))
	defer cancel()
	p := preflight.Run(ctx, config)
	return &doctor.Agent{
		Running: p.Running, Etcd: p.Etcd, DataDir: p.DataDir, Certificates: p.Certificates, Ports: p.Ports, Provider: p.Provider,
		HasTLS: config.Naming.TLS, HasProvider: config.Provider != nil,
		Platform: p.Platform, HasPlatform: config.Machines != nil,
		Store: p.Store, HasStore: config.Backup != nil,
		FreeBytes: p.FreeBytes, InMemory: p.InMemory, ClockSynchronized: p.ClockSynchronized,
	}
}

// parseAgentSettings runs the agent command's own parser on the --config file and the environment variables.
func parseAgentSettings(cmd *cli.Command) (config host.Config, err error) {
	commandList := newCommands()
	parser := commandList[slices.IndexFunc(commandList, func(c *cli.Command) bool { return c.Name == "agent" })]
	parser.Action = func(_ context.Context, parsed *cli.Command) (err error) {
		config, err = readAgentConfig(parsed)
		return err
	}
	root := newRoot(commandList)
	root.Writer, root.ErrWriter = io.Discard, io.Discard
	// Use a new context, or urfave/cli would treat the running command as the parent of root.
	err = root.Run(context.Background(), []string{root.Name, "--" + configFlag, cmp.Or(cmd.String(configFlag), readFlagVariable(configFlag)), parser.Name})
	return config, err
}
