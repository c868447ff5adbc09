// Package cli implements the command line, with one file for each command. Commands read flags and print text or JSON.
//
// A command declares ordinary flags and is listed in newCommands. The common hooks then fill each flag that the command
// line omits from its QUORATE_* variable or the --config file, and reject arguments unless the command has an
// ArgsUsage. Main converts the command's error into an exit status.
package cli

import (
	"context"
	"iter"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/internal/etcd"
	"github.com/quorate-io/quorate/internal/release"
)

// newCommands returns every top-level command, in the order of the help text.
func newCommands() []*cli.Command {
	return []*cli.Command{
		newDevCommand(),
		newDoctorCommand(),
		newInitCommand(),
		newCertCommand(),
		newRotateCACommand(),
		newAgentCommand(),
		newStatusCommand(),
		newScaleCommand(),
		newReplaceCommand(),
		newRestartCommand(),
		newDefragCommand(),
		newPauseCommand(),
		newResumeCommand(),
		newBootstrapCommand(),
		newRecoverCommand(),
		newRestoreCommand(),
		newResetCommand(),
		newAdoptCommand(),
		newBackupCommand(),
		newGatewayCommand(),
		newEndpointsCommand(),
		newKubeadmCommand(),
		newVersionCommand(),
	}
}

// Main runs the program with os.Args and returns its exit status.
func Main(args []string) int {
	// The etcd child has its own flags and its own signal handling.
	if len(args) > 1 && (args[1] == etcd.UnmanagedCommand || args[1] == etcd.SupervisedCommand) {
		return runEtcd(args[1:])
	}
	if len(args) == 3 && args[1] == etcd.CheckCommand {
		return etcd.RunDatabaseCheck(args[2])
	}
	return runCLI(newCommands(), hidePassword(args))
}

// Root returns the root command, for generating the man page and shell completions.
func Root() *cli.Command { return newRoot(newCommands()) }

func runCLI(commands []*cli.Command, args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := newRoot(commands).Run(ctx, args)
	if ctx.Err() != nil {
		err = rewordInterruptError(err)
	}
	return reportError(os.Stderr, err)
}

func newRoot(commands []*cli.Command) *cli.Command {
	root := &cli.Command{
		Name:  "quorate",
		Usage: "run etcd on machines that come and go, and keep its DNS records correct",
		Description: "A flag such as --data-dir can also be given as the variable QUORATE_DATA_DIR,\n" +
			"or as the key data-dir in the --config file.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: configFlag, Usage: "read settings from the YAML `FILE`", TakesFile: true},
		},
		EnableShellCompletion: true,
		Commands:              commands,
		Version:               release.Version(),
		ExitErrHandler:        func(context.Context, *cli.Command, error) {}, // Main reports and exits.
	}
	for cmd := range walkCommands(root) {
		applyCommonHooks(cmd)
	}
	return root
}

// applyCommonHooks installs the usage error handling, argument checks and settings lookup that all commands share.
func applyCommonHooks(cmd *cli.Command) {
	cmd.OnUsageError = explainFlagError
	if cmd.Action == nil {
		cmd.Action = requireSubcommand
		return
	}
	// Otherwise an argument "help" or "h", even after --, would be parsed as a subcommand.
	cmd.HideHelpCommand = true
	cmd.Before = func(ctx context.Context, cmd *cli.Command) (context.Context, error) {
		// urfave/cli also calls Before for shell completion, when the command line is incomplete. No action runs
		// afterwards.
		if os.Args[len(os.Args)-1] == "--generate-shell-completion" {
			return ctx, nil
		}
		if err := checkOSSupport(runtime.GOOS, cmd.Path()); err != nil {
			return ctx, err
		}
		if cmd.ArgsUsage == "" && cmd.Args().Present() {
			return ctx, usageErrorf("unexpected argument %q: %s", cmd.Args().First(), formatHelpHint(cmd))
		}
		return ctx, asUsageError(applySettings(cmd))
	}
	for _, flag := range cmd.Flags {
		if list, ok := flag.(*cli.StringSliceFlag); ok {
			list.Config.TrimSpace = true
		}
	}
}

func requireSubcommand(_ context.Context, cmd *cli.Command) error {
	if name := cmd.Args().First(); name != "" {
		var names []string
		for _, sub := range cmd.VisibleCommands() {
			names = append(names, sub.Name)
		}
		return usageErrorf("unknown command %q: %s", name, suggestName(name, "", names, formatHelpHint(cmd)))
	}
	if cmd.Root() == cmd {
		return cli.ShowRootCommandHelp(cmd)
	}
	return usageErrorf("a command must follow: %s", formatHelpHint(cmd))
}

// walkCommands yields cmd and all of its descendants.
func walkCommands(cmd *cli.Command) iter.Seq[*cli.Command] {
	return func(yield func(*cli.Command) bool) {
		for queue := []*cli.Command{cmd}; len(queue) > 0 && yield(queue[0]); {
			queue = append(queue[1:], queue[0].Commands...)
		}
	}
}
