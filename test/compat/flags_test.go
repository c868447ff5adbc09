package compat_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/quorate-io/quorate/test/lab"
)

// choiceCandidates are the values to try on a flag that accepts only certain words.
var choiceCandidates = []string{"text", "json", "env", "kubeadm", "debug", "info", "warn", "error", "spread", "leader"}

// This test sets environment variables, so it is not parallel.
func TestCommandsKeepFlagsAndSettings(t *testing.T) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "QUORATE_") {
			t.Setenv(name, "")
		}
	}
	requireListing(t, "commands.txt", listCommand(t, newRootCommand(), nil))
}

// listCommand describes command and its subcommands. commandPath excludes the program name.
func listCommand(t *testing.T, command *cli.Command, commandPath []string) []string {
	t.Helper()
	fullName := strings.Join(append([]string{"quorate"}, commandPath...), " ")
	lines := []string{fullName}
	for _, alias := range command.Aliases {
		lines = append(lines, fullName+" alias="+alias)
	}
	for _, flag := range command.Flags {
		prefix := fullName + " --" + flag.Names()[0]
		summary := describeFlag(flag)
		if len(commandPath) > 0 {
			summary += " " + describeSources(t, commandPath, flag)
		}
		lines = append(lines, prefix+" "+summary)
		for _, alias := range flag.Names()[1:] {
			lines = append(lines, prefix+" alias="+alias)
		}
		for _, choice := range listChoices(flag) {
			lines = append(lines, prefix+" choice="+choice)
		}
	}
	for _, subcommand := range command.Commands {
		lines = append(lines, listCommand(t, subcommand, append(slices.Clone(commandPath), subcommand.Name))...)
	}
	return lines
}

func describeFlag(flag cli.Flag) string {
	summary := fmt.Sprintf("type=%T default=%q", flag.Get(), fmt.Sprint(flag.Get()))
	if required, ok := flag.(cli.RequiredFlag); ok && required.IsRequired() {
		summary += " required"
	}
	return summary
}

func listChoices(flag cli.Flag) []string {
	stringFlag, ok := flag.(*cli.StringFlag)
	if !ok || stringFlag.Validator == nil || stringFlag.Validator("no-such-choice") == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(choiceCandidates), func(choice string) bool { return stringFlag.Validator(choice) != nil })
}

// findConfigKey returns the current key for the flag that commit 41a5ee1 set by the key flagName. These keys were
// renamed, because one config file serves every command and they meant different things in different commands.
func findConfigKey(commandName, flagName string) string {
	switch {
	case commandName == "dev" && slices.Contains([]string{"data-dir", "listen", "size"}, flagName), commandName == "endpoints" && flagName == "timeout":
		return commandName + "-" + flagName
	case flagName == "timeout" && commandName != "doctor":
		return "operation-timeout"
	}
	return flagName
}

// describeSources tests whether an environment variable and a config key set flag.
// A "none" is pinned too: flags such as --yes must come only from the command line.
func describeSources(t *testing.T, commandPath []string, flag cli.Flag) string {
	t.Helper()
	name, value := flag.Names()[0], formatValidValue(flag)
	variable, key := "QUORATE_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_")), name
	if !isFlagSetByVariable(t, commandPath, name, variable, value) {
		variable = "none"
	}
	configPath := filepath.Join(t.TempDir(), "config.yaml")
	writeFile(t, configPath, fmt.Appendf(nil, "%s: %q\n", findConfigKey(commandPath[0], name), value))
	if !isFlagSetByVariable(t, commandPath, name, "QUORATE_CONFIG", configPath) {
		key = "none"
	}
	return fmt.Sprintf("variable=%s key=%s", variable, key)
}

func formatValidValue(flag cli.Flag) string {
	switch defaultValue := flag.Get().(type) {
	case time.Duration:
		return max(defaultValue, time.Second).String()
	case string:
		if defaultValue != "" {
			return defaultValue
		}
		return "127.0.0.1:1"
	default:
		return "1"
	}
}

// isFlagSetByVariable parses commandPath with variable set to value. The command's action does not run.
func isFlagSetByVariable(t *testing.T, commandPath []string, flagName, variable, value string) bool {
	t.Helper()
	t.Setenv(variable, value)
	defer t.Setenv(variable, "")
	root := newRootCommand()
	root.Writer, root.ErrWriter = io.Discard, io.Discard
	command := root
	for _, name := range commandPath {
		command = command.Command(name)
	}
	command.Action = func(context.Context, *cli.Command) error { return nil }
	// A missing required flag is reported only after the variables and the config file are applied.
	_ = root.Run(t.Context(), append([]string{root.Name}, commandPath...))
	return command.IsSet(flagName)
}

func TestCommandsKeepExitCodes(t *testing.T) {
	t.Parallel()
	host := lab.NewLoopback(t).AddHost("client")
	var lines []string
	for _, arguments := range []string{"version", "--version", "etcd --version", "no-such-command", "version --no-such-flag", "backup verify no-such-file"} {
		lines = append(lines, fmt.Sprintf("quorate %s: %d", arguments, runQuorate(t, host, strings.Fields(arguments)...).Code))
	}
	requireListing(t, "exit-codes.txt", lines)
}
