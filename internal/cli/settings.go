package cli

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"
)

const configFlag = "config"

// commandLineOnly lists the flags that grant confirmation or privilege for one run. In a file or a variable they would
// persist, and apply to later runs unintentionally. --cluster-id is one because with --force it overrides a rejected takeover.
var commandLineOnly = []string{yesFlag, adminFlag, forceFlag, clusterIDFlag, "from", "cancel", "help", "version"}

func flagName(flag cli.Flag) string { return flag.Names()[0] }

// formatConfigKey returns the key that sets flag for the top-level command commandName. One file serves every command,
// so where a flag's name has several meanings, only one of them has the name as its key.
func formatConfigKey(commandName, flag string) string {
	switch {
	case commandName == "dev" && slices.Contains([]string{"size", "data-dir", "listen"}, flag):
		return "dev-" + flag
	case flag != timeoutFlag, commandName == "doctor":
		return flag
	case commandName == "endpoints":
		return "endpoints-" + flag
	}
	return "operation-" + flag
}

// findTopLevelName returns the name of the command directly below the root that cmd is or belongs to.
func findTopLevelName(cmd *cli.Command) string { return cmd.Path()[1] }

func formatVariableName(flag string) string {
	return "QUORATE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// readFlagVariable returns the value of the environment variable for flag. An empty variable counts as unset.
func readFlagVariable(flag string) string {
	return strings.TrimSpace(os.Getenv(formatVariableName(flag)))
}

func isListFlag(flag cli.Flag) bool {
	list, ok := flag.(cli.DocGenerationMultiValueFlag)
	return ok && list.IsMultiValueFlag()
}

// applySettings sets the flags that the command line omits, from environment variables or else from the --config file.
func applySettings(cmd *cli.Command) error {
	file, err := readSettings(cmd)
	if err != nil {
		return err
	}
	for _, flag := range cmd.Flags {
		name := flagName(flag)
		if flag.IsSet() || slices.Contains(commandLineOnly, name) {
			continue
		}
		source := file[formatConfigKey(findTopLevelName(cmd), name)]
		if value := readFlagVariable(name); value != "" {
			source = setting{origin: formatVariableName(name), values: []string{value}}
		}
		if source.isList && !isListFlag(flag) {
			return fmt.Errorf("%s takes one value, not a list", source.origin)
		}
		for _, value := range source.values {
			if err := cmd.Set(name, value); err != nil {
				return fmt.Errorf("%s cannot be %q: %s", source.origin, value, explainInvalidValue(flag, err.Error()))
			}
		}
	}
	return nil
}

// readSettings reads the --config file, if there is one. It may contain the keys of any command, so that one file
// serves the agent and the commands that connect to it.
func readSettings(cmd *cli.Command) (map[string]setting, error) {
	byKey := map[string]setting{}
	path := cmp.Or(cmd.String(configFlag), readFlagVariable(configFlag))
	if path == "" {
		return byKey, nil
	}
	settings, err := readConfigFile(path)
	if err != nil {
		return nil, err
	}
	known := listConfigKeys(cmd.Root())
	for _, s := range settings {
		switch {
		case s.key == configFlag || slices.Contains(commandLineOnly, s.key):
			return nil, fmt.Errorf("%s cannot be set in a file: give --%s on the command line", s.origin, s.key)
		case !slices.Contains(known, s.key):
			return nil, fmt.Errorf("%s is not a setting: %s", s.origin,
				suggestName(s.key, "", known, "keys are the names of flags, without the leading dashes"))
		}
		byKey[s.key] = s
	}
	return byKey, nil
}

func listConfigKeys(root *cli.Command) []string {
	keys := map[string]bool{}
	for _, topLevel := range root.Commands {
		for cmd := range walkCommands(topLevel) {
			for _, flag := range cmd.Flags {
				keys[formatConfigKey(topLevel.Name, flagName(flag))] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(keys))
}
