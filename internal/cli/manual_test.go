package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v3"
)

// documentedCommand matches a quorate command at the start of a code block's line, a pipeline stage or inline code,
// including lines continued with a backslash.
var documentedCommand = regexp.MustCompile("(?m)(?:^ *(?:\\$ |sudo )?|`|\\$\\(|\\| |-- )quorate ((?:\\\\\n|[^`\n#|()[])+)")

func TestManualUsesOnlyExistingCommandsAndFlags(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	rootPages, _ := filepath.Glob("../../*.md")
	commandCount := 0
	for _, page := range slices.Concat(rootPages, pages) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range documentedCommand.FindAllStringSubmatch(string(text), -1) {
			if commandCount++; findUnknownArg(strings.Fields(match[1])) != "" {
				t.Errorf("%s: there is no %s in `quorate %s`", filepath.Base(page), findUnknownArg(strings.Fields(match[1])), match[1])
			}
		}
	}
	if commandCount < 100 || findUnknownArg([]string{"backup", "soon"}) == "" || findUnknownArg([]string{"status", "--wathc"}) == "" {
		t.Errorf("the check is ineffective: it found %d commands (want at least 100), or accepted an unknown command or flag", commandCount)
	}
}

func findUnknownArg(args []string) string {
	root := newRoot(newCommands())
	cmd := root
	for _, arg := range args {
		name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		isFlag := func(flag cli.Flag) bool { return slices.Contains(flag.Names(), name) }
		switch sub := cmd.Command(arg); {
		case arg == "--", strings.ToLower(arg) != arg && cmd.Action == nil, slices.Contains([]string{"completion", "help", "etcd"}, arg) && cmd == root:
			return "" // the remaining arguments belong to etcd, a placeholder or urfave/cli
		case strings.HasPrefix(arg, "-") && name != "" && name != "help":
			if !slices.ContainsFunc(slices.Concat(cmd.Flags, root.Flags), isFlag) {
				return arg
			}
		case sub != nil:
			cmd = sub
		case len(cmd.Commands) > 0 && !strings.HasPrefix(arg, "-"):
			return arg
		}
	}
	return ""
}
